"""An expression as a kernel holds it: instructions, which decide the code, apart from numbers, which are data."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qconv.arithmetic.expr import Expr
from qconv.arithmetic.types import Array
from qconv.codegen.isa import Isa
from qconv.codegen.vector import BOOL, Element, element_of
from qconv.kernels.base import Constants, prefixed
from qconv.kernels.narrowing import Limit
from qconv.kernels.simplify import Simplifier, is_number

_FREE = ("input", "number", "reinterpret")
_COSTS = {"divide": 4, "sqrt": 6, "narrow": 3, "rescale": 5, "lookup": 24}
_LIGHT = 32


class Instruction(NamedTuple):
    primitive: str
    operands: tuple[int, ...]
    """Places of earlier instructions."""
    element: Element
    detail: Any = None


@dataclass(frozen=True)
class Program:
    """The last instruction gives the result. Programs of formulas that differ only in their numbers are equal."""

    instructions: tuple[Instruction, ...]

    @property
    def cost(self) -> float:
        """About how many instructions one vector of 32-bit lanes takes."""
        return sum(
            _COSTS.get(primitive, 1) * max(element.bytes / 4, primitive != "lookup")
            for primitive, _, element, _ in self.instructions
            if primitive not in _FREE
        )

    @property
    def is_light(self) -> bool:
        """Whether its code is short enough to repeat for every vector of a tile."""
        return self.cost <= _LIGHT

    @property
    def may_refuse(self) -> bool:
        return any(instruction.primitive == "require" for instruction in self.instructions)


class Recipe:
    """A program with its numbers. A constant of several values has one for each channel."""

    def __init__(self, expr: Expr, simplifier: Simplifier | None = None) -> None:
        simplifier = simplifier or Simplifier()
        self._numbers, self._parts = list[bytes](), dict[int, Expr]()
        instructions: dict[Instruction, int] = {}
        places: dict[Expr, int] = {}
        for part in simplifier(expr).parts():
            primitive, detail = self._encoded(part, len(instructions), simplifier)
            element = BOOL if part.dtype == np.bool_ else element_of(part.dtype)
            instruction = Instruction(primitive, tuple(places[x] for x in part.operands), element, detail)
            places[part] = instructions.setdefault(instruction, len(instructions))
        self.program, self.sum_offset = Program(tuple(instructions)), simplifier.sum_offset

    def _encoded(self, part: Expr, place: int, simplifier: Simplifier) -> tuple[str, Hashable]:
        match part.primitive:
            case "input" | "round":
                return part.primitive, part.detail
            case "shift left" | "shift right":
                low, high = simplifier.bounds(count := part.operands[1])
                fits = 0 <= low <= high < 8 * part.dtype.itemsize
                return part.primitive, (fits, int(low) if fits and is_number(count) else None)
            case "constant" if is_number(part):
                self._numbers.append(part.detail.tobytes().ljust(8, b"\0"))
                return "number", len(self._numbers) - 1
            case "constant" | "lookup":
                self._parts[place] = part
                return part.primitive, place
            case "narrow":
                self._parts[place] = part
                return "narrow", (place, part.detail[0].narrowing(), part.detail[1])
            case "rescale":
                self._parts[place] = part
                return "rescale", (place, _limit(part).narrowing(), part.detail[1], part.detail[0].depends_on_channel)
        return part.primitive, None

    def pack(self, isa: Isa, channels: Array | None = None, channel_count: int = 1, prefix: str = "") -> Constants:
        """`channels` says which channel each lane serves, vector after vector."""
        constants = {"numbers": np.frombuffer(b"".join(self._numbers), np.uint64)}
        for place, part in self._parts.items():
            if part.primitive == "rescale":
                requantizer, rescaling, _ = part.detail
                lanes = channels if requantizer.depends_on_channel else np.zeros(isa.lanes, np.intp)
                own = _limit(part).pack() | rescaling.pack(requantizer, lanes, channel_count)
            elif part.primitive == "narrow":
                own = part.detail[0].pack()
            else:
                own = {"values": part.detail if part.primitive == "lookup" else part.detail.reshape(-1)[channels]}
            constants |= prefixed(f"{place}.", own)
        return prefixed(prefix + "program.", constants)


def _limit(rescale: Expr) -> Limit:
    requantizer, rescaling, _ = rescale.detail
    return Limit.after(requantizer, rescaling.leaves_zero_point)
