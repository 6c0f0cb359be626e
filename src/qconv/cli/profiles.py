"""`qconv profiles`."""

from typing import Annotated, Any

import typer

from qconv.cli import common
from qconv.cli.common import print_json, print_table, say

_FILES = {"tflite": "TFLite and Circle files", "onnx": "ONNX files"}


def profiles(
    name: Annotated[str | None, typer.Argument(metavar="[PROFILE]", help="Show every rule of this one.")] = None,
    json: common.JsonOption = False,
) -> None:
    """List the runtimes that --match can imitate, and their rules."""
    from qconv.api.match import profile
    from qconv.arithmetic.rescale import Rescale
    from qconv.profiles import PROFILES
    from qconv.profiles.keys import operator_rules

    chosen = list(PROFILES.values()) if name is None else [profile(name)]
    records = [
        {
            **{key: getattr(each, key) for key in ("name", "runtime", "version", "cpu", "family", "fidelity")},
            "activation_bounds": each.activation_bounds,
            "clips_pairs": each.clips_pairs,
            "rules": {kind: rule for kind, rule in vars(each).items() if isinstance(rule, Rescale)},
        }
        for each in chosen
    ]
    if name is not None:
        records[0]["operators"] = operator_rules(chosen[0])
    if json:
        print_json({"profiles": records})
        return
    for each, record in zip(chosen, records, strict=True):
        if each is not chosen[0]:
            say()
        say(f"{each.name}: {each.runtime}", "bold")
        evidence = "verified against the runtime" if each.fidelity == "verified" else "taken from its source"
        say(f"  version {each.version}, {each.cpu} CPU, {evidence}")
        if name is None:
            say(f"  {each.conv.describe()}{'; pairs clip at 16 bits' * each.clips_pairs}")
        else:
            say()
            rows = [(kind, rule.describe()) for kind, rule in record["rules"].items()]
            rows.append(("activation bounds", each.activation_bounds))
            rows.append(("pairs of products", "clip at 16 bits" if each.clips_pairs else "exact"))
            print_table(["", ""], rows)
            _print_operators(record["operators"], each.family)
    if name is None:
        say()
        say("The rules above are for convolutions. `qconv profiles PROFILE` shows the rest.")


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
