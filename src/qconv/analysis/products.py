"""The sum of products behind one value of a convolution or a matrix product."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from qconv.analysis.layers import Values
from qconv.analysis.operations import Number, rescaled
from qconv.analysis.reads import reads, split, under_filter
from qconv.arithmetic.expr import fma
from qconv.arithmetic.summation import ProductOrder
from qconv.arithmetic.types import Array
from qconv.graph.lowered import Node
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.matmul import MatMul
from qconv.graph.tensor import Shape
from qconv.reference import run_op
from qconv.reference.conv import accumulators


@dataclass(frozen=True)
class Term:
    """One input value behind the result. Padding has no position."""

    position: tuple[int, ...] | None
    value: int | float
    weight: int | float | None = None
    product: int | float | None = None
    """(value - input zero point) * (weight - weight zero point)."""
    tensor: str | None = None
    """As `#N`, or else a constant's or a state's name. None in a sum of products."""
    real: float | None = field(default=None, compare=False)
    """What a quantized value stands for."""


@dataclass(frozen=True)
class Products:
    terms: tuple[Term, ...]
    steps: dict[str, Any]
    """Up to the sum."""
    result: Number


def products(node: Node, values: Values, index: Shape, lines: list[str]) -> Products:
    op, operands = node.op, [values[name] for name in node.inputs]
    assert isinstance(op, Conv | MatMul)
    if isinstance(op, Conv):
        channel, channels = split(index, op.window.rank, op.channels_last)[2], op.output_channels
        terms, steps, total = (_float_filter if op.order else _integer_filter)(op, operands, index, lines)
    else:
        channel, channels = index[-1], operands[1].shape[-1]
        terms, steps, total = _row_by_column(node, op, values, index, lines)
    steps["sum"] = total.item()
    if not op.order:
        parts = (name for name in steps if name not in ("sum", "input zero point", "weight zero point"))
        named = [f"{steps[name]} ({name})" for name in parts if name != "sum of products" and steps[name]]
        lines.append(f"sum of {len(terms)} product{'s' * (len(terms) != 1)} = {steps['sum of products']}")
        lines += [f"{steps['sum of products']} + {' + '.join(named)} = {total}"] if named else []
    result = rescaled(op.requantizer, Number(total), channel, channels, lines) if op.requantizer else Number(total)
    return Products(tuple(terms), steps, replace(result, steps=steps | result.steps))


def _integer_filter(
    op: Conv, operands: list[Array], index: Shape, lines: list[str]
) -> tuple[list[Term], dict[str, Any], Any]:
    x, (batch, place, channel) = operands[0], split(index, op.window.rank, op.channels_last)
    zero_point = operands[1].item() if len(operands) > 1 else op.input_zero_point
    weight_zero_point, bias, terms = int(op.weight_zero_points[channel]), int(op.bias[channel]), []
    for tap, position in under_filter(op, x.shape, index):
        value, weight = zero_point if position is None else int(x[position]), int(op.weights[channel][tap])
        terms.append(Term(position, value, weight, (value - zero_point) * (weight - weight_zero_point)))
    total, index = sum(term.product or 0 for term in terms), (*batch, *place, channel)
    held, plain = accumulators(op, *operands)[index], replace(op, accumulator=None)
    wrapped, unwrapped = (int(accumulators(replace(plain, wide=wide), *operands)[index]) for wide in (op.wide, True))
    unusual = {
        "weight zero point": weight_zero_point,
        "16-bit clipping": unwrapped - total - bias,
        "int32 wrap": wrapped - unwrapped,
        "narrowing": int(held) - wrapped,
    }
    steps = {"input zero point": zero_point, "sum of products": total, "bias": bias}
    return terms, steps | {name: value for name, value in unusual.items() if value}, held


def _float_filter(
    op: Conv, operands: list[Array], index: Shape, lines: list[str]
) -> tuple[list[Term], dict[str, Any], Any]:
    assert op.order
    x, channel = operands[0], split(index, op.window.rank, op.channels_last)[2]
    weights, terms, pairs = op.weights[channel], [], {}
    for tap, position in under_filter(op, x.shape, index):
        value = x.dtype.type(0) if position is None else x[position]
        terms.append(Term(position, value.item(), weights[tap].item(), value.item() * weights[tap].item()))
        if position is not None:
            pairs[int(np.ravel_multi_index(tap, weights.shape))] = value, weights[tap]
    blocks = ([pairs[at] for at in block if at in pairs] for block in op.float_blocks())
    steps = {"bias": op.bias[channel].item()} if op.bias[channel] else {}
    lines += [f"no input reaches it, which leaves {op.bias[channel]!s}"] * (not pairs)
    return terms, steps, _running_sum(blocks, op.order, op.bias[channel], lines)


def _row_by_column(
    node: Node, op: MatMul, values: Values, index: Shape, lines: list[str]
) -> tuple[list[Term], dict[str, Any], Any]:
    places, operands = list(reads(node, values, index)), [values[name] for name in node.inputs]
    pairs = [(values[a][at], values[b][other]) for (a, at), (b, other) in zip(places[::2], places[1::2], strict=True)]
    terms = [
        Term(at, a.item(), b.item(), a.item() * b.item()) for (_, at), (a, b) in zip(places[::2], pairs, strict=True)
    ]
    if op.order:
        blocks = ([pairs[at] for at in block] for block in op.order.blocks(len(pairs)))
        return terms, {}, _running_sum(blocks, op.order, operands[0].dtype.type(0), lines)
    plain = replace(op, requantizer=None)
    held, unclipped = (run_op(each, *operands)[index] for each in (plain, replace(plain, clips_pairs=False)))
    total = sum(term.product or 0 for term in terms)
    unusual = {"16-bit clipping": int(held) - int(unclipped), "int32 wrap": int(unclipped) - total}
    return terms, {"sum of products": total} | {name: value for name, value in unusual.items() if value}, held


def _running_sum(blocks: Iterable[Sequence[tuple[Any, Any]]], order: ProductOrder, start: Any, lines: list[str]) -> Any:
    """Each addition of floats rounds, so each gets a line, in the kernel's order."""
    total = start
    for count, block in enumerate(filter(None, blocks)):
        part = total if order.is_chain else start
        for a, b in block:
            before, part = part, fma(a, b, part)[()] if order.fused else part + a * b
            formula = f"fma({a!s}, {b!s}, {before!s})" if order.fused else f"{before!s} + {a!s} * {b!s}"
            lines.append(f"{formula} = {part!s}")
        before, total = total, part if order.is_chain else total + part
        lines += [f"{before!s} + {part!s} = {total!s}"] * bool(count and not order.is_chain)
    return total
