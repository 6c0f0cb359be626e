"""Bilinear resizing of channels-last bytes. A task is one output row."""

from dataclasses import dataclass

from qconv.arithmetic.rounding import Rounding
from qconv.codegen.vector import F32, I32, Index, Value
from qconv.kernels.band import Image
from qconv.kernels.base import Emitter, Kernel, cover
from qconv.kernels.narrowing import GROUP
from qconv.kernels.rescaling import shift_right


@dataclass(frozen=True)
class Resize(Kernel):
    source: Image
    output: Image
    fixed_point: tuple[int, Rounding] | None
    """The weights' fraction bits and the rounding, unless the sum is in float32."""
    weights_first: bool

    def emit(self, k: Emitter) -> None:
        sample, row = k.task(self.output.size[1])
        image = self.source.at(k.buffer("input", self.source.element), sample)
        outputs = self.output.at(k.buffer("output", self.output.element), sample, 0, row)
        rows, lanes = _neighbours(k, "row", row), min(self.output.channels, GROUP * k.isa.lanes)
        for column in k.f.range(0, self.output.size[2]):
            corners = [(image + (y + x), u, v) for y, u in rows for x, v in _neighbours(k, "column", column)]
            if not self.weights_first:
                corners = corners[::2] + corners[1::2]
            for channel in cover(k.f, self.output.channels, lanes):
                terms = []
                for pixel, u, v in corners:
                    values = (pixel + channel).load(lanes).to(I32).to(u.element)
                    terms.append(values * (u * v) if self.weights_first else values * u * v)
                result = self._rounded(sum(terms[1:], start=terms[0])).to(self.output.element)
                (outputs + (column * self.output.strides[3] + channel)).store(result)

    def _rounded(self, total: Value) -> Value:
        if self.fixed_point is None:
            return (total.to(F32) + 0.5).to(I32)
        return shift_right(total, total.like(2 * self.fixed_point[0]), self.fixed_point[1])

    def describe(self) -> str:
        return "bilinear resize"


def _neighbours(k: Emitter, axis: str, index: Index) -> list[tuple[Value, Value]]:
    """The offset and the weight of the input on either side."""
    offsets, weights = (k.constant(f"{axis}_{name}") + 2 * index for name in ("offsets", "weights"))
    return [((offsets + side).load(), (weights + side).load()) for side in (0, 1)]
