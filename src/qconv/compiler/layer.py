"""A convolution as its kernels see it, with what they all need to know and to pack."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qconv.arithmetic.types import INT8, INT32, Array, type_range
from qconv.codegen.vector import Element, element_of
from qconv.compiler.fusion import Fused
from qconv.compiler.images import image_of
from qconv.compiler.views import View
from qconv.graph.ops.conv import Conv
from qconv.kernels.band import Band, Image
from qconv.kernels.base import Constants
from qconv.kernels.epilogue import Epilogue
from qconv.kernels.narrowing import Limit
from qconv.kernels.rescaling import Rescaling


@dataclass(frozen=True, eq=False)
class Layer:
    op: Conv
    images: dict[str, View]
    """"input", "output" and perhaps "residual"."""
    fused: Fused
    zero_point: View | None

    @property
    def views(self) -> dict[str, View]:
        return self.images | ({"zero_point": self.zero_point} if self.zero_point else {})

    def image(self, name: str) -> Image:
        return image_of(self.images[name])

    @property
    def residual(self) -> Image | None:
        return self.image("residual") if "residual" in self.images else None

    @property
    def samples(self) -> int:
        return self.images["output"].shape[0]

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
        return self.weight_range[0] >= -128 and self.weight_range[1] <= 127

    @cached_property
    def weight_magnitudes(self) -> Array:
        """The sum of each channel's absolute weights."""
        weights = self.centered_weights()
        return _channel_sums(np.abs(weights).view(f"u{weights.itemsize}"))

    def band(self, rows: int, element: Element, flips_sign: bool) -> Band:
        source, size = self.image("input"), self.image("output").size
        window = replace(self.op.window, after=())
        return Band(source, window, size, rows, element, flips_sign, self.zero_point is not None)

    @cached_property
    def _finish(self) -> tuple[Rescaling | None, Limit]:
        op = self.op
        if op.requantizer is None:
            return None, Limit(INT32)
        low, high = type_range(self.images["input"].dtype)
        span = high - low if self.zero_point else max(high - op.input_zero_point, op.input_zero_point - low)
        largest = np.abs(op.bias.astype(np.float64)) + self.weight_magnitudes * span
        if op.clipped_pairs:
            largest += 2**14 * op.weights[0].size
        rescaling = Rescaling.of(op.requantizer, largest, op.wide)
        return rescaling, Limit.after(op.requantizer, rescaling.leaves_zero_point)

    @property
    def epilogue(self) -> Epilogue:
        (rescaling, limit), fused = self._finish, self.fused
        zero_point = element_of(self.zero_point.dtype) if self.zero_point else None
        residual = fused.residual_formula[0] if fused.residual_formula else None
        return Epilogue(rescaling, limit.narrowing(), zero_point, residual, fused.residual_first)

    def constants(self, band: Band, channels: Array) -> Constants:
        """All but the weights. `channels` says which output channel each lane serves."""
        op, (rescaling, limit), dtype = self.op, self._finish, self.images["input"].dtype
        # sum((x - zero point) * w) = sum(x * w) - zero point * sum(w), and the second term is a constant.
        zero_point = 0 if self.zero_point else op.input_zero_point
        zero_point += (128 if dtype == INT8 else -128) * band.flips_sign
        weight_sums = _channel_sums(self.centered_weights()) if zero_point or self.zero_point else 0 * op.bias
        bias = op.bias - zero_point * weight_sums + (rescaling.sum_offset if rescaling else 0)
        constants = limit.pack() | {"zero_point": np.array([op.input_zero_point], dtype)}
        constants["bias"] = bias[channels].astype(np.int64 if op.wide else np.int32)
        if self.zero_point:
            constants["weight_sums"] = weight_sums[channels].astype(constants["bias"].dtype)
        if rescaling and op.requantizer:
            constants |= rescaling.pack(op.requantizer, channels, op.output_channels)
        if self.fused.residual_formula:
            constants |= self.fused.residual_formula[1]
        return constants


def _channel_sums(weights: Array) -> Array:
    exact_type = np.int32 if weights[0].size < 2**23 else np.int64
    return weights.sum(axis=(1, 2, 3, 4), dtype=exact_type).astype(np.int64)
