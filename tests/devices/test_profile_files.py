"""A profile file of the user's own: how it is printed, read, checked and applied."""

import dataclasses
import pickle
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

import qconv
from qconv.analysis.inspection import inspect_model
from qconv.arithmetic.overrides import COUNTED_FACTS, FLAG_FACTS
from qconv.frontend import onnx, tflite
from qconv.profiles import PROFILES, glossary, read_file
from qconv.profiles.keys import KEYS
from qconv.profiles.schema import validate
from tests.cli.support import HOSTILE, ONNX, TFLITE, error_of, json_of, text_of
from tests.devices.chips import chip_file
from tests.support.real_models import noise_input


def arithmetic(profile):
    """All but what a file of one's own cannot claim."""
    return dataclasses.replace(profile, name="", fidelity="untested", checked="unchecked")


def rules_of(match, path=TFLITE):
    return [x.rule for x in inspect_model(qconv.load(path, match, engine="reference")).layers if x.macs]


@pytest.mark.parametrize("name", PROFILES)
def test_a_printed_file_is_complete_and_reads_back(name, tmp_path):
    validate(read_file(name), tflite.OPERATORS, onnx.OPERATORS)
    (path := tmp_path / f"{name}.toml").write_text(text := text_of("profiles", name, "--toml"))
    assert not {"extends", "borrows"} & tomllib.loads(text).keys()
    assert arithmetic(qconv.profile(path)) == arithmetic(PROFILES[name])
    assert tomllib.loads(text_of("profiles", path, "--toml")).keys() == tomllib.loads(text).keys()


def test_every_key_and_fact_is_explained():
    assert KEYS.keys() <= glossary.KEYS.keys() and list(glossary.RESCALE_FIELDS) == list(vars(qconv.Rescale()))
    page = (Path(__file__).parents[2] / "docs" / "profiles.md").read_text()
    assert [x for x in (*COUNTED_FACTS, *FLAG_FACTS, *glossary.RESCALE_FIELDS) if f"`{x}`" not in page] == []


