"""Follows one value back through the nodes that lowering made of an operator, and writes down each step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from qconv.analysis.layers import Layer, Values
from qconv.analysis.operations import Number, clamped, worked
from qconv.analysis.products import Products, products
from qconv.analysis.reads import MOVES, Read, reads, split
from qconv.arithmetic.types import INT32, Array
from qconv.graph.lowered import Node
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.indexing import Gather, Suppress, TopK
from qconv.graph.ops.map import Map
from qconv.graph.ops.matmul import MatMul
from qconv.graph.ops.reduction import Pool, Reduce
from qconv.graph.ops.scan import Scan
from qconv.graph.quantized import tabulated
from qconv.graph.tensor import Shape, Tensor
from qconv.reference import run_op
from qconv.reference.windows import to_channels_last

_MOST_LISTED = 9
_MOST_DEPTH = 48  # an unrolled loop can be far deeper than anyone would read


@dataclass
class Record:
    lines: list[str] = field(default_factory=list)
    products: list[Products] = field(default_factory=list)
    totals: list[dict[str, Any]] = field(default_factory=list)
    """The steps of each sum over a window or along axes."""
    depth: int = 0


def position_text(position: Shape) -> str:
    return f"[{','.join(map(str, position))}]"


class Derivation:
    """It stops at the tensors that the file has names for. `outside` takes over at the inputs of a loop's body."""

    def __init__(
        self, layer: Layer, values: Values, record: Record, outside: Callable[[str, Shape], Number] | None = None
    ) -> None:
        self._tensors, self._values, self._record, self._outside = layer.graph.tensors, values, record, outside
        self._writers = {node.output: node for node in layer.nodes if self._tensors[node.output].internal}
        self._done: dict[Read, Number] = {}

    def number(self, name: str, position: Shape) -> Number:
        if (name, position) not in self._done:
            found = Number(self._values[name][position], is_constant=self._tensors[name].data is not None)
            if name in self._writers and self._record.depth < _MOST_DEPTH:
                found = self.through(self._writers[name], position)
            elif self._outside and name not in self._writers and not found.is_constant:
                found = self._outside(name, position)
            self._done[name, position] = found
        return self._done[name, position]

    def through(self, node: Node, index: Shape) -> Number:
        self._record.depth += 1
        with np.errstate(all="ignore"):
            result = self._through(node, index, self._values[node.output][index], self._record.lines)
        self._record.depth -= 1
        return result

    def _through(self, node: Node, index: Shape, value: Any, lines: list[str]) -> Number:
        op = node.op
        if isinstance(op, Map) and op.formula is tabulated:
            lines.append(f"table entry for {self.number(node.inputs[0], index)} = {value}")
            return Number(value)
        if isinstance(op, Map):
            places, operands = list(reads(node, self._values, index)), [self._values[name] for name in node.inputs]
            inputs = [self._values[name][position] for name, position in places]
            return worked(op.expression(*operands), inputs, index, lambda at: self.number(*places[at]), lines)
        if isinstance(op, Scan):
            return self._turn(node, op, index)
        places = list(reads(node, self._values, index))
        if isinstance(op, MOVES):
            if not places:
                lines.append(f"padding = {value!s}")
            moved = [Number(value), *(self.number(*place) for place in places)][-1]
            if isinstance(op, Gather) and not self._tensors[node.inputs[0]].internal:
                lines.append(f"input{position_text(places[-1][1])} = {value!s}")
            elif isinstance(op, Gather) and self._tensors[node.inputs[1]].data is None:
                lines.append(f"entry {places[-1][1][op.axis]} of the candidates = {value!s}")
            return moved
        if isinstance(op, Pool | Reduce):
            return self._reduction(node, op, places, index)
        self._example(places[: 2 if isinstance(op, MatMul) else 1], places)
        if isinstance(op, Conv | MatMul):
            self._record.products.append(found := products(node, self._values, index, lines))
            return found.result
        if isinstance(op, TopK):
            lines.append(f"place of rank {index[op.axis] + 1} among {self._listed(places)} = {value}")
        elif isinstance(op, Suppress):
            limits = f"scores from {op.least_score:g}, overlaps up to {op.most_overlap:g}"
            lines.append(f"kept box number {index[-1] + 1} ({limits}) = {value}")
        return Number(value)

    def _example(self, firsts: Sequence[Read], places: Sequence[Read]) -> None:
        """Many terms come about in one way, so only one is worked through, unless one has been already."""
        if not any(place in self._done for place in places):
            count = len(self._record.lines)
            for place in firsts:
                self.number(*place)
            if len(self._record.lines) > count and len(places) > len(firsts) and not self._outside:
                self._record.lines.append("and likewise for the other terms")

    def _listed(self, places: Sequence[Read], array: Array | None = None) -> str:
        shown = [str((self._values[name] if array is None else array)[at]) for name, at in places[:_MOST_LISTED]]
        return f"({', '.join(shown)}{f', and {len(places) - len(shown):,} more' * (len(places) > len(shown))})"

    def _reduction(self, node: Node, op: Pool | Reduce, places: list[Read], index: Shape) -> Number:
        x, lines = self._values[node.inputs[0]], self._record.lines
        terms = run_op(op.terms, x) if op.terms else x
        if op.terms and places:
            name, position = next((place for place in places if place in self._done), places[0])
            count = len(lines)
            worked(op.terms.expression(x), [x[position]], position, lambda _: self.number(name, position), lines)
            lines += ["and likewise for the other terms"] * (len(lines) > count and len(places) > 1)
        else:
            self._example(places[:1], places)
        bare = replace(op, finish=None, bounds=None) if isinstance(op, Pool) else replace(op, finish=None)
        totals = run_op(bare, x)
        is_ordered = terms.dtype.kind == "f" and isinstance(op, Reduce) and op.order != "in-order"
        name = "sum of squares" if op.function == "squares" else op.function
        order = f", in the order {op.order}" if is_ordered and op.function not in ("max", "min") else ""  # type: ignore[union-attr]
        lines.append(f"{name}{self._listed(places, terms)}{order} = {totals[index]!s}")
        result = Number(totals[index])
        if op.function == "sum":
            self._record.totals.append({"count": len(places), "sum": result.value.item()})
        if op.finish:
            operands: list[Any] = [totals]
            inputs = [result, Number(np.int32(max(len(places), 1)))]
            if isinstance(op, Pool):
                batch, place, channel = split(index, op.window.rank, op.channels_last)
                operands, index = [to_channels_last(totals, op.channels_last)], (*batch, *place, channel)
                operands.append(Tensor("count", (1, *operands[0].shape[1:-1], 1), INT32))
            result = worked(
                op.finish.expression(*operands), [x.value for x in inputs], index, inputs.__getitem__, lines
            )
        if isinstance(op, Pool) and op.bounds:
            result = clamped(result, *op.bounds, np.clip(result.value, *op.bounds), lines)
        return result

    def _turn(self, node: Node, op: Scan, index: Shape) -> Number:
        """One turn of the loop, from the state that the turn before it left."""
        turn, outer, body = index[0], dict(zip(op.body.inputs, node.inputs, strict=True)), op.body
        state, items = body.inputs[0], body.inputs[1 : 1 + op.sequences]
        known = {name: self._values[x][turn] if name in items else self._values[x] for name, x in outer.items()}
        known[state] = self._values[node.output][turn - 1] if turn else known[state]

        def outside(name: str, position: Shape) -> Number:
            if name != state:
                return self.number(outer[name], (turn, *position) if name in items else position)
            self._record.lines.append(f"state{position_text(position)} before turn {turn} = {known[name][position]!s}")
            return Number(known[name][position])

        layer = Layer(body, body.nodes, body.inputs)
        return Derivation(layer, layer.values(known), self._record, outside).number(body.outputs[0], index[1:])
