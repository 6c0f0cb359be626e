"""The sentences about accuracy that the terminal and the HTML page share."""

from collections.abc import Iterator

from qconv.analysis.accuracy.result import Accuracy, Finding, TensorAccuracy
from qconv.cli.common import counted

_REASONS = {
    "range-too-wide": "range too wide",
    "range-too-narrow": "range too narrow",
    "uneven-channels": "uneven channels on one scale",
    "shared-scale": "shared scale",
    "rounding": "ordinary rounding",
}
_MOST_OUTPUTS, _FAR_MORE = 8, 2
COLUMNS = (">#", "operator", ">harm", ">own", ">inherited", ">clipped", ">levels", "tensor")


def percent(share: float | None) -> str:
    if share is None:
        return ""
    return "<0.01%" if 0 < share < 0.0001 else f"{share:,.{2 if 0 < share < 0.00995 else 1 if 0 < share < 1 else 0}%}"


def reason(finding: Finding) -> str:
    return _REASONS[finding.reason]


def rows_by_name(result: Accuracy) -> dict[str, TensorAccuracy]:
    return {row.tensor: row for row in result.tensors}


def place(row: TensorAccuracy) -> str:
    return f"{'the weights of ' * (row.kind == 'weights')}#{row.position} {row.operator}"


def verdict(result: Accuracy) -> str:
    if result.accuracy is not None:
        against = "" if result.float_accuracy is None else f", against {result.float_accuracy:.1%} in float"
        score = f"Top-1 accuracy is {result.accuracy:.1%}{against}. "
    elif result.outputs:
        which = "The output is" if len(result.outputs) == 1 else "The outputs are up to"
        score = f"{which} {percent(max(each.error for each in result.outputs))} off the float model's. "
    else:
        score = ""
    if not result.findings:
        return score + (
            "No tensor's quantization does harm." if result.outputs else "No range is clipped or collapsed."
        )
    finding = result.findings[0]
    row = rows_by_name(result)[finding.tensor]
    if finding.reason == "rounding":
        return f"{score}The worst tensor is {place(row)}, by {reason(finding)}."
    sentences = f"{score}Look first at {place(row)}: {reason(finding)}."
    most = max(result.tensors, key=lambda each: each.harm or 0)
    if row.harm and most.harm and most.harm >= _FAR_MORE * row.harm:
        sentences += f" But {place(most)} does more harm: {percent(most.harm)} against {percent(row.harm)}."
    return sentences


def figures(result: Accuracy) -> Iterator[tuple[str, str]]:
    """Headed lines that back the verdict."""
    counts = {"labelled": result.labelled, "studied by tensor": result.studied, "skipped": len(result.skipped)}
    notes = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    yield "inputs", f"{result.inputs:,} under {result.profile} ({notes})"
    if result.preprocessing:
        yield "read as", result.preprocessing
    for name, ours, theirs in (
        ("top-1", result.accuracy, result.float_accuracy),
        ("top-5", result.top5, result.float_top5),
    ):
        if ours is not None:
            yield name, f"{ours:.2%}" + ("" if theirs is None else f", float {theirs:.2%}")
    if result.agreement is not None:
        yield "agreement", f"{result.agreement:.2%} of top classes are the float model's"
    for each in sorted(result.outputs, key=lambda each: -each.error)[:_MOST_OUTPUTS]:
        yield "output", f"{each.name}: {percent(each.error)} error, {each.largest:.3g} at most"
    if result.outputs and result.tensors:
        paired = len(result.tensors) - len(result.unpaired)
        yield "paired", f"{paired:,} of {counted(len(result.tensors), 'tensor')}"


def finding_lines(finding: Finding, row: TensorAccuracy) -> Iterator[tuple[str, str]]:
    yield "tensor", finding.tensor
    if row.harm is not None:
        after = "" if finding.harm_after is None else f", and {percent(finding.harm_after)} after the change below"
        yield "harm", f"{percent(row.harm)} error at the output{after}"
    yield "found", finding.detail
    yield "change", finding.advice


def cells(row: TensorAccuracy) -> list[str]:
    """For `COLUMNS`."""
    operator = row.operator.removeprefix("com.microsoft.") + " weights" * (row.kind == "weights")
    levels = "" if row.levels_used is None else f"{row.levels_used}/{row.levels}"
    shares = map(percent, (row.harm, row.own, row.inherited, row.clipped))
    return [str(row.position), operator, *shares, levels, row.tensor]


def notes(result: Accuracy) -> Iterator[str]:
    yield from (f"Skipped {each.name}: {each.reason}" for each in result.skipped)
    if result.unpaired:
        yield f"Not paired, so their harm is not known: {', '.join(result.unpaired)}"
    yield from (f"Note: {remark}" for remark in result.remarks)
    if result.tensors and not result.outputs:
        yield "Note: Give the float model with --float to measure each tensor's harm."
