"""Dot products: the instruction at the heart of every convolution, and how a register tile feeds it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from qconv.codegen.vector import I32, Element, Function, Pointer, Value


@dataclass(frozen=True)
class Dot:
    """Each 32-bit lane of a sum gains `depth` products of inputs and weights."""

    input: Element
    weight: Element
    depth: int
    multiply_add: Callable[[Function, Value, Value, Value], Value]
    cost: int = 1
    """The instructions that `multiply_add` takes."""
    spare_registers: int = 0
    """Beyond the sums, one row of weights and one input."""
    pixels_at_once: int = 1

    @property
    def unroll(self) -> int:
        """The steps in one round of a loop. Long steps gain nothing from more than two, and compile slowly."""
        return 2 if self.cost > 2 else 4

    def broadcast(self, inputs: Pointer, lanes: int) -> Value:
        """The next `depth` inputs, in every lane."""
        return inputs.view(Element("i", self.depth * self.input.bits)).load().splat(lanes).view(self.input)

    def accumulate(self, f: Function, sums: list[Value], inputs: Iterable[Value], weights: Sequence[Value]) -> None:
        """Update a tile, which lists each pixel's vectors in turn. An input is loaded as it is asked for."""
        for pixel, x in enumerate(inputs):
            for vector, w in enumerate(weights):
                at = pixel * len(weights) + vector
                sums[at] = self.multiply_add(f, sums[at], x, w)

    def rearranged(self, sums: list[Value], vectors: int) -> list[Value]:
        """A tile in the order that `accumulate` keeps it in, or back from that order."""
        return sums


def lane_products(x: Value, w: Value, depth: int) -> list[Value]:
    """The products in int32, as one vector for each position within a lane."""
    products = x.to(I32) * w.to(I32)
    return [products.shuffle(range(position, products.lanes, depth)) for position in range(depth)]


def portable_dot(sums: Value, x: Value, w: Value) -> Value:
    return sum(lane_products(x, w, x.lanes // sums.lanes), start=sums)
