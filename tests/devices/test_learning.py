"""`identify --learn`. A chip here is a profile file, whose rules test_chip_rules.py checks against their definition."""

import json

import numpy as np
import pytest

import qconv
from qconv.profiles import PROFILES
from tests.cli.support import ONNX, TFLITE, error_of, invoke
from tests.devices.chips import chip_file, drawn_chip
from tests.support.real_models import noise_input, photo_input, real_file

X = noise_input(qconv.load(TFLITE, engine="reference").inputs[0])
NARROW = {"multiplier_bits": 6, "multiplier_rounding": "floor", "rounding": "floor"}


def dump(chip, x=X, path=TFLITE):
    return qconv.load(path, chip, engine="reference").trace(x)


def learn(folder, observed, x=X, path=TFLITE, **options):
    return qconv.identify(path, x, observed, learn=folder / "learned.toml", **options)


def settled(result):
    return {choice.key.rpartition(".")[2]: choice.value for choice in result.learned.settled}


def assert_predicts_or_had_said_so(folder, path, chip, x, others):
    learned = learn(folder, dump(chip, x, path), x, path).learned
    np.testing.assert_equal(dump(learned.file, x, path), dump(chip, x, path))
    truth, ours = qconv.profile(chip), qconv.profile(learned.file)
    stated = [
        vars(each.conv) | {name: x for name, x in vars(each).items() if name.startswith("sum_")}
        for each in (truth, ours)
    ]
    guessed = {name for name in stated[0] if stated[0][name] != stated[1][name]}
    doubted = {choice.key.rpartition(".")[2] for choice in learned.open if choice.matters}
    for other in others:
        result = qconv.diff(path, other, match=[ours, truth])
        for layer in (layer for layer in result.layers if layer.own.count):
            assert doubted & (guessed if layer.operator in ("CONV_2D", "FULLY_CONNECTED") else {layer.operator})


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(s, marks=pytest.mark.sweep) for s in range(3, 60))])
def test_a_file_learned_from_resnet8_predicts_other_inputs(seed, tmp_path):
    path = real_file("resnet8_cifar_int8.tflite")
    x, *others = (photo_input(qconv.load(path).inputs[0], name) for name in ("cat", "bird", "owl", "parrot"))
    assert_predicts_or_had_said_so(tmp_path, path, drawn_chip(tmp_path, seed), x, others)


def test_it_settles_what_the_dump_shows_and_predicts_other_inputs(tmp_path):
    chip = chip_file(tmp_path, layers={"rescale": NARROW, "sum_bits": 16, "bias_bits": 9})
    result = learn(tmp_path, dump(chip))
    wanted = {
        "multiplier_bits": 6,
        "multiplier_rounding": "floor",
        "sum_bits": 16,
        "sum_overflow": "wrap",
        "bias_bits": 9,
    }
    assert not result.matches and wanted.items() <= settled(result).items()
    others = np.concatenate([np.roll(X, shift) for shift in range(1, 6)])
    np.testing.assert_equal(dump(result.learned.file, others), dump(chip, others))


def test_the_probe_settles_more(tmp_path):
    """The first input is so faint that no sum reaches the chip's width."""
    chip, faint = chip_file(tmp_path, layers={"rescale": NARROW, "sum_bits": 17}), (X // 64 - 126).astype(np.int8)
    first = learn(tmp_path, dump(chip, faint), faint)
    (width,) = (choice for choice in first.learned.open if choice.key == "layers.sum_bits")
    assert width.matters and 17 in width.others
    both = np.stack([faint, *first.probe.inputs.values()])
    second = learn(tmp_path, dump(chip, both), both)
    assert sum(len(x.others) for x in second.learned.open) < sum(len(x.others) for x in first.learned.open)


def test_a_kind_a_layer_and_an_operator_may_have_rules_of_their_own(tmp_path):
    overrides = [{"when": {"layer": "conv1"}, "layers": {"rescale": {"multiplier_bits": 4}}}]
    layers, pool = {"rescale": NARROW, "depthwise": {"multiplier_bits": 5}}, {"rounding": "floor"}
    chip = chip_file(
        tmp_path,
        layers=layers,
        override=overrides,
        tflite={"AVERAGE_POOL_2D": pool, "MEAN": {"fixed_point_rescale": pool}},
    )
    stack = np.stack([np.roll(X, shift) for shift in range(4)])
    learned = learn(tmp_path, dump(chip, stack), stack).learned
    np.testing.assert_equal(dump(learned.file, ~X), dump(chip, ~X))


@pytest.mark.parametrize("name", ["litert-builtin", "xnnpack-arm-a53"])
def test_a_built_in_profile_is_extended_unchanged(name, tmp_path):
    result = learn(tmp_path, dump(name), match=name)
    learned = qconv.profile(result.learned.file)
    assert result.matches == (name,) and (learned.conv, learned.overrides) == (
        PROFILES[name].conv,
        PROFILES[name].overrides,
    )


def test_it_learns_from_an_onnx_model_and_from_an_earlier_file(tmp_path):
    x, chip = (
        noise_input(qconv.load(ONNX).inputs[0]),
        chip_file(tmp_path, base="onnxruntime", layers={"rescale": NARROW}),
    )
    earlier = chip_file(tmp_path, "layers.conv = 'single'", "onnxruntime", "earlier.toml")
    result = learn(tmp_path, dump(chip, x, ONNX), x, ONNX, match=earlier)
    assert result.learned.extends == "earlier.toml" and settled(result)["multiplier_bits"] == 6
    np.testing.assert_equal(dump(result.learned.file, x, ONNX), dump(chip, x, ONNX))


def test_a_dump_that_skips_tensors_leaves_those_layers_open(tmp_path):
    whole = dump(chip := chip_file(tmp_path, layers={"rescale": NARROW}))
    names = list(whole)
    result = learn(tmp_path, {name: whole[name] for name in (names[1], names[-1])})
    assert names[2] in next(choice for choice in result.learned.open if choice.key == "unseen layers").layers
    np.testing.assert_equal(dump(result.learned.file), dump(chip))


@pytest.mark.parametrize("place", [1, -2, -1])
def test_where_no_rule_fits_nothing_is_written(place, tmp_path):
    observed = dump(chip_file(tmp_path, layers={"rescale": NARROW}))
    name = list(observed)[place]
    observed[name].flat[3] ^= 8
    np.savez(given := tmp_path / "dump.npz", **observed), np.save(x := tmp_path / "x.npy", X)
    (path := tmp_path / "learned.toml").write_text("earlier")
    learned = json.loads(
        invoke("identify", TFLITE, x, "--observed", given, "--learn", path, "--json", status=1).stdout
    )["learned"]
    assert (learned["file"], learned["unexplained"], path.read_text()) == (None, name, "earlier")
    assert "would be lost" in error_of("identify", TFLITE, x, "--observed", given, "--learn", given)
