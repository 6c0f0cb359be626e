"""The sentences that the terminal and the HTML page share."""

import math
from collections.abc import Iterator

from qconv.analysis.causes import Cause
from qconv.analysis.dataset import DataSetDiff
from qconv.analysis.diff import OBSERVED, Diff, LayerDiff
from qconv.analysis.gaps import Gap
from qconv.cli.common import at_step, counted

_WRONG_NUMBERS = ("window", "padding-value", "weights", "zero-point", "bias", "multiplier", "shift", "divisor")
_FINDINGS = ("unknown", "partial", "near-tie", "reused-buffer", "known-fault")
"""Their names do not claim that recomputing bears them out."""
_CAUSE_NAMES = {
    "zero-padding": "padding with 0",
    "16-bit-clipping": "16-bit clipping",
    "bias-missing": "bias left out",
    "terms": "wrong terms",
    "not-reset": "sum not reset",
    "unwritten": "values not written",
    "near-tie": "rounding near a tie",
    "partial": "partial finding",
} | {kind: f"wrong {kind.replace('-', ' ')}" for kind in _WRONG_NUMBERS}


def cause_name(cause: Cause) -> str:
    name = _CAUSE_NAMES.get(cause.kind, cause.kind.replace("-", " "))
    return name if cause.established or cause.kind in _FINDINGS else f"perhaps {name}"


def cause_names(layer: LayerDiff, joint: str = ", ") -> str:
    return joint.join(dict.fromkeys(map(cause_name, layer.causes)))


def shortened(name: str, width: int) -> str:
    return name if len(name) <= width else f"{name[: width - 3]}..."


def gap_words(gap: Gap, values: int) -> str:
    if not gap.count:
        return f"all {values:,} values agree"
    size = counted(gap.largest, "step") if isinstance(gap.largest, int) else f"{gap.largest:.3g}"
    share = f"{100 * gap.count / values:.{3 if gap.count == values else 2}g}".replace("1e+02", ">99")
    return f"{gap.count:,} of {values:,} values ({share}%) differ{'s' * (gap.count == 1)}, by up to {size}"


def first_layer(result: Diff) -> LayerDiff | None:
    return next((layer for layer in result.layers if layer.tensor == result.first_difference), None)


def verdict(result: Diff) -> str:
    sides = " and ".join("the device" if side == OBSERVED else side for side in result.sides)
    if (layer := first_layer(result)) is None:
        steps = "" if result.step is None else f" over {counted(result.step + 1, 'step')}"
        tensors, held = counted(len(result.layers), "tensor"), sum(layer.values for layer in result.layers)
        if held < (size := sum(math.prod(layer.shape) for layer in result.layers)):
            return f"{sides} agree on the {held:,} values that the dump holds, of {size:,} in {tensors}{steps}."
        return f"{sides} agree on every value of {tensors}{steps}."
    cause = "cause unknown" if layer.causes[0].kind == "unknown" else cause_name(layer.causes[0])
    if result.sides[1] == OBSERVED and len(layer.causes) > 1 and not layer.profiles:
        cause = cause_names(layer, " and ")
    sides += f" part{at_step(result.step)}"
    if layer.origin != layer.tensor and (origin := result.example):
        return f"{sides} at #{origin.position} {origin.operator}, seen at #{layer.position}: {cause}."
    return f"{sides} at #{layer.position} {layer.operator}: {cause}."


def findings(result: Diff) -> Iterator[tuple[str, str]]:
    """Headed lines that back the verdict."""
    if (layer := first_layer(result)) is None:
        return
    yield "tensor", layer.tensor
    yield "there", gap_words(layer.own, layer.values)
    if layer.origin != layer.tensor:
        yield "origin", f"{layer.origin} (not in the dump: add it to confirm)"
    for cause in layer.causes:
        share = f" ({counted(cause.values, 'value')})" if len(layer.causes) > 1 else ""
        name = "" if cause.kind in ("unknown", "partial") else f"{cause_name(cause)}: "
        yield "cause" if cause.established or cause.kind == "unknown" else "found", f"{name}{cause.detail}{share}"
    if layer.profiles:
        yield "same as", ", ".join(layer.profiles)
    if layer.alternatives:
        yield "also fits", "; ".join(layer.alternatives[:5]) + ("; ..." if len(layer.alternatives) > 5 else "")
    if result.outputs is not None:
        yield "outputs", gap_words(result.outputs, result.output_values)


def dataset_verdict(result: DataSetDiff) -> str:
    sides, inputs = " and ".join(result.sides), counted(result.inputs, "input")
    if not result.differing_inputs:
        return f"{sides} give the same outputs on {inputs}."
    return f"{sides} give different outputs on {result.differing_inputs:,} of {inputs}."


def dataset_findings(result: DataSetDiff) -> Iterator[tuple[str, str]]:
    yield "outputs", gap_words(result.outputs, result.values)
    if result.flips is not None:
        yield "top class", f"flips on {counted(len(result.flips), 'input')}"
    if result.accuracy:
        scores = ", ".join(f"{side} {share:.2%}" for side, share in zip(result.sides, result.accuracy, strict=True))
        yield "accuracy", f"{scores} ({result.labelled:,} labelled)"
    if result.skipped:
        yield "skipped", counted(len(result.skipped), "input")
