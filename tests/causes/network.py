"""A small int8 network that uses every kernel of the rig, calibrated as a converter would do it.

No image is square and no count of channels is a multiple of 8, so that swapped axes and dropped tails show.
"""

import functools
from typing import NamedTuple

import numpy as np

from tests.support.tflite_builder import ModelBuilder

_SHAPE = (1, 20, 22, 3)
_LIMITS = {"none": (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}


def sample(seed=0):
    """A float input for `network`."""
    return np.random.default_rng(seed).normal(0.4, 1, _SHAPE).astype(np.float32)


class _Tensor(NamedTuple):
    index: int
    real: np.ndarray
    """Its float values over the calibration set."""
    scale: float
    zero_point: int


def _windows(real, size, stride, fill=0.0):
    """With SAME padding, as [sample, row, column, channel, window row, window column]."""
    totals = [max(0, (-(-length // stride) - 1) * stride + size - length) for length in real.shape[1:3]]
    padded = np.pad(real, [(0, 0), *((n // 2, n - n // 2) for n in totals), (0, 0)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]


class _Converter:
    def __init__(self, seed):
        self.rng, self.model = np.random.default_rng(seed), ModelBuilder()

    def calibrated(self, kind, inputs, real, name, span=None, **options):
        """The range leaves out the rarest values, so that a few saturate. A wider `span` makes a fused clamp matter."""
        real = np.clip(real, *_LIMITS[options.get("activation", "none")])
        low, high = span or np.percentile(real, [0.3, 99.7])
        scale = float(np.float32((high - min(low, 0)) / 255))
        zero_point = round(-min(low, 0) / scale) - 128
        index = self.model.op(kind, inputs, (1, *real.shape[1:]), np.int8, scale, zero_point, name, **options)
        return _Tensor(index, real, scale, zero_point)

    def weighted(self, kind, x, shape, apply, name, axis=0, per_channel=True, gain=1, **options):
        channels, others = shape[axis], tuple(a for a in range(len(shape)) if a != axis)
        weights = self.rng.standard_normal(shape)
        weights *= gain * np.expand_dims(self.rng.uniform(1.2, 2.4, channels) / apply(weights).std(), others)
        scales = np.abs(weights).max(others if per_channel else None, keepdims=True) / 127
        # As a folded batch normalization does, the bias keeps each channel from being dead or saturated.
        real = apply(weights)
        bias = self.rng.normal(0.7, 0.6, channels) - real.reshape(-1, channels).mean(0)
        bias_scales = scales.ravel() * x.scale
        constants = [
            self.model.constant(np.round(weights / scales).astype(np.int8), scales, axis=axis),
            self.model.constant(np.round(bias / bias_scales).astype(np.int32), bias_scales),
        ]
        return self.calibrated(kind, [x.index, *constants], real + bias, name, **options)

    def conv(self, x, channels, size, stride, name, **options):
        apply = functools.partial(np.einsum, "nhwcij,oijc->nhwo", _windows(x.real, size, stride), optimize=True)
        options |= {"padding": "same", "stride_h": stride, "stride_w": stride}
        return self.weighted("CONV_2D", x, (channels, size, size, x.real.shape[3]), apply, name, **options)

    def depthwise(self, x, multiplier, name, **options):
        real = x.real.repeat(multiplier, 3)
        apply = functools.partial(np.einsum, "nhwcij,oijc->nhwc", _windows(real, 3, 1))
        options |= {"padding": "same", "depth_multiplier": multiplier}
        return self.weighted("DEPTHWISE_CONV_2D", x, (1, 3, 3, real.shape[3]), apply, name, 3, **options)

    def fully_connected(self, x, outputs, name, **options):
        return self.weighted("FULLY_CONNECTED", x, (outputs, x.real.shape[1]), lambda w: x.real @ w.T, name, **options)

    def on_same_scale(self, kind, x, real, name, extra=(), **options):
        index = self.model.op(
            kind, [x.index, *extra], (1, *real.shape[1:]), None, x.scale, x.zero_point, name, **options
        )
        return x._replace(index=index, real=real)

    def pool(self, kind, reduce, x, stride, name):
        real = reduce(_windows(x.real, 3, stride, np.nan), axis=(4, 5))
        options = {"padding": "same", "filter_height": 3, "filter_width": 3, "stride_h": stride, "stride_w": stride}
        return self.on_same_scale(kind, x, real, name, **options)


@functools.cache
def network(seed=0):
    """The bytes of the .tflite file."""
    c = _Converter(seed)
    images = np.concatenate([sample(100 + n) for n in range(16)]).astype(np.float64)
    x = c.calibrated("QUANTIZE", [c.model.input(_SHAPE, np.float32, name="image")], images, "quantized")
    x = c.conv(x, 13, 3, 1, "stem", activation="relu")
    down = c.conv(x, 19, 3, 2, "down", activation="relu", span=(-1.1, 6.3))
    x = c.depthwise(down, 1, "depthwise", gain=1.6, activation="relu6", span=(-0.7, 6.8))
    x, gate = c.conv(x, 19, 1, 1, "pointwise"), c.conv(down, 19, 3, 1, "gate")
    x = c.calibrated("MUL", [x.index, gate.index], x.real * gate.real, "product")
    x = c.calibrated("ADD", [x.index, down.index], x.real + down.real, "sum", activation="relu", span=(-2.9, 18.2))
    x = c.pool("MAX_POOL_2D", np.nanmax, x, 2, "max_pool")
    x = c.depthwise(x, 2, "doubled")
    x = c.pool("AVERAGE_POOL_2D", np.nanmean, x, 1, "average_pool")
    x = c.on_same_scale("RESHAPE", x, x.real.reshape(len(images), -1), "flat", [c.model.constant([1, -1])])
    x = c.fully_connected(x, 45, "hidden", activation="relu", span=(-0.9, 4.6))
    c.fully_connected(x, 37, "logits", per_channel=False)
    return c.model.build()
