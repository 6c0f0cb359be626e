"""The weights that a model keeps in files beside it."""

import os
from pathlib import Path

import numpy as np

from qconv.arithmetic.types import Array
from qconv.errors import FileError, InvalidValueError


class ExternalData:
    """Each piece is read once and then kept, so later changes to the files do not show."""

    def __init__(self, folder: Path | None, real_folder: Path | None = None) -> None:
        """If the model is a link, as in a model hub's cache, its data may link to the `real_folder` that it lies in."""
        self.folder, self._real_folder = folder, real_folder
        self._sizes: dict[Path, int] = {}
        self._read = 0
        self.pieces: dict[tuple[str, int, int], Array] = {}
        """Bytes by location, offset and size."""

    def read(self, location: str, offset: int, size: int, what: str = "") -> Array:
        if (extent := (location, offset, size)) not in self.pieces:
            self.pieces[extent] = self._from_file(location, offset, size, what)
        return self.pieces[extent]

    def _from_file(self, location: str, offset: int, size: int, what: str) -> Array:
        if self.folder is None:
            raise InvalidValueError(f"{what}: load the model from its path, not from bytes")
        try:
            path = (self.folder / location).resolve()
        except (ValueError, TypeError, OSError, RuntimeError) as error:
            raise InvalidValueError(f"{what}: expected a file name: {error}") from None
        climbs = os.path.isabs(location) or Path(os.path.normpath(location)).parts[:1] == ("..",)
        is_linked = not climbs and self._real_folder and path.is_relative_to(self._real_folder)
        if not (is_linked or path.is_relative_to(self.folder.resolve())):
            raise InvalidValueError(f"{what}, which is outside the model's folder")
        try:
            if not path.is_file():
                raise FileNotFoundError(0, "no such file beside the model")
            available = self._sizes[path] = path.stat().st_size
            if 0 <= offset <= available - size:
                self._read += size
                if self._read > 2 * sum(self._sizes.values()):  # or a small file could fill the memory
                    raise InvalidValueError(f"{what}, where it overlaps the data of other tensors")
                return np.fromfile(path, np.uint8, size, offset=offset)
        except OSError as error:
            raise FileError(f"{what}, which cannot be read: {error.strerror}") from None
        raise InvalidValueError(f"{what}: expected {size} bytes at offset {offset} of {available}")
