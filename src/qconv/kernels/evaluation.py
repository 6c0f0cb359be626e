"""What each primitive means in vector code. `qconv.arithmetic.primitives` has the definitions that these must equal."""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from qconv.arithmetic.primitives import cast_passage
from qconv.codegen.isa.generic import gather
from qconv.codegen.vector import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    U8,
    Element,
    Index,
    Value,
    clamp,
    concat,
    element_of,
    maximum,
    minimum,
    select,
)
from qconv.kernels.base import Emitter
from qconv.kernels.narrowing import Narrowing
from qconv.kernels.program import Instruction, Program

Parts: TypeAlias = list[Value]
"""The lanes of one operand in equal pieces, or a single scalar that stands for all of them."""


class _Unclamped(NamedTuple):
    """int32 lanes on their way to a narrow type. They are packed only if something wants that type."""

    vectors: Parts
    narrowing: Narrowing
    prefix: str


class Evaluation:
    """One program on up to `GROUP` vectors of 32-bit lanes. Narrower types may take fewer registers."""

    def __init__(
        self,
        k: Emitter,
        program: Program,
        inputs: Sequence[Parts],
        vectors: int,
        positions: Sequence[Index] = (),
        prefix: str = "",
    ) -> None:
        """`positions` says where each vector starts among the lanes that the constants were packed for."""
        self._k, self._inputs, self._vectors, self._positions = k, inputs, vectors, positions or [0] * vectors
        self._lanes, self._prefix = vectors * k.isa.lanes, prefix + "program."
        self._results: list[Parts | _Unclamped] = []
        for instruction in program.instructions:
            self._results.append(self._evaluate(instruction))

    def result(self, lanes: Sequence[int] = ()) -> Value:
        """These lanes of the result, by default all in order, as memory holds them."""
        if isinstance(last := self._results[-1], _Unclamped):
            return last.narrowing.narrow(self._k, last.vectors, last.prefix, lanes)
        joined = concat([_stored(part) for part in self._cut(last, max(len(last), 1))])
        return joined.shuffle(lanes) if lanes else joined

    def vectors(self) -> Parts:
        """The result in pieces of at most one register."""
        last = self._parts(-1)
        count = self._vectors if last[0].element.bytes >= 4 else 1
        return self._cut([_stored(part) for part in last], count)

    def _parts(self, place: int) -> Parts:
        if isinstance(result := self._results[place], _Unclamped):
            if result.narrowing.element.bytes > 1:
                return [part.to(result.narrowing.element) for part in self._clamped(result)]
            return [result.narrowing.narrow(self._k, result.vectors, result.prefix)]
        return result

    def _clamped(self, result: _Unclamped) -> Parts:
        return [result.narrowing.in_int32(self._k, vector, result.prefix) for vector in result.vectors]

    def _cut(self, parts: Parts, count: int) -> Parts:
        if parts[0].type.lanes is None:
            return [parts[0].splat(self._lanes // count)] * count
        return parts if len(parts) == count else concat(parts).split(self._lanes // count)

    def _evaluate(self, instruction: Instruction) -> Parts | _Unclamped:
        k, (primitive, places, element, detail) = self._k, instruction
        match primitive:
            case "input":
                return [_loaded(part, element) for part in self._inputs[detail]]
            case "number":
                slot = k.constant(self._prefix + "numbers") + detail
                return [_loaded(slot.view(U8 if element == BOOL else element).load(), element)]
            case "constant":
                values = k.constant(f"{self._prefix}{detail}.values")
                return [_loaded((values + position).load(k.isa.lanes), element) for position in self._positions]
            case "narrow" | "rescale":
                return self._unclamped(instruction)
            case "lookup":
                return [_loaded(part, element) for part in self._lookup(self._parts(places[0]), detail)]
            case "cast" if element.bytes >= 4 and isinstance(source := self._results[places[0]], _Unclamped):
                return [part.to(element) for part in self._clamped(source)]
        operands = [self._parts(place) for place in places]
        if any(parts[0].type.lanes for parts in operands):
            narrow = element.bytes < 4 and all(len(parts) == 1 and parts[0].element.bytes < 4 for parts in operands)
            operands = [self._cut(parts, 1 if narrow else self._vectors) for parts in operands]
        return [_lanewise(k, instruction, *values) for values in zip(*operands, strict=True)]

    def _unclamped(self, instruction: Instruction) -> _Unclamped:
        k, (place, narrowing, *rest) = self._k, instruction.detail
        vectors, prefix = self._cut(self._parts(instruction.operands[0]), self._vectors), f"{self._prefix}{place}."
        if instruction.primitive == "rescale":
            rescaling, by_channel = rest
            places = zip(self._positions, vectors, strict=True)
            vectors = [rescaling.at(k, position if by_channel else 0, prefix)(sums) for position, sums in places]
        elif vectors[0].element == F32:
            vectors = [k.isa.round_to_int(k.f, clamp(x, -(2.0**22), 2.0**22) if rest[0] else x) for x in vectors]
        return _Unclamped(vectors, narrowing, prefix)

    def _lookup(self, indices: Parts, place: int) -> Parts:
        k, table = self._k, self._k.constant(f"{self._prefix}{place}.values")
        if indices[0].type.lanes is None:
            return [(table + indices[0].to(I64)).load()]
        if table.element.bytes > 1 or indices[0].element != U8:
            return [gather(table, part) for part in self._cut(indices, self._vectors)]
        found = k.isa.lookup(k.f, table.view(U8), concat(indices).widened(k.isa.vector_bytes))
        return [found.view(table.element).part(0, self._lanes)]


def _loaded(value: Value, element: Element) -> Value:
    return value > 0 if element == BOOL else value


def _stored(value: Value) -> Value:
    return value.to(U8) if value.element == BOOL else value


_OPERATORS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "sqrt": lambda x: x.call("sqrt"),
    "minimum": lambda a, b: minimum(b, a),
    "maximum": lambda a, b: maximum(b, a),
    "less": operator.lt,
    "less or equal": operator.le,
    "equal": Value.equals,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "where": select,
}


def _lanewise(k: Emitter, instruction: Instruction, x: Value, *others: Value) -> Value:
    match instruction.primitive:
        case "divide":
            return x / others[0] if x.element.kind == "f" else _quotient(x, others[0])
        case "fma":
            return k.isa.fma(x, *others)
        case "round":
            return k.isa.round_whole(x, instruction.detail) if x.element.kind == "f" else x
        case "shift left" | "shift right":
            return _shifted(x, others[0], instruction.primitive == "shift left", *instruction.detail)
        case "cast":
            return _cast(x, instruction.element)
        case "reinterpret":
            return x.view(instruction.element)
        case "require":
            k.refuse_if(others[0] ^ 1)
            return x
    return _OPERATORS[instruction.primitive](x, *others)


def _quotient(a: Value, b: Value) -> Value:
    zero, negates = b.equals(0), b.equals(-1 if a.element.kind == "i" else 0)
    divisor = select(zero | negates, b.like(1), b)
    # float64 divides such integers exactly enough to truncate, and has a vector instruction.
    small = a.element.bits < 32 or a.element == I32
    exact = (a.to(F64) / divisor.to(F64)).to(I32).to(a.element) if small else a.quotient(divisor)
    return select(zero, a.like(0), select(negates, -a, exact))


def _shifted(x: Value, count: Value, left: bool, count_fits: bool, known_count: int | None) -> Value:
    amount = count if known_count is None else known_count
    shifted = x << amount if left else x >> amount
    if count_fits:
        return shifted
    fits = count.view(Element("u", x.element.bits)) < x.element.bits
    return select(fits, shifted, 0 if left or x.element.kind == "u" else x >> (x.element.bits - 1))


def _cast(x: Value, element: Element) -> Value:
    if element == BOOL:
        return x.equals(0) ^ 1
    if x.element.kind != "f":
        return (x.to(I32) if element.kind == "f" and x.element.bits < 32 else x).to(element)
    if element.kind == "f":
        return x.to(element)
    passage = element_of(cast_passage(np.dtype(element.dtype_name)))
    lowest = passage.range[0]
    return select(x.call("fabs") < -float(lowest), x.to(passage), lowest).to(element)
