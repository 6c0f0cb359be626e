"""Fits the caller's arrays to a model's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from qconv.arithmetic.rounding import Rounding
from qconv.arithmetic.types import Array, type_range
from qconv.errors import InvalidTypeError, InvalidValueError
from qconv.graph.source import SourceGraph, SourceTensor
from qconv.graph.tensor import Shape

Inputs: TypeAlias = Array | Mapping[str, Array] | Sequence[Array]


@dataclass(frozen=True)
class Feeds:
    arrays: tuple[Array, ...]
    """One for each input, in the file's order and types."""
    samples: int | None = None
    """If set, each array is a stack with this many samples on an extra first axis."""
    merged: bool = False
    """Whether the caller stacked along the model's own batch axis, and so expects results stacked that way."""

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(x.shape if self.samples is None else x.shape[1:] for x in self.arrays)

    def sample(self, index: int) -> "Feeds":
        return self if self.samples is None else Feeds(tuple(x[index, ...] for x in self.arrays))

    def restacked(self, result: Array) -> Array:
        if self.merged and result.shape[1:2] == (1,):
            return result.reshape(len(result), *result.shape[2:])
        return result


def fit(source: SourceGraph, inputs: Inputs) -> Feeds:
    declared = [source.tensors[name] for name in source.inputs]
    arrays = [_typed(tensor, x, source) for tensor, x in zip(declared, _in_order(source, inputs), strict=True)]
    fitted = [_shaped(tensor, x) for tensor, x in zip(declared, arrays, strict=True)]
    counts = {len(x) for x, stacked in fitted if stacked}
    if not counts:
        return Feeds(tuple(x for x, _ in fitted))
    if len(counts) > 1:
        raise InvalidValueError(f"inputs: expected the same number of samples in each, got {sorted(counts)}")
    samples = counts.pop()
    merged = any(x.ndim > given.ndim for (x, stacked), given in zip(fitted, arrays, strict=True) if stacked)
    stacks = tuple(x if stacked else np.broadcast_to(x, (samples, *x.shape)) for x, stacked in fitted)
    return Feeds(stacks, samples, merged)


def as_array(name: str, value: Any) -> Array:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise InvalidTypeError(f"{name}: expected an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InvalidTypeError(f"{name}: expected an array of numbers, got {type(value).__name__} of {array.dtype}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _in_order(source: SourceGraph, inputs: Inputs) -> list[Any]:
    names = list(source.inputs)
    if isinstance(inputs, Mapping):
        if set(inputs) != set(names):
            raise InvalidValueError(f"inputs: expected the names {names}, got {list(inputs)}")
        return [inputs[name] for name in names]
    arrays = isinstance(inputs, list | tuple) and all(isinstance(x, np.ndarray | np.generic) for x in inputs)
    if arrays and len(inputs) == len(names):
        return list(inputs)
    if len(names) != 1:
        raise InvalidValueError(f"inputs: expected a dict with the names {names}, got {type(inputs).__name__}")
    return [inputs]


def _typed(tensor: SourceTensor, value: Any, source: SourceGraph) -> Array:
    if isinstance(value, np.ndarray) and value.dtype == tensor.dtype:
        return np.asarray(value)
    x = as_array(f"input {tensor.name!r}", value)
    if x.dtype == tensor.dtype or x.dtype.kind == tensor.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return x.astype(tensor.dtype, copy=False)
    if x.dtype.kind == "f" and tensor.quantization and tensor.dtype.kind in "iu":
        from qconv.graph.ops.map import Map  # here, because a warm start needs none of these
        from qconv.graph.quantized import quantize
        from qconv.reference import run_op

        rounding: Rounding = "half-even" if source.family == "onnx" else "half-away"
        op = Map(quantize, quantization=tensor.quantization, dtype=tensor.dtype, rounding=rounding)
        with np.errstate(over="ignore"):
            return run_op(op, x.astype(np.float32))
    # Python's integers arrive as int64. Any narrower type is the caller's choice, and a wrong one is a mistake.
    if x.dtype == np.int64 and tensor.dtype.kind in "iu":
        low, high = type_range(tensor.dtype)
        if x.size == 0 or low <= x.min() <= x.max() <= high:
            return x.astype(tensor.dtype)
    also = ", or floats to quantize" if tensor.quantization and tensor.dtype.kind in "iu" else ""
    raise InvalidTypeError(f"input {tensor.name!r}: expected {tensor.dtype}{also}, got {x.dtype}")


def _shaped(tensor: SourceTensor, x: Array) -> tuple[Array, bool]:
    """The array as one sample or as a stack of samples, and which of the two."""
    declared = tensor.shape
    if declared is None or _fits(declared, x.shape):
        return x, False
    if _fits(declared, (1, *x.shape)):
        return x[None], False
    if x.ndim and _fits(declared, (1, *x.shape[1:])):
        return x[:, None], True
    if x.ndim and _fits(declared, x.shape[1:]):
        return x, True
    raise InvalidValueError(
        f"input {tensor.name!r}: expected shape {declared}, got {x.shape}{_hint(declared, x.shape)}"
    )


def _fits(declared: tuple[int | str | None, ...], shape: Shape) -> bool:
    return len(declared) == len(shape) and all(
        not isinstance(size, int) or size == given for size, given in zip(declared, shape, strict=True)
    )


def _hint(declared: tuple[int | str | None, ...], shape: Shape) -> str:
    if len(declared) < 3 or len(shape) not in (len(declared), len(declared) - 1):
        return ""
    sample = shape[1 - len(declared) :]
    if _fits(declared[1:], (sample[-1], *sample[:-1])):
        return ": the array is channels-last (NHWC) and the model is channels-first (NCHW), so transpose it"
    if _fits(declared[1:], (*sample[1:], sample[0])):
        return ": the array is channels-first (NCHW) and the model is channels-last (NHWC), so transpose it"
    return ""
