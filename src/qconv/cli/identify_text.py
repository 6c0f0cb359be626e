"""Prints which profiles match, and what to try next."""

import textwrap
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from qconv.analysis.identify import Candidate, Identification
from qconv.analysis.learning import LEARNED, as_word, in_words
from qconv.analysis.learning.result import Choice, Learned
from qconv.cli.common import counted, print_table, say
from qconv.cli.diff_text import print_headed, print_remarks
from qconv.cli.diff_words import gap_words, shortened


def print_identification(result: Identification, probe_file: Path | None) -> None:
    seen = f"the {counted(result.values, 'observed value')}"
    if len(result.matches) == 1:
        say(f"{result.matches[0]} gives {seen}.", "bold")
    else:
        say(f"{len(result.matches)} profiles give {seen}." if result.matches else f"No profile gives {seen}.", "bold")
    print_headed(_findings(result, probe_file))
    if others := [each for each in result.candidates if each.gap.count]:
        say()
        print_table((">differ", ">max", "no match"), _rows(others))
    if any(each.borrowed and (each.gap.count or len(result.matches) > 1) for each in result.candidates):
        say("* lends its rules: the runtime itself does not load this file format")
    print_remarks(result.remarks)


def _rows(candidates: list[Candidate]) -> Iterator[tuple[str, str, str]]:
    """Profiles that are equally far share a row."""
    for (gap, step), group in groupby(candidates, lambda each: (each.gap, each.step)):
        names = ", ".join(each.profile + "*" * each.borrowed for each in group)
        names += "" if step is None else f" (from step {step})"
        first, *rest = textwrap.wrap(names, 58, break_on_hyphens=False)
        yield f"{gap.count:,}", f"{gap.largest:.6g}", first
        yield from (("", "", line) for line in rest)


def _findings(result: Identification, probe_file: Path | None) -> Iterator[tuple[str, str]]:
    if not result.matches and result.candidates:
        nearest = result.candidates[0]
        yield "nearest", f"{nearest.profile}: {gap_words(nearest.gap, result.values)}"
        yield "next", f"`qconv diff` with the same arguments and --match {nearest.profile} looks for the cause"
    if len(result.matches) < 2:
        return
    borrowed = {each.profile for each in result.candidates if each.borrowed}
    yield "matches", ", ".join(name + "*" * (name in borrowed) for name in result.matches)
    for group in result.identical:
        yield "identical", f"{', '.join(group)}: the same arithmetic on this model"
    if result.probe:
        where = f"the input saved in {probe_file}" if probe_file else "an input that --probe FILE saves"
        yield "probe", f"{where} separates {' | '.join(', '.join(group) for group in result.probe.groups)}"
        for name in result.probe.tensors:
            if name not in result.tensors:
                yield "also dump", name
    elif result.matches not in result.identical:
        yield "probe", "none of the inputs tried tells them apart" + ", so none was saved" * bool(probe_file)


def print_learned(result: Identification, learned: Learned, probe_file: Path | None) -> None:
    if not learned.file:
        say(f"No rule gives the tensor {learned.unexplained!r}, so no file was written.", "bold")
        print_headed(
            [("next", f"`qconv diff` with the same arguments and --match {learned.extends} looks for a mistake")]
        )
        print_remarks(result.remarks)
        return
    say(f"{learned.file} gives the {counted(result.values, 'observed value')}. It extends {learned.extends}.", "bold")
    if result.matches:
        print_headed([("matches", f"built-in profiles give them too: {', '.join(result.matches)}")])
    sections = {
        "Settled": learned.settled,
        "Open: another choice fits too, and may change a rare value": [each for each in learned.open if each.matters],
        "Open, but changing it alone changes no byte of this model": [
            each for each in learned.open if not each.matters
        ],
    }
    for title, choices in sections.items():
        if choices:
            say()
            say(title, "bold")
            print_table(["", "", ""], (row for each in choices for row in _choice_rows(each)))
    say()
    print_headed([("probe", _probe_words(result, learned, probe_file))])


def _choice_rows(choice: Choice) -> Iterator[tuple[str, str, str]]:
    yield f"  {choice.key}", as_word(choice.value), f"or {in_words(choice.others)}" if choice.others else ""
    if choice.layers:
        yield "    in", shortened(choice.layers[0], 40), f"and {len(choice.layers) - 1} more" * (len(choice.layers) > 1)


def _probe_words(result: Identification, learned: Learned, probe_file: Path | None) -> str:
    if not result.probe:
        if not any(each.matters for each in learned.open):
            return "none is needed for this model"
        return "none of the inputs tried settles more" + ", so none was saved" * bool(probe_file) + "; dump more inputs"
    where = f"the input saved in {probe_file}" if probe_file else "an input that --probe FILE saves"
    rivals = [name for group in result.probe.groups if LEARNED not in group for name in group]
    keys = ", ".join(dict.fromkeys(name.partition(" = ")[0].removeprefix("layers.rescale.") for name in rivals))
    return f"{where} settles more of {keys}. Dump it too, and learn from both inputs as one stack."
