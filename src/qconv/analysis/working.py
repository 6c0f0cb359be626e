"""The arithmetic behind one value of one layer, step by step."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from qconv.analysis.causes import formula
from qconv.analysis.layers import Layer, Values
from qconv.analysis.operations import operations
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.types import INT64, Array
from qconv.graph.lowered import Node
from qconv.graph.ops.conv import Conv, TransposedConv
from qconv.graph.ops.indexing import Gather
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Reshape, Slice, Transpose
from qconv.graph.ops.reduction import Pool, Reduce
from qconv.graph.quantized import quantize
from qconv.graph.tensor import Shape
from qconv.graph.window import Window
from qconv.reference import run_op
from qconv.reference.conv import accumulators

STEP_ORDER = (
    *(
        "input zero point",
        "weight zero point",
        "sum of products",
        "16-bit clipping",
        "bias",
        "int32 wrap",
        "narrowing",
        "sum",
    ),
    *("scale", "multiplier", "fixed-point multiplier", "shift", "exact", "shifted sum", "product", "high word"),
    *("first rounding", "rounded", "zero point", "unclamped", "lowest", "highest", "output"),
)
_MOST_FOLLOWED = 4096  # a scale that comes from a whole tensor is not worth listing that tensor for


@dataclass(frozen=True)
class Term:
    """One input value behind the result. Padding has no position."""

    position: tuple[int, ...] | None
    value: int | float
    weight: int | None = None
    product: int | None = None
    """(value - input zero point) * (weight - weight zero point)."""


@dataclass(frozen=True)
class Working:
    """How one profile reaches one value."""

    profile: str
    rule: str
    terms: tuple[Term, ...]
    steps: dict[str, int | float]
    """In the order of `STEP_ORDER`, ending with "output"."""
    operations: tuple[str, ...] = ()
    """For an elementwise operator, its formula with the numbers filled in."""

    @property
    def value(self) -> int | float:
        return self.steps["output"]


def working(profile: str, layer: Layer, known: Values, index: Shape) -> Working:
    values = layer.values(known)
    output = values[layer.output][index].item()
    node, index = _computing_node(layer, values, index)
    op, operands = node.op, [values[name] for name in node.inputs]
    steps: dict[str, Any] = {}
    settings, requantizer = op.settings, op.settings.get("requantizer")
    if isinstance(op, Conv) and not op.order:
        terms, steps = _convolution(op, operands, index)
    else:
        terms = tuple(_terms(layer, node, values, index))
        if requantizer:
            steps = _rescale(requantizer, _unscaled(op, operands), index)
        elif isinstance(op, Map) and (quantization := settings.get("quantization")) and quantization.per_tensor:
            steps = {"scale": quantization.scale, "zero point": quantization.zero_point}
        elif isinstance(op, Pool) and op.bounds:
            steps = {"lowest": op.bounds[0], "highest": op.bounds[1]}
    rule = formula(op)
    if requantizer:
        rule = requantizer.rule.describe() if isinstance(op, Conv) else f"{rule}; {requantizer.rule.describe()}"
    elif isinstance(op, Map) and op.formula is quantize:
        rule = f"{'x * (1 / scale)' if settings.get('by_reciprocal') else 'x / scale'}, {settings['rounding']}"
    steps["output"] = output
    with np.errstate(all="ignore"):
        lines = tuple(operations(op.expression(*operands), operands, index)) if isinstance(op, Map) else ()
    return Working(profile, rule, terms, {name: steps[name] for name in STEP_ORDER if name in steps}, lines)


def _computing_node(layer: Layer, values: Values, index: Shape) -> tuple[Node, Shape]:
    """Follows a value back through the moves that lowering put behind the operator."""
    writers, node = {node.output: node for node in layer.nodes}, layer.nodes[-1]
    while isinstance(node.op, Reshape | Slice | Transpose) and node.inputs[0] in writers:
        index, node = _moved_from(node.op, values[node.inputs[0]], index), writers[node.inputs[0]]
    return node, index


def _moved_from(op: Reshape | Slice | Transpose, x: Array, index: Shape) -> Shape:
    flat = run_op(op, np.arange(x.size).reshape(x.shape))[index]
    return tuple(map(int, np.unravel_index(flat, x.shape)))


def _split(index: Shape, rank: int, channels_last: bool) -> tuple[Shape, Shape, int]:
    if channels_last:
        return index[: -1 - rank], index[-1 - rank : -1], index[-1]
    return index[:1], index[2:], index[1]


def _under_window(
    window: Window, x: Array, index: Shape, channels_last: bool, channels: range, transposed: bool = False
) -> Iterator[tuple[Shape, Shape | None]]:
    """For each (tap..., channel within `channels`), the position in `x` that it reads, or None in the padding."""
    batch, place, _ = _split(index, window.rank, channels_last)
    size = _split(x.shape, window.rank, channels_last)[1]
    for tap in np.ndindex(window.kernel):
        offsets = [
            t * dilation - before for t, dilation, before in zip(tap, window.dilations, window.before, strict=True)
        ]
        axes = list(zip(place, window.strides, offsets, strict=True))
        spot = tuple((at - offset) // stride if transposed else at * stride + offset for at, stride, offset in axes)
        inside = all(0 <= at < limit for at, limit in zip(spot, size, strict=True))
        if transposed and (not inside or any((at - offset) % stride for at, stride, offset in axes)):
            continue
        for within, channel in enumerate(channels):
            position = (*batch, *spot, channel) if channels_last else (*batch, channel, *spot)
            yield (*tap, within), position if inside else None


def _convolution(op: Conv, operands: list[Array], index: Shape) -> tuple[tuple[Term, ...], dict[str, Any]]:
    x, (batch, place, channel) = operands[0], _split(index, op.window.rank, op.channels_last)
    zero_point = operands[1].item() if len(operands) > 1 else op.input_zero_point
    weight_zero_point, bias, depth = int(op.weight_zero_points[channel]), int(op.bias[channel]), op.weights.shape[-1]
    first = channel * op.groups // op.output_channels * depth
    terms = []
    reads = _under_window(
        op.window, x, index, op.channels_last, range(first, first + depth), isinstance(op, TransposedConv)
    )
    for tap, position in reads:
        value, weight = zero_point if position is None else int(x[position]), int(op.weights[channel][tap])
        terms.append(Term(position, value, weight, (value - zero_point) * (weight - weight_zero_point)))
    total, index = sum(term.product or 0 for term in terms), (*batch, *place, channel)
    sums, plain = accumulators(op, *operands), replace(op, accumulator=None)
    wrapped, unwrapped = (int(accumulators(replace(plain, wide=wide), *operands)[index]) for wide in (op.wide, True))
    steps = {"input zero point": zero_point, "sum of products": total, "bias": bias, "sum": int(sums[index])}
    unusual = {
        "weight zero point": weight_zero_point,
        "16-bit clipping": unwrapped - total - bias,
        "int32 wrap": wrapped - unwrapped,
        "narrowing": int(sums[index]) - wrapped,
    }
    rescale = _rescale(op.requantizer, sums, index) if op.requantizer else {}
    return tuple(terms), steps | {name: value for name, value in unusual.items() if value} | rescale


def _unscaled(op: Any, operands: list[Array]) -> Array:
    """What an operator hands to its requantizer."""
    identity = Requantizer.of(Rescale(product="float64"), 1.0, 0, INT64)
    return run_op(op.changed(requantizer=identity), *operands)


def _rescale(requantizer: Requantizer, sums: Array, index: Shape) -> dict[str, Any]:
    # A whole row, because a channel's multiplier and its place in a vector both follow from its position.
    row, channel = np.atleast_1d(sums[index[:-1]]), index[-1] if index else 0

    def at(vector: Array) -> Any:
        return np.broadcast_to(vector, row.shape)[channel].item()

    steps = {name: at(stage) for name, stage in requantizer.stages(row).items()}
    steps |= {"sum": at(row), "multiplier": at(requantizer.real_multipliers), "zero point": requantizer.zero_point}
    steps |= {"exact": steps["sum"] * steps["multiplier"], "lowest": requantizer.low, "highest": requantizer.high}
    if requantizer.rule.is_fixed_point:
        steps |= {"fixed-point multiplier": at(requantizer.fixed_point()[1]), "shift": at(requantizer.shifts)}
    if "first rounding" in steps:  # in output steps, so that the tie which it can make is plain to see
        steps["high word"] = steps["first rounding"]
        steps["first rounding"] /= 2 ** at(requantizer.fixed_point()[2])
    return steps


def _terms(layer: Layer, node: Node, values: Values, index: Shape) -> Iterator[Term]:
    """The values behind one result. Tensors that lowering made up are followed back to those that the file has."""
    writers = {inner.output: inner for inner in layer.nodes if layer.graph.tensors[inner.output].internal}
    reads = list(_reads(node, values, index))
    if not any(name in writers for name, _ in reads):
        yield from (Term(position, values[name][position].item()) for name, position in reads)
        return
    seen = set(reads)
    for name, position in reads:  # it grows as it is walked
        behind = list(islice(_reads(writers[name], values, position), _MOST_FOLLOWED + 1)) if name in writers else []
        found = [read for read in behind if read not in seen] if len(behind) <= _MOST_FOLLOWED else []
        seen.update(found)
        reads += found
    named = sorted(read for read in seen if not layer.graph.tensors[read[0]].internal)
    yield from (Term(position, values[name][position].item()) for name, position in named)


def _reads(node: Node, values: Values, index: Shape) -> Iterator[tuple[str, Shape]]:
    op, first = node.op, node.inputs[0]
    x = values[first]
    positions: Iterable[Shape] = ()
    if isinstance(op, Map):
        for name in node.inputs:
            shape = values[name].shape
            yield (
                name,
                tuple(min(at, size - 1) for at, size in zip(index[len(index) - len(shape) :], shape, strict=True)),
            )
    elif isinstance(op, Pool):
        channel = _split(index, op.window.rank, op.channels_last)[2]
        reads = _under_window(op.window, x, index, op.channels_last, range(channel, channel + 1))
        positions = [position for _, position in reads if position is not None]
    elif isinstance(op, Reduce):
        reduced = [1 if axis in op.axes else size for axis, size in enumerate(x.shape)]
        start = np.unravel_index(np.ravel_multi_index(index, values[node.output].shape) if index else 0, reduced)
        extent = [size if axis in op.axes else 1 for axis, size in enumerate(x.shape)]
        positions = (tuple(np.add(start, offset).tolist()) for offset in np.ndindex(*extent))
    elif isinstance(op, Gather):
        picks = values[node.inputs[1]]
        pick = int(picks[index[op.axis :][: picks.ndim]]) % x.shape[op.axis]
        positions = [(*index[: op.axis], pick, *index[op.axis + picks.ndim :])]
    elif isinstance(op, Reshape | Slice | Transpose):
        positions = [_moved_from(op, x, index)]
    yield from ((first, position) for position in positions)
