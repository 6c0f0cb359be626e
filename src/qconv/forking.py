"""Keeps a fork from copying the process while another thread is getting a model ready.

That thread would not exist in the child, but the locks that it held would stay locked: LLVM's, and those of the modules
that it was importing.
"""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")

PREPARING = threading.RLock()
"""Held for all that reads, lowers, compiles or imports. A fork waits for it, and running a model does not take it."""

if hasattr(os, "register_at_fork"):
    _in_child = PREPARING._at_fork_reinit  # type: ignore[attr-defined]
    os.register_at_fork(before=PREPARING.acquire, after_in_parent=PREPARING.release, after_in_child=_in_child)


class cached_property(Generic[_Value]):
    """As the standard library's, which before Python 3.12 holds a lock that all instances share."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
