"""What a profile file can state about a chip, against a definition in exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

import qconv
from qconv.analysis.inspection import inspect_model
from tests.cli.support import TFLITE
from tests.devices.chips import chip_file, draw_layers, drawn_chip
from tests.support.real_models import noise_input

HALF = Fraction(1, 2)


def rounded(x, how):
    nearest = {"half-up": math.floor(x + HALF), "half-even": round(x)}
    nearest["half-away"] = math.floor(x + HALF) if x > 0 else math.ceil(x - HALF)
    return (nearest | {"floor": math.floor(x), "truncate": math.trunc(x)})[how]


def held(value, table, name):
    if (bits := table.get(f"{name}_bits")) is None:
        return value
    half = 2 ** (bits - 1)
    return (
        (value + half) % (2 * half) - half if table[f"{name}_overflow"] == "wrap" else min(max(value, -half), half - 1)
    )


def multiplier(real, largest, rule):
    """As a fraction below 1 and a power of two."""
    exponents = {"normalized": math.frexp(real)[1], "shared-shift": math.frexp(largest)[1], "fraction": 0}
    exponent, top = exponents[rule.multiplier_format], 2**rule.multiplier_bits
    steps = rounded(Fraction(real) / Fraction(2) ** exponent * top, rule.multiplier_rounding)
    if steps == top and not rule.multiplier_saturates:
        return HALF, Fraction(2) ** (exponent + 1)
    return Fraction(min(steps, top - 1), top), Fraction(2) ** exponent


def rescaled(total, fraction, power, zero_point, rule):
    if rule.shifts_first:
        exact = rounded(total * power, rule.first_rounding) * fraction
    elif rule.rounds_twice:
        exact = rounded(total * fraction * max(power, 1), rule.first_rounding) * min(power, 1)
    else:
        exact = total * fraction * power
    early = zero_point * rule.zero_point_first
    return min(max(rounded(Fraction(exact + early), rule.rounding) + zero_point - early, -128), 127)


def chip_seeds(count):
    seeds = (s for s in range(1000) if "product" not in draw_layers(np.random.default_rng(s))["rescale"])
    return [next(seeds) for _ in range(count)]


@pytest.mark.parametrize(("engine", "seeds"), [("reference", chip_seeds(120)), ("native", chip_seeds(40))])
def test_a_layer_follows_the_definition(engine, seeds, tmp_path):
    for seed in seeds:
        table = draw_layers(rng := np.random.default_rng(seed))
        table["rescale"].pop("precision", None)
        rule, path = qconv.Rescale(**table["rescale"]), chip_file(tmp_path, layers=table)
        # Few bits make ties, and 0.999 rounds up past a narrow multiplier's width.
        scales = np.float32([3 / 8, 1 / 64, 5 / 512, 0.999 / 256, *rng.uniform(0.0005, 0.02, 7)])
        x, w = rng.integers(-128, 128, (1, 1, 40, 2), np.int8), rng.integers(-127, 128, (11, 1, 1, 2), np.int8)
        w[:3] //= 48
        bias = np.int32([0, 5, -7, *rng.integers(-20000, 20000, 8)])
        found = qconv.conv2d(x, w, bias, qconv.conv_params(1, 3, scales, 0, 1, -11, match=path), engine=engine)
        products = (x[0, 0].astype(int) - 3) @ w[:, 0, 0].astype(int).T
        for channel, real in enumerate(scales.tolist()):
            sums = [
                held(each + held(int(bias[channel]), table, "bias"), table, "sum")
                for each in products[:, channel].tolist()
            ]
            expected = [rescaled(each, *multiplier(real, scales.max().item(), rule), -11, rule) for each in sums]
            assert found[0, 0, :, channel].tolist() == expected, (seed, channel, table)


@pytest.mark.parametrize("engine", ["reference", "native"])
@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({}, -64),  # 2^31 + 100 wraps, and is then divided by 2^25
        ({"sum_overflow": "saturate"}, 64),
        ({"sum_bits": 40}, 64),
        ({"sum_bits": 31, "sum_overflow": "saturate"}, 32),
    ],
)
def test_a_sum_beyond_int32(table, expected, engine, tmp_path):
    p = qconv.conv_params(1, 0, [2.0**-25], 0, 1, 0, match=chip_file(tmp_path, layers={"rescale": "single", **table}))
    x, w = np.full((1, 1, 1, 1), 101, np.int8), np.ones((1, 1, 1, 1), np.int8)
    assert qconv.conv2d(x, w, np.int32([2**31 - 1]), p, engine=engine).item() == expected


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_raw_sums_are_narrowed_too(engine, tmp_path):
    x, w = np.full((1, 2, 1, 1), 200, np.uint8), np.full((1, 2, 1, 1), 100, np.int8)
    chip = chip_file(tmp_path, layers={"sum_bits": 16})
    assert qconv.conv_integer(x, w, match=chip, engine=engine).item() == 40000 - 65536


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(s, marks=pytest.mark.sweep) for s in range(6, 100))])
def test_a_network_runs_natively_with_the_reference_engines_bytes(seed, tmp_path):
    model = qconv.load(TFLITE, drawn_chip(tmp_path, seed), threads=1)
    x = noise_input(model.inputs[0], seed)
    np.testing.assert_equal(model.trace(x), model.trace(x, engine="reference"))
    assert all(layer.native for layer in inspect_model(model).layers)


def test_diff_explain_and_inspect_name_a_narrow_sum(tmp_path):
    chip, x = chip_file(tmp_path, layers={"sum_bits": 14}), noise_input(qconv.load(TFLITE).inputs[0])
    result = qconv.diff(TFLITE, x, match=["tflite-micro", chip])
    assert [cause.kind for cause in result.layers[0].causes] == ["sum-width"]
    assert result.example.workings[1].steps["narrowing"] % 2**14 == 0
    assert "narrow-sum" in [
        x.kind for x in inspect_model(qconv.load(TFLITE, chip, engine="reference")).layers[0].hazards
    ]


@pytest.mark.parametrize("seed", range(25))
def test_diff_accounts_for_every_difference_between_two_chips(seed, tmp_path):
    x = noise_input(qconv.load(TFLITE).inputs[0])
    result = qconv.diff(TFLITE, x, match=[drawn_chip(tmp_path, seed), drawn_chip(tmp_path, seed + 100)])
    assert all(sum(cause.values for cause in layer.causes) == layer.own.count for layer in result.layers)
    assert "formula" not in {cause.kind for layer in result.layers for cause in layer.causes}
