"""Models that other people published, against ONNX Runtime and against their own recorded outputs."""

import numpy as np
import onnx
import pytest

import qconv
from qconv.api.model import session_of
from tests.support.onnx_oracles import EXACT_UINT8, FUSE_INT8, assert_same, run_runtime, runtime_profile, session
from tests.support.real_models import noise_input, photo_input, real_file

OPTIONS = {
    "mnist_qop": [EXACT_UINT8],
    "shufflenet_v2_qop": [EXACT_UINT8],
    "trash_densenet_qop": [EXACT_UINT8],
    "micro_kws_qop": [],
    "micro_kws_qdq": [FUSE_INT8],
    "retinaface_qdq": [FUSE_INT8],
}


@pytest.mark.parametrize("name", OPTIONS)
def test_outputs_equal_the_runtime(name):
    path = real_file(f"{name}.onnx")
    model, runtime = qconv.load(path, runtime_profile(), engine="reference"), session(path, *OPTIONS[name])
    (info,) = model.inputs
    for x in [photo_input(info, "parrot"), noise_input(info, 1)][: 1 if name == "retinaface_qdq" else 2]:
        assert_same(model.run(x), runtime.run(None, {info.name: x}))


def test_the_avx2_profile_gives_shufflenets_recorded_output():
    recorded, path = np.load(real_file("shufflenet_v2_qop.io.npz")), real_file("shufflenet_v2_qop.onnx")
    assert_same(qconv.load(path, "onnxruntime-avx2").run(recorded["input0"]), [recorded["output0"]])
    assert (qconv.load(path, engine="reference").run(recorded["input0"])[0] != recorded["output0"]).sum() == 938


def test_the_one_dimensional_layer_gives_the_inner_rows_of_its_recorded_output():
    recorded, path = np.load(real_file("tdnn_1d_qop.io.npz")), real_file("tdnn_1d_qop.onnx")
    model = qconv.load(path)
    assert_same(model.run(recorded["input0"]), [recorded["output0"][1:-1]])
    longer = np.random.default_rng(0).standard_normal((37, 10), np.float32)
    assert_same(model.run(longer), run_runtime(path, longer))


def test_each_convolution_of_shufflenet_on_what_the_runtime_fed_it():
    path = real_file("shufflenet_v2_qop.onnx")
    proto, (info,) = onnx.load(path), qconv.load(path).inputs
    layers = [node for node in proto.graph.node if node.op_type == "QLinearConv"]
    names = sorted({name for node in layers for name in (node.input[0], node.output[0])})
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    values.update(zip(names, run_runtime(proto, photo_input(info), EXACT_UINT8)[1:], strict=True))
    assert len(layers) == 56
    for node in layers:
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute if a.name != "auto_pad"}
        y = qconv.qlinear_conv(*(values[name] for name in node.input), **attributes, match="onnxruntime")
        assert_same([y], [values[node.output[0]]])


def test_shufflenet_has_no_floats_between_its_ends():
    graph = session_of(qconv.load(real_file("shufflenet_v2_qop.onnx"))).declared_graph()
    floats = [name for name, tensor in graph.tensors.items() if tensor.dtype.kind == "f"]
    assert floats == [*graph.inputs, *graph.outputs]
