"""The options that every computing call takes."""

import os
from typing import Literal, TypeAlias

import numpy as np

from qconv.errors import InvalidValueError

Engine: TypeAlias = Literal["native", "reference"]
_MOST_THREADS = 256


def checked_engine(engine: Engine) -> Engine:
    if not isinstance(engine, str) or engine not in ("native", "reference"):
        raise InvalidValueError(f"engine: expected 'native' or 'reference', got {engine!r}")
    return engine


def thread_count(threads: int | None) -> int:
    """`threads`, or by default the number of CPUs that this process may use."""
    if threads is None:
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(usable, _MOST_THREADS)
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= _MOST_THREADS:
        raise InvalidValueError(f"threads: expected None or an integer from 1 to {_MOST_THREADS}, got {threads!r}")
    return int(threads)
