"""The disk cache of compiled kernels. Whatever goes wrong with it is a miss: it costs time, never a result."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

MAX_BYTES = 64 * 2**20
_SUFFIX = ".kernel"
_DIGEST_BYTES = hashlib.sha256().digest_size


class KernelCache:
    def __init__(self) -> None:
        self.folder = Path(os.environ.get("QCONV_CACHE_DIR") or user_cache_path("qconv"))
        self._has_grown = False

    def get(self, key: str) -> bytes | None:
        path = self.folder / (key + _SUFFIX)
        try:
            with path.open("rb") as file:
                if not _is_private(os.fstat(file.fileno())):
                    return None
                digest, code = file.read(_DIGEST_BYTES), file.read(MAX_BYTES)
        except OSError:
            return None
        if digest != _digest(key, code):
            return None
        with suppress(OSError):
            path.touch()
        return code

    def put(self, key: str, code: bytes) -> None:
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(suffix=_SUFFIX, dir=self.folder)
            try:
                with open(descriptor, "wb") as file:
                    file.write(_digest(key, code) + code)
                os.replace(draft, self.folder / (key + _SUFFIX))
                self._has_grown = True
            finally:
                Path(draft).unlink(missing_ok=True)

    def trim(self) -> None:
        """Delete the least recently used entries beyond `MAX_BYTES`."""
        if not self._has_grown:
            return
        with suppress(OSError), os.scandir(self.folder) as listing:
            entries = [(entry.stat(), entry.path) for entry in listing if entry.name.endswith(_SUFFIX)]
            total = 0
            for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
                total += status.st_size
                if total > MAX_BYTES:
                    Path(path).unlink(missing_ok=True)


def _digest(key: str, code: bytes) -> bytes:
    # With the key inside, a whole entry under the wrong name fails too.
    return hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """A digest stops accidents only, so code that another user could have written is not loaded."""
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
