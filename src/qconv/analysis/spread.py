"""Works through a stream of items, here or on a Dask cluster, with only a few of them in memory at a time."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, TypeVar

from qconv.errors import FileError, InvalidValueError, QConvError, UnsupportedError
from qconv.io.samples import Batch, DataSet, Sample, Skipped

_Shared = TypeVar("_Shared")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

Progress = Callable[[int, int], None]


class Workers(Generic[_Shared]):
    """Each of them has a copy of `shared`. Files are read here, so they need no shared disk."""

    def __init__(self, shared: _Shared, client: Any = None) -> None:
        self._client = client
        # A task, not scattered data, so that the cluster can make it again if a worker dies.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            self._shared = shared if client is None else client.submit(_itself, shared, pure=False)

    def map(self, work: Callable[[_Shared, _Item], _Result], items: Iterable[_Item]) -> Iterator[tuple[_Item, _Result]]:
        """Each item with its result, in order."""
        if self._client is None:
            yield from ((item, work(self._shared, item)) for item in items)
            return
        window = 2 * max(sum(self._client.nthreads().values()), 1)
        pending: deque[tuple[_Item, Any]] = deque()
        for item in items:
            pending.append((item, self._client.submit(work, self._shared, item, pure=False)))
            if len(pending) > window:
                yield _collected(*pending.popleft())
        yield from (_collected(*each) for each in pending)

    def over(
        self,
        data: DataSet,
        work: Callable[[_Shared, Sample], _Result],
        skipped: list[Skipped],
        progress: Progress | None,
    ) -> Iterator[tuple[Sample, _Result]]:
        """Each sample with its result. Any that cannot be read or run goes to `skipped`, but not all of them may."""
        count = 0
        for batch, outcomes in self.map(partial(_on_batch, work), data.batches()):
            for sample, outcome in zip(batch.samples, outcomes, strict=True):
                if isinstance(outcome, Skipped):
                    skipped.append(outcome)
                else:
                    assert isinstance(sample, Sample)
                    count += 1
                    yield sample, outcome
            if progress:
                progress(batch.done, len(data.names))
        if not count:
            raise InvalidValueError(
                f"no input could be used: {skipped[0].name!r}: {skipped[0].reason}" if skipped else "no inputs"
            )


@contextmanager
def workers_at(scheduler: str | None, shared: _Shared) -> Iterator[Workers[_Shared]]:
    """Those of a Dask cluster, or else this thread."""
    if scheduler is None:
        yield Workers(shared)
        return
    try:
        from distributed import Client
        from distributed.comm import get_address_host_port
    except ImportError:
        raise UnsupportedError("scheduler: this needs Dask: pip install 'qconv[dask]'") from None
    try:
        if not scheduler.startswith("inproc://"):
            get_address_host_port(scheduler)  # a Client that fails on its address hangs when it is collected
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise FileError(f"scheduler: cannot reach Dask at {scheduler!r}: {error}") from None
    with client:
        yield Workers(shared, client)


def _itself(shared: _Shared) -> _Shared:
    return shared


def _on_batch(work: Callable[[_Shared, Sample], _Result], shared: _Shared, batch: Batch) -> list[_Result | Skipped]:
    def outcome(sample: Sample) -> _Result | Skipped:
        try:
            return work(shared, sample)
        except QConvError as error:
            return Skipped(sample.name, str(error))

    return [each if isinstance(each, Skipped) else outcome(each) for each in batch.samples]


def _collected(item: _Item, future: Any) -> tuple[_Item, Any]:
    try:
        return item, future.result()
    except Exception as error:  # a worker died, lacks qconv, or the scheduler went away
        raise FileError(f"scheduler: the cluster failed: {type(error).__name__}: {error}") from error
