"""A data set as a sequence of small batches, so that only one batch is in memory at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from qconv.api.feeds import Feeds, Inputs, in_order
from qconv.api.model import Model, session_of
from qconv.arithmetic.types import Array
from qconv.errors import FileError, InvalidValueError, QConvError
from qconv.io.inputs import AnyInput, by_name, read_input
from qconv.io.stack_file import StackFile, stack_file

_BATCH_SAMPLES = 32
_BATCH_BYTES = 2**22

_Stack: TypeAlias = dict[str, Array] | StackFile


class Sample(NamedTuple):
    name: str
    """A file's path within the folder, or an index into the stack, or both as "file[index]"."""
    arrays: dict[str, Array]


@dataclass(frozen=True)
class Skipped:
    name: str
    reason: str


class Batch(NamedTuple):
    done: int
    """How many of the data set's `names` are done after it."""
    samples: list[Sample | Skipped]


class DataSet:
    """A folder of input files, or a stack of samples in a file or in memory."""

    def __init__(
        self,
        model: Model,
        inputs: AnyInput,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        labels: object = None,
        *,
        keeps_floats: bool = False,
    ) -> None:
        """A file of `labels` is no input. With `keeps_floats`, floats are left for the model to quantize."""
        self._model, self._mean, self._std, self._keeps_floats = model, mean, std, keeps_floats
        self.folder = Path(inputs) if isinstance(inputs, str | os.PathLike) and os.path.isdir(inputs) else None
        if self.folder is None:
            self._stack = self._read(Path(inputs)) if isinstance(inputs, str | os.PathLike) else self._named(inputs)
            self.names = list(map(str, range(_count(model, self._stack))))
        else:
            self.names = _files(self.folder, Path(labels) if isinstance(labels, str | os.PathLike) else None)
        if not self.names:
            raise InvalidValueError(f"expected inputs, found none in {str(self.folder or 'the stack')!r}")

    def batches(self) -> Iterator[Batch]:
        batch: list[Sample | Skipped] = []
        size = 0
        for done, sample in self._samples():
            if len(batch) == _BATCH_SAMPLES or size >= _BATCH_BYTES:
                yield Batch(done, batch)
                batch, size = [], 0
            batch.append(sample)
            size += sum(x.nbytes for x in sample.arrays.values()) if isinstance(sample, Sample) else 0
        yield Batch(len(self.names), batch)

    def first_as_given(self) -> dict[str, Array]:
        """The start of the first readable input, before any conversion."""
        if self.folder is None:
            return _start(self._stack)
        for name in self.names:
            with suppress(QConvError):
                return _start(self._read(self.folder / name))
        return {}

    def _samples(self) -> Iterator[tuple[int, Sample | Skipped]]:
        """Each with how many of `names` are done before it."""
        if self.folder is None:
            yield from enumerate(map(Sample, self.names, self._rows(self._stack, len(self.names))))
            return
        for done, name in enumerate(self.names):
            try:
                count = _count(self._model, stack := self._read(self.folder / name))
                for index, arrays in enumerate(self._rows(stack, count)):
                    yield done, Sample(name if count == 1 else f"{name}[{index}]", arrays)
            except QConvError as error:
                yield done, Skipped(name, str(error).replace(f"{str(self.folder / name)!r}: ", ""))

    def _rows(self, stack: _Stack, count: int) -> Iterator[dict[str, Array]]:
        if isinstance(stack, StackFile):
            return (self._one(row, 0) for row in stack.rows())
        if count > 1 and all(x.shape[:1] == (count,) for x in stack.values()):
            return (self._one({name: x[at : at + 1] for name, x in stack.items()}, 0) for at in range(count))
        return (self._one(stack, index) for index in range(count))

    def _one(self, stack: dict[str, Array], index: int) -> dict[str, Array]:
        session = session_of(self._model)
        feeds = session.fit(stack)
        if self._keeps_floats:
            fitted = by_name(session, feeds).items()
            feeds = replace(feeds, arrays=tuple(_floats_like(x, stack[name]) for name, x in fitted))
        chosen = feeds if self._model.stateful else feeds.sample(index)
        return {name: np.array(x) for name, x in by_name(session, chosen).items()}

    def _named(self, inputs: Inputs) -> dict[str, Array]:
        names = session_of(self._model).input_names
        return dict(zip(names, in_order(names, inputs), strict=True))

    def _read(self, path: Path) -> _Stack:
        if self.folder and path.exists() and not path.is_file():
            raise FileError("not a regular file")
        model = self._model
        if self._mean is self._std is None and not model.stateful and (stack := stack_file(path, model)):
            with suppress(QConvError):  # reading it in full gives the message
                if _holds_samples(model, stack.head(2)):
                    return stack
        return read_input(path, model, mean=self._mean, std=self._std, keeps_floats=self._keeps_floats).arrays


def _floats_like(fitted: Array, given: Array) -> Array:
    if given.dtype.kind != "f" or fitted.dtype.kind == "f":
        return fitted
    shape = fitted.shape if given.size == fitted.size else fitted.shape[1:]  # it was given once for all samples
    return np.broadcast_to(given.reshape(shape), fitted.shape)


def _start(stack: _Stack) -> dict[str, Array]:
    if isinstance(stack, StackFile):
        return stack.head(min(_BATCH_SAMPLES, _BATCH_BYTES // sum(x.nbytes for x in stack.head(1).values()) + 1))
    return {name: x[:_BATCH_SAMPLES] if x.ndim else x for name, x in stack.items()}


def _files(folder: Path, ignored: Path | None) -> list[str]:
    skip = ignored and os.path.realpath(ignored)
    paths = (
        path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir() and os.path.realpath(path) != skip
    )
    return sorted(path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts))


def _count(model: Model, stack: _Stack) -> int:
    """How many samples a stack holds. It converts the first two only, because the rest may be on disk."""
    if isinstance(stack, StackFile):
        return stack.length
    if model.stateful:  # the stack is time, and so one input
        session_of(model).fit(stack)
        return 1
    lengths = {len(x) if x.ndim else 0 for x in stack.values()}
    if len(lengths) == 1 and min(lengths) and _holds_samples(model, {name: x[:2] for name, x in stack.items()}):
        return min(lengths)
    return _fitted_count(model, session_of(model).fit(stack))


def _holds_samples(model: Model, two_rows: dict[str, Array]) -> bool:
    try:
        return _fitted_count(model, session_of(model).fit(two_rows)) == 2
    except QConvError:
        return False  # two rows of one sample are no sample


def _fitted_count(model: Model, feeds: Feeds) -> int:
    if feeds.samples is not None:
        return feeds.samples
    # A first axis of open size is a batch if every input and output has it.
    session, sizes = session_of(model), {shape[:1] for shape in feeds.shapes}
    if len(sizes) != 1 or not all(info.shape and not isinstance(info.shape[0], int) for info in model.inputs):
        return 1
    graph = session.graph(feeds)
    return feeds.shapes[0][0] if all(graph.tensors[name].shape[:1] in sizes for name in graph.outputs) else 1
