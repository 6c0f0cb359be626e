"""Spreads work that mostly runs outside the interpreter over a few short-lived threads."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 4  # beyond this they only wait for the interpreter


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> list[Result]:
    """The caller makes the items and then works too, so this still runs where no thread can start, as at exit."""
    pending: SimpleQueue[tuple[int, Item] | None] = SimpleQueue()
    results, errors, helpers = dict[int, Result](), list[BaseException](), list[threading.Thread]()

    def work() -> None:
        try:
            while not errors and (entry := pending.get()):
                results[entry[0]] = function(entry[1])
        except BaseException as error:
            errors.append(error)

    try:
        for entry in enumerate(items):
            pending.put(entry)
            if len(helpers) < min(threads, _MOST_THREADS) - 1:
                with suppress(RuntimeError):
                    (helper := threading.Thread(target=work, name="qconv-compiler")).start()
                    helpers.append(helper)
    except BaseException as error:
        errors.append(error)
    for _ in range(_MOST_THREADS):
        pending.put(None)
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(results))]
