"""Runs the C and Verilog testbenches, whose arithmetic shares no code with qconv's."""

import shutil
import subprocess

import numpy as np
import pytest
from onnx import helper

import qconv
from qconv.arithmetic.rescale import Rescale
from qconv.profiles import PROFILES
from tests.cli.support import HOSTILE, TFLITE, onnx_conv, onnx_model
from tests.devices.chips import chip_file
from tests.support.real_models import noise_input
from tests.support.tflite_builder import ModelBuilder, small_network

BENCHES = pytest.mark.parametrize("target", ["check", pytest.param("check-verilog", marks=pytest.mark.tools)])
STRICT = "CFLAGS=-O0 -Wall -Wextra -Wpedantic -Werror"
CATALOG_RULES = {
    rule.describe() + ", overflows" * rule.overflows: rule
    for profile in PROFILES.values()
    for rule in vars(profile).values()
    if isinstance(rule, Rescale)
}
CUSTOM_RULES = [
    Rescale(rounding="floor"),
    Rescale(rounding="half-even", zero_point_first=True, multiplier_bits=7, multiplier_format="shared-shift"),
    Rescale(rounding="half-away", zero_point_first=True, rounds_twice=True, first_rounding="truncate"),
    Rescale(rounding="truncate", rounds_twice=True, shifts_first=True, first_rounding="half-even", multiplier_bits=15),
    Rescale(rounding="truncate", rounds_twice=True),
    Rescale(rounding="half-even", vector_width=4, tail_rounding="floor"),
    Rescale(product="float32", rounding="half-up", zero_point_first=True, overflows=True),
    Rescale(product="float32-fused", rounding="truncate", zero_point_first=True),
]
RULES = CATALOG_RULES | {rule.describe(): rule for rule in CUSTOM_RULES}


def make(folder, target, *options):
    for tool in ("make", "cc" if target == "check" else "iverilog"):
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")
    return subprocess.run(["make", "-sC", folder, target, STRICT, *options], capture_output=True, text=True)


def write(folder, content, match=None, **options):
    model = qconv.load(content, match)
    return qconv.write_vectors(model, noise_input(model.inputs[0]), folder, **options)["cases"]


def assert_passes(folder, target, cases):
    result = make(folder, target)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("ok   ") == len(cases)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def one_layer(kind="CONV_2D", dtype=np.int8, name="y", **options):
    """Eleven channels, with multipliers from far below one to above it."""
    rng, model = np.random.default_rng(0), ModelBuilder()
    wide, scales = dtype == np.int16, np.geomspace(1e-8, 5, 11) / (0.03 / 0.07)
    x = model.input((2, 5, 4, 3), dtype, 0.03, 0 if wide else -7)
    weights = model.constant(rng.integers(-127, 128, (11, 3, 2, 3), np.int8), scales)
    bias = model.constant(rng.integers(-9000, 9000, 11).astype(np.int64 if wide else np.int32), scales * 0.03)
    shape = (2, 10, 4, 11) if kind == "TRANSPOSE_CONV" else (2, 3, 4, 11)
    inputs = [model.constant(list(shape)), weights, x, bias] if kind == "TRANSPOSE_CONV" else [x, weights, bias]
    model.op(kind, inputs, shape, None, 0.07, 0 if wide else 5, name, padding="same", stride_h=2, **options)
    return model.build()


def conv_integer():
    weights = np.random.default_rng(0).integers(0, 256, (4, 3, 3, 3), np.uint8)
    node = helper.make_node("ConvInteger", ["x", "w", "x_zero", "w_zero"], ["y"], pads=[1, 0, 1, 2])
    constants = {"w": weights, "x_zero": np.int8(-100), "w_zero": np.uint8(131)}
    return onnx_model([node], {"x": (np.int8, [1, 3, 5, 4])}, constants, np.int32)


def clipping_conv(kernel, **attributes):
    weights = np.random.default_rng(0).integers(-128, 128, (6, 3, *kernel), np.int8)
    return onnx_conv([1, 6, *[5] * len(kernel)], weights, zero_point=200, group=2, **attributes)


@BENCHES
@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_every_rule_passes(rule, target, tmp_path):
    cases = write(tmp_path, one_layer(), qconv.profile("tflite-micro").replace(conv=rule), corners=True)
    assert {case["rule"]["rounding"] for case in cases} == {rule.rounding}
    assert_passes(tmp_path, target, cases)


@BENCHES
@pytest.mark.parametrize("overflow", ["wrap", "saturate"])
def test_narrow_registers_pass(overflow, target, tmp_path):
    chip = chip_file(tmp_path, layers={"sum_bits": 15, "sum_overflow": overflow, "bias_bits": 12})
    cases = write(tmp_path, one_layer(), chip, corners=True)
    with np.load(tmp_path / "layer001" / "case.npz") as arrays:
        assert 2**13 < abs(arrays["sums"]).max() <= 2**14 and abs(arrays["bias"]).max() <= 2**11
    assert_passes(tmp_path, target, cases)


