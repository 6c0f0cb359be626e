"""Reads a model's input, and the names of its classes, from a user's files."""

import io
import json
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qconv.analysis.files import PathLike
from qconv.analysis.inputs_image import image_input, is_image
from qconv.api.feeds import fit
from qconv.api.model import Model, TensorInfo, session_of
from qconv.arithmetic.rounding import Array
from qconv.errors import InvalidValueError, QConvError
from qconv.formats import read_bytes

_NUMPY_MAGIC = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".log", ".json", ".h", ".c", ".cc")
_LISTED_NUMBERS = re.compile(rb"\s*+-?[0-9.]++([\s,;]++-?[0-9.]++){3,}+[\s,;]*+")
_NUMBERED_LINE = re.compile(r"(\d{1,6})[\s:,;]+(.+)", re.ASCII)


class Input(NamedTuple):
    arrays: dict[str, Array]
    """By input name, ready for `Model.run`. They may hold a stack of samples."""
    preprocessing: str
    """A sentence on what was done to the file's values."""


def read_input(
    path: PathLike, model: Model, *, mean: Sequence[float] | None = None, std: Sequence[float] | None = None
) -> Input:
    """An .npy or .npz file, an image, or raw bytes. `mean` and `std` normalize an image."""
    content = read_bytes(Path(path))
    try:
        found = _decode(content, Path(path).suffix.lower(), model, mean, std)
        fit(session_of(model).source, found.arrays)
    except QConvError as error:
        raise type(error)(f"{os.fspath(path)!r}: {error}") from None
    return found


def read_labels(path: PathLike) -> list[str]:
    """Class names by index: one a line, with or without its number in front, or a JSON list or object."""
    content = read_bytes(Path(path))
    try:
        text = content.decode(json.detect_encoding(content))
        return _json_labels(json.loads(text)) if Path(path).suffix.lower() == ".json" else _listed_labels(text)
    except UnicodeDecodeError as error:
        cause = f"byte {error.start} is not valid: save the file as UTF-8"
    except json.JSONDecodeError as error:
        cause = f"this is not valid JSON: {error}"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise InvalidValueError(f"{os.fspath(path)!r}: expected class names: {cause}")


def _decode(
    content: bytes, suffix: str, model: Model, mean: Sequence[float] | None, std: Sequence[float] | None
) -> Input:
    if not content:
        raise InvalidValueError("the file is empty")
    is_numpy = content.startswith(_NUMPY_MAGIC)
    if not is_numpy and is_image(content, suffix):
        info = _only_input(model)
        array, steps = image_input(content, model, mean, std)
        return Input({info.name: array}, steps)
    if mean is not None or std is not None:
        raise InvalidValueError("mean and std apply to images only, and this file is not one")
    if is_numpy:
        arrays = _numpy_arrays(content, model)
        return Input(arrays, "; ".join(_describe(arrays[info.name], info) for info in model.inputs))
    if suffix in (".npy", ".npz"):
        raise InvalidValueError(f"expected a NumPy file, but it starts with {content[:8]!r}")
    if suffix in _TEXT_SUFFIXES or _LISTED_NUMBERS.fullmatch(content):
        raise InvalidValueError("expected .npy, .npz, an image or raw bytes, found text: convert it with numpy.save")
    info = _only_input(model)
    array = _raw_array(content, info)
    return Input({info.name: array}, f"raw bytes read as {array.dtype} {list(array.shape)}")


def _only_input(model: Model) -> TensorInfo:
    if len(model.inputs) != 1:
        raise InvalidValueError(f"expected an .npz file with the arrays {[info.name for info in model.inputs]}")
    return model.inputs[0]


def _numpy_arrays(content: bytes, model: Model) -> dict[str, Array]:
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        found = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:  # NumPy, zipfile and zlib raise a dozen types on a damaged file
        raise InvalidValueError(f"cannot read this NumPy file: {error}") from None
    if isinstance(found, np.ndarray):
        return {_only_input(model).name: found}
    names = [info.name for info in model.inputs]
    numbered = ([f"{prefix}{index}" for index in range(len(names))] for prefix in ("input", "arr_"))
    for keys in (names, *numbered):
        # np.savez(x, y) names its arrays arr_0 and arr_1, which says nothing about which one is the input.
        if found.keys() >= set(keys) and f"arr_{len(names)}" not in found:
            return {name: np.asarray(found[key]) for name, key in zip(names, keys, strict=True)}
    if len(found) == len(names) == 1:
        return {names[0]: np.asarray(*found.values())}
    raise InvalidValueError(f"expected arrays named {names}, or input0, input1 and so on; found {list(found)}")


def _describe(array: Array, info: TensorInfo) -> str:
    found = f"{array.dtype} {list(array.shape)}"
    if array.dtype.kind == "f" and info.dtype.kind != "f" and info.scale is not None:
        return f"{found} quantized to {info.dtype} with scale {info.scale:.6g} and zero point {info.zero_point}"
    return f"{found} as it is" if array.dtype == info.dtype else f"{found} converted to {info.dtype}"


def _raw_array(content: bytes, info: TensorInfo) -> Array:
    """Never a stack: the bytes of four int8 samples could as well be one float32 sample."""
    shape = [size if isinstance(size, int) else -1 for size in info.shape or ()]
    if info.shape is None or shape.count(-1) > 1:
        raise InvalidValueError(f"raw bytes cannot settle the shape {info.shape} of input {info.name!r}: use .npy")
    size = abs(math.prod(shape)) * info.dtype.itemsize
    if len(content) != size and not (-1 in shape and size and len(content) % size == 0):
        raise InvalidValueError(
            f"expected .npy, .npz, an image, or {'a multiple of ' * (-1 in shape)}{size:,} raw bytes for "
            f"{info.dtype} {list(info.shape)}; found {len(content):,} bytes"
        )
    return np.frombuffer(content, info.dtype.newbyteorder("<")).astype(info.dtype).reshape(shape)


def _listed_labels(text: str) -> list[str]:
    lines = [line.strip() for line in re.split(r"[\r\n]", text) if line.strip()]
    if not lines:
        raise ValueError("the file is empty")
    numbered = {int(match[1]): match[2] for match in map(_NUMBERED_LINE.fullmatch, lines) if match}
    # Names such as "20 km/h" also start with a number, but they do not count from 0.
    if len(numbered) == len(lines) and 0 in numbered:
        return [numbered.get(index, "") for index in range(max(numbered) + 1)]
    return lines


def _json_labels(value: object) -> list[str]:
    if isinstance(value, dict):
        value = [value.get(str(index)) for index in range(len(value))]
    if not isinstance(value, list) or not value or not all(isinstance(name, str) for name in value):
        raise ValueError('a JSON file holds a list of strings, or an object of strings with the keys "0", "1", ...')
    return value
