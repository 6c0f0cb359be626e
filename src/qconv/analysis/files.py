"""Writes a file or a folder whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias
from zipfile import ZipFile

import numpy as np

from qconv.arithmetic.rounding import Array
from qconv.errors import FileError, InvalidValueError, QConvError

PathLike: TypeAlias = str | os.PathLike[str]


def write_file(path: PathLike, content: str | bytes) -> None:
    """Create or replace a file. Text is written as UTF-8."""
    with _staged(path) as (draft, target):
        if target.exists() and not target.is_file():
            raise FileError(f"cannot write {os.fspath(path)!r}: it exists and is not a regular file")
        draft.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        draft.replace(target)


@contextmanager
def new_folder(path: PathLike) -> Iterator[Path]:
    """A scratch folder whose content appears at `path` when the block succeeds. `path` must be absent or empty."""
    with _staged(path) as (draft, target):
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise FileError(f"cannot write {os.fspath(path)!r}: it exists and is not an empty folder")
        draft.mkdir()
        yield draft
        if draft.parent == target:
            # The folder itself stays, because it may be a mount point or someone's working directory.
            for entry in list(draft.iterdir()):
                shutil.move(entry, target)
        else:
            draft.rename(target)


def save_npz(file: Path | BinaryIO, arrays: Mapping[str, Array]) -> None:
    """Like `np.savez`, but reproducible and for any names: that function takes "file" for its own argument."""
    with ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            if "\0" in name:
                raise InvalidValueError(f"tensor {name!r}: an .npz file cannot hold a name with NUL")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


@contextmanager
def _staged(path: PathLike) -> Iterator[tuple[Path, Path]]:
    """An unused path in or beside the target, cleared away afterwards, and the target with its links followed."""
    draft = None
    try:
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = (target if target.is_dir() else target.parent) / f".qconv-{secrets.token_hex(8)}"
        yield draft, target
    except QConvError:
        raise
    except OSError as error:
        raise FileError(f"cannot write {os.fspath(path)!r}: {error.strerror or error}") from None
    finally:
        if draft is not None:
            shutil.rmtree(draft, ignore_errors=True)
            with suppress(OSError):
                draft.unlink()
