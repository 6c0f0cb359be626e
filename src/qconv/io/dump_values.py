"""Turns the numbers of a dump into one tensor's values, whichever way the device wrote them."""

import math
from dataclasses import replace

import numpy as np

from qconv.arithmetic.types import Array, type_range
from qconv.errors import InvalidValueError
from qconv.graph.tensor import Tensor
from qconv.io.serial_log import Numbers


def is_bytes_of(tensor: Tensor, numbers: Numbers) -> bool:
    values = numbers.values
    if not numbers.is_hex or tensor.dtype.itemsize == 1:
        return False
    return values.dtype == np.uint8 or (values.size != tensor.size and bool(np.all((values >= 0) & (values < 256))))


def expected_count(tensor: Tensor, numbers: Numbers) -> int:
    return tensor.nbytes if is_bytes_of(tensor, numbers) else tensor.size


def reading_for(tensor: Tensor, numbers: Numbers) -> Numbers:
    """Printed words are the tensor's memory, unless each is plainly one of its values."""
    if (words := numbers.words) is None or not words.values.size:
        return numbers
    size = numbers.row // words.row
    if size < tensor.dtype.itemsize:
        return words if words.values.size == tensor.size and not words.is_hex else numbers
    if tensor.dtype.kind == "f":
        # A float that is whole prints as an integer, while the bits of any other make a huge one.
        return numbers if words.is_hex or np.abs(words.values).max() >= 2**23 else words
    span = 256**tensor.dtype.itemsize
    fits = np.all((np.abs(words.values) < span) | (np.abs(words.values - 2**32) < span))
    return (
        words
        if fits and size > tensor.dtype.itemsize and (words.values.size == tensor.size or not words.is_hex)
        else numbers
    )


def wrong_length(where: str, tensor: Tensor, numbers: Numbers, hint: str = "") -> InvalidValueError:
    return InvalidValueError(
        f"{where}: expected {expected_count(tensor, numbers)} {'bytes' if is_bytes_of(tensor, numbers) else 'values'} "
        f"for tensor {tensor.name!r} ({tensor.dtype} {list(tensor.shape)}), found {numbers.values.size}"
        + (hint and f": {hint}")
    )


def filled_up(tensor: Tensor, axis: int, numbers: Numbers) -> Numbers:
    """With -1 after the last entry along `axis`, as a graph holds a tensor whose length depends on the data."""
    others = [1 if at == axis else size for at, size in enumerate(tensor.shape)]
    length, rest = divmod(numbers.values.size, max(math.prod(others), 1))
    if rest or length >= tensor.shape[axis] or numbers.is_hex or numbers.row or numbers.is_cut:
        return numbers
    values = np.full(tensor.shape, -1, np.result_type(numbers.values, np.int8))
    values[(*[slice(None)] * axis, slice(length))] = numbers.values.reshape(*others[:axis], length, *others[axis + 1 :])
    return replace(numbers, values=values, slack=None)


def fitted(where: str, tensor: Tensor, numbers: Numbers) -> Array:
    values, as_bytes = numbers.values.reshape(-1), is_bytes_of(tensor, numbers)
    if values.size != expected_count(tensor, numbers):
        raise wrong_length(where, tensor, numbers)
    if as_bytes:
        values = values.astype(np.uint8).view(tensor.dtype.newbyteorder("<"))
    elif tensor.dtype.kind == "f" and numbers.is_hex:
        if (stray := values[(values < 0) | (values >= 256.0**tensor.dtype.itemsize)]).size:
            raise InvalidValueError(f"{where}: expected the bits of a {tensor.dtype} value, found {int(stray[0]):#x}")
        values = values.astype(f"u{tensor.dtype.itemsize}").view(tensor.dtype)
    elif tensor.dtype.kind in "iu" and values.dtype != tensor.dtype:
        values = _as_integers(f"{where}: tensor {tensor.name!r}", tensor, replace(numbers, values=values))
    with np.errstate(over="ignore"):
        return values.astype(tensor.dtype).reshape(tensor.shape)


def _as_integers(where: str, tensor: Tensor, numbers: Numbers) -> Array:
    values = numbers.values.astype(np.float64)
    if not np.isfinite(values).all():
        raise InvalidValueError(f"{where}: expected {tensor.dtype} values, found {values[~np.isfinite(values)][0]}")
    if (fractions := values[values != np.rint(values)]).size:
        values = _quantized(where, tensor, numbers, fractions[0])
    low, high = type_range(tensor.dtype)
    # printf("%x") widens a negative value to 32 bits, and a cast to the other signedness keeps the bits too.
    values = np.where((values >= 2**32 + low) & (values < 2**32) & (high < 2**31), values - 2**32, values)
    half = (high - low + 1) // 2
    if values.size and not any(least <= values.min() and values.max() < least + 2 * half for least in (0, -half)):
        stray = values[(values < low) | (values > high)][0]
        raise InvalidValueError(f"{where}: expected {tensor.dtype} values from {low} to {high}, found {stray:.0f}")
    return values.astype(np.int64)


def _quantized(where: str, tensor: Tensor, numbers: Numbers, example: float) -> Array:
    """The integers behind values that were dequantized before they were saved."""
    if (quantization := tensor.quantization) and quantization.per_tensor and 0 < quantization.scale < math.inf:
        steps = numbers.values.astype(np.float64) / quantization.scale
        slack = 0.01 + (0 if numbers.slack is None else numbers.slack / quantization.scale)
        if np.all(slack < 0.5) and np.all(np.abs(steps - np.rint(steps)) <= slack):
            return np.rint(steps) + quantization.zero_point
    raise InvalidValueError(
        f"{where}: expected {tensor.dtype} values, or their exact dequantized form, found {example:g}: "
        "dump the raw integers"
    )
