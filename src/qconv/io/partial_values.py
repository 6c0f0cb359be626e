"""Lines up numbers that are not exactly one tensor: its first values, a view with gaps, or one that runs on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qconv.arithmetic.types import Array
from qconv.errors import InvalidValueError
from qconv.graph.tensor import Tensor
from qconv.io.dump_values import expected_count, fitted, is_bytes_of, wrong_length
from qconv.io.serial_log import LONGEST_SHAPE, Numbers

_MOST_LOST_BY_CHANCE = 2
_LONGEST_TAIL, _LEAST_EVIDENCE = 32, 6
_MOST_GAPS_LISTED = 3


class Placed(NamedTuple):
    """In the tensor's shape."""

    values: Array
    held: Array
    slack: Array | None
    remarks: list[str]


def placed(where: str, tensor: Tensor, numbers: Numbers) -> Placed:
    count, wanted = numbers.values.size, expected_count(tensor, numbers)
    unit = tensor.dtype.itemsize if is_bytes_of(tensor, numbers) else 1
    held = np.ones(count, bool) if numbers.held is None else numbers.held.copy()
    remarks, start = [numbers.note] * bool(numbers.note), 0
    if count > wanted:
        if not numbers.row:
            raise wrong_length(where, tensor, numbers)
        things = "byte" if numbers.values.dtype == np.uint8 else "value"
        remarks.append(
            f"left out {count - wanted:,} {things}{'s' * (count - wanted > 1)} past the end of {tensor.name!r}"
        )
    elif count < wanted:
        if (doubt := _doubt(tensor, numbers, wanted)) is not None:
            raise wrong_length(where, tensor, numbers, doubt)
        # An address that lies within the tensor is an offset into it.
        start = numbers.start if numbers.start + count < wanted + max(numbers.row, 1) else 0
        held[count - numbers.unsure :] &= start + count >= wanted
    sources = np.arange(wanted) - start
    is_there = (sources >= 0) & (sources < count)
    is_there[is_there] = held[sources[is_there]]
    mask = np.asarray(is_there.reshape(-1, unit).all(axis=1))
    if not mask.all():
        if not mask.any():
            raise wrong_length(where, tensor, numbers)
        sources = np.where(is_there, sources, sources[is_there][0])
        remarks.append(_extent_in_words(tensor, mask))
    values = numbers.values.reshape(-1)[sources]
    slack = None if numbers.slack is None else numbers.slack[sources]
    whole = fitted(where, tensor, replace(numbers, values=values.astype(np.uint8) if unit > 1 else values, slack=slack))
    slack = slack.reshape(tensor.shape) if slack is not None and tensor.dtype.kind == "f" else None
    return Placed(whole, mask.reshape(tensor.shape), slack, remarks)


def _doubt(tensor: Tensor, numbers: Numbers, wanted: int) -> str | None:
    """Why too few numbers should not be taken for the tensor's first values."""
    count = numbers.values.size
    if numbers.doubt or numbers.values.ndim != 1:
        return numbers.doubt
    if numbers.is_cut or numbers.row:
        return None
    if count == tensor.size:
        return "that is one byte for each value"
    if count <= LONGEST_SHAPE or wanted - count <= _MOST_LOST_BY_CHANCE:
        return 'if those are its first values and none was lost, print them as text that ends with "..."'
    return None


def _extent_in_words(tensor: Tensor, mask: Array) -> str:
    count, edges = int(mask.sum()), np.flatnonzero(np.diff(mask, prepend=True, append=True)).reshape(-1, 2)
    of_all = f"{count:,} of the {mask.size:,} values of {tensor.name!r}"
    if mask[:count].all():
        return f"holds only the first {of_all}: the rest were not compared"
    gaps = [f"{first} to {end - 1}" if end - first > 1 else f"{first}" for first, end in edges[:_MOST_GAPS_LISTED]]
    more = f" and {len(edges) - len(gaps)} more ranges" * (len(edges) > len(gaps))
    return f"has a gap in its addresses, so it holds {of_all}: values {', '.join(gaps)}{more} were not compared"


def _far(observed: Array, expected: Array) -> Array:
    """Where two values differ by more than rounding explains."""
    with np.errstate(all="ignore"):
        tolerance = 1 if observed.dtype.kind != "f" else 1e-3 * np.abs(observed) + 1e-6
        return ~(np.abs(observed.astype(np.float64) - expected) <= tolerance)


def distance(observed: Array, expected: Array, held: Array) -> tuple[float, float, int]:
    """Of two readings that are equally near, the one that holds more counts as nearer."""
    observed, expected = observed[held], expected[held]
    return float(_far(observed, expected).mean()), float(np.mean(observed != expected)), -observed.size


def check_none_lost(where: str, tensor: Tensor, reading: Placed, expected: Array) -> None:
    """Values that went missing without a trace pull the later ones forward, and those would all seem wrong."""
    held, observed, expected = reading.held.ravel(), reading.values.ravel(), expected.ravel()
    count = int(held.argmin())
    if not (wrong := np.flatnonzero(_far(observed[:count], expected[:count]))).size:
        return
    # The first wrong value may be what is left of two. A tail of equal values would fit anywhere.
    changes = np.flatnonzero(observed[:count][1:] != observed[:count][:-1])
    places = changes[changes > wrong[0]][-_LONGEST_TAIL:]
    tail = observed[places]
    if (misses := int(_far(tail, expected[places]).sum())) < _LEAST_EVIDENCE or len(np.unique(tail)) < _LEAST_EVIDENCE:
        return
    shifted = sliding_window_view(expected, expected.size - count + 1)
    misses_by_shift = sum(_far(observed[place : place + 1], shifted[place]).astype(np.uint8) for place in places)
    if np.min(misses_by_shift) <= misses // 8:
        raise InvalidValueError(
            f"{where}: expected the first values of tensor {tensor.name!r}, but about {np.argmin(misses_by_shift)} "
            f"seem to be lost near value {wrong[0]}, since the later ones come that much too early: "
            "dump it again, whole or with addresses"
        )
