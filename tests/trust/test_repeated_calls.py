"""A second call with inputs of the same form takes a shorter road, which must give the same results and errors."""

from pathlib import Path

import numpy as np
import pytest

import qconv
from tests.support.onnx_models import Model
from tests.support.onnx_oracles import assert_same

DIGITS = Path(__file__).parents[2] / "examples" / "digits.tflite"


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


FORMS = {
    "array": lambda x, info: x,
    "list": lambda x, info: [x],
    "tuple": lambda x, info: (x,),
    "dict": lambda x, info: {info.name: x},
    "no batch axis": lambda x, info: x[0],
    "Python's numbers": lambda x, info: x.tolist(),
    "column-major": lambda x, info: np.asfortranarray(x),
    "read-only": lambda x, info: read_only(x),
    "float32": lambda x, info: ((x.astype(int) - info.zero_point) * info.scale).astype(np.float32),
    "big-endian float64": lambda x, info: ((x.astype(int) - info.zero_point) * info.scale).astype(">f8"),
}


@pytest.mark.parametrize("engine", ["native", "reference"])
@pytest.mark.parametrize("form", FORMS)
def test_each_call_computes_its_own_input(form, engine):
    model, oracle = qconv.load(DIGITS, engine=engine), qconv.load(DIGITS, engine="reference")
    (info,), rng = model.inputs, np.random.default_rng(0)
    inputs = [rng.integers(-128, top, info.shape, np.int8) for top in (127, -100, 0, 64)]
    results = [model.run(FORMS[form](x, info)) for x in inputs]
    assert len({result[0].tobytes() for result in results}) > 1
    for x, result in zip(inputs, results, strict=True):
        assert_same(result, oracle.run(x, engine="reference"))


def test_integers_are_checked_on_every_call():
    model = qconv.load(DIGITS)
    for _ in range(2):
        model.run(np.zeros(model.inputs[0].shape, np.int64))
    with pytest.raises(qconv.QConvError, match="expected int8"):
        model.run(np.full(model.inputs[0].shape, 200, np.int64))


def test_several_inputs_keep_their_places():
    built = Model()
    a, b = (built.dequantize(built.input(name, np.uint8, (2,)), 1, np.uint8(0)) for name in "ab")
    model = qconv.load(built.build(built.node("Sub", a, b)).SerializeToString())
    five, three = np.uint8([5, 50]), np.uint8([3, 30])
    for inputs in ([five, three], [five, three], {"b": three, "a": five}, (five, three)):
        assert model.run(inputs)[0].tolist() == [2, 20]
    with pytest.raises(qconv.QConvError, match="expected a dict"):
        model.run(five)
    with pytest.raises(qconv.QConvError, match="expected the names"):
        model.run({"a": five, "c": three})
