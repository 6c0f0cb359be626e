"""What every convolution and matrix product does around its sums: the bias, one program, and the stores."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple, TypeAlias

from qconv.codegen.vector import Element, Index, Pointer, Value, element_of
from qconv.kernels.base import Emitter, cover
from qconv.kernels.evaluation import Evaluation
from qconv.kernels.narrowing import GROUP
from qconv.kernels.program import Program, Recipe
from qconv.kernels.views import View

Locate: TypeAlias = Callable[[str, Index], Pointer]
"""Where a pixel of the tile starts in "output" or in an operand's buffer."""


class Stripe(NamedTuple):
    """The output channels of a tile."""

    position: Index
    """Where they start among the lanes that the constants were packed for."""
    channels: int
    vectors: int
    order: Sequence[int] = ()
    """The channel in each lane of one pixel's vectors, if they are not in order."""


@dataclass(frozen=True)
class Epilogue:
    program: Program
    """Its first input is the sums, and the others are the `operands`."""
    operands: tuple[tuple[str, Element, Literal["scalar", "by pixel", "by channel"]], ...]
    zero_point_element: Element | None = None
    """Set if the input's zero point arrives at run time, and so is not part of the bias."""

    @classmethod
    def of(cls, recipe: Recipe, operands: dict[str, View], zero_point: View | None = None) -> "Epilogue":
        """The operands have their channels last."""

        def variation(view: View) -> Literal["scalar", "by pixel", "by channel"]:
            varies = [size > 1 and stride != 0 for size, stride in zip(view.shape, view.strides, strict=True)]
            return "by channel" if varies[-1] else "by pixel" if any(varies) else "scalar"

        described = tuple((name, element_of(view.dtype), variation(view)) for name, view in operands.items())
        return cls(recipe.program, described, element_of(zero_point.dtype) if zero_point else None)

    def bias(self, k: Emitter, position: Index, vectors: int) -> list[Value]:
        """What the sums of `vectors` vectors start from. `position` counts lanes in the packed constants."""
        lanes = k.isa.lanes
        starts = [(k.constant("bias") + position + vector * lanes).load(lanes) for vector in range(vectors)]
        if self.zero_point_element is None:
            return starts
        zero_point, weight_sums = k.buffer("zero_point", self.zero_point_element).load(), k.constant("weight_sums")
        return [
            start - (weight_sums + position + vector * lanes).load(lanes) * zero_point.to(start.element)
            for vector, start in enumerate(starts)
        ]

    def store(self, k: Emitter, stripe: Stripe, locate: Locate, sums: Sequence[Value]) -> None:
        """Finish a tile, which lists each pixel's vectors in turn."""
        with self.storing(k, stripe, locate, len(sums) // stripe.vectors) as put:
            put(0, sums)

    @contextmanager
    def storing(
        self, k: Emitter, stripe: Stripe, locate: Locate, pixels: int
    ) -> Iterator[Callable[[int, Sequence[Value]], None]]:
        """`store` in parts. What this gives takes the number of a pixel, and the sums from that one on."""
        lanes, vectors = k.isa.lanes, stripe.vectors
        if self.program.is_light or pixels * vectors <= GROUP:
            yield lambda first, sums: self._finish(k, stripe, locate, range(first, pixels), sums)
            return
        # A long program is written once, in a loop over the pixels, where it has the registers to itself.
        element = next(step.element for step in self.program.instructions if step[::3] == ("input", 0))
        waiting, together = k.f.stack_array(pixels * vectors * lanes).view(element), min(GROUP // vectors, pixels)

        def put(first: int, sums: Sequence[Value]) -> None:
            for at, value in enumerate(sums, first * vectors):
                (waiting + at * lanes).store(value)

        yield put
        for first in cover(k.f, pixels, together):
            sums = [(waiting + first * (vectors * lanes) + at * lanes).load(lanes) for at in range(together * vectors)]
            self._finish(k, stripe, locate, [first + pixel for pixel in range(together)], sums)

    def _finish(
        self, k: Emitter, stripe: Stripe, locate: Locate, pixels: Sequence[Index], sums: Sequence[Value]
    ) -> None:
        lanes, order = k.isa.lanes, stripe.order or range(stripe.vectors * k.isa.lanes)
        for start in range(0, len(sums), GROUP):
            group = [divmod(at, stripe.vectors) for at in range(start, min(start + GROUP, len(sums)))]
            inputs = [list(sums[start : start + GROUP])]
            for name, element, variation in self.operands:
                if variation == "scalar":
                    inputs.append([k.buffer(name, element).load()])
                else:
                    load = _by_channel if variation == "by channel" else _by_pixel
                    inputs.append([load(k, stripe, locate(name, pixels[pixel]), vector) for pixel, vector in group])
            places = [(pixel, order[vector * lanes + lane]) for pixel, vector in group for lane in range(lanes)]
            picked = sorted(range(len(places)), key=places.__getitem__)
            positions = [stripe.position + vector * lanes for _, vector in group]
            result = Evaluation(k, self.program, inputs, len(group), positions).result(picked)
            kept = [(*places[lane], at) for at, lane in enumerate(picked) if places[lane][1] < stripe.channels]
            for pixel, run in groupby(kept, key=lambda place: place[0]):
                (_, channel, at), *rest = run
                (locate("output", pixels[pixel]) + channel).store(result.part(at, 1 + len(rest)))


def _by_pixel(k: Emitter, stripe: Stripe, pixel: Pointer, vector: int) -> Value:
    return pixel.load().splat(k.isa.lanes)


def _by_channel(k: Emitter, stripe: Stripe, pixel: Pointer, vector: int) -> Value:
    first, lanes = vector * k.isa.lanes, k.isa.lanes
    if stripe.order:
        return pixel.load(stripe.channels).shuffle(
            channel % stripe.channels for channel in stripe.order[first:][:lanes]
        )
    return (pixel + first).load(min(lanes, stripe.channels - first)).widened(lanes)
