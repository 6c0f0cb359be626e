"""Writes cases and their testbenches as files."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from qconv.arithmetic.types import Array
from qconv.io.files import save_npz

_TESTBENCHES = ("vectors.h", "kernel.c", "check.c", "rescale.v", "rescale_tb.v")


def write_case(folder: Path, entry: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    """`entry` is the case as the manifest states it."""
    folder.mkdir()
    save_npz(folder / "case.npz", arrays)
    for name, array in arrays.items():
        words = array.astype(array.dtype.newbyteorder(">")).tobytes().hex("\n", array.itemsize)
        _write(folder / f"{name}.hex", words + "\n")
    _render(folder / "case.h", **entry, values=arrays)
    if entry["rule"]:
        _render(folder / "case.vh", **entry, values=arrays)


def write_testbenches(folder: Path, manifest: Mapping[str, Any]) -> None:
    _write(folder / "manifest.json", json.dumps(manifest, indent=2) + "\n")
    _render(folder / "Makefile", **manifest)
    for name in _TESTBENCHES:
        _write(folder / name, (files(__package__) / "templates" / name).read_text("ascii"))


def _write(path: Path, text: str) -> None:
    path.write_text(text, "ascii", newline="\n")


def _render(path: Path, /, **values: Any) -> None:
    _write(path, _templates().get_template(f"{path.name}.j2").render(values))


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"c_string": _c_string, "c_values": _c_values, "c_axes": _c_axes, "constant": _constant}
    return environment


def _c_string(text: str) -> str:
    """A literal that prints as one line of ASCII. Only harmless characters stand for themselves in the source."""
    printable = text[:500].encode("unicode_escape").decode()
    return '"' + "".join(c if c.isalnum() or c in " _-.,:;/()[]#@+" else f"\\{ord(c):03o}" for c in printable) + '"'


def _c_values(array: Array) -> str:
    flat, spell, per_line = np.ravel(array), float.hex if array.dtype.kind == "f" else str, 32 // array.itemsize
    lines = (", ".join(map(spell, flat[i : i + per_line].tolist())) for i in range(0, flat.size, per_line))
    return "    " + ",\n    ".join(lines)


def _c_axes(sizes: Sequence[int], absent: int = 1) -> str:
    """The testbench always loops over three spatial axes."""
    return "{" + ", ".join(map(str, [absent] * (3 - len(sizes)) + list(sizes))) + "}"


def _constant(choice: str) -> str:
    return "QCONV_" + choice.upper().replace("-", "_")
