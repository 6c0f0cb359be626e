"""The disk cache. Whatever goes wrong with it is a miss: it costs time, never a result.

An entry is its parts, each aligned; then their sizes and their count; then a checksum of all that and of its name.
"""

import json
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from blake3 import blake3

from qconv import memory
from qconv.arithmetic.types import Array
from qconv.digest import digest, software_digest

_CHECKSUM_BYTES = blake3.digest_size


@dataclass
class Cache:
    """The entries with one suffix in one folder, of which the least recently used are deleted."""

    subfolder: str
    suffix: str
    most_bytes: int
    most_entries: int

    def get(self, key: object) -> list[Array] | None:
        """The parts as bytes. They are read, not mapped, so nothing that happens to the file later can reach them."""
        path = self._path(key)
        try:
            with open(path, "rb", opener=_without_waiting) as file:
                status = os.fstat(file.fileno())
                if not _is_private(status) or not _CHECKSUM_BYTES < status.st_size <= self.most_bytes:
                    return None
                content = memory.allocate_constants(status.st_size - _CHECKSUM_BYTES)
                if file.readinto(content.data) != len(content) or file.read() != _checksum(path, [content.data]):
                    return None
        except (OSError, MemoryError):
            return None
        with suppress(OSError):
            os.utime(path)
        words, parts, start = content.view(np.int64), [], 0
        for size in words[-1 - words[-1] : -1].tolist():
            parts.append(content[start : start + size])
            start += memory.aligned(size)
        return parts

    def put(self, key: object, parts: Sequence[bytes | memoryview]) -> None:
        """Call `trim` afterwards."""
        path = self._path(key)
        pieces = [piece for part in parts for piece in (part, bytes(-len(part) % memory.ALIGNMENT))]
        pieces.append(np.array([*map(len, parts), len(parts)], np.int64).tobytes())
        if sum(map(len, pieces)) + _CHECKSUM_BYTES > self.most_bytes:
            return
        # It has the suffix, so that it is trimmed if this process dies.
        draft = path.with_stem(f"draft-{os.urandom(12).hex()}")
        with suppress(OSError):
            _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            try:
                with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                    file.writelines([*pieces, _checksum(path, pieces)])
                os.replace(draft, path)
            finally:
                draft.unlink(missing_ok=True)

    def get_record(self, key: object) -> Any:
        """What `put_record` stored, or None."""
        parts = self.get(key)
        return parts and json.loads(parts[0].tobytes())

    def put_record(self, key: object, record: Any) -> None:
        self.put(key, [json.dumps(record).encode()])
        self.trim()

    def trim(self) -> None:
        entries, total = [], 0
        with suppress(OSError), os.scandir(_folder() / self.subfolder) as listing:
            for entry in listing:
                with suppress(OSError):  # another process may delete it first
                    if entry.name.endswith(self.suffix):
                        entries.append((entry.stat(), entry.path))
        for count, (status, path) in enumerate(sorted(entries, key=lambda entry: -entry[0].st_mtime_ns)):
            total += status.st_size
            if total > self.most_bytes or count >= self.most_entries:
                with suppress(OSError):
                    os.unlink(path)

    def _path(self, key: object) -> Path:
        return _folder() / self.subfolder / (digest(key, software_digest()) + self.suffix)


KERNELS = Cache("", ".kernel", 2**26, 2**14)
"""The object code of each routine, which new shapes and other models share."""
MODELS = Cache("models", ".qconv-cache", 2**30, 2**10)
"""Compiled models, and what reading and lowering found out about them."""


def _folder() -> Path:
    if chosen := os.environ.get("QCONV_CACHE_DIR"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("qconv")


def _without_waiting(name: str, flags: int) -> int:
    return os.open(name, flags | getattr(os, "O_NONBLOCK", 0))


def _checksum(path: Path, pieces: Sequence[bytes | memoryview]) -> bytes:
    # With the name inside, a whole entry under the wrong name fails too.
    hashed = blake3(path.name.encode())
    for piece in pieces:
        hashed.update(piece)
    return hashed.digest()


def _is_private(status: os.stat_result) -> bool:
    """A checksum stops accidents only, so what another user could have written is not loaded."""
    is_own = not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
    return is_own and stat.S_ISREG(status.st_mode)
