"""Names plain data by its content, for use as a cache key. BLAKE3 is quick even on CPUs with no SHA instructions."""

import os
import sys
from collections.abc import Mapping
from enum import Enum
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite
import numpy as np
from blake3 import blake3

from qconv.arithmetic.rules import Rules
from qconv.version import __version__

_SPELLED_OUT = (str, int, float, type(None), range, np.dtype, Enum, type, Rules)


def digest(*things: object) -> str:
    """Equal digests mean equal content, in any process. It takes scalars, arrays, containers, and records of those."""
    hashed, pending = blake3(), list[Any]([things])
    seen: dict[int, tuple[int, object]] = {}
    while pending:
        thing, parts = pending.pop(), list[Any]()
        if isinstance(thing, np.ndarray | np.generic):
            # In the order of memory, since weights are often transposed views and copying them is slow.
            content = thing.ravel("K").view(np.uint8).data
            label = f"{thing.dtype} {thing.shape} {thing.strides} {blake3(content).hexdigest()}"
        elif isinstance(thing, bytes):
            label = blake3(thing).hexdigest()
        elif isinstance(thing, _SPELLED_OUT):
            label = repr(thing)
        elif isinstance(thing, FunctionType) and "<" not in thing.__qualname__:  # a formula, and no closure
            label = f"{thing.__module__} {thing.__qualname__}"
        elif isinstance(thing, tuple | list | set | frozenset | Mapping):
            parts = list(thing.items() if isinstance(thing, Mapping) else thing)
            parts = sorted(parts, key=repr) if isinstance(thing, set | frozenset) else parts
            label = str(len(parts))
        elif id(thing) in seen:  # expressions share their parts, and would be exponentially long as trees
            label = f"again {seen[id(thing)][0]}"
        elif (state := thing.__getstate__()) is not None or hasattr(thing, "__dataclass_fields__"):
            seen[id(thing)], label, parts = (len(seen), thing), type(thing).__module__, [state]
        else:
            raise TypeError(f"{thing!r} is not plain data")
        hashed.update(f"{type(thing).__name__} {label}\n".encode())
        pending += parts
    return hashed.hexdigest()


@cache
def software_digest() -> str:
    """Of qconv's own code and data files, and of the versions of what it computes and compiles with."""
    files: dict[str, bytes] = {}
    for folder, subfolders, names in os.walk(package := os.path.dirname(__file__)):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        paths = filter(os.path.isfile, (os.path.join(folder, name) for name in sorted(names)))
        files |= {path.removeprefix(package): Path(path).read_bytes() for path in paths}
    return digest(files, __version__, sys.version, np.__version__, llvmlite.__version__)
