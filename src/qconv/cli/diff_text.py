"""Prints a diff: the verdict, the layers, one value worked through."""

import sys
import textwrap
from collections.abc import Iterable

from qconv.analysis.dataset import DataSetDiff
from qconv.analysis.diff import Diff, LayerDiff
from qconv.analysis.gaps import Gap
from qconv.cli import diff_words as words
from qconv.cli.common import counted, print_table, safe, say
from qconv.cli.explain_text import heading, print_steps

_MOST_LAYERS, _MOST_INPUTS, _WIDTH = 16, 10, 80


def print_headed(lines: Iterable[tuple[str, str]]) -> None:
    """In a pipe a long name stays whole, so that it can be searched for."""
    wrapper = textwrap.TextWrapper(_WIDTH, "", " " * 12, break_long_words=sys.stdout.isatty(), break_on_hyphens=False)
    for head, text in lines:
        wrapper.initial_indent = f"  {head:<10}"
        for line in wrapper.wrap(safe(text)):
            say(line)


def print_remarks(remarks: Iterable[str]) -> None:
    if remarks := list(remarks):
        say()
        print_headed(("note", remark) for remark in remarks)


def print_diff(result: Diff) -> None:
    say(words.verdict(result), "bold")
    print_headed(words.findings(result))
    if result.first_difference is not None:
        _print_layers(result.layers)
    if result.example:
        say()
        say(f"One value, {heading(result.example)}:", "bold")
        print_steps(result.example, brief=True)
    print_remarks(result.remarks)


def _print_layers(layers: tuple[LayerDiff, ...]) -> None:
    def cell(gap: Gap) -> str:
        return f"{gap.count:,}" if gap.count else "."

    differing = [layer for layer in layers if layer.total.count or layer.own.count]
    # Layers that only pass a difference on are the first to go, and the last layer always stays.
    ranked = sorted(differing, key=lambda layer: (layer is not differing[-1], not layer.own.count))
    shown = sorted(ranked[:_MOST_LAYERS], key=lambda layer: layer.position)
    rows = [
        (
            layer.position,
            words.shortened(layer.operator, 17),
            *map(cell, (layer.own, layer.inherited, layer.total)),
            f"{layer.total.largest:.3g}" if isinstance(layer.total.largest, float) else layer.total.largest,
            words.cause_name(layer.causes[0]) + "+" * (len(layer.causes) > 1) if layer.causes else "",
        )
        for layer in shown
    ]
    say()
    print_table((">#", "operator", ">own", ">inherited", ">total", ">max", "own cause"), rows)
    if len(shown) < len(differing):
        say(f"and {counted(len(differing) - len(shown), 'more differing layer')}: --json and --html list all")


def print_dataset(result: DataSetDiff) -> None:
    say(words.dataset_verdict(result), "bold")
    print_headed(words.dataset_findings(result))
    if result.flips:
        say()
        columns = ["flipped input", *(f">{side}" for side in result.sides)] + [">label"] * bool(result.labelled)
        rows = [(flip.name, *flip.classes, "" if flip.label is None else flip.label) for flip in result.flips]
        print_table(columns, [row[: len(columns)] for row in rows[:_MOST_INPUTS]])
        _print_rest(len(rows))
    if result.skipped:
        say()
        print_headed(("skipped", f"{each.name}: {each.reason}") for each in result.skipped[:_MOST_INPUTS])
        _print_rest(len(result.skipped))
    if result.first_difference is not None:
        say()
        say(f"On input {result.example_input}:")
        say(words.verdict(result.example), "bold")
        print_headed(words.findings(result.example))
    print_remarks(result.example.remarks)


def _print_rest(count: int) -> None:
    if count > _MOST_INPUTS:
        say(f"and {count - _MOST_INPUTS:,} more: --json lists all")
