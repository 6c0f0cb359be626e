"""Nearest, linear and cubic resizing. Coordinates are computed in float32, as ONNX Runtime does."""

import numpy as np

from qconv.arithmetic.types import BYTE_TYPES, INT32, INT64, Array
from qconv.errors import InvalidValueError
from qconv.frontend.compositions.indexing import along, corners, interpolated
from qconv.frontend.onnx.call import Call, has_attribute, operator, positive_axes, required
from qconv.frontend.onnx.context import Step, Value
from qconv.frontend.onnx.movement import held, moved, shape_of
from qconv.graph.ops.indexing import Gather
from qconv.graph.ops.map import Map
from qconv.graph.source import SourceNode
from qconv.graph.tensor import Shape

_TRANSFORMS = (
    "half_pixel",
    "asymmetric",
    "align_corners",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "tf_half_pixel_for_nn",
)
_FRACTION_BITS = 10


def _variant(node: SourceNode) -> str | None:
    refused = {"coordinate_transformation_mode": "tf_crop_and_resize", "antialias": 1}
    return next((f"{name}={value}" for name, value in refused.items() if has_attribute(node, name, value)), None)


@operator("Resize", inputs=(2, 4), refusal=_variant)
def _resize(call: Call) -> Value:
    shape = shape_of(x := held(call))
    places = {
        axis: (_coordinates(call, shape[axis], size, scale), scale)
        for axis, (size, scale) in sorted(_sizes_and_scales(call, shape).items())
        if scale != 1
    }
    if (mode := call.choice("mode", "nearest", "linear", "cubic")) != "nearest" and places:
        interpolate = _linear if mode == "linear" else _cubic
        return interpolate(call, {axis: coordinates for axis, (coordinates, _) in places.items()})
    y: Value = x
    for axis, (coordinates, scale) in reversed(places.items()):
        y = moved(call, Gather(axis), y, call.emit(np.clip(_nearest(call, coordinates, scale), 0, shape[axis] - 1)))
    return y


def _sizes_and_scales(call: Call, shape: Shape) -> dict[int, tuple[int, np.float32]]:
    axes = positive_axes(call.integers("axes") or range(len(shape)), len(shape))
    old = np.array([shape[axis] for axis in axes], np.float32)
    index = 1 if call.context.opset < 11 else 2
    by_scale = call.has(index) and call.input(index).size > 0
    given = np.asarray(call.vector(index) if by_scale else required("scales or sizes", call.indices(3)), np.float32)
    if given.shape != old.shape or not (np.isfinite(given) & (given > 0)).all():
        raise InvalidValueError(f"expected {len(axes)} positive scales or sizes, got {given.tolist()}")
    if by_scale:
        scales, sizes = given, np.floor(given * old)
    else:
        scales, sizes = given / old, given
        if (policy := call.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")) != "stretch":
            scales = np.full_like(old, scales.min() if policy == "not_larger" else scales.max())
            sizes = np.floor(scales * old + 0.5)
    if not (np.isfinite(scales) & np.isfinite(sizes)).all():
        raise InvalidValueError(f"cannot resize shape {shape} to {sizes.tolist()}")
    for size in sizes:
        call.context.builder.limits.check_tensor(call.node.name, (int(size),), 32)
    return {axis: (int(size), scale) for axis, size, scale in zip(axes, sizes, scales, strict=True)}


def _coordinates(call: Call, old: int, new: int, scale: np.float32) -> Array:
    """Where in the input each index of the output lies."""
    index = np.arange(new, dtype=np.float32)
    match "asymmetric" if call.context.opset < 11 else call.choice("coordinate_transformation_mode", *_TRANSFORMS):
        case "asymmetric":
            return index / scale
        case "align_corners":
            return index * (old - 1) / max(new - 1, 1)
        case "tf_half_pixel_for_nn":
            return (index + 0.5) / scale
        case "pytorch_half_pixel" if new == 1:
            return index
        case "half_pixel_symmetric":
            offset = old / 2 * (1 - new / (scale * old))
            return (offset + (index.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)
    return (index + 0.5) / scale - 0.5


def _nearest(call: Call, coordinates: Array, scale: np.float32) -> Array:
    mode = call.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    if call.context.opset < 11:
        mode = "ceil" if scale < 1 else "floor"
    shifted = coordinates.astype(np.float64) + {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(mode, 0)
    return (np.ceil if mode in ("ceil", "round_prefer_floor") else np.floor)(shifted).astype(np.int64)


def _linear(call: Call, places: dict[int, Array]) -> Step:
    x = call.input()
    # Channels-last bytes take the runtime's fixed-point kernel.
    moved_last = x.name in call.context.channels_last
    fixed_point = x.dtype in BYTE_TYPES and len(x.shape) == 4 and (moved_last or 1 in places)
    if len(x.shape) == 4:  # the runtime interpolates along both axes of an image, even if one keeps its size
        image = (1, 2) if 1 in places else (2, 3)
        places = {axis: np.arange(x.shape[axis], dtype=np.float32) for axis in image} | places
    indices, weights = {}, []
    for axis, coordinates in sorted(places.items()):
        inside = np.clip(coordinates, 0, x.shape[axis] - 1)
        neighbours = np.minimum(np.floor(inside) + np.array([[0], [1]], np.float32), x.shape[axis] - 1)
        if fixed_point:
            inside = np.floor(inside.astype(np.float64) * 2**_FRACTION_BITS) / 2**_FRACTION_BITS
        distances = abs(inside - neighbours)
        shares = np.where(neighbours[0] == neighbours[1], 0.5, distances[::-1])
        indices[axis] = list(neighbours.astype(np.int64))
        shares = (shares * 2**_FRACTION_BITS).astype(INT32 if len(places) < 3 else INT64) if fixed_point else shares
        weights.append(tuple(along(share, axis, len(x.shape)) for share in shares))
    op = Map(interpolated, weights=tuple(weights), fraction_bits=_FRACTION_BITS * len(places) * fixed_point)
    return Step(op, corners(call.inner("inexact"), x, indices), "inexact", x.quantization)


def _cubic(call: Call, places: dict[int, Array]) -> Value:
    """One axis after another, the last first."""
    x, a = call.real(), np.float32(call.attribute("cubic_coeff_a", float, -0.75))
    offsets = np.arange(-1, 3, dtype=np.float32)[:, None]
    y: Value = x
    for axis, coordinates in reversed(places.items()):
        neighbours = np.floor(coordinates) + offsets
        distances = abs(coordinates - np.floor(coordinates) - offsets)
        near = ((a + 2) * distances - (a + 3)) * distances * distances + 1
        far = ((a * distances - 5 * a) * distances + 8 * a) * distances - 4 * a
        weights, inside = np.stack([far[0], *near[1:3], far[3]]), np.clip(neighbours, 0, x.shape[axis] - 1)
        if call.flag("exclude_outside"):
            weights = np.where(inside == neighbours, weights, 0)
            weights = weights / weights.sum(axis=0)
        op = Map(interpolated, weights=(tuple(along(share, axis, len(x.shape)) for share in weights),))
        neighbour_values = corners(call.inner("inexact"), call.emit(y), {axis: list(inside.astype(np.int64))})
        y = call.apply(op, *neighbour_values, fidelity="inexact")
    return y
