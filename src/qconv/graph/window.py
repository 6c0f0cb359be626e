"""The geometry of a sliding window, for convolutions and pools."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from qconv.errors import InvalidValueError
from qconv.graph.tensor import Shape

_LARGEST = 2**31 - 1


@dataclass(frozen=True)
class Window:
    """One entry for each spatial axis. With no axes, it is the window of a fully connected layer."""

    kernel: Shape = ()
    strides: Shape = ()
    dilations: Shape = ()
    before: Shape = ()
    after: Shape = ()

    @classmethod
    def of(
        cls,
        kernel: Sequence[int],
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        pads: Sequence[int] | None = None,
    ) -> Self:
        """A checked window. `pads` lists every leading pad, then every trailing one."""
        rank = len(kernel)
        padding = _checked("pads", pads, 2 * rank, least=0)
        return cls(
            _checked("kernel", kernel, rank, least=1),
            _checked("strides", strides, rank, least=1),
            _checked("dilations", dilations, rank, least=1),
            padding[:rank],
            padding[rank:],
        )

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def spans(self) -> Shape:
        """The extent of input under the dilated kernel."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True))

    def same_padding(self, input_size: Shape) -> Shape:
        """The total for each axis that gives ceil(input / stride) outputs. It is negative where input is left over."""
        self.check_rank(input_size)
        axes = zip(input_size, self.strides, self.spans, strict=True)
        return tuple((-(-size // stride) - 1) * stride + span - size for size, stride, span in axes)

    def padded_by(self, totals: Sequence[int], *, extra_first: bool = False) -> Self:
        """An odd total leans to the end by default. A negative one crops the input."""
        before = tuple(math.trunc((total + extra_first) / 2) for total in totals)
        return replace(self, before=before, after=tuple(map(operator.sub, totals, before)))

    def padded_same(self, input_size: Shape, *, extra_first: bool = False) -> Self:
        return self.padded_by([max(total, 0) for total in self.same_padding(input_size)], extra_first=extra_first)

    def shifted_same(self, input_size: Shape, *, extra_first: bool = False) -> Self:
        """As ONNX Runtime pads a convolution. If much input is left over, the first window starts further in."""
        axes = zip(self.same_padding(input_size), input_size, self.strides, self.spans, strict=True)
        totals = [
            total + (math.trunc((size + 2 * total - span) / stride + 1) < -(-size // stride))
            for total, size, stride, span in axes
        ]
        return self.padded_by(totals, extra_first=extra_first)

    def without_crops(self) -> Self:
        before, after = (tuple(max(pad, 0) for pad in side) for side in (self.before, self.after))
        return replace(self, before=before, after=after)

    def kept(self, input_size: Shape) -> tuple[range, ...]:
        """The indices of each axis that negative padding leaves."""
        axes = zip(self.before, input_size, self.after, strict=True)
        return tuple(range(max(-lead, 0), size + min(trail, 0)) for lead, size, trail in axes)

    def padded_size(self, input_size: Shape) -> Shape:
        self.check_rank(input_size)
        return tuple(map(sum, zip(self.before, input_size, self.after, strict=True)))

    def output_size(self, input_size: Shape) -> Shape:
        padded = self.padded_size(input_size)
        if any(span > size for span, size in zip(self.spans, padded, strict=True)):
            raise InvalidValueError(
                f"kernel: expected it to fit the padded input {padded}, but with its dilation it spans {self.spans}"
            )
        return tuple(
            (size - span) // stride + 1 for size, span, stride in zip(padded, self.spans, self.strides, strict=True)
        )

    def transposed_size(self, input_size: Shape) -> Shape:
        """The output of a transposed convolution, whose pads are cropped. A negative trailing pad extends it."""
        self.check_rank(input_size)
        axes = zip(input_size, self.strides, self.spans, self.before, self.after, strict=True)
        size = tuple((count - 1) * stride + span - before - after for count, stride, span, before, after in axes)
        if min(*size, *input_size) < 1:
            raise InvalidValueError(f"pads: expected them to leave an output, but {input_size} gives {size}")
        return size

    def check_rank(self, input_size: Shape) -> None:
        if len(input_size) != self.rank:
            raise InvalidValueError(f"input: expected {self.rank} spatial axes like the kernel, got {input_size}")


def _checked(name: str, values: Sequence[int] | None, count: int, least: int) -> Shape:
    if values is None:
        return (least,) * count
    sizes = tuple(map(int, values))
    if len(sizes) != count or not all(least <= size <= _LARGEST for size in sizes):
        raise InvalidValueError(f"{name}: expected {count} integers from {least} to {_LARGEST}, got {list(sizes)}")
    return sizes
