"""Convolutions. A fully connected layer is one with no spatial axes."""

import math
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np

from qconv.arithmetic.expr import expect
from qconv.arithmetic.register import Register
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.summation import ProductOrder
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, FLOAT64, INT16, INT32, Array, type_range
from qconv.errors import InvalidValueError
from qconv.graph.ops.base import Op, Result, join_layout, split_layout
from qconv.graph.tensor import Shape, Tensor
from qconv.graph.window import Window

PairOrder: TypeAlias = Literal["channel-fastest", "tap-fastest"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Op):
    """requantize(bias + sum((x - input zero point) * (w - weight zero point))). Padding holds the zero point.

    An optional second input of one element replaces `input_zero_point` at run time. With float weights it is the plain
    sum of products in the stated `order`, and has no zero points or requantizer. Only a chain has a bias.
    """

    weights: Array
    """Raw integers or floats, as [output channel, *kernel, input channel within the group].

    int16 weights need `wide` sums, and exclude -32768, two of whose products could pass 32 bits.
    """
    weight_zero_points: Array
    bias: Array
    """int64 or the float weights' type, one for each output channel, like `weight_zero_points`."""
    input_zero_point: int
    window: Window
    groups: int = 1
    channels_last: bool
    requantizer: Requantizer | None
    """None leaves the int32 sums."""
    wide: bool = False
    """Whether sums have 64 bits. Otherwise they wrap at 32."""
    accumulator: Register | None = None
    """What then holds each finished sum, if it has another width."""
    clipped_pairs: PairOrder | None = None
    """The order in which raw products pair up, if each pair saturates at 16 bits."""
    order: ProductOrder | None = None
    """Set for floats. Transposed, the terms run over taps and, fastest, channels. Each tap starts a block of its own,
    unless the order is a chain."""

    @classmethod
    def of_floats(
        cls,
        weights: Array,
        order: ProductOrder,
        window: Window,
        groups: int,
        channels_last: bool,
        bias: Array | None = None,
    ) -> Self:
        zeros = np.zeros(len(weights), np.int64)
        return cls(
            weights=weights,
            weight_zero_points=zeros,
            # Adding 0 turns -0 into 0, so that the sum's sign does not depend on whether idle taps take part.
            bias=np.zeros(len(weights), weights.dtype) if bias is None else bias + 0,
            input_zero_point=0,
            window=window,
            groups=groups,
            channels_last=channels_last,
            requantizer=None,
            order=order,
        )

    def float_blocks(self) -> list[Array]:
        """The terms of each block in order, as places in one filter's flat weights."""
        assert self.order
        by_tap = self._places_by_tap(self.order)
        tiles = np.tile(np.arange(by_tap.shape[1]) // self.order.channels, len(by_tap))
        places = by_tap.ravel()[np.argsort(tiles, kind="stable")]
        return [places[block.start : block.stop] for block in self.order.blocks(len(places))]

    def _places_by_tap(self, order: ProductOrder) -> Array:
        taps = np.arange(self.window.taps).reshape(self.window.kernel).ravel("F" if order.taps == "columns" else "C")
        places = np.arange(self.weights[0].size).reshape(self.window.taps, -1)
        return places[taps[::-1] if order.taps == "backwards" else taps]

    @property
    def output_channels(self) -> int:
        return self.weights.shape[0]

    @property
    def input_channels(self) -> int:
        return self.weights.shape[-1] * self.groups

    def output_size(self, input_size: Shape) -> Shape:
        return self.window.output_size(input_size)

    def macs(self, input_shape: Shape) -> int:
        batch, spatial, _ = split_layout(input_shape, self.window.rank, self.channels_last)
        return math.prod(batch + self.output_size(spatial)) * self.weights.size

    def check(self) -> None:
        """Raise unless the fields agree with each other."""
        count = self.output_channels
        types = (FLOAT32, FLOAT64) if self.order else (*BYTE_TYPES, INT16) if self.wide else BYTE_TYPES
        if self.weights.dtype not in types or self.weights.shape[1:-1] != self.window.kernel:
            raise InvalidValueError(
                f"weights: expected 8-bit values with kernel {self.window.kernel}, "
                f"got {self.weights.dtype} {self.weights.shape}"
            )
        if self.weights.size == 0 or self.window.rank > 3:
            raise InvalidValueError(f"weights: expected no empty axis and rank 5 at most, got {self.weights.shape}")
        if self.weights.dtype == INT16 and (self.weights.min() < -32767 or self.weight_zero_points.any()):
            raise InvalidValueError("int16 weights: expected values from -32767 to 32767, and zero points of 0")
        if self.groups < 1 or count % self.groups:
            raise InvalidValueError(f"group: expected a divisor of the {count} output channels, got {self.groups}")
        for name, vector in (("bias", self.bias), ("weight zero points", self.weight_zero_points)):
            if vector.shape != (count,):
                raise InvalidValueError(f"{name}: expected shape ({count},), got {vector.shape}")
        low, high = (0, 0) if self.order else type_range(self.weights.dtype)
        if self.weight_zero_points.min() < low or self.weight_zero_points.max() > high:
            raise InvalidValueError(f"weight zero points: expected {low} to {high}, got {self.weight_zero_points}")
        if self.requantizer and self.requantizer.multipliers.size not in (1, count):
            raise InvalidValueError(f"weight scales: expected 1 or {count}, got {self.requantizer.multipliers.size}")

    def result(self, *inputs: Tensor) -> Result:
        x, *zero_point = inputs
        self.check()
        expect(x, (self.weights.dtype,) if self.order else (*BYTE_TYPES, INT16))
        low, high = (0, 0) if self.order else type_range(x.dtype)
        if not low <= self.input_zero_point <= high:
            raise InvalidValueError(f"input zero point: expected {low} to {high}, got {self.input_zero_point}")
        if any(tensor.size != 1 or tensor.dtype != x.dtype for tensor in zero_point):
            raise InvalidValueError(f"input zero point: expected one {x.dtype}, got {zero_point[0].shape}")
        batch, spatial, channels = split_layout(x.shape, self.window.rank, self.channels_last)
        if channels != self.input_channels:
            raise InvalidValueError(
                f"{x.name}: expected {self.input_channels} channels ({self.groups} group(s) of "
                f"{self.weights.shape[-1]}) on {'the last axis' if self.channels_last else 'axis 1'}, "
                f"got {channels} in shape {x.shape}"
            )
        shape = join_layout(batch, self.output_size(spatial), self.output_channels, self.channels_last)
        return shape, self.requantizer.dtype if self.requantizer else x.dtype if self.order else INT32

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return len(inputs) == 1 and len(inputs[0].shape) > 1


@dataclass(frozen=True, eq=False, kw_only=True)
class TransposedConv(Conv):
    """Input i reaches output i * stride + tap * dilation - leading pad through `weights[:, tap]`."""

    def output_size(self, input_size: Shape) -> Shape:
        return self.window.transposed_size(input_size)

    def macs(self, input_shape: Shape) -> int:
        return math.prod(input_shape) // self.input_channels * self.weights.size

    def float_blocks(self) -> list[Array]:
        assert self.order
        if self.order.is_chain:
            return super().float_blocks()
        blocks = self.order.blocks(self.weights.shape[-1])
        return [tap[block.start : block.stop] for tap in self._places_by_tap(self.order) for block in blocks]
