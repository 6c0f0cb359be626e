"""A convolution in the one form that kernels know: three spatial axes, channels last, and not transposed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from qconv.arithmetic.rounding import Array, type_range
from qconv.graph.ops.conv import Conv, TransposedConv
from qconv.graph.tensor import INT8, INT32
from qconv.graph.window import Window
from qconv.kernels.band import Band, Image
from qconv.kernels.base import Constants
from qconv.kernels.epilogue import Epilogue
from qconv.kernels.narrowing import Limit
from qconv.kernels.rescaling import Rescaling
from qconv.plan.fusion import Fused
from qconv.plan.views import View
from qconv.vector import Element, element_of

_FEW_PIXELS = 64


def image_of(view: View) -> Image:
    return Image(element_of(view.dtype), view.shape[1:4], view.shape[4], view.strides[:4])


def in_three_dimensions(window: Window, views: dict[str, View]) -> tuple[Window, dict[str, View]]:
    """For channels-last views. One axis becomes the height, along which work is divided."""

    def spread(values: tuple[int, ...], filler: int) -> tuple[int, ...]:
        return (filler, *values, filler, filler)[:3] if len(values) < 3 else values

    def image(view: View) -> View:
        if not window.rank:
            view = as_rows(view) or view
            return replace(view, shape=(1, 1, view.shape[0], 1, view.shape[1]), strides=(0, 0, view.strides[0], 0, 1))
        shape, strides = spread(view.shape[1:-1], 1), spread(view.strides[1:-1], 0)
        return replace(view, shape=(view.shape[0], *shape, view.shape[-1]), strides=(view.strides[0], *strides, 1))

    spread_window = Window(*map(spread, vars(window).values(), (1, 1, 1, 0, 0)))
    return spread_window, {name: image(view) for name, view in views.items()}


def as_rows(view: View) -> View | None:
    return view.reshaped((view.size // view.shape[-1], view.shape[-1]))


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
        table = fused.table[0] if fused.table else None
        return Epilogue(rescaling, limit.narrowing(), zero_point, residual, fused.residual_first, table)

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
        for _, more in filter(None, (self.fused.residual_formula, self.fused.table)):
            constants |= more
        return constants


def _channel_sums(weights: Array) -> Array:
    exact_type = np.int32 if weights[0].size < 2**23 else np.int64
    return weights.sum(axis=(1, 2, 3, 4), dtype=exact_type).astype(np.int64)


def layers_of(op: Conv, views: dict[str, View], fused: Fused, zero_point: View | None) -> Iterator[Layer]:
    """`views` are channels-last."""
    window, images = in_three_dimensions(op.window, views)
    op = replace(op, window=window, weights=op.weights.reshape(op.output_channels, *window.kernel, -1))
    for part, part_images in _phases(op, images) if isinstance(op, TransposedConv) else [(op, images)]:
        yield Layer(*_simplified(_without_idle_taps(part, part_images), part_images), fused, zero_point)


def _without_idle_taps(op: Conv, images: dict[str, View]) -> Conv:
    """Under a wide dilation the outer taps may see nothing but padding, which a band would still have to hold."""
    window, kept, before = op.window, [], []
    for axis, (size, outputs) in enumerate(zip(images["input"].shape[1:4], images["output"].shape[1:4], strict=True)):
        dilation, pad, count = window.dilations[axis], window.before[axis], window.kernel[axis]
        first = min(max(-(((outputs - 1) * window.strides[axis] - pad) // dilation), 0), count - 1)
        kept.append(slice(first, max(min(-((-pad - size) // dilation), count), first + 1)))
        before.append(pad - first * dilation)
    weights = op.weights[:, *kept]
    if op.clipped_pairs:  # padding takes part in the pairs
        return op
    return replace(op, weights=weights, window=replace(window, kernel=weights.shape[1:4], before=tuple(before)))


def _phases(op: Conv, images: dict[str, View]) -> Iterator[tuple[Conv, dict[str, View]]]:
    """Outputs that are a whole stride apart see the same taps, so each such phase is an ordinary convolution."""
    window, (samples, *size, channels) = op.window, images["output"].shape
    for phase in product(*map(range, map(min, window.strides, size))):
        taps, dilations, before = [], [], []
        for start, count, stride, dilation, pad in zip(
            phase, window.kernel, window.strides, window.dilations, window.before, strict=True
        ):
            reaching = [tap for tap in reversed(range(count)) if (start + pad - tap * dilation) % stride == 0]
            taps.append(reaching)
            dilations.append(dilation // math.gcd(stride, dilation))
            before.append((reaching[0] * dilation - start - pad) // stride if reaching else 0)
        if all(taps):
            weights = op.weights[np.ix_(range(channels), *taps)]
        else:  # only the bias reaches these outputs
            zeros = op.weight_zero_points.astype(op.weights.dtype).reshape(-1, 1, 1, 1, 1)
            weights = zeros.repeat(op.weights.shape[-1], axis=-1)
        part = Window(weights.shape[1:4], (1, 1, 1), tuple(dilations), tuple(before), (0, 0, 0))
        ranges = [range(samples), *map(range, phase, size, window.strides), range(channels)]
        views = {name: view if name == "input" else view.sliced(ranges) for name, view in images.items()}
        yield replace(op, window=part, weights=weights), views


def _simplified(op: Conv, images: dict[str, View]) -> tuple[Conv, dict[str, View]]:
    window, source, (samples, *size, _) = op.window, images["input"], images["output"].shape
    reach = [(count - 1) * stride + 1 for count, stride in zip(size, window.strides, strict=True)]
    if window.taps == 1 and not any(window.before) and all(map(int.__le__, reach, source.shape[1:4])):
        # A pointwise layer reads only the pixels it needs, and sees them as one column if they are evenly spaced.
        ranges = [range(samples), *map(range, (0, 0, 0), reach, window.strides), range(source.shape[4])]
        op, images = replace(op, window=Window.of((1, 1, 1))), images | {"input": source.sliced(ranges)}
        pixels = math.prod(size)
        lead = (1, 1, samples * pixels, 1) if pixels < _FEW_PIXELS else (samples, 1, pixels, 1)
        columns = {name: flat for name, view in images.items() if (flat := view.reshaped((*lead, view.shape[4])))}
        return op, columns if len(columns) == len(images) else images
    if size[1] == window.kernel[1] == 1 < size[2]:  # one long row divides better as a column
        swapped = ((values[0], values[2], values[1]) for values in vars(window).values())
        op = replace(op, window=Window(*swapped), weights=op.weights.swapaxes(2, 3))
        return op, {name: view.transposed((0, 1, 3, 2, 4)) for name, view in images.items()}
    return op, images
