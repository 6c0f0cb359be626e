"""Spreads work that mostly runs outside the interpreter over a few short-lived threads."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 4  # beyond this they only wait for the interpreter


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """The caller works too, so unlike an executor this still runs where no thread can start, as at exit."""
    pending, results, errors = iter(list(enumerate(items))), dict[int, Result](), list[BaseException]()

    def work() -> None:
        try:
            for index, item in pending:
                if errors:
                    return
                results[index] = function(item)
        except BaseException as error:
            errors.append(error)

    helpers = []
    with suppress(RuntimeError):
        for _ in range(min(threads, len(items), _MOST_THREADS) - 1):
            (helper := threading.Thread(target=work, name="qconv-compiler")).start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]