def test_the_example_in_the_manual(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "profiles.md").read_text()
    (path := tmp_path / "example.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert ["float32 product" in rule for rule in rules_of(path)] == [True, False, False, False]


def test_the_first_format_keeps_its_meaning():
    """The file was printed by the release that brought format 1. Never rewrite it."""
    kept = qconv.profile(Path(__file__).with_name("format-1.toml"))
    assert arithmetic(kept) == arithmetic(PROFILES["xnnpack-arm-a53"])


def test_a_path_works_wherever_match_does(tmp_path):
    from qconv.integrations.litert import Interpreter
    from qconv.integrations.onnxruntime import InferenceSession

    chip, x = chip_file(tmp_path, "layers.rescale = { rounding = 'floor' }"), noise_input(qconv.load(TFLITE).inputs[0])
    same = qconv.profile("tflite-micro").replace(rounds_twice=False, rounding="floor")
    np.save(given := tmp_path / "x.npy", x)
    expected = qconv.load(TFLITE, same, engine="reference").trace(x)
    for match in (chip, str(chip)):
        model = pickle.loads(pickle.dumps(qconv.load(TFLITE, match, engine="reference")))
        np.testing.assert_equal(model.trace(x), expected)
        assert qconv.identify(TFLITE, x, expected, match=match).matches == ("chip.toml",)
        assert qconv.conv_params(1, 0, [0.25], 0, 1, 0, match=match).profile.conv == same.conv
        Interpreter(TFLITE, match=match), InferenceSession(ONNX, match=match)
    assert json_of("run", TFLITE, given, "--match", chip, "--engine", "reference")["profile"] == "chip.toml"
    assert (
        json_of("vectors", TFLITE, given, "--match", chip, "-o", tmp_path / "v")["cases"][0]["rule"]["rounding"]
        == "floor"
    )
    chip.write_text("extends = 'xnnpack'")
    assert qconv.profile(chip).conv == PROFILES["xnnpack"].conv


def test_a_file_cannot_claim_evidence(tmp_path):
    model = qconv.load(TFLITE, chip_file(tmp_path, "checked = 'run'", name="tflite-micro"), engine="reference")
    assert model.profile.checked == "unchecked" and {x.fidelity for x in inspect_model(model).layers} == {"untested"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(encoding, tmp_path):
    (path := tmp_path / "CHIP.TOML").write_text("# é\r\nextends = 'tosa-single'\r\n", encoding, newline="")
    assert arithmetic(qconv.profile(str(path))) == arithmetic(PROFILES["tosa-single"])


FLOOR = "float64 multiplier, q31 product, floor"


@pytest.mark.parametrize(
    ("path", "base", "when", "expected"),
    [
        (TFLITE, "tflite-micro", "operator = 'FULLY_CONNECTED'", "kind = 'fully_connected'"),
        (TFLITE, "xnnpack", "layer = 'conv1'", "group_inputs = 1, groups = 1"),
        (TFLITE, "tflite-micro", "type = ['uint8', 'int8'], kind = 'conv'", "operator = 'CONV_2D'"),
        (ONNX, "onnxruntime", "operator = ['Conv', 'QLinearConv'], kernel = 3", "taps = 9"),
    ],
)
def test_an_override_reaches_just_its_layers(path, base, when, expected, tmp_path):
    def floored(when):
        text = f"[[override]]\nwhen = {{ {when} }}\nlayers.rescale = {{ rounding = 'floor' }}"
        return [rule == FLOOR for rule in rules_of(chip_file(tmp_path, text, base), path)]

    assert floored(when) == floored(expected) and set(floored(when)) == {False, True}
    assert not any(floored("type = 'int16'"))


def test_later_overrides_win_and_a_stated_rule_wins_over_inherited_ones(tmp_path):
    text = "[[override]]\nlayers.rescale = 'single'\n[[override]]\nlayers.rescale = { rounding = 'floor' }"
    assert set(rules_of(chip_file(tmp_path, text))) == {FLOOR}
    assert len(set(rules_of("litert-builtin-arm"))) > 1
    assert set(rules_of(chip_file(tmp_path, "layers.rescale = { rounding = 'floor' }", "litert-builtin-arm"))) == {
        FLOOR
    }
    assert set(
        rules_of(qconv.profile("litert-builtin-arm").replace(rounds_twice=False, rounding="floor", vector_width=1))
    ) == {FLOOR}


def test_a_layer_that_the_model_lacks_is_remarked_on(tmp_path):
    chip = chip_file(tmp_path, override=[{"when": {"layer": ["conv1", HOSTILE]}, "warning": HOSTILE}])
    assert [x for x in inspect_model(qconv.load(TFLITE, chip, engine="reference")).remarks if "lacks" in x] != []
    shown = text_of("inspect", TFLITE, "--match", chip, "--engine", "reference") + text_of("profiles", chip)
    assert "\x1b" not in shown and "'conv1', which" not in shown
    assert tomllib.loads(text_of("profiles", chip, "--toml"))["override"][0]["warning"] == HOSTILE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tflite.ADD.rescal = 'double'", r"tflite.ADD.rescal: expected a key among \['rescale', .*mean 'rescale'"),
        ("tflite.ADD.rescale = 'triple'", "tflite.ADD.rescale: expected one of .*'weighted'.*got 'triple'"),
        ("tflite.MUL.rescale = 'weighted'", "tflite.MUL.rescale: expected one of .*got 'weighted'"),
        ("tflite.SOFTMAX.method = 'best'", "tflite.SOFTMAX.method: .*'fixed-point'.*got 'best'"),
        ("tflite.MUL.lacks = ['padding']", r"tflite.MUL.lacks\[1\]: expected one of .*'beyond 16 bits'.*got 'padding'"),
        ("tflite.MULL.has = ['int8']", "tflite.MULL: expected a key among .*mean 'MUL'"),
        ("tflite.declines_to = 'nobody'", "tflite.declines_to: expected one of .*'onnx', .*got 'nobody'"),
        ("tflite.HARD_SWISH.rescale = 'single'", "hard_swish: expected product 'q15'"),
        ("layers.conv = { rounding = 'up' }", "layers.conv.rounding: expected one of .*'half-up'"),
        ("layers.conv = { ties = 'up' }", "layers.conv.ties: expected a key among .*'rounding'"),
        ("layers.conv = { like = 'none' }", "layers.conv: expected one of .*'double'.*got 'none'"),
        ("layers.conv = { multiplier_bits = 32 }", "layers.conv.multiplier_bits: .* from 1 to 31, got 32"),
        ("layers.conv = { multiplier_bits = 8.0 }", "layers.conv.multiplier_bits: .* from 1 to 31, got 8.0"),
        (
            "layers.conv = { like = 'float', multiplier_bits = 8 }",
            "layers.conv: multiplier_bits: expected product 'q31'",
        ),
        ("layers.conv = 3", "layers.conv: expected text in quotes, got 3"),
        ("layers.sum_bits = '24'", r"layers.sum_bits: .*"),
        ("layers.sum_bits = true", "layers.sum_bits: .* from 2 to 64, got True"),
        ("layers = 1", "layers: expected a table, got 1"),
        ("rescales.mine = { shifts_first = true }", "rescales.mine: shifts_first: expected rounds_twice"),
        ("[override]", "override: expected a list"),
        ("[[override]]\nwhen.operator = 'conv_2d'", r"override\[1\].when.operator: expected one of .*'CONV_2D'"),
        ("[[override]]\nwhen.chanels = 3", r"override\[1\].when.chanels: .*mean 'channels'"),
        ("[[override]]\nwhen.channels.multiple_of = 0", r"override\[1\].when.channels.multiple_of: "),
        ("[[override]]\nonnx.level = 0", r"override\[1\].onnx.level: expected a key among"),
        ("[[override]]\nlayers.conv = 'x'", "override: layers.conv: expected one of"),
        ("format = 2", "format: expected 1 or older, got 2: upgrade qconv"),
        ("layers.conv = “single”", "expected a profile file in TOML: .*line 2"),
        ("x = " + "[" * 5000, "expected a profile file in TOML"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_is_named(text, message, tmp_path):
    path = chip_file(tmp_path, text)
    with pytest.raises(qconv.QConvError, match=f"^{re.escape(repr(str(path)))}: {message}"):
        qconv.profile(path)


def test_the_commands_name_what_is_wrong_with_a_file(tmp_path):
    assert "cannot read 'none.toml'" in error_of("inspect", TFLITE, "--match", "none.toml")
    assert "expected a profile file in TOML" in error_of("inspect", TFLITE, "--match", TFLITE)
    (empty := tmp_path / "empty.toml").touch()
    assert "extends no profile" in error_of("profiles", empty)
    assert "extends: expected one of" in error_of("profiles", chip_file(tmp_path, base="chip.toml"))
    assert "--toml: expected a profile's name" in error_of("profiles", "--toml")
