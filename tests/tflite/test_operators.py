"""Every operator and type against the real runtimes. QCONV_TEST_SEEDS sets how many random models each gets."""

import dataclasses
import os

import numpy as np
import pytest

import qconv
from qconv.analysis.inspection import inspect_model
from qconv.frontend.tflite import OPERATORS
from qconv.graph.quantized import tabulated
from qconv.profiles import PROFILES
from tests.runtimes.tflite_exemptions import is_exempt
from tests.support import tflite_cases, tflite_oracles, tflite_stateful_cases
from tests.support.tflite_checks import FLOAT_TOLERANCE, fidelities, lowered_nodes

SEEDS = int(os.environ.get("QCONV_TEST_SEEDS", "0"))
ROUNDING = ("CONV", "FULLY", "MATMUL", "ADD", "SUB", "MUL", "MEAN", "SUM", "BILINEAR", "QUANTIZE")


def seeds(kind, dtype):
    """test_floats.py has more for floats."""
    if dtype not in tflite_cases.QUANTIZED:
        return range(SEEDS or 1)
    return range(SEEDS or (8 if any(word in kind for word in ROUNDING) else 2))


def outputs_agree(ours, theirs, exact):
    return all(
        a.shape == b.shape and (np.array_equal(a, b) if exact else np.allclose(a, b, **FLOAT_TOLERANCE))
        for a, b in zip(ours, theirs, strict=True)
    )


def test_every_operator_has_cases():
    assert {kind for kind, _ in (*tflite_cases.CASES, *tflite_stateful_cases.CASES)} == OPERATORS


@pytest.mark.parametrize("runtime", tflite_oracles.RUNTIMES)
@pytest.mark.parametrize(("kind", "dtype"), tflite_cases.CASES)
def test_a_node_equals_the_runtime_unless_it_is_listed_as_borrowed(kind, dtype, runtime):
    for seed in seeds(kind, dtype):
        content, inputs = tflite_cases.make(kind, dtype, seed)
        model = qconv.load(content, runtime, engine="reference")
        marks, outputs = fidelities(model), model.run(inputs)
        assert [(y.shape, y.dtype) for y in outputs] == [(info.shape, info.dtype) for info in model.outputs]
        if "borrowed" in marks:
            assert is_exempt(runtime, kind, dtype), f"seed {seed}"
            continue
        try:
            observed = tflite_oracles.run(runtime, content, inputs).outputs
        except tflite_oracles.RefusedError:
            assert "verified" not in marks, f"seed {seed}"
        else:
            assert outputs_agree(outputs, observed, exact="inexact" not in marks), f"seed {seed}"


@pytest.mark.parametrize("runtime", tflite_oracles.RUNTIMES)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
def test_native_kernels_on_every_pair_of_bytes(kind, dtype, runtime):
    for seed in (0, 1):
        content, inputs = tflite_cases.make(kind, dtype, seed)
        assert len(np.unique(inputs[0] * np.int32(256) + inputs[1])) == 65_536
        model = qconv.load(content, runtime, engine="native")
        assert all(layer.native for layer in inspect_model(model).layers)
        if "borrowed" in fidelities(model):
            expected = model.run(inputs, engine="reference")
        else:
            expected = tflite_oracles.run(runtime, content, inputs).outputs
        assert outputs_agree(model.run(inputs), expected, exact=True), f"seed {seed}"


@pytest.mark.parametrize("runtime", tflite_oracles.RUNTIMES[2:])
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [(kind, "int8") for kind in ("ADD", "SUB", "MUL", "HARD_SWISH", "ELU", "QUANTIZE", "SUM")]
    + [("LEAKY_RELU", "int16")],
)
def test_scales_that_are_far_apart(kind, dtype, runtime):
    compared = 0
    for seed in range(tflite_cases.FAR_APART, tflite_cases.FAR_APART + (SEEDS or 12)):
        content, inputs = tflite_cases.make(kind, dtype, seed)
        try:
            observed = tflite_oracles.run(runtime, content, inputs).outputs
        except tflite_oracles.RefusedError:
            continue
        model = qconv.load(content, runtime, engine="reference")
        if fidelities(model) == {"verified"}:
            assert outputs_agree(model.run(inputs), observed, exact=True), f"seed {seed}"
            compared += 1
    assert compared >= 4


@pytest.mark.parametrize("change", [{"softmax": "best"}, {"add": 3}, {"conversion_width": 0}, {"lacks": "all"}])
def test_a_rule_that_makes_no_sense_is_refused(change):
    with pytest.raises(qconv.QConvError, match=next(iter(change))):
        dataclasses.replace(qconv.profile("tflite-micro").tflite, **change)


@pytest.mark.parametrize(("kind", "dtype"), [case for case in tflite_cases.CASES if case[1] == "int8"])
def test_a_circle_file_gives_what_its_tflite_twin_does(kind, dtype):
    for seed, match in enumerate(("tflite-micro", "onert-micro", "onnxruntime-avx2")):
        twins = [tflite_cases.make(kind, dtype, seed, circle) for circle in (False, True)]
        tflite, circle = (qconv.load(content, match, engine="reference").run(inputs) for content, inputs in twins)
        assert outputs_agree(tflite, circle, exact=True)


@pytest.mark.parametrize("match", PROFILES)
def test_operators_with_one_byte_input_are_tables(match):
    for kind in ("RELU", "RELU6", "RELU_N1_TO_1", "LEAKY_RELU", "HARD_SWISH", "LOGISTIC", "TANH", "ELU", "QUANTIZE"):
        (node,) = lowered_nodes(qconv.load(tflite_cases.make(kind, "int8", 0)[0], match, engine="reference"))
        assert node.op.formula is tabulated


@pytest.mark.parametrize(
    ("match", "kind", "dtype", "expected"),
    [
        ("tflite-micro", "CONV_2D", "int8", "verified"),
        ("tflite-micro", "CONV_2D", "uint8", "borrowed"),
        ("litert-reference", "CONV_2D", "uint8", "verified"),
        ("cmsis-nn", "ADD", "int8", "verified"),
        ("onert-micro", "CONV_2D", "int8", "source"),
        ("onert-micro", "HARD_SWISH", "int8", "borrowed"),
        ("onnxruntime", "CONV_2D", "int8", "borrowed"),
        ("xnnpack", "SOFTMAX", "float32", "inexact"),
    ],
)
def test_fidelity(match, kind, dtype, expected):
    assert fidelities(qconv.load(tflite_cases.make(kind, dtype, 0)[0], match, engine="reference")) == {expected}
