"""A convolution as its kernels see it, with what they all need to know and to pack."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic.expr import Expr, cast, variable
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.types import BYTE_TYPES, INT8, INT32, INT64, Array, type_range
from qconv.codegen.isa import Isa
from qconv.codegen.vector import Element, Index
from qconv.forking import cached_property
from qconv.graph.ops.conv import Conv
from qconv.kernels.band import Band, Image, NamedImages
from qconv.kernels.base import Constants, Emitter, ceil_div
from qconv.kernels.epilogue import Epilogue, Locate
from qconv.kernels.family import Request
from qconv.kernels.images import image_of
from qconv.kernels.program import Recipe
from qconv.kernels.simplify import Simplifier
from qconv.kernels.tiling import band_heights, elapsed
from qconv.kernels.views import View

_MOST_DEPTHWISE_TAPS = 81  # the code grows with every tap


@dataclass(frozen=True, eq=False)
class Convolution(Request):
    op: Conv
    images: dict[str, View]
    """"input", "output", and the operands of `after`."""
    after: Expr
    """What is fused behind the convolution, whose result is its first input. Its constants run along the channels."""
    zero_point: View | None

    @property
    def views(self) -> dict[str, View]:
        return self.images | ({"zero_point": self.zero_point} if self.zero_point else {})

    @property
    def unpacked_bytes(self) -> int:
        return self.op.weights.nbytes

    def image(self, name: str) -> Image:
        return image_of(self.images[name])

    @property
    def outer_images(self) -> NamedImages:
        """The output, and then the operands, which have its shape."""
        return tuple((name, self.image(name)) for name in self.images if name != "input")

    @property
    def samples(self) -> int:
        return self.images["output"].shape[0]

    @property
    def is_depthwise(self) -> bool:
        """Whether a depthwise kernel takes it."""
        op = self.op
        one_to_one = 1 < op.groups == op.input_channels == op.output_channels
        needs_two_passes = op.clipped_pairs and op.weight_zero_points.any()
        return one_to_one and op.window.taps <= _MOST_DEPTHWISE_TAPS and not op.wide and not needs_two_passes

    @cached_property
    def float_blocks(self) -> list[Array]:
        return self.op.float_blocks()

    def centered_weights(self) -> Array:
        weights, zero_points = self.op.weights, self.op.weight_zero_points
        if weights.dtype == INT8 and not zero_points.any():
            return weights
        return weights - zero_points.astype(np.int16).reshape(-1, 1, 1, 1, 1)

    @cached_property
    def weight_range(self) -> tuple[int, int]:
        weights = self.centered_weights()
        return int(weights.min()), int(weights.max())

    @property
    def weights_fit_bytes(self) -> bool:
        is_plain = self.op.weights.dtype == INT8 and not self.op.weight_zero_points.any()
        return is_plain or (self.weight_range[0] >= -128 and self.weight_range[1] <= 127)

    @property
    def can_keep_bytes(self) -> bool:
        """Whether `byte_weights` can serve a dense kernel, if need be with the sums of its windows."""
        return self.weights_fit_bytes or (
            self.op.groups == 1 and not self.op.wide and self.op.weights.dtype in BYTE_TYPES
        )

    def byte_weights(self) -> Array:
        """The centered weights, less their `excess`."""
        weights = self.op.weights
        if self.weights_fit_bytes:
            return self.centered_weights()
        return weights if weights.dtype == INT8 else (weights ^ 0x80).view(INT8)

    @property
    def excess(self) -> Array:
        """For each channel, if the weights do not fit bytes."""
        return (0 if self.op.weights.dtype == INT8 else 128) - self.op.weight_zero_points

    @cached_property
    def weight_magnitudes(self) -> Array:
        """The sum of each channel's absolute weights."""
        weights = self.centered_weights()
        return _channel_sums(np.abs(weights).view(f"u{weights.itemsize}"))

    def band(self, rows: int, element: Element, flips_sign: bool) -> Band:
        source, size = self.image("input"), self.image("output").size
        window = replace(self.op.window, after=())
        return Band(source, window, size, rows, element, flips_sign, self.zero_point is not None)

    def depthwise_rows(self, staged: Element, work: float, threads: int) -> int:
        """The height of band at which a depthwise kernel, with so much work, finishes first."""
        window, (planes, height, _) = self.op.window, self.image("output").size
        row_bytes = self.band(1, staged, False).row_stride * staged.bytes * window.strides[1] * window.kernel[0]

        def time_with(rows: int) -> float:
            tasks = self.samples * planes * ceil_div(height, rows)
            return elapsed(work + tasks * window.spans[1] * row_bytes / 10, tasks, threads)

        return min(band_heights(height, 2 * row_bytes, threads), key=time_with)

    @cached_property
    def recipe(self) -> Recipe:
        op, dtype = self.op, self.images["input"].dtype
        sums = variable(0, dtype if op.order else INT64 if op.wide else INT32, (op.output_channels,))
        if op.requantizer is None and op.accumulator is None:
            return finishing(sums, None, 0, self.after)
        low, high = type_range(dtype)
        span = high - low if self.zero_point else max(high - op.input_zero_point, op.input_zero_point - low)
        largest = np.abs(op.bias.astype(np.float64)) + self.weight_magnitudes * span
        largest += 2**14 * op.weights[0].size * bool(op.clipped_pairs)
        if op.accumulator and largest.max() > op.accumulator.largest:
            sums, largest = op.accumulator.held(sums), np.minimum(largest, op.accumulator.largest + 1.0)
        return finishing(sums, op.requantizer, largest, self.after)

    @cached_property
    def epilogue(self) -> Epilogue:
        return Epilogue.of(self.recipe, dict(list(self.images.items())[2:]), self.zero_point)

    def constants(self, isa: Isa, band: Band, channels: Array) -> Constants:
        """All but the weights. `channels` says which output channel each lane serves."""
        op, dtype = self.op, self.images["input"].dtype
        constants = self.recipe.pack(isa, channels, op.output_channels)
        constants["zero_point"] = np.array([op.input_zero_point], dtype)
        if op.order:
            return constants | {"bias": op.bias[channels]}
        # sum((x - zero point) * w) = sum(x * w) - zero point * sum(w), and the second term is a constant.
        zero_point = 0 if self.zero_point else op.input_zero_point
        zero_point += (128 if dtype == INT8 else -128) * band.flips_sign
        weight_sums = _channel_sums(self.centered_weights()) if zero_point or self.zero_point else 0 * op.bias
        bias = op.bias - zero_point * weight_sums + self.recipe.sum_offset
        constants["bias"] = bias[channels].astype(np.int64 if op.wide else np.int32)
        if self.zero_point:
            constants["weight_sums"] = weight_sums[channels].astype(constants["bias"].dtype)
        return constants


