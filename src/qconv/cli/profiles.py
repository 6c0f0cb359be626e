"""`qconv profiles`."""

from typing import Annotated, Any

import typer

from qconv.cli import common
from qconv.cli.common import print_json, print_table, say
from qconv.errors import InvalidValueError

_CHECKED = {
    "run": "verified against the runtime",
    "emulated": "verified under an emulator",
    "recorded": "checked on recorded outputs",
    "source": "taken from its source",
    "unchecked": "not checked against a runtime",
}
_OF_SUMS = ("sum_bits", "sum_overflow", "bias_bits", "bias_overflow", "float_bias")
_FILES = {"tflite": "TFLite and Circle files", "onnx": "ONNX files"}


def profiles(
    name: Annotated[
        str | None, typer.Argument(metavar="[PROFILE]", help="Show every rule of this one, or of a .toml file.")
    ] = None,
    toml: Annotated[
        bool, typer.Option("--toml", help="Print it as a complete file, which --match reads back.")
    ] = False,
    json: common.JsonOption = False,
) -> None:
    """List the runtimes that --match can imitate, and their rules."""
    from qconv.api.match import content_of, profile
    from qconv.arithmetic.rescale import Rescale
    from qconv.profiles import PROFILES, read_file
    from qconv.profiles.building import resolved
    from qconv.profiles.keys import KEYS, operator_rules

    if toml:
        _print_file(name, json)
        return
    chosen = list(PROFILES.values()) if name is None else [profile(name)]
    records = [
        {
            **{
                key: getattr(each, key)
                for key in ("name", "runtime", "version", "cpu", "family", "fidelity", "checked")
            },
            "activation_bounds": each.activation_bounds,
            "clips_pairs": each.clips_pairs,
            "rules": {kind: rule for kind, rule in vars(each).items() if isinstance(rule, Rescale)},
        }
        for each in chosen
    ]
    if name is not None:
        records[0]["operators"] = operator_rules(chosen[0])
        records[0] |= {name: KEYS[f"layers.{name}"].value_in(chosen[0]) for name in _OF_SUMS}
        records[0]["overrides"] = resolved(content_of(name), read_file)["override"]
    if json:
        print_json({"profiles": records})
        return
    for each, record in zip(chosen, records, strict=True):
        if each is not chosen[0]:
            say()
        say(f"{each.name}: {each.runtime}", "bold")
        say(f"  version {each.version}, {each.cpu} CPU, {_CHECKED[each.checked]}")
        if name is None:
            say(f"  {each.conv.describe()}{'; pairs clip at 16 bits' * each.clips_pairs}")
        else:
            say()
            rows = [(kind, rule.describe()) for kind, rule in record["rules"].items()]
            rows.append(("activation bounds", each.activation_bounds))
            rows.append(("pairs of products", "clip at 16 bits" if each.clips_pairs else "exact"))
            rows += [(name.replace("_", " "), str(record[name])) for name in _OF_SUMS]
            print_table(["", ""], rows)
            _print_operators(record["operators"], each.family)
            _print_overrides(record["overrides"])
    if name is None:
        say()
        say("The rules above are for convolutions. `qconv profiles PROFILE` shows the rest.")


def _print_file(name: str | None, json: bool) -> None:
    from qconv.api.match import content_of, profile
    from qconv.profiles.printing import complete_file

    if name is None or json:
        raise InvalidValueError(
            "--toml: expected a profile's name and no --json, as in `qconv profiles xnnpack --toml`"
        )
    print(complete_file(profile(name), content_of(name)), end="")


def _print_overrides(overrides: list[dict[str, Any]]) -> None:
    from qconv.profiles.printing import spelled

    for override in overrides:
        say()
        say(f"Where {spelled(override.get('when', {}))}", "bold")
        print_table(["", ""], [(key, spelled(value)) for key, value in override.items() if key != "when"])


def _print_operators(rules: dict[str, Any], own_family: str) -> None:
    for family in sorted(_FILES, key=lambda family: family != own_family):
        say()
        say(f"Other operators in {_FILES[family]}{' (borrowed)' * (family != own_family)}", "bold")
        rows = [
            (key.removeprefix(f"{family}.").replace(".", " "), _in_words(value))
            for key, value in rules.items()
            if key.startswith(f"{family}.")
        ]
        print_table(["", ""], sorted(rows, key=lambda row: row[0].partition(" ")[0] if " " in row[0] else ""))


def _in_words(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(value)
    return str(value) if isinstance(value, str | int) else value.describe()
