"""What `match` may be: a profile, a built-in profile's name, or the path of a profile file."""

import json
import os
import tomllib
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from qconv.arithmetic.profile import Profile, weakest
from qconv.errors import InvalidTypeError, InvalidValueError
from qconv.forking import PREPARING
from qconv.formats import read_bytes
from qconv.graph.limits import Limits
from qconv.profiles import PROFILES, read_file
from qconv.profiles.building import blaming, build
from qconv.profiles.keys import Table

AnyProfile: TypeAlias = str | os.PathLike[str] | Profile
_FILE_LIMITS = Limits(arena_bytes=2**22, tensor_bytes=2**22)


def profile(name: AnyProfile) -> Profile:
    """The built-in profile called `name`, or the one in the file at that path. A `Profile` is returned as it is."""
    if isinstance(name, Profile):
        return name
    if isinstance(name, str) and name in PROFILES:
        return PROFILES[name]
    path = _path(name)
    return _from_file(read_bytes(path, _FILE_LIMITS), path)[0]


def content_of(name: str) -> Table:
    """Of the file that a name or a path stands for."""
    return read_file(name) if name in PROFILES else _from_file(read_bytes(_path(name), _FILE_LIMITS), _path(name))[1]


def _path(name: str | os.PathLike[str]) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise InvalidTypeError(f"match: expected a profile or its name, got {type(name).__name__}")
    if isinstance(name, str) and not (name.lower().endswith(".toml") or os.sep in name or os.path.isfile(name)):
        raise InvalidValueError(f"match: expected one of {', '.join(PROFILES)}, or a .toml file; got {name!r}")
    return Path(os.path.expanduser(os.fsdecode(name)))


@lru_cache(16)
def _from_file(data: bytes, path: Path) -> tuple[Profile, Table]:
    with PREPARING, blaming(repr(str(path))):
        from qconv.frontend import onnx, tflite
        from qconv.profiles.schema import validate

        try:
            content = tomllib.loads(data.decode(json.detect_encoding(data)))
        except (ValueError, RecursionError) as error:
            raise InvalidValueError(f"expected a profile file in TOML: {error}") from None
        validate(content, tflite.OPERATORS, onnx.OPERATORS)
        # Evidence belongs to a built-in profile and goes by its name, so a file can claim neither.
        built = build(f"./{path.name}" if path.name in PROFILES else path.name, content, read_file)
        return replace(built, fidelity=weakest(built.fidelity, "untested"), checked="unchecked"), content
