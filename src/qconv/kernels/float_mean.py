"""The mean that ONNX Runtime takes in float32 between a DequantizeLinear and a QuantizeLinear.

It sums each channel's values with vectors of four, from the first value that is aligned in memory. So the order of
the additions depends on the channel modulo 4: all four orders are computed, and each lane picks its own.
"""

from dataclasses import dataclass

from qconv.codegen.vector import F32, I32, Index, Pointer, Value, select
from qconv.kernels.band import Image
from qconv.kernels.base import Emitter, Kernel, cover
from qconv.kernels.formulas import FromFloat


@dataclass(frozen=True)
class AlignedMean(Kernel):
    """A task is one sample. The channels are a multiple of 4, and at least 11 values are summed."""

    source: Image
    output: Image
    quantize: FromFloat

    def emit(self, k: Emitter) -> None:
        count, lanes = self.source.size[1], min(k.isa.lanes, self.source.channels)
        source = self.source.at(k.buffer("input", self.source.element), k.f.index)
        output = self.output.at(k.buffer("output", self.output.element), k.f.index)
        for channel in cover(k.f, self.source.channels, lanes):
            total = k.f.constant(F32, 0, k.isa.lanes)
            for phase in range(4):
                in_this_order = self._sum(k, source + channel, lanes, head=-phase * count % 4)
                total = select(k.constant("phases").load(k.isa.lanes).equals(phase), in_this_order, total)
            mean = self.quantize.narrow(k, [self.quantize.in_lanes(k, total / float(count))])
            (output + channel).store(mean.part(0, lanes))

    def _sum(self, k: Emitter, values: Pointer, lanes: int, head: int) -> Value:
        def real(at: Index) -> Value:
            codes = (values + at * self.source.strides[2]).load(lanes).widened(k.isa.lanes)
            return (codes.to(I32).to(F32) - k.uniform("input", 1)) * k.uniform("input")

        count = self.source.size[1]
        pairs_end, vectors_end = count - (count - head) % 8, count - (count - head) % 4
        running = [real(head + lane) for lane in range(8)]
        for start in k.f.range(head + 8, pairs_end, 8, running):
            running[:] = [total + real(start + lane) for lane, total in enumerate(running)]
        four = [running[lane] + running[lane + 4] for lane in range(4)]
        if vectors_end > pairs_end:
            four = [total + real(pairs_end + lane) for lane, total in enumerate(four)]
        aligned = (four[0] + four[2]) + (four[1] + four[3])
        return sum(map(real, [*range(head), *range(vectors_end, count)]), start=aligned)

    def describe(self) -> str:
        return "mean in float"
