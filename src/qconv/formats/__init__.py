"""File readers. Each gives a `SourceGraph`, and imports its schema package only when a file needs it."""

import os
from pathlib import Path

from qconv.errors import FileError, InvalidTypeError, QConvError
from qconv.formats.external import ExternalData
from qconv.formats.snapshot import Snapshot
from qconv.graph.limits import Limits
from qconv.graph.source import SourceGraph

ModelFile = str | os.PathLike[str] | bytes | bytearray | memoryview
_PIECE = 2**20


class MissingFileError(FileError, FileNotFoundError):
    """A file does not exist."""


def read_bytes(path: Path, limits: Limits | None = None) -> bytes:
    """A pipe or a device tells no size, so it is read in pieces until it ends or passes the limit."""
    limits, what = limits or Limits(), f"bytes of {str(path)!r}"
    try:
        with path.open("rb") as file:
            limits.check("arena_bytes", size := os.fstat(file.fileno()).st_size, what)
            pieces = [file.read(size)]
            while piece := file.read(_PIECE):
                pieces.append(piece)
                limits.check("tensor_bytes", size := size + len(piece), what)
        return b"".join(pieces)
    except QConvError:
        raise
    except (OSError, ValueError) as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"cannot read {str(path)!r}: {getattr(error, 'strerror', error)}") from None


def take_snapshot(model: ModelFile, limits: Limits) -> Snapshot:
    """Of a path or of a file's bytes. The content decides the format."""
    if isinstance(model, bytes | bytearray | memoryview):
        return Snapshot(bytes(model), ExternalData(None), limits)
    if isinstance(model, str | os.PathLike):
        return Snapshot(
            read_bytes(Path(model)), ExternalData(Path(model).parent, Path(os.path.realpath(model)).parent), limits
        )
    raise InvalidTypeError(f"model: expected a path or bytes, got {type(model).__name__}")


def read_model(model: ModelFile, limits: Limits) -> SourceGraph:
    """The validated graph."""
    return take_snapshot(model, limits).source()
