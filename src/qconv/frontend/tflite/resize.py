"""Resizes. Where each output pixel lies in the input is worked out here, with the runtime's own rounding."""

from typing import NamedTuple

import numpy as np

from qconv.arithmetic import xnnpack
from qconv.arithmetic.contraction import multiply_add
from qconv.arithmetic.expr import expect
from qconv.arithmetic.rounding import round_float, shift_right
from qconv.arithmetic.types import FLOAT32, INT32, INT64, UINT8, Array
from qconv.errors import InvalidValueError
from qconv.frontend.compositions.indexing import along, corners
from qconv.frontend.node import expect_rank
from qconv.frontend.tflite.indexing import finish_picking
from qconv.frontend.tflite.node import QUANTIZED_TYPES, TfliteNode, lowers
from qconv.graph.ops.map import Map
from qconv.graph.quantized import fixed_point_bilinear, float_bilinear

_HALF = np.float32(0.5)


class Neighbours(NamedTuple):
    """For each output index on one axis: the two input indices it lies between, and the weight of the second."""

    first: Array
    second: Array
    weight: Array


class _Axis:
    """One axis of a resize. A step of the output covers `span / steps` of the input."""

    def __init__(self, node: TfliteNode, size: int, count: int) -> None:
        self.size, self.indices = size, np.arange(count)
        self.aligns, self.centres = node.option("align_corners"), node.option("half_pixel_centers")
        ends = int(self.aligns and count > 1)
        self.span, self.steps = size - ends, count - ends
        self.scale, self.fused = np.float32(self.span) / np.float32(self.steps), node.rules.fuses_floats

    def nearest(self, in_16_bits: bool) -> Array:
        if in_16_bits and not self.aligns and not self.centres:
            return self._inside((self.indices * ((self.span << 16) // self.steps + 1)) >> 16)
        places = (self.indices.astype(FLOAT32) + _HALF * self.centres) * self.scale
        return self._inside(round_float(places, "half-away" if self.aligns else "floor"))

    def in_floats(self) -> Neighbours:
        offset = _HALF * self.centres
        places = multiply_add(self.indices.astype(FLOAT32) + offset, self.scale, -offset, self.fused)
        first = self._inside(np.floor(places))
        return Neighbours(first, self._inside(np.ceil(places)), places - first.astype(FLOAT32))

    def in_10_bits(self) -> Neighbours:
        stride = ((self.span << 10) + self.steps // 2) // self.steps
        places = self.indices * stride + (stride // 2 - 512) * self.centres
        first = self._inside(shift_right(places, 10, "truncate"))
        return Neighbours(first, self._inside(shift_right(places + 1023, 10, "truncate")), places - (first << 10))

    def in_xnnpack(self) -> Neighbours:
        offset = _HALF * self.scale - _HALF if self.centres else 0
        places = np.clip(multiply_add(self.indices.astype(FLOAT32), self.scale, offset, self.fused), 0, self.size - 1)
        first = self._inside(places)
        return Neighbours(first, self._inside(first + 1), places - first.astype(FLOAT32))

    def in_11_bits(self) -> Neighbours:
        found = self.in_xnnpack()
        return found._replace(weight=np.rint(found.weight * 2048).astype(INT64))

    def _inside(self, places: Array) -> Array:
        return np.clip(places, 0, self.size - 1).astype(INT64)


def _axes(node: TfliteNode) -> tuple[_Axis, _Axis]:
    expect_rank(node.x, 4)
    (batch, *image, channels), size = node.x.shape, node.integers(1, 2)
    if min(*image, *size) < 1:
        raise InvalidValueError(f"size: expected to resize an image to an image, got {image} to {size}")
    node.expect_output((batch, *size, channels), node.x.dtype)
    node.builder.limits.check_tensor(node.y.name, (max(size),), INT64.itemsize)
    return _Axis(node, image[0], size[0]), _Axis(node, image[1], size[1])


@lowers("RESIZE_NEAREST_NEIGHBOR", inputs=2, constants=(1,))
def _nearest(node: TfliteNode) -> None:
    in_16_bits = node.x.dtype == UINT8 and node.rules.nearest_uint8 == "16-bit"
    finish_picking(node, node.x, {index: axis.nearest(in_16_bits) for index, axis in enumerate(_axes(node), start=1)})


@lowers("RESIZE_BILINEAR", inputs=2, constants=(1,))
def _bilinear(node: TfliteNode) -> None:
    (rows, columns), method, dtype = _axes(node), node.rules.bilinear, node.x.dtype
    expect(node.x, (*QUANTIZED_TYPES, FLOAT32))
    if rows.aligns and rows.centres:
        raise InvalidValueError("expected align_corners or half_pixel_centers, got both")
    if dtype == FLOAT32 and node.rules.floats == "xnnpack":
        op, locate = Map(xnnpack.bilinear), _Axis.in_xnnpack
    elif method == "11-bit" and dtype != FLOAT32:
        op, locate = Map(fixed_point_bilinear, bits=11, rounding="half-up"), _Axis.in_11_bits
    elif dtype in (UINT8, FLOAT32):
        op, locate = Map(float_bilinear, weights_first=method != "reference", fused=rows.fused), _Axis.in_floats
        node.fidelity = "inexact" if dtype == FLOAT32 and method != "reference" else None
    else:
        op, locate = Map(fixed_point_bilinear, bits=10, rounding="half-away"), _Axis.in_10_bits
    axes = {1: locate(rows), 2: locate(columns)}
    neighbours = corners(node.inner, node.x, {axis: found[:2] for axis, found in axes.items()})
    weight_type = INT32 if op.formula is fixed_point_bilinear else FLOAT32
    node.finish(
        op, *neighbours, *(node.constant(along(found.weight, axis, 4), weight_type) for axis, found in axes.items())
    )