def finishing(sums: Expr, requantizer: Requantizer | None, largest_sums: ArrayLike, after: Expr) -> Recipe:
    """An operator's own rescale, and then what is fused behind it."""
    result = requantizer.apply(sums) if requantizer else sums
    whole = after.rewritten(
        lambda part: cast(result, part.dtype) if part.primitive == "input" and not part.detail else part
    )
    return Recipe(whole, Simplifier(sums if requantizer else None, largest_sums))


def along_row(
    k: Emitter, images: NamedImages, corner: tuple[Index, ...], axis: int, every: int = 1
) -> Callable[[Index], Locate]:
    """For a tile that runs from `corner` along one of the images' strides: where its pixels are, given a channel."""
    starts = {name: (image.at(k.buffer(name, image.element), *corner), image) for name, image in images}

    def at_channel(channel: Index) -> Locate:
        moved = {
            name: (start + channel * x.channel_stride, every * x.strides[axis]) for name, (start, x) in starts.items()
        }
        return lambda name, pixel: moved[name][0] + pixel * moved[name][1]

    return at_channel


def _channel_sums(weights: Array) -> Array:
    exact_type = np.int32 if weights[0].size < 2 ** (31 - 8 * weights.itemsize) else np.int64
    return weights.sum(axis=(1, 2, 3, 4), dtype=exact_type).astype(np.int64)
