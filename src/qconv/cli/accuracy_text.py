"""Prints what `accuracy` found."""

from collections.abc import Iterable

from qconv.analysis.accuracy.result import Accuracy
from qconv.cli import accuracy_words as words
from qconv.cli.common import print_table, say

_MOST_FINDINGS, _MOST_ROWS = 3, 5


def print_accuracy(result: Accuracy, every_tensor: bool) -> None:
    rows = words.rows_by_name(result)
    say(words.verdict(result), "bold")
    _print_lines(words.figures(result))
    for finding in result.findings[: None if every_tensor else _MOST_FINDINGS]:
        say()
        place = words.place(rows[finding.tensor])
        say(f"{place[0].upper()}{place[1:]}: {words.reason(finding)}", "bold")
        _print_lines(words.finding_lines(finding, rows[finding.tensor]))
    if shown := result.tensors if every_tensor else [rows[name] for name in result.worst[:_MOST_ROWS]]:
        table = [words.cells(row) for row in shown]
        kept = [at for at in range(len(words.COLUMNS)) if any(cells[at] for cells in table)]
        say()
        print_table([words.COLUMNS[at] for at in kept], ([cells[at] for at in kept] for cells in table))
    if notes := list(words.notes(result)):
        say()
    for note in notes:
        say(note)


def _print_lines(lines: Iterable[tuple[str, str]]) -> None:
    print_table(["", ""], ((f"  {head:<9}", text) for head, text in lines))
