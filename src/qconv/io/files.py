"""Reads and writes NumPy files, and writes a file or a folder whole or not at all."""

import hashlib
import io
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias
from zipfile import ZipFile

import numpy as np

from qconv.arithmetic.types import Array
from qconv.errors import FileError, InvalidValueError, LimitError, QConvError
from qconv.graph.limits import Limits

PathLike: TypeAlias = str | os.PathLike[str]

_RECORD = ".qconv-files"


def write_file(path: PathLike, content: str | bytes) -> None:
    """Create or replace a file. Text is written as UTF-8."""
    with _staged(path) as (draft, target):
        if target.exists() and not target.is_file():
            raise FileError(f"cannot write {os.fspath(path)!r}: it exists and is not a regular file")
        draft.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        draft.replace(target)


@contextmanager
def generated_folder(path: PathLike) -> Iterator[Path]:
    """A scratch folder whose files appear at `path` when the block succeeds, in place of those from the last time.

    No other file is lost: one that is in the way is an error, and one that was edited since is kept as NAME.orig.
    """
    with _staged(path) as (draft, target):
        if target.exists() and not target.is_dir():
            raise FileError(f"cannot write {os.fspath(path)!r}: it exists and is not a folder")
        draft.mkdir()
        yield draft
        written = {name: _digest(draft / name) for name in _files_in(draft)}
        (draft / _RECORD).write_text(json.dumps({"version": 1, "sha256": written}), "ascii")
        if draft.parent != target:
            draft.rename(target)
            return
        # The folder itself stays, because it may be a mount point or someone's working directory.
        earlier = _recorded(target)
        if taken := next((name for name in written if name not in earlier and _is_blocked(target, name)), None):
            raise FileError(f"cannot write {os.fspath(path)!r}: {taken!r} is in the way, and qconv did not write it")
        for name, digest in earlier.items():
            _retire(target, name, digest)
        for name in (_RECORD, *written):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(target / name)


def _files_in(folder: Path) -> list[str]:
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _recorded(folder: Path) -> dict[str, str]:
    """The files that were generated here and still exist, with the digests that they had."""
    try:
        digests = dict(json.loads((folder / _RECORD).read_bytes())["sha256"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    return {name: digests[name] for name in _files_in(folder) if name in digests}


def _is_blocked(folder: Path, name: str) -> bool:
    parents = (folder / parent for parent in Path(name).parents)
    return os.path.lexists(folder / name) or any(os.path.lexists(each) and not each.is_dir() for each in parents)


def _retire(folder: Path, name: str, digest: str) -> None:
    file = kept = folder / name
    if _digest(file) == digest:
        file.unlink()
    else:
        while os.path.lexists(kept):
            kept = kept.with_name(f"{kept.name}.orig")
        file.rename(kept)
    if file.parent != folder and not any(file.parent.iterdir()):
        file.parent.rmdir()


def load_numpy(content: bytes, limits: Limits, prefix: str = "") -> Array | dict[str, Array]:
    """An .npy or .npz file. `prefix` starts the message if it is damaged."""
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        members = loaded.zip.infolist()
        for member in members:
            limits.check("tensor_bytes", member.file_size, f"{prefix}unpacked bytes of {member.filename!r}")
        limits.check("arena_bytes", sum(member.file_size for member in members), f"{prefix}unpacked bytes")
        return dict(loaded)
    except LimitError:
        raise
    except Exception as error:  # NumPy, zipfile and zlib raise a dozen types on a damaged file
        raise InvalidValueError(f"{prefix}cannot read this NumPy file: {error}") from None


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
