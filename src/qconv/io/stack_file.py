"""Reads the rows of an .npy or .npz file one at a time. A mapped file would stay in memory as far as it was read."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import ZipFile, is_zipfile

import numpy as np

from qconv.api.model import Model, session_of
from qconv.arithmetic.types import Array, DType
from qconv.errors import InvalidValueError
from qconv.graph.tensor import Shape
from qconv.io.inputs import keys_of_inputs, with_unit_axes

_HEADER_READERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}


class _Column(NamedTuple):
    member: str | None
    """Of the archive, if the file is one."""
    row_shape: Shape
    dtype: DType


@dataclass(frozen=True)
class StackFile:
    path: Path
    columns: Mapping[str, _Column]
    """By input name."""
    length: int

    def rows(self) -> Iterator[dict[str, Array]]:
        """Each as a stack of one."""
        try:
            with ExitStack() as opened:
                streams = {name: opened.enter_context(_opened(self.path, x.member)) for name, x in self.columns.items()}
                for stream in streams.values():
                    _header(stream)
                for _ in range(self.length):
                    yield {name: _row(streams[name], column) for name, column in self.columns.items()}
        except Exception as error:  # NumPy, zipfile and zlib raise a dozen types on a damaged file
            raise InvalidValueError(f"{str(self.path)!r}: cannot read this NumPy file: {error}") from None

    def head(self, length: int) -> dict[str, Array]:
        with closing(self.rows()) as rows:  # type: ignore[type-var]
            first = [next(rows) for _ in range(min(length, self.length))]
        return {name: np.concatenate([row[name] for row in first]) for name in self.columns}


def stack_file(path: Path, model: Model) -> StackFile | None:
    """None unless the file holds equally many rows for each of the model's inputs, and at least two."""
    try:
        return _described(path, model) if path.is_file() else None
    except Exception:  # reading it in full gives the message
        return None


def _described(path: Path, model: Model) -> StackFile | None:
    sizes: dict[str | None, int] = {None: path.stat().st_size}
    members: dict[str, str | None] = {model.inputs[0].name: None}
    if is_zipfile(path):
        with ZipFile(path) as archive:
            sizes = {each.filename: each.file_size for each in archive.infolist()}
        keys = keys_of_inputs([str(name).removesuffix(".npy") for name in sizes], model)
        members = {name: f"{key}.npy" for name, key in keys.items()}
    columns, lengths = {}, set()
    for info in model.inputs:
        with _opened(path, member := members[info.name]) as stream:
            shape, is_fortran, dtype = _header(stream)
            if (
                is_fortran
                or dtype.kind not in "biuf"
                or stream.tell() + math.prod(shape) * dtype.itemsize > sizes[member]
            ):
                return None
        length, *row_shape = with_unit_axes(np.broadcast_to(np.zeros((), dtype), shape), info).shape
        session_of(model).limits.check_tensor(info.name, tuple(row_shape), dtype.itemsize)
        columns[info.name] = _Column(member, tuple(row_shape), dtype)
        lengths.add(length if all(row_shape) else 0)
    return StackFile(path, columns, min(lengths)) if len(lengths) == 1 and min(lengths) > 1 else None


@contextmanager
def _opened(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    with ExitStack() as opened:
        yield opened.enter_context(
            path.open("rb") if member is None else opened.enter_context(ZipFile(path)).open(member)
        )


def _header(stream: IO[bytes]) -> tuple[Shape, bool, DType]:
    return _HEADER_READERS[np.lib.format.read_magic(stream)](stream)


def _row(stream: IO[bytes], column: _Column) -> Array:
    content = stream.read(math.prod(column.row_shape) * column.dtype.itemsize)
    return np.frombuffer(content, column.dtype).reshape(1, *column.row_shape)