@pytest.mark.tools
def test_a_stage_without_the_newer_parameters_still_passes(tmp_path):
    cases = write(tmp_path, one_layer())
    edit(tmp_path / "rescale.v", ',\n    parameter FIRST_ROUNDING = "half-up",\n    parameter SHIFTS_FIRST = 0', "")
    edit(
        tmp_path / "rescale.v",
        ");\n    localparam FIXED",
        ');\n    localparam FIRST_ROUNDING = "half-up", SHIFTS_FIRST = 0, FIXED',
    )
    assert_passes(tmp_path, "check-verilog", cases)
    assert not make(tmp_path, "check-verilog").stderr


LAYERS = {
    "depthwise and fully connected": (small_network, "litert-builtin"),
    "dilated": (lambda: one_layer(dilation_w_factor=2, activation="relu6"), None),
    "transposed": (lambda: one_layer("TRANSPOSE_CONV"), "litert-builtin"),
    "int16": (lambda: one_layer(dtype=np.int16), None),
    "clipped, 1-D": (lambda: clipping_conv([3], pads=[2, 1]), "onnxruntime-avx2"),
    "clipped, 3-D": (lambda: clipping_conv([2, 3, 1], strides=[1, 2, 3]), "onnxruntime-avx2"),
}


@BENCHES
@pytest.mark.parametrize(("build", "match"), LAYERS.values(), ids=LAYERS)
def test_every_kind_of_layer_passes(build, match, target, tmp_path):
    assert_passes(tmp_path, target, write(tmp_path, build(), match, corners=True))


def test_sums_without_a_rescale_pass_and_need_their_clipping(tmp_path):
    cases = write(tmp_path, conv_integer(), "onnxruntime-avx2", corners=True)
    assert [(case["rule"], case["clipped_pairs"]) for case in cases] == [(None, "tap-fastest")] * 2
    assert_passes(tmp_path, "check", cases)
    edit(tmp_path / "kernel.c", "c->clipped_pairs && ", "0 && ")
    assert "sums differ" in make(tmp_path, "check").stdout


@BENCHES
@pytest.mark.parametrize(
    ("match", "mistake"),
    [("tflite-micro", "half-away as half-up"), ("tflite-micro", "one rounding"), ("xnnpack", "half-even as half-up")],
)
def test_a_wrong_rounding_fails(match, mistake, target, tmp_path):
    edits = {
        ("half-away as half-up", "check"): ("side == 0 && whole >= 0", "side == 0"),
        ("half-even as half-up", "check"): ("side == 0 && (whole & 1)", "side == 0"),
        ("one rounding", "check"): ("if (c->rule.rounds_twice)", "if (0)"),
        ("half-away as half-up", "check-verilog"): ("fraction == half && whole >= 0", "fraction == half"),
        ("half-even as half-up", "check-verilog"): ("fraction == half && whole[0]", "fraction == half"),
        ("one rounding", "check-verilog"): ("if (ROUNDS_TWICE)", "if (0)"),
    }
    write(tmp_path, TFLITE, match, corners=True, layers=["conv1"])
    option, original = ("KERNEL", "kernel.c") if target == "check" else ("RTL", "rescale.v")
    edit(shutil.copy(tmp_path / original, tmp_path / f"wrong_{original}"), *edits[mistake, target])
    result = make(tmp_path, target, f"{option}=wrong_{original}")
    assert result.returncode != 0 and "FAIL layer001_ties" in result.stdout


@BENCHES
@pytest.mark.parametrize("damage", ["one word", "short", "missing"])
def test_a_damaged_hex_file_fails(damage, target, tmp_path):
    write(tmp_path, one_layer())
    path = tmp_path / "layer001" / "output.hex"
    words = path.read_text().split()
    path.write_text("\n".join(words[:-1] + [f"{int(words[-1], 16) ^ 1:02x}"] * (damage == "one word")))
    if damage == "missing":
        path.unlink()
    result = make(tmp_path, target)
    assert result.returncode != 0 and "FAIL layer001" in result.stdout


@BENCHES
def test_a_hostile_name_stays_text(target, tmp_path):
    (case,) = write(tmp_path / "a" / "b", one_layer(name=HOSTILE))
    assert case["tensor"] == HOSTILE
    write(tmp_path / "plain", one_layer())
    paths = [sorted(p.relative_to(root) for p in root.rglob("*")) for root in (tmp_path / "a/b", tmp_path / "plain")]
    assert paths[0] == paths[1] and sorted(p.name for p in tmp_path.iterdir()) == ["a", "plain"]
    files = [path for path in paths[0] if path.suffix or path.name == "Makefile"]
    changed = [p.name for p in files if (tmp_path / "a/b" / p).read_bytes() != (tmp_path / "plain" / p).read_bytes()]
    assert changed == ["case.h", "manifest.json"]
    result = make(tmp_path / "a" / "b", target)
    assert result.returncode == 0, result.stderr
    if target == "check":
        assert result.stdout.splitlines()[0].endswith(HOSTILE.encode("unicode_escape").decode())
