"""Nearest, linear and cubic resizing."""

from itertools import product

import numpy as np

from qconv.arithmetic.expr import Term, constant
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, FLOAT64, INT32, INT64, Array, DType
from qconv.errors import InvalidValueError
from qconv.frontend.compositions.indexing import along, corners, interpolated
from qconv.frontend.node import positive_axes
from qconv.frontend.onnx.movement import rearranged
from qconv.frontend.onnx.node import OnnxNode, has_attribute, lowers, required
from qconv.frontend.onnx.tensors import Outcome, Pending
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
_NEAR_TIE = np.float32(1e-6)


def _variant(node: SourceNode) -> str | None:
    refused = {"coordinate_transformation_mode": "tf_crop_and_resize", "antialias": 1}
    return next((f"{name}={value}" for name, value in refused.items() if has_attribute(node, name, value)), None)


@lowers("Resize", inputs=(2, 4), constants=(1, 2, 3), refusal=_variant)
def _resize(node: OnnxNode) -> Outcome:
    shape = (x := node.input()).shape
    wanted = _sizes_and_scales(node, shape)
    copies = node.is_onnxruntime and all(size == shape[axis] for axis, (size, _) in wanted.items())
    places = {
        axis: (_coordinates(node, shape[axis], size, scale), scale)
        for axis, (size, scale) in sorted(wanted.items())
        if scale != 1 and not copies
    }
    if (mode := node.choice("mode", "nearest", "linear", "cubic")) != "nearest" and places:
        interpolate = _cubic if mode == "cubic" else _blocked if node.flag("blocked") and len(shape) == 4 else _linear
        return interpolate(node, {axis: coordinates for axis, (coordinates, _) in places.items()})
    y: Outcome = x if places else node.quantized() or x
    for axis, (coordinates, scale) in reversed(places.items()):
        y = rearranged(
            node, Gather(axis), y, node.emit(np.clip(_nearest(node, coordinates, scale), 0, shape[axis] - 1))
        )
    return y


def _precision(node: OnnxNode) -> DType:
    """Of the coordinates."""
    is_nearest = node.choice("mode", "nearest", "linear", "cubic") == "nearest"
    return FLOAT64 if is_nearest and node.rules.floats == "numpy" else FLOAT32


