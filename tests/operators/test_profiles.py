"""The profile files, and how far a changed rule reaches."""

import dataclasses
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import qconv
from qconv import profiles
from qconv.frontend.tflite import OPERATORS
from qconv.profiles import PROFILES, read_file
from qconv.profiles.building import build
from qconv.profiles.keys import operator_rules
from tests.support import tflite_cases
from tests.support.tflite_builder import ModelBuilder

XNNPACK, MICRO = qconv.profile("xnnpack"), qconv.profile("tflite-micro")
FLOOR = qconv.Rescale(rounding="floor")


def from_text(text, base="tflite-micro"):
    return build("mine", tomllib.loads(f"extends = {base!r}\n{text}"), read_file)


def test_every_file_is_a_profile():
    assert {path.stem for path in Path(profiles.__file__).parent.glob("*.toml")} == set(PROFILES)


@pytest.mark.parametrize("name", PROFILES)
def test_a_file_names_only_operators_that_exist(name):
    named = {key.split(".")[1] for key in operator_rules(PROFILES[name]) if key.startswith("tflite.")}
    assert {word for word in named if word[0].isupper()} <= OPERATORS


def test_a_profile_reads_only_the_files_that_it_names():
    script = "import qconv; qconv.profile('onnxruntime'); print(qconv.profiles.read_file.cache_info().currsize)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "2\n"


def test_a_file_extends_another_and_may_redefine_its_rescales():
    mine = from_text("rescales.double = { rounding = 'floor' }\ntflite.MUL.rescale = { like = 'short' }")
    assert (mine.conv, mine.tflite.add, mine.tflite.mul) == (FLOOR, FLOOR, qconv.Rescale(product="q15"))
    assert mine.tflite.lacks == MICRO.tflite.lacks


@pytest.mark.parametrize(
    ("record", "change", "error", "message"),
    [
        (MICRO, {"conv": 3}, TypeError, "conv: expected a Rescale, got 3"),
        (MICRO, {"clips_pairs": 1}, TypeError, "clips_pairs: expected a bool, got 1"),
        (MICRO, {"family": "x"}, ValueError, "family: expected one of ['onnx', 'tflite'], got 'x'"),
        (FLOOR, {"vector_width": 1.0}, ValueError, "vector_width: expected a positive integer, got 1.0"),
        (MICRO.onnx, {"optimizes": 2}, ValueError, "optimizes: expected one of [False, True], got 2"),
        (MICRO.tflite, {"elu": "x"}, ValueError, "elu: expected ('expm1', 'exp'), got 'x'"),
        (qconv.Limits(), {"rank": 0}, ValueError, "rank: expected a positive integer, got 0"),
    ],
)
def test_a_bad_field_is_refused(record, change, error, message):
    with pytest.raises(error) as raised:
        dataclasses.replace(record, **change)
    assert isinstance(raised.value, qconv.QConvError) and str(raised.value) == message


SUMS = np.arange(-40, 40)


def quarter(kind, dtype):
    """A layer that divides by 4. It has no bias, and a stride beyond its kernel, so XNNPACK declines it."""
    model, zero = ModelBuilder(), 128 * (dtype == np.uint8)
    x = model.input((1, 1, 1, 80) if kind == "DEPTHWISE_CONV_2D" else (80, 1, 1, 1), dtype, 1, zero)
    shape = tuple(model.graph.tensors[x].shape)
    w = model.constant(np.ones((1, 1, 1, shape[3]), dtype), 1)
    inputs = [model.constant(list(shape)), w, x] if kind == "TRANSPOSE_CONV" else [x, w]
    model.op(kind, inputs, shape, None, 4, zero, padding="same", stride_h=2, stride_w=2)
    return model.build(), (SUMS + zero).astype(dtype).reshape(shape), zero


@pytest.mark.parametrize("engine", ["reference", "native"])
@pytest.mark.parametrize(
    ("kind", "dtype", "field"),
    [
        ("CONV_2D", np.int8, "conv"),
        ("DEPTHWISE_CONV_2D", np.int8, "depthwise"),
        ("DEPTHWISE_CONV_2D", np.uint8, "depthwise_uint8"),
        ("TRANSPOSE_CONV", np.uint8, "transposed"),
    ],
)
def test_replace_reaches_a_layer_that_the_delegate_declines(kind, dtype, field, engine):
    content, x, zero = quarter(kind, dtype)

    def run(**changes):
        return qconv.load(content, XNNPACK.replace(**changes), engine=engine).run(x)[0].ravel().astype(int) - zero

    halves = (SUMS + 1) // 2  # the interpreter's first rounding, which the delegate does not have
    np.testing.assert_array_equal(run(rounding="floor"), halves // 2)
    np.testing.assert_array_equal(run(rounding="floor", rounds_twice=False), SUMS // 4)
    np.testing.assert_array_equal(run(**{field: FLOOR}), SUMS // 4)
    # No rule rounds twice in floats, so here the interpreter takes the delegate's rule.
    np.testing.assert_array_equal(run(product="float64"), np.rint(SUMS / 4))


def test_replace_changes_the_fallback_as_it_changes_that_profile():
    changes = {"precision": "mixed", "grouped": FLOOR, "activation_bounds": "half-even"}
    expected = qconv.profile("litert-builtin").replace(**changes, name="xnnpack+custom", runtime=XNNPACK.runtime)
    assert XNNPACK.replace(**changes).undelegated() == expected
    assert XNNPACK.replace(name="xnnpack", fidelity="verified") == XNNPACK


@pytest.mark.parametrize(
    ("key", "kind", "dtype", "base"),
    [
        ("ABS.rescale", "ABS", "int8", "tflite-micro"),
        ("ADD.weighted_rescale", "SUB", "int8", "xnnpack"),
        ("ADD.shift_rescale", "ADD", "int16", "litert-reference"),
        ("MEAN.fixed_point_rescale", "MEAN", "int8", "tflite-micro"),
        ("PRELU.rescale", "PRELU", "int8", "tflite-micro"),
        ("QUANTIZE.int16_rescale", "QUANTIZE", "int16", "tflite-micro"),
        ("RELU.rescale", "RELU", "int8", "tflite-micro"),
        ("RELU.rescale", "RELU_0_TO_1", "int8", "tflite-micro"),
        ("RSQRT.rescale", "RSQRT", "int8", "tflite-micro"),
        ("SOFTMAX.input_rescale", "SOFTMAX", "int16", "tflite-micro"),
        ("SQUARED_DIFFERENCE.rescale", "SQUARED_DIFFERENCE", "int8", "tflite-micro"),
        ("SUM.fixed_point_rescale", "SUM", "int8", "tflite-micro"),
        ("SUM.float_half_away_rescale", "SUM", "int8", "litert-builtin"),
        ("SUM.float_rescale", "MEAN", "int8", "xnnpack"),
    ],
)
def test_an_operator_follows_the_rule_under_its_key(key, kind, dtype, base):
    rescale = "{ like = 'float', rounding = 'floor' }" if "float_" in key else "{ rounding = 'floor' }"
    mine = from_text(f"tflite.{key} = {rescale}", base)

    def differs(seed):
        content, inputs = tflite_cases.make(kind, dtype, seed)
        ours, theirs = (qconv.load(content, match, engine="reference").run(inputs)[0] for match in (mine, base))
        return (ours != theirs).any()

    assert any(map(differs, range(16)))
