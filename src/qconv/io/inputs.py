"""Reads a model's input from a user's file."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from qconv.api.feeds import Feeds, Inputs
from qconv.api.model import Model, TensorInfo, session_of
from qconv.api.session import Session
from qconv.arithmetic.types import Array
from qconv.errors import InvalidValueError, QConvError
from qconv.formats import read_bytes
from qconv.graph.tensor import Tensor
from qconv.io.dumps import HEX_SUFFIXES, hex_samples, is_text
from qconv.io.files import PathLike, load_numpy
from qconv.io.images import image_input, is_image

AnyInput: TypeAlias = Inputs | PathLike

_NUMPY_MAGIC = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")
_LISTED_NUMBERS = re.compile(rb"\s*+-?[0-9.]++([\s,;]++-?[0-9.]++){3,}+[\s,;]*+")


class Input(NamedTuple):
    arrays: dict[str, Array]
    """By input name, ready for `Model.run`. They may hold a stack of samples."""
    preprocessing: str
    """A sentence on what was done to the file's values."""


def read_input(
    path: PathLike,
    model: Model,
    *,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    keeps_floats: bool = False,
) -> Input:
    """An .npy or .npz file, an image, hex text or raw bytes. `mean` and `std` normalize an image.

    With `keeps_floats`, normalized pixels are left for the model to quantize.
    """
    content = read_bytes(Path(path), session_of(model).limits)
    try:
        found = _decode(content, Path(path).suffix.lower(), model, mean, std, keeps_floats)
        session_of(model).fit(found.arrays)
    except QConvError as error:
        raise type(error)(f"{os.fspath(path)!r}: {error}") from None
    return found


def by_name(session: Session, feeds: Feeds) -> dict[str, Array]:
    return dict(zip(session.source.inputs, feeds.arrays, strict=True))


def _decode(
    content: bytes,
    suffix: str,
    model: Model,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    keeps_floats: bool,
) -> Input:
    if not content:
        raise InvalidValueError("the file is empty")
    is_numpy = content.startswith(_NUMPY_MAGIC)
    if not is_numpy and is_image(content, suffix):
        info = _only_input(model)
        array, steps = image_input(content, model, mean, std, keeps_floats)
        return Input({info.name: array}, steps)
    if mean is not None or std is not None:
        raise InvalidValueError("mean and std apply to images only, and this file is not one")
    if is_numpy:
        arrays = _numpy_arrays(content, model)
        shaped = {info.name: with_unit_axes(arrays[info.name], info) for info in model.inputs}
        return Input(shaped, "; ".join(_describe(shaped[info.name], info) for info in model.inputs))
    if suffix in (".npy", ".npz"):
        raise InvalidValueError(f"expected a NumPy file, but it starts with {content[:8]!r}")
    if suffix in HEX_SUFFIXES:
        info = _only_input(model)
        sample = Tensor(info.name, tuple(map(abs, _sizes(info))), info.dtype)
        array = _in_samples(hex_samples(content, sample, session_of(model).limits), info)
        return Input({info.name: array}, f"hex text read as {array.dtype} {list(array.shape)}")
    if is_text(content, suffix) or _LISTED_NUMBERS.fullmatch(content):
        raise InvalidValueError(
            "expected .npy, .npz, an image or raw bytes, found text: convert it with numpy.save, "
            "or end its name in .hex if it is hex, or in .bin if these are raw bytes"
        )
    info = _only_input(model)
    array = _in_samples(_raw_values(content, info), info)
    return Input({info.name: array}, f"raw bytes read as {array.dtype} {list(array.shape)}")


def _only_input(model: Model) -> TensorInfo:
    if len(model.inputs) != 1:
        raise InvalidValueError(f"expected an .npz file with the arrays {[info.name for info in model.inputs]}")
    return model.inputs[0]


def _numpy_arrays(content: bytes, model: Model) -> dict[str, Array]:
    found = load_numpy(content, session_of(model).limits)
    if isinstance(found, np.ndarray):
        return {_only_input(model).name: found}
    return {name: np.asarray(found[key]) for name, key in keys_of_inputs(list(found), model).items()}


