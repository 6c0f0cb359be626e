"""File readers. Each gives a `SourceGraph`, and imports its schema package only when a file needs it."""

import os
from importlib import import_module
from pathlib import Path

from qconv.errors import FileError, InvalidTypeError, InvalidValueError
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


def read_model(model: ModelFile, limits: Limits) -> SourceGraph:
    """The validated graph of a path or of a file's bytes. The content decides the format."""
    if isinstance(model, bytes | bytearray | memoryview):
        content, folder = bytes(model), None
    elif isinstance(model, str | os.PathLike):
        content, folder = read_bytes(Path(model)), Path(model).parent
    else:
        raise InvalidTypeError(f"model: expected a path or bytes, got {type(model).__name__}")
    if not content:
        raise InvalidValueError("the model file is empty")
    if content.startswith(b"version https://git-lfs"):
        raise InvalidValueError("this is a Git LFS pointer, not the model: fetch it with `git lfs pull`")
    reader = "tflite" if content[4:8] in (b"TFL3", b"CIR0") else "onnx"
    source: SourceGraph = import_module(f"qconv.formats.{reader}").read(content, folder, limits)
    source.validate(limits)
    return source
