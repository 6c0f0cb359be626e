"""Lays out the workings of one value side by side."""

from qconv.analysis.derivation import position_text
from qconv.analysis.explain import Explanation
from qconv.analysis.working import STEP_ORDER, Term
from qconv.cli.common import at_step, counted, print_table, say

_LONGEST_NAME = 32
_BRIEF = ("16-bit clipping", "int32 wrap", "sum", "exact", "first rounding", "rounded", "zero point", "output")


def heading(result: Explanation) -> str:
    return f"#{result.position}{position_text(result.index)}{at_step(result.step)}"


def number(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else "" if value is None else str(value)


def step_rows(result: Explanation, brief: bool = False) -> list[tuple[str, ...]]:
    """`brief` keeps the main steps, and the causes of a difference that lie outside them."""
    rows = [(name, *(number(each.steps.get(name)) for each in result.workings)) for name in STEP_ORDER]
    rows = [row for row in rows if any(row[1:])]
    telling = ("input zero point", "weight zero point", "bias", "lowest", "highest")
    return [
        row for row in rows if not brief or row[0] in _BRIEF or (row[0] in telling and len(set(row[1:]) - {""}) > 1)
    ]


def print_steps(result: Explanation, brief: bool = False) -> None:
    print_table(("", *(f">{each.profile}" for each in result.workings)), step_rows(result, brief))


def term_rows(terms: tuple[Term, ...]) -> list[tuple[str, ...]]:
    """Tensors are named only if there are several."""
    several = len({term.tensor for term in terms}) > 1
    places = (
        "padding"
        if term.position is None
        else (term.tensor or "")[-_LONGEST_NAME:] * several + position_text(term.position)
        for term in terms
    )
    return [(place, *map(number, (t.value, t.weight, t.product))) for place, t in zip(places, terms, strict=True)]


def print_explanation(result: Explanation, most_terms: int | None) -> None:
    values = {each.profile: number(each.value) for each in result.workings}
    outcome = ", ".join(f"{value} under {profile}" for profile, value in values.items())
    say(f"{heading(result)} of {result.operator} is {outcome}.", "bold")
    say(f"  tensor {result.tensor}")
    _print_terms(result, most_terms)
    say()
    print_steps(result)
    for each in (each for each in result.workings if each.operations):
        say()
        print_table([each.profile], [(line,) for line in _shortened(each.operations, most_terms)])
    say()
    print_table(("", ""), [(each.profile, each.rule) for each in result.workings])


def _shortened(lines: tuple[str, ...], most: int | None) -> tuple[str, ...]:
    """The end has the rounding and the clamp, so it is the middle that goes."""
    if most is None or len(lines) <= 2 * most:
        return lines
    return *lines[:most], f"and {counted(len(lines) - 2 * most, 'more operation')}: --all lists them", *lines[-most:]


def _print_terms(result: Explanation, most: int | None) -> None:
    terms = result.workings[0].terms
    others = {}
    for each in result.workings[1:]:
        theirs = {(term.tensor, term.position): term.value for term in each.terms}
        column = [number(theirs.get((term.tensor, term.position))) for term in terms]
        if any(value not in ("", number(term.value)) for value, term in zip(column, terms, strict=True)):
            others[each.profile] = column
    if others:
        say(f"  Earlier layers already differ: {', '.join(others)} start{'s' * (len(others) == 1)} from other inputs.")
    if not terms:
        return
    columns = dict(zip(("input", ">value", ">weight", ">product"), zip(*term_rows(terms), strict=True), strict=True))
    columns[">real"] = tuple(number(term.real) for term in terms)
    columns |= {f">value in {profile}": tuple(column) for profile, column in others.items()}
    columns = {name: column for name, column in columns.items() if any(column)}
    say()
    print_table(list(columns), list(zip(*columns.values(), strict=True))[:most])
    if most is not None and len(terms) > most:
        say(f"and {counted(len(terms) - most, 'more term')}: --all lists them")
