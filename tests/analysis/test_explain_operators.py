"""Every operator's working must be right line by line, and end in the value that the trace has."""

import math
import operator
import re
from fractions import Fraction

import numpy as np
import pytest

import qconv
from tests.runtimes import onnx_operators
from tests.support import tflite_cases

NUMBER = r"(-?[0-9.]+(?:e[-+][0-9]+)?)"
SIGNS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
ROUNDINGS = {
    "half-even": round,
    "half-up": lambda x: math.floor(x + Fraction(1, 2)),
    "half-away": lambda x: int(x + Fraction(1 if x > 0 else -1, 2)),
    "floor": math.floor,
    "truncate": int,
}
# These approximate on purpose, by more than a rounding.
ROUGH = ("RESIZE_BILINEAR", "LOGISTIC", "TANH", "SOFTMAX", "SQUARED_DIFFERENCE")
# Their last step only changes the type. In any other, the arithmetic itself must arrive at the value.
CONVERTED_AT_THE_END = ("RFFT2D", "IMAG", "CUSTOM TFLite_Detection_PostProcess")


def assert_true(line):
    """For the forms of line that have a plain meaning. Integers may wrap, at 8 bits or more."""
    if found := re.fullmatch(rf"{NUMBER} ([-+*]) {NUMBER} = {NUMBER}", line):
        a, b, result = (Fraction(found[at]) for at in (1, 3, 4))
        error = SIGNS[found[2]](a, b) - result
        assert abs(error) <= 2e-3 * max(abs(a), abs(b), abs(result)) if "." in line or "e" in line else error % 256 == 0
    elif found := re.fullmatch(r"([a-z-]+)\((-?[0-9]+) / 2\^([0-9]+)\) = (-?[0-9]+)", line):
        assert ROUNDINGS[found[1]](Fraction(int(found[2]), 2 ** int(found[3]))) == int(found[4])
    elif (found := re.fullmatch(rf"([a-z-]+)\({NUMBER}\) = {NUMBER}", line)) and found[1] in ROUNDINGS:
        assert ROUNDINGS[found[1]](Fraction(found[2])) == pytest.approx(float(found[3]), rel=1e-7)
    elif found := re.fullmatch(r"(sum|max|min)\(([-0-9, ]+)\) = (-?[0-9]+)", line):
        reduced = {"sum": sum, "max": max, "min": min}[found[1]](map(int, found[2].split(",")))
        assert (reduced - int(found[3])) % 256 == 0


def assert_explained(kind, content, inputs, profile):
    try:
        trace = (model := qconv.load(content, profile, engine="reference")).trace(inputs)
    except qconv.QConvError:
        return  # the runtime refuses this drawing
    for name, y in list(trace.items())[len(model.inputs) :]:
        index = np.random.default_rng(y.size).integers(np.maximum(y.shape, 1)).tolist() if y.ndim else []
        if not y.size:
            continue
        try:
            (working,) = qconv.explain(model, inputs, f"{name}{index}").workings
        except qconv.QConvError as error:
            assert "a layer computes" in str(error)  # a constant
            continue
        steps, value = working.steps, y[tuple(index)]
        np.testing.assert_equal(working.value, value)
        assert working.operations or "sum of products" in steps
        for line in working.operations:
            assert_true(line)
        for line in working.operations[-1:]:
            last = line.split()[-1]
            assert kind in CONVERTED_AT_THE_END or not line.startswith("result")
            np.testing.assert_equal(
                last == "True" if last in ("True", "False") else y.dtype.type(last.removesuffix(".0")), value
            )
        bounds = steps.get("lowest", -math.inf), steps.get("highest", math.inf)
        if "unclamped" in steps:
            np.testing.assert_equal(y.dtype.type(np.clip(steps["unclamped"], *bounds)), value)
        if "exact output" in steps and not (kind in ROUGH and y.itemsize > 1):
            limits = np.iinfo(y.dtype)
            assert abs(np.clip(np.clip(steps["exact output"], *bounds), limits.min, limits.max) - value) <= 2


def seeds(count):
    return [0, *(pytest.param(seed, marks=pytest.mark.tools) for seed in range(1, count))]


@pytest.mark.parametrize("seed", seeds(6))
@pytest.mark.parametrize("kind", dict.fromkeys(kind for kind, _ in tflite_cases.CASES))
def test_each_tflite_operator(kind, seed):
    dtypes = [dtype for each, dtype in tflite_cases.CASES if each == kind]
    for dtype in dtypes if seed else dtypes[:1]:
        profile = ("tflite-micro", "xnnpack", "litert-builtin")[seed % 3]
        assert_explained(kind, *tflite_cases.make(kind, dtype, seed), profile)


@pytest.mark.parametrize("seed", seeds(6))
@pytest.mark.parametrize("kind", onnx_operators.RECIPES)
def test_each_onnx_operator(kind, seed):
    model, feeds = onnx_operators.single_node(kind, seed + 1)
    assert_explained(kind, model.SerializeToString(), feeds, ("onnxruntime", "onnx", "onnxruntime-arm")[seed % 3])