def keys_of_inputs(found: list[str], model: Model) -> dict[str, str]:
    """For each input, which of the arrays in an .npz file holds it."""
    names = [info.name for info in model.inputs]
    numbered = ([f"{prefix}{index}" for index in range(len(names))] for prefix in ("input", "arr_"))
    for keys in (names, *numbered):
        # np.savez(x, y) names its arrays arr_0 and arr_1, which says nothing about which one is the input.
        if set(found) >= set(keys) and f"arr_{len(names)}" not in found:
            return dict(zip(names, keys, strict=True))
    if len(found) == len(names) == 1:
        return {names[0]: found[0]}
    raise InvalidValueError(f"expected arrays named {names}, or input0, input1 and so on; found {found}")


def with_unit_axes(array: Array, info: TensorInfo) -> Array:
    """Grey images are usually saved without their channel axis, singly or stacked."""
    if info.shape is None or array.ndim >= len(info.shape) or (isinstance(info.shape[0], int) and info.shape[0] != 1):
        return array
    sample = info.shape[1:]
    long_axes = tuple(size for size in sample if size != 1)
    if array.shape == sample or len(long_axes) < 2 or long_axes not in (array.shape, array.shape[1:]):
        return array
    return array.reshape(1 if array.shape == long_axes else len(array), *map(int, sample))  # type: ignore[arg-type]


def _describe(array: Array, info: TensorInfo) -> str:
    found = f"{array.dtype} {list(array.shape)}"
    if array.dtype.kind == "f" and info.dtype.kind != "f" and info.scale is not None:
        return f"{found} quantized to {info.dtype} with scale {info.scale:.6g} and zero point {info.zero_point}"
    return f"{found} as it is" if array.dtype == info.dtype else f"{found} converted to {info.dtype}"


def _sizes(info: TensorInfo) -> list[int]:
    """With -1 for the one open size that a flat list of values can settle."""
    shape = [size if isinstance(size, int) else -1 for size in info.shape or ()]
    if info.shape is None or shape.count(-1) > 1:
        raise InvalidValueError(f"raw bytes cannot settle the shape {info.shape} of input {info.name!r}: use .npy")
    return shape


def _in_samples(values: Array, info: TensorInfo) -> Array:
    """One sample, or several one after another."""
    shape = _sizes(info)
    if -1 not in shape and (samples := values.size // max(math.prod(shape), 1)) > 1:
        shape = [samples, *shape[shape[:1] == [1] :]]
    return values.reshape(shape)


def _raw_values(content: bytes, info: TensorInfo) -> Array:
    size = abs(math.prod(_sizes(info))) * info.dtype.itemsize
    mismatch = (
        f"expected .npy, .npz, an image, or {size:,} raw bytes for each sample of {info.dtype} "
        f"{list(info.shape or ())}; found {len(content):,} bytes"
    )
    if not size or len(content) % size:
        raise InvalidValueError(mismatch)
    values, samples = np.frombuffer(content, info.dtype.newbyteorder("<")).astype(info.dtype), len(content) // size
    if wider := _wider_type(values, samples):
        raise InvalidValueError(f"{mismatch}, which look like {wider} values: save them as {info.dtype}, or as .npy")
    return values


def _wider_type(values: Array, samples: int) -> str | None:
    """The bytes of four int8 samples could as well be one float32 sample. Only their values tell which."""
    for name in ("float32", "float64", "int64", "int32"):
        ratio = np.dtype(name).itemsize // values.itemsize
        if ratio < 2 or samples % ratio or not values.any():
            continue
        wide = values.view(name)
        if values.dtype.kind == "f":
            # Two ordinary float32 values also make an ordinary float64, whose own lower half is zero or wild.
            fits = name == "float64" and _is_ordinary(wide) and not (values[::2].any() and _is_ordinary(values))
        elif wide.dtype.kind == "f":
            fits = _is_ordinary(wide) and wide.min() != wide.max()
        else:
            fits = -(256**values.itemsize) < wide.min() < wide.max() < 256**values.itemsize
        if fits:
            return name
    return None


def _is_ordinary(floats: Array) -> bool:
    with np.errstate(invalid="ignore"):
        return bool(np.all((floats == 0) | ((np.abs(floats) > 1e-12) & (np.abs(floats) < 1e6))))
