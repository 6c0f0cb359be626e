"""Whole classifiers from ONNX Runtime's quantizer, on small images."""

import numpy as np
import onnx
import pytest

import qconv
from benchmarks.networks import NETWORKS, quantized_network, sample_images
from qconv.api.model import session_of
from tests.cli.support import json_of
from tests.support.onnx_oracles import (
    EXACT_UINT8,
    FUSE_INT8,
    assert_same,
    run_runtime,
    runtime_profile,
    skip_unless_runtime_clips,
)

pytest.importorskip("onnxruntime", reason="the networks are quantized by onnxruntime, which is not installed")

SIZE = 40
IMAGES = sample_images(2, SIZE, seed=1)
OPTIONS = {
    ("qdq", "uint8"): [EXACT_UINT8],
    ("qdq", "int8"): [FUSE_INT8],
    ("qoperator", "uint8"): [EXACT_UINT8],
    ("qoperator", "int8"): [],
    ("dynamic", "uint8"): [EXACT_UINT8],
}
CASES = [
    *(("mobilenet_v2", *form) for form in OPTIONS),
    ("resnet18", "qdq", "int8"),
    ("resnet50", "qoperator", "uint8"),
    ("squeezenet", "qdq", "uint8"),
    ("squeezenet", "qoperator", "int8"),
    ("regnet", "qdq", "uint8"),
    ("mnasnet_odd", "qoperator", "uint8"),
]


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    return lambda name, form, activations: quantized_network(name, folder, form, activations, SIZE, symbolic_batch=True)


@pytest.mark.parametrize(("name", "form", "activations"), CASES)
def test_logits_equal_the_runtime(network, name, form, activations):
    path = network(name, form, activations)
    (found,) = qconv.load(path, runtime_profile(), engine="reference").run(IMAGES)
    (expected,) = run_runtime(path, IMAGES, *OPTIONS[form, activations])
    assert len(np.unique(expected)) > 50 and (expected[0] != expected[1]).mean() > 0.3  # the activations are alive
    if form == "dynamic":
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * abs(expected).max())
    else:
        assert_same([found], [expected])


@pytest.mark.parametrize(("name", "form"), [("mobilenet_v2", "qdq"), ("mnasnet_odd", "qoperator")])
def test_the_avx2_profile_equals_the_runtime_at_its_defaults(network, name, form):
    skip_unless_runtime_clips()
    path = network(name, form, "uint8")
    expected = run_runtime(path, IMAGES)
    assert (expected[0] != run_runtime(path, IMAGES, EXACT_UINT8)[0]).any()
    assert_same(qconv.load(path, "onnxruntime-avx2", engine="reference").run(IMAGES), expected)


@pytest.mark.parametrize("name", ["mobilenet_v2", "squeezenet"])
def test_a_qdq_classifier_lowers_to_integer_operators_under_the_files_names(network, name):
    path = network(name, "qdq", "uint8")
    model, report = qconv.load(path, engine="reference"), json_of("inspect", path, "--engine", "reference")
    assert [name for name, x in model.trace(IMAGES[:1]).items() if x.dtype.kind == "f"] == ["image", "logits"]
    # The report also lists the layers whose results the file has no name for.
    layers = report["layers"]
    assert [layer["tensor"] for layer in layers if np.dtype(layer["dtype"]).kind == "f"] == ["logits"]
    weighted = [node.op_type for node in onnx.load(path).graph.node if node.op_type in ("Conv", "Gemm")]
    assert sorted(layer["operator"] for layer in layers if layer["macs"] and layer["rule"]) == sorted(weighted)
    assert {layer["fidelity"] for layer in layers} == {"verified"}
    assert not session_of(model).declared_graph().remarks


def test_int8_groups_get_a_remark_that_names_the_session_option(network):
    path = network("mobilenet_v2", "qdq", "int8")
    (remark,) = session_of(qconv.load(path)).declared_graph().remarks
    assert FUSE_INT8 in remark
    assert not session_of(qconv.load(path, "onnxruntime-arm")).declared_graph().remarks


def mixed_network(net):
    """Squeeze and excitation, swish, a channel shuffle, an upsampling path and a softmax."""

    def shape(*sizes):
        net.weights.append(onnx.numpy_helper.from_array(np.array(sizes), f"w{len(net.weights)}"))
        return net.weights[-1].name

    x = net.node("HardSwish", net.conv("image", 16, 3, 2, activation=None))
    gate = net.conv(net.conv(net.node("GlobalAveragePool", x), 8), 16, activation=None)
    x = net.node("Mul", net.node("HardSigmoid", gate), x)
    y = net.conv(net.node("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2]), 16, 3, activation=None)
    y = net.node("Mul", y, net.node("Sigmoid", y))
    y = net.node("Transpose", net.node("Reshape", y, shape(1, 2, 8, 10, 10)), perm=[0, 2, 1, 3, 4])
    y = net.node("Resize", net.node("Reshape", y, shape(1, 16, 10, 10)), "", net.constant([1, 1, 2, 2]))
    y = net.node("LeakyRelu", net.conv(net.node("Concat", x, y, channels=32, axis=1), 24, 3, activation=None))
    y = net.node("Pad", y, shape(0, 0, 1, 0, 0, 0, 0, 1))
    return net.node("Softmax", net.classifier(net.node("Add", y, net.conv(y, 24, 5, groups=24))))


@pytest.mark.parametrize(("form", "activations"), OPTIONS)
def test_a_network_of_mixed_blocks(form, activations, tmp_path, monkeypatch):
    monkeypatch.setitem(NETWORKS, "mixed", mixed_network)
    proto = onnx.load(quantized_network("mixed", tmp_path, form, activations, SIZE))
    # The softmax of a thousand classes hides differences, so its input is compared too.
    logits = next(node.input[0] for node in proto.graph.node if node.op_type.endswith("Softmax"))
    proto.graph.output.append(onnx.ValueInfoProto(name=logits))
    found = qconv.load(proto.SerializeToString(), runtime_profile()).run(IMAGES[:1])
    expected = run_runtime(proto, IMAGES[:1], *OPTIONS[form, activations])
    if form == "dynamic":
        np.testing.assert_allclose(found[0], expected[0], rtol=1e-4)
    else:
        assert_same(found, expected)