def _sizes_and_scales(node: OnnxNode, shape: Shape) -> dict[int, tuple[int, np.float32]]:
    axes = positive_axes(node.attribute_list("axes") or range(len(shape)), len(shape))
    old = np.array([shape[axis] for axis in axes], _precision(node))
    index = 1 if node.opset < 11 else 2
    by_scale = node.has(index) and node.input(index).size > 0
    given = np.asarray(node.vector(index) if by_scale else required("scales or sizes", node.listed(3)), old.dtype)
    if given.shape != old.shape or not (np.isfinite(given) & (given > 0)).all():
        raise InvalidValueError(f"expected {len(axes)} positive scales or sizes, got {given.tolist()}")
    if by_scale:
        scales, sizes = given, np.floor(given * old)
    else:
        scales, sizes = given / old, given
        if (policy := node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")) != "stretch":
            scales = np.full_like(old, scales.min() if policy == "not_larger" else scales.max())
            sizes = np.floor(scales * old + 0.5)
    if not (np.isfinite(scales) & np.isfinite(sizes)).all():
        raise InvalidValueError(f"cannot resize shape {shape} to {sizes.tolist()}")
    for size in sizes:
        node.builder.limits.check_tensor(node.origin.name, (int(size),), 32)
    return {axis: (int(size), scale) for axis, size, scale in zip(axes, sizes, scales, strict=True)}


def _coordinates(node: OnnxNode, old: int, new: int, scale: np.float32) -> Array:
    """Where in the input each index of the output lies."""
    index = np.arange(new, dtype=_precision(node))
    match "asymmetric" if node.opset < 11 else node.choice("coordinate_transformation_mode", *_TRANSFORMS):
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
            return (offset + (index.astype(np.float64) + 0.5) / scale - 0.5).astype(index.dtype)
    return (index + 0.5) / scale - 0.5


def _nearest(node: OnnxNode, coordinates: Array, scale: np.float32) -> Array:
    mode = node.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    if node.opset < 11:
        mode = "ceil" if scale < 1 else "floor"
    if node.rules.floats == "mlas" and mode.startswith("round"):
        ties = np.floor(coordinates) + np.float32(0.5)
        coordinates = np.where(abs(coordinates - ties) <= _NEAR_TIE, ties, coordinates)
    shifted = coordinates.astype(np.float64) + {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(mode, 0)
    return (np.ceil if mode in ("ceil", "round_prefer_floor") else np.floor)(shifted).astype(np.int64)


def _linear(node: OnnxNode, places: dict[int, Array]) -> Pending:
    x = node.input()
    fixed_point = False
    if len(x.shape) == 4:
        # The runtime interpolates along both axes of an image, even if one keeps its size. It takes the channels to
        # be last if the second axis changes, and has a fixed-point kernel for such bytes.
        layout = (x.dtype in BYTE_TYPES and node.layout) or (0, 1, 2, 3)
        fixed_point = x.dtype in BYTE_TYPES and layout[1] in places
        image = layout[1:3] if layout[1] in places else layout[2:]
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
    bits = _FRACTION_BITS * len(places) * fixed_point
    op = Map(interpolated, weights=tuple(weights), fraction_bits=bits, fused=node.rules.fuses_floats)
    return Pending(op, corners(node.inner_as("inexact"), x, indices), "inexact", x.quantization)


def _by_rows(*corners: Term, weights: tuple[tuple[Array, ...], ...]) -> Term:
    a, b, c, d = (x * (constant(row) * column) for x, (row, column) in zip(corners, product(*weights), strict=True))
    return (a + b) + (c + d)


def _blocked(node: OnnxNode, places: dict[int, Array]) -> Pending:
    """The runtime's linear kernel for images whose channels are in blocks."""
    x, indices, weights = node.real(), {}, []
    for axis in (2, 3):
        inside = np.maximum(places.get(axis, np.arange(x.shape[axis], dtype=FLOAT32)), 0)
        fractions, first = np.modf(inside)
        indices[axis] = [np.minimum(first.astype(INT64) + step, x.shape[axis] - 1) for step in (0, 1)]
        weights.append((along(1 - fractions, axis, 4), along(fractions, axis, 4)))
    return Pending(Map(_by_rows, weights=tuple(weights)), corners(node.inner_as("inexact"), x, indices), "inexact")


def _cubic(node: OnnxNode, places: dict[int, Array]) -> Outcome:
    """One axis after another, the last first."""
    x, a = node.real(), np.float32(node.attribute("cubic_coeff_a", float, -0.75))
    if node.is_onnxruntime and min(places) < len(x.shape) - 2:  # there it has another kernel, made for antialiasing
        node.builder.lower_mark("borrowed")
    offsets = np.arange(-1, 3, dtype=np.float32)[:, None]
    y: Outcome = x
    for axis, coordinates in reversed(places.items()):
        neighbours = np.floor(coordinates) + offsets
        distances = abs(coordinates - np.floor(coordinates) - offsets)
        near = ((a + 2) * distances - (a + 3)) * distances * distances + 1
        far = ((a * distances - 5 * a) * distances + 8 * a) * distances - 4 * a
        weights, inside = np.stack([far[0], *near[1:3], far[3]]), np.clip(neighbours, 0, x.shape[axis] - 1)
        if node.flag("exclude_outside"):
            weights = np.where(inside == neighbours, weights, 0)
            weights = weights / weights.sum(axis=0)
        op = Map(interpolated, weights=(tuple(along(share, axis, len(x.shape)) for share in weights),))
        neighbour_values = corners(node.inner_as("inexact"), node.emit(y), {axis: list(inside.astype(np.int64))})
        y = node.apply(op, *neighbour_values, fidelity="inexact")
    return y
