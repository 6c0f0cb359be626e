"""What every convolution kernel does around its sums: bias, rescale, residual and stores."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from qconv.codegen.vector import I32, Element, Index, Pointer, Value
from qconv.kernels.base import Emitter
from qconv.kernels.formulas import Narrowed
from qconv.kernels.narrowing import GROUP, Narrowing
from qconv.kernels.rescaling import Rescaling


@dataclass(frozen=True)
class Epilogue:
    rescaling: Rescaling | None
    narrowing: Narrowing
    zero_point_element: Element | None = None
    """Set if the input's zero point arrives at run time, and so is not part of the bias."""
    residual: Narrowed | None = None
    """A formula on this layer's result and the "residual" buffer, which has the result's type."""
    residual_first: bool = False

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

    def store(
        self,
        k: Emitter,
        sums: Sequence[Value],
        position: Index,
        channels: int,
        outputs: Sequence[Pointer],
        residuals: Sequence[Pointer] = (),
        order: Sequence[int] = (),
    ) -> None:
        """Finish a tile, which lists each pixel's vectors in turn, and store the first `channels` of each pixel.

        `order` gives the channel in each lane of one pixel's vectors, if they are not in order.
        """
        lanes, vectors = k.isa.lanes, len(sums) // len(outputs)
        order = order or range(vectors * lanes)
        for start in range(0, len(sums), GROUP):
            group = [divmod(at, vectors) for at in range(start, min(start + GROUP, len(sums)))]
            values = list(sums[start : start + GROUP])
            if self.rescaling:
                values = [
                    self.rescaling.at(k, position + vector * lanes)(value)
                    for (_, vector), value in zip(group, values, strict=True)
                ]
            places = [(pixel, order[vector * lanes + lane]) for pixel, vector in group for lane in range(lanes)]
            picked = sorted(range(len(places)), key=places.__getitem__)
            if self.residual:
                others = [
                    (residuals[pixel] + vector * lanes).load(min(lanes, channels - vector * lanes)).widened(lanes)
                    for pixel, vector in group
                ]
                values = [self._with_residual(k, *pair) for pair in zip(values, others, strict=True)]
                result = self.residual.narrow(k, values, picked)
            else:
                result = self.narrowing.narrow(k, values, lanes=picked)
            kept = [(*places[lane], at) for at, lane in enumerate(picked) if places[lane][1] < channels]
            for pixel, run in groupby(kept, key=lambda place: place[0]):
                (_, channel, at), *rest = run
                (outputs[pixel] + channel).store(result.part(at, 1 + len(rest)))

    def _with_residual(self, k: Emitter, value: Value, other: Value) -> Value:
        assert self.residual
        operands = (self.narrowing.in_int32(k, value), other.to(I32))
        return self.residual.in_lanes(k, *(reversed(operands) if self.residual_first else operands))

    def describe(self) -> str:
        return f" + {self.residual.name}" if self.residual else ""
