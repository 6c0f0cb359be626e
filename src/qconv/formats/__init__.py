"""File readers. Each gives a `SourceGraph`, and imports its schema package only when a file needs it."""

import os
from pathlib import Path

from qconv.errors import FileError, InvalidTypeError
from qconv.formats.external import ExternalData
from qconv.formats.snapshot import Snapshot
from qconv.graph.limits import Limits
from qconv.graph.source import SourceGraph

ModelFile = str | os.PathLike[str] | bytes | bytearray | memoryview


class MissingFileError(FileError, FileNotFoundError):
    """A file does not exist."""


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"cannot read {str(path)!r}: {getattr(error, 'strerror', error)}") from None


def take_snapshot(model: ModelFile, limits: Limits) -> Snapshot:
    """Of a path or of a file's bytes. The content decides the format."""
    if isinstance(model, bytes | bytearray | memoryview):
        return Snapshot(bytes(model), ExternalData(None), limits)
    if isinstance(model, str | os.PathLike):
        return Snapshot(read_bytes(Path(model)), ExternalData(Path(model).parent), limits)
    raise InvalidTypeError(f"model: expected a path or bytes, got {type(model).__name__}")


def read_model(model: ModelFile, limits: Limits) -> SourceGraph:
    """The validated graph."""
    return take_snapshot(model, limits).source()
