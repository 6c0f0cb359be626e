"""The process's worker threads. Each sleeps on a lock until it is offered a job, and then works in native code."""

import atexit
import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache


class _Worker:
    def __init__(self, number: int) -> None:
        self._number = number
        self._job: Callable[[int], None] | None = None
        self._stopping = False
        self._asleep = threading.Lock()
        self._asleep.acquire()
        self._thread = threading.Thread(target=self._work, name=f"qconv-worker-{number}", daemon=True)
        self._thread.start()

    def offer(self, job: Callable[[int], None] | None) -> None:
        self._job = job
        if self._asleep.locked():
            with suppress(RuntimeError):  # another caller woke it first
                self._asleep.release()

    def stop(self) -> threading.Thread:
        self._stopping = True
        self.offer(None)
        return self._thread

    def _work(self) -> None:
        while self._asleep.acquire() and not self._stopping:
            job, self._job = self._job, None
            if job:
                job(self._number)
            del job  # a sleeping worker must not keep a model alive


_workers: dict[int, _Worker] = {}
_hiring = threading.Lock()


def offer(job: Callable[[int], None], count: int) -> None:
    """Ask workers 1 to `count` to call `job` with their number. Any of them may come late, or never."""
    # With the lock taken, another caller is starting threads, and this one makes do with those there are.
    if len(_workers) < count and _hiring.acquire(blocking=False):
        try:
            with suppress(RuntimeError):  # the system has no more threads, or the interpreter is closing
                for number in range(len(_workers) + 1, count + 1):
                    _workers[number] = _Worker(number)
        finally:
            _hiring.release()
    for number in range(1, count + 1):
        if worker := _workers.get(number):
            worker.offer(job)


@cache
def yield_address() -> int:
    """The system's function that gives up the rest of a time slice."""
    function = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@atexit.register
def _stop_workers() -> None:
    # Keeping the lock stops any more from starting.
    _hiring.acquire(timeout=1)
    deadline = time.monotonic() + 0.1
    # A daemon thread may keep a worker busy for ever. That is safe to leave: it holds all that it uses.
    for thread in [worker.stop() for worker in list(_workers.values())]:
        thread.join(max(deadline - time.monotonic(), 0))


def _forget_workers() -> None:
    global _hiring
    _workers.clear()
    _hiring = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
