"""All the memory that native code sees, apart from a call's inputs and outputs, comes from here."""

import ctypes

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic.types import Array

ALIGNMENT = 64
_HUGE_PAGE_BYTES = 2**21


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def allocate(nbytes: int) -> Array:
    """Bytes that start on a cache line, with any content."""
    memory = np.empty(nbytes + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:nbytes]


def allocate_constants(nbytes: int) -> Array:
    """The same on huge pages, where that pays: streaming weights would otherwise wait on page walks."""
    if nbytes < _HUGE_PAGE_BYTES // 2:
        return allocate(nbytes)
    memory = allocate(nbytes + 2 * _HUGE_PAGE_BYTES)  # NumPy asks for huge pages from this size on
    return memory[-memory.ctypes.data % _HUGE_PAGE_BYTES :][:nbytes]


def table(rows: ArrayLike) -> "ctypes.Array[ctypes.c_int64]":
    """Integers, flattened. Setting an entry of a ctypes array is several times quicker than of a NumPy one."""
    entries = np.array(rows, np.int64).ravel()
    memory = allocate(entries.nbytes)
    memory[:] = entries.view(np.uint8)
    return (ctypes.c_int64 * entries.size).from_buffer(memory.data)
