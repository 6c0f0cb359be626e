"""A small network and a "device" that runs it in plain loops, sharing no code with qconv, and can make mistakes."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tests.support.tflite_builder import ModelBuilder

SIZE, INPUT_SCALE, INPUT_ZERO_POINT = 6, 0.02, -7


class Layer(NamedTuple):
    name: str
    weights: np.ndarray
    bias: np.ndarray
    scales: np.ndarray
    input_scale: float
    input_zero_point: int
    scale: float
    zero_point: int


def make_layers(names=("first", "second", "third")):
    rng, layers = np.random.default_rng(5), []
    before = (INPUT_SCALE, INPUT_ZERO_POINT)
    for name, depth, after in zip(names, (3, 4, 4), ((0.05, 9), (0.04, -20), (0.07, 5)), strict=True):
        # Small weights make for large multipliers, at which the rounding rules often part.
        scales = (rng.uniform(0.7, 1, 4) * after[0] / before[0] / 3 / math.sqrt(9 * depth)).astype(np.float32)
        weights, bias = rng.integers(-4, 5, (4, 3, 3, depth), np.int8), rng.integers(-300, 300, 4, np.int32)
        layers.append(Layer(name, weights, bias, scales, *before, *after))
        before = after
    return layers


def build(layers):
    model = ModelBuilder()
    x = model.input((1, SIZE, SIZE, 3), np.int8, INPUT_SCALE, INPUT_ZERO_POINT, "image")
    for layer in layers:
        constants = [
            model.constant(layer.weights, layer.scales),
            model.constant(layer.bias, layer.scales * layer.input_scale),
        ]
        x = model.op(
            "CONV_2D",
            [x, *constants],
            (1, SIZE, SIZE, 4),
            None,
            layer.scale,
            layer.zero_point,
            layer.name,
            padding="same",
        )
    return model.build()


LAYERS = make_layers()
MODEL = build(LAYERS)
IMAGE = np.random.default_rng(1).integers(-128, 128, (1, SIZE, SIZE, 3), np.int8)


def rescale(total, multiplier, rounding):
    fraction, shift = math.frexp(multiplier)
    factor = math.floor(fraction * 2**31 + 0.5)
    exact = Fraction(total * factor, 2 ** (31 - shift))
    if rounding == "twice":
        once = Fraction((total * factor + 2**30) >> 31, 2**-shift)
        return int(math.copysign(math.floor(abs(once) + Fraction(1, 2)), once))
    return {"once": math.floor(exact + Fraction(1, 2)), "floor": math.floor(exact), "cast": int(exact)}[rounding]


def convolve(layer, x, mistake=None, rounding="twice"):
    zero_point = -layer.input_zero_point if mistake == "input sign" else layer.input_zero_point
    weights = layer.weights.astype(int)
    if mistake == "weight layout":
        weights = weights.reshape(4, -1, 3, 3).transpose(0, 2, 3, 1)
    if mistake == "input layout":
        x = x.reshape(1, -1, SIZE, SIZE).transpose(0, 2, 3, 1)
    padding = 0 if mistake == "padding" else zero_point
    padded = np.pad(x[0].astype(int), ((1, 1), (1, 1), (0, 0)), constant_values=padding) - zero_point
    y = np.zeros((1, SIZE, SIZE, 4), int)
    for row, column, channel in np.ndindex(y.shape[1:]):
        total = int((padded[row : row + 3, column : column + 3] * weights[channel]).sum())
        total += 0 if mistake == "bias" else int(layer.bias[channel])
        scales = map(
            float, np.float32([layer.input_scale, layer.scales[0 if mistake == "one scale" else channel], layer.scale])
        )
        multiplier = next(scales) * next(scales) / next(scales)
        y[0, row, column, channel] = rescale(total, multiplier, mistake if mistake in ("floor", "cast") else rounding)
    y = np.clip(y + (-layer.zero_point if mistake == "output sign" else layer.zero_point), -128, 127).astype(np.int8)
    return y.transpose(0, 3, 1, 2).reshape(y.shape) if mistake == "output layout" else y


def run_device(x=IMAGE, mistakes=None, rounding="twice", layers=LAYERS):
    """Every layer's output by name. `mistakes` maps a layer's name to the mistake it makes."""
    tensors = {}
    for layer in layers:
        x = tensors[layer.name] = convolve(layer, x, (mistakes or {}).get(layer.name), rounding)
    return tensors


def one_layer(sums, multiplier, kind="CONV_2D", activation="none", scale=1.0, zero_point=0):
    """A model with one channel for each of `sums`, which it reaches on an input of zeros, and that input."""
    model, count = ModelBuilder(), len(sums)
    ones = (1, 1, 1) if kind == "CONV_2D" else (1,)
    x = model.input((*ones, 1), np.int8, 1.0, 0, "x")
    weights = model.constant(np.ones((count, *ones), np.int8), multiplier * scale)
    bias = model.constant(np.array(sums, np.int32), multiplier * scale)
    model.op(kind, [x, weights, bias], (*ones, count), None, scale, zero_point, "y", activation=activation)
    return model.build(), np.zeros((*ones, 1), np.int8)
