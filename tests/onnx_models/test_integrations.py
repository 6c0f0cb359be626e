"""The ONNX backend and the reference evaluator's plug-in."""

import re
from contextlib import suppress
from importlib import import_module

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

from qconv import QConvError
from qconv.integrations.onnx_backend import Backend
from qconv.integrations.onnx_evaluator import new_ops
from tests.support.onnx_models import Model
from tests.support.onnx_oracles import assert_same

OFFICIAL = re.compile(
    r"test_(qlinearconv|convinteger_.*|matmulinteger|qlinearmatmul_.*|dynamicquantizelinear(?!.*_expanded).*"
    r"|(de)?quantizelinear(_axis)?|maxpool_2d_uint8)"
)
MODULES = "qlinearconv convinteger matmulinteger qlinearmatmul dynamicquantizelinear quantizelinear dequantizelinear"


def test_the_official_cases_with_zero_tolerance():
    # Importing a module makes its cases. The public loader makes those of every operator, which takes ten seconds.
    for name in (*MODULES.split(), "maxpool"):
        import_module(f"{node_cases.__name__}.{name}")
    cases = [case for case in node_cases._NodeTestCases if OFFICIAL.fullmatch(case.name)]
    assert len({case.name for case in cases}) == 21
    for case in cases:
        for inputs, outputs in case.data_sets:
            assert_same(Backend.prepare(case.model).run(inputs), [np.asarray(output) for output in outputs])


@pytest.mark.tools
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # some cases overflow as they are made
def test_every_official_case_passes_or_is_refused():
    passed = 0
    for case in load_model_tests(kind="node"):
        with suppress(QConvError):
            prepared = Backend.prepare(case.model, engine="reference")
            for inputs, outputs in case.data_sets:
                for found, expected in zip(prepared.run(_arrays(inputs)), _arrays(outputs), strict=True):
                    np.testing.assert_allclose(found, expected, case.rtol, case.atol, err_msg=case.name, strict=True)
            passed += 1
    assert passed > 1100


def _arrays(values):
    return [numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in values]


def test_one_node_devices_and_compatibility():
    node = helper.make_node("QuantizeLinear", ["x", "s", "z"], ["y"])
    assert Backend.run_node(node, [np.float32([1, 3, 999]), np.float32(2), np.int8(1)])["y"].tolist() == [1, 3, 127]
    model = Model()
    proto = model.build(model.node("Det", model.input("x", np.uint8, (2, 2))))
    assert not Backend.is_compatible(proto)
    assert Backend.supports_device("CPU") and not Backend.supports_device("CUDA")
    with pytest.raises(QConvError, match="device"):
        Backend.prepare(proto, "CUDA")


def test_the_plug_in_takes_a_profile():
    model, zero = Model(), np.uint8(0)
    x, w = model.input("x", np.uint8, (1, 1, 3)), np.ones((1, 1, 1), np.uint8)
    proto = model.build(model.node("QLinearConv", x, 0.5, zero, w, 1.0, zero, 1.0, np.uint8(1)))
    for match, expected in (("onnx", [2, 2, 4]), ("onnxruntime", [1, 3, 3])):
        (y,) = ReferenceEvaluator(proto, new_ops=new_ops(match=match)).run(None, {"x": np.uint8([[[1, 3, 5]]])})
        assert y.tolist() == [[expected]]


def test_the_plug_in_gets_per_channel_parameters_right_in_one_dimension():
    model, zero = Model(), np.uint8(0)
    x, w = model.input("x", np.uint8, (1, 1, 2)), np.ones((2, 1, 1), np.uint8)
    scaled = model.node("QLinearConv", x, 1.0, zero, w, [1, 0.5], np.uint8([0, 0]), 1.0, zero, np.int32([2, 2]))
    sums = model.node("ConvInteger", x, w, None, np.uint8([0, 3]), pads=[1, 0])
    y, z = ReferenceEvaluator(model.build(scaled, sums), new_ops=new_ops()).run(None, {"x": np.uint8([[[8, 16]]])})
    assert y.tolist() == [[[10, 18], [5, 9]]]
    assert z.tolist() == [[[0, 8, 16], [0, -16, -32]]]
