"""What people get wrong when they write a kernel, each as an operator that makes the mistake."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from qconv.analysis.causes import CauseKind
from qconv.analysis.layers import Compute
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.types import INT32, Array, type_range
from qconv.graph.ops.base import Op
from qconv.graph.ops.conv import Conv, TransposedConv
from qconv.graph.ops.movement import Pad
from qconv.graph.ops.reduction import Pool
from qconv.reference import run_op
from qconv.reference.windows import from_channels_last, to_channels_last


class Mistake(NamedTuple):
    kind: CauseKind
    detail: str
    op: Op | Compute


def mistakes(op: Op) -> Iterator[Mistake]:
    """The likeliest come first."""
    yield from _padding(op)
    yield from _zero_points(op)
    if isinstance(op, Conv):
        if op.bias.any():
            yield Mistake("bias-missing", "the bias is left out", replace(op, bias=np.zeros_like(op.bias)))
        yield from _layouts(op)
    yield from _truncation(op)
    if requantizer := op.settings.get("requantizer"):
        yield from _rescaling(op, requantizer)


def other_rules(op: Any) -> Iterator[Op]:
    """`op` with rounding that is sound, but that no named profile need have."""
    if not (requantizer := op.settings.get("requantizer")):
        return
    shapes: list[dict[str, Any]] = [{"rounds_twice": True}, {}, {"product": "float32"}, {"product": "q15"}]
    roundings: list[Any] = ["half-up", "half-away", "half-even"]
    for shape, rounding in product(shapes, roundings):
        rule = Rescale(precision=requantizer.rule.precision, rounding=rounding, **shape)
        yield op.changed(requantizer=replace(requantizer, rule=rule))
    if isinstance(op, Conv) and not isinstance(op, TransposedConv) and not op.clipped_pairs and not op.wide:
        yield replace(op, clipped_pairs="channel-fastest")


def rearrangements(y: Array) -> Iterator[tuple[str, Array]]:
    """For a tensor that may have been stored in the other layout: which, and the tensor put back."""
    if y.ndim > 2:
        first, last = (y.shape[0], y.shape[-1], *y.shape[1:-1]), (y.shape[0], *y.shape[2:], y.shape[1])
        yield "channels-first (NCHW) instead of channels-last (NHWC)", np.moveaxis(y.reshape(first), 1, -1)
        yield "channels-last (NHWC) instead of channels-first (NCHW)", np.moveaxis(y.reshape(last), -1, 1)


def _padding(op: Op) -> Iterator[Mistake]:
    if isinstance(op, Pad) and op.value:
        yield Mistake("zero-padding", f"padding holds 0 instead of the zero point {op.value}", replace(op, value=0))
    if not isinstance(op, Conv | Pool) or isinstance(op, TransposedConv) or not any(op.window.before + op.window.after):
        return
    if isinstance(op, Pool):
        yield Mistake("zero-padding", "padding counts as 0 instead of being left out", partial(_padded, op, 0))
    elif op.input_zero_point:
        detail = f"padding holds 0 instead of the input zero point {op.input_zero_point}"
        yield Mistake("zero-padding", detail, partial(_padded, op, 0))
    if (window := op.window).before != window.after:
        swapped = replace(op, window=replace(window, before=window.after, after=window.before))
        yield Mistake(
            "padding-side", f"padding of {list(window.after)} leads instead of {list(window.before)}", swapped
        )


def _padded(op: Conv | Pool, value: int, x: Array, *rest: Array) -> Array:
    window, nothing = op.window, (0,) * op.window.rank
    pads = [(0, 0), *zip(window.before, window.after, strict=True), (0, 0)]
    x = from_channels_last(np.pad(to_channels_last(x, op.channels_last), pads, constant_values=value), op.channels_last)
    return run_op(replace(op, window=replace(window, before=nothing, after=nothing)), x, *rest)


def _zero_points(op: Any) -> Iterator[Mistake]:
    slips: list[tuple[CauseKind, str, int]] = [
        ("zero-point-sign", "has the wrong sign", -1),
        ("zero-point-missing", "is left out", 0),
    ]
    for kind, words, factor in slips:
        if zero_point := op.settings.get("input_zero_point"):
            detail = f"the input zero point {zero_point} {words}"
            yield Mistake(kind, detail, wrong := op.changed(input_zero_point=factor * zero_point))
            if type(wrong) is Conv and any(wrong.window.before + wrong.window.after):
                yield Mistake(kind, detail, partial(_padded, wrong, zero_point))
        if any(zero_points := op.settings.get("zero_points", ())):
            for factors in ((factor, factor), (factor, 1), (1, factor)):
                changed = tuple(a * b for a, b in zip(factors, zero_points, strict=True))
                yield Mistake(kind, f"an input zero point {words}", op.changed(zero_points=changed))
        if (requantizer := op.settings.get("requantizer")) and (zero_point := requantizer.zero_point):
            detail, flipped = f"the output zero point {zero_point} {words}", factor * zero_point
            yield Mistake(kind, detail, op.changed(requantizer=replace(requantizer, zero_point=flipped)))
        if isinstance(op, Conv) and op.weight_zero_points.any():
            wrong = replace(op, weight_zero_points=factor * op.weight_zero_points)
            yield Mistake(kind, f"the weight zero point {words}", wrong)
        if (quantization := op.settings.get("quantization")) and quantization.zero_points.any():
            quantization = replace(quantization, zero_points=factor * quantization.zero_points)
            yield Mistake(kind, f"the zero point {words}", op.changed(quantization=quantization))


def _layouts(op: Conv) -> Iterator[Mistake]:
    weights, spatial = op.weights, tuple(range(1, op.window.rank + 1))
    last = weights.ndim - 1
    # With one spatial axis or three, H and W stand for those.
    orders = {"OHWI": (0, *spatial, last), "OIHW": (0, last, *spatial), "HWIO": (*spatial, last, 0)}
    if weights.shape[-1] == 1:
        orders["1HWO"] = orders.pop("HWIO")
    seen = {weights.tobytes()}
    for (stored, order), (read, other) in product(orders.items(), repeat=2):
        misread = weights.transpose(order).reshape([weights.shape[axis] for axis in other]).transpose(np.argsort(other))
        if misread.tobytes() not in seen:
            seen.add(misread.tobytes())
            words = f"weights stored as {stored} are read as {read}" if spatial else "the weights are transposed"
            yield Mistake("swapped-layout", words, replace(op, weights=misread))
    if len(spatial) == 2 and 1 < weights.shape[1] == weights.shape[2]:
        yield Mistake(
            "swapped-layout", "the kernel's height and width are swapped", replace(op, weights=weights.swapaxes(1, 2))
        )
    if spatial and op.input_channels > 1:
        for place, layout in enumerate(("channels-first (NCHW)", "channels-last (NHWC)")):
            yield Mistake("swapped-layout", f"the input is read as {layout}", partial(_misread, op, place))
        yield Mistake("swapped-layout", "the input arrives in the other layout", partial(_transposed_input, op))


def _misread(op: Conv, place: int, x: Array, *rest: Array) -> Array:
    return run_op(op, list(rearrangements(x))[place][1], *rest)


def _transposed_input(op: Conv, x: Array, *rest: Array) -> Array:
    return run_op(op, (np.moveaxis(x, -1, 1) if op.channels_last else np.moveaxis(x, 1, -1)).reshape(x.shape), *rest)


def _truncation(op: Any) -> Iterator[Mistake]:
    directions: dict[Any, str] = {"floor": "as by >>", "truncate": "as by a cast or /"}
    for rounding, words in directions.items():
        detail = f"the fraction is dropped, {words}, instead of rounded"
        if requantizer := op.settings.get("requantizer"):
            rules = [Rescale(rounding=rounding), Rescale(rounding=rounding, rounds_twice=True)]
            rules += [Rescale(rounding=rounding, product="float32", zero_point_first=early) for early in (False, True)]
            for rule in rules:
                yield Mistake("truncation", detail, op.changed(requantizer=replace(requantizer, rule=rule)))
        elif "rounding" in op.settings:
            whole_vectors = {"vector_width": 1} if "vector_width" in op.settings else {}
            yield Mistake("truncation", detail, op.changed(rounding=rounding, **whole_vectors))


def _rescaling(op: Any, requantizer: Requantizer) -> Iterator[Mistake]:
    def changed(**changes: Any) -> Op:
        return op.changed(requantizer=replace(requantizer, **changes))

    low, high = type_range(requantizer.dtype)
    if (requantizer.low, requantizer.high) != (low, high):
        detail = f"the activation's clamp to {requantizer.low}..{requantizer.high} is left out"
        yield Mistake("activation-bound", detail, changed(low=low, high=high))
    if requantizer.multipliers.size > 1:
        first = {name: getattr(requantizer, name)[:1] for name in ("real_multipliers", "multipliers", "shifts")}
        yield Mistake("per-tensor-multiplier", "every channel takes the first channel's multiplier", changed(**first))
    widest = type_range(INT32)
    detail = f"the result is cast to {requantizer.dtype} without a clamp, so it wraps"
    yield Mistake("no-saturation", detail, changed(low=widest[0], high=widest[1]))
