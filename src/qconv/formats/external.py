"""The weights that a model keeps in files beside it."""

from pathlib import Path

import numpy as np

from qconv.arithmetic.types import Array
from qconv.errors import FileError, InvalidValueError


class ExternalData:
    """Each piece is read once and then kept, so later changes to the files do not show."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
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
        if not path.is_relative_to(self.folder.resolve()):
            raise InvalidValueError(f"{what}, which is outside the model's folder")
        try:
            if not path.is_file():
                raise FileNotFoundError(0, "no such file beside the model")
            available = path.stat().st_size
            if 0 <= offset <= available - size:
                return np.fromfile(path, np.uint8, size, offset=offset)
        except OSError as error:
            raise FileError(f"{what}, which cannot be read: {error.strerror}") from None
        raise InvalidValueError(f"{what}: expected {size} bytes at offset {offset} of {available}")
