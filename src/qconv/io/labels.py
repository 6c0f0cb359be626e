"""Reads the true class of each input of a data set."""

import csv
import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TypeAlias

import numpy as np

from qconv.api.feeds import as_array
from qconv.arithmetic.types import Array
from qconv.errors import InvalidValueError
from qconv.formats import read_bytes
from qconv.io.files import load_numpy

Labels: TypeAlias = str | os.PathLike[str] | Sequence[int] | Array | Mapping[str, int]

_NEVER_INPUTS = (".md", ".txt", ".csv", ".json", ".html", ".py", ".db", ".ini", "readme", "license")
_CLASS_COLUMN = re.compile(r"(true[ _]?)?(label|class|target|category|y)(e?s)?([ _]?(id|index|number))?")
_NAME_COLUMN = re.compile(r"file|^name|image|path|input|sample|^index|^id$")


def read_truth(labels: Labels, names: list[str]) -> dict[str, int]:
    """The class of each of `names`, from class numbers in their order or from pairs of a name and a number."""
    where = repr(os.fspath(labels)) if isinstance(labels, str | os.PathLike) else "labels"
    found = _read(where, Path(labels)) if isinstance(labels, str | os.PathLike) else labels
    if isinstance(found, Mapping):
        return _by_name(where, dict(zip(map(str, found), _classes(where, list(found.values())), strict=True)), names)
    classes = _classes(where, found)
    if len(classes) != len(names):
        names = [name for name in names if not name.lower().endswith(_NEVER_INPUTS)]
    if len(classes) != len(names):
        raise InvalidValueError(f"{where}: expected {len(names)} labels, one for each input, found {len(classes)}")
    return dict(zip(names, classes, strict=True))


def _classes(where: str, value: object) -> list[int]:
    array = as_array(where, value)
    if array.ndim == 2 and array.shape[1] > 1 and np.all((array == 0) | (array == 1)) and np.all(array.sum(1) == 1):
        array = array.argmax(axis=1)
    if array.size not in array.shape or not np.all((array >= 0) & (array < 2**31) & (array == np.rint(array))):
        raise InvalidValueError(f"{where}: expected a list of class numbers from 0, found {array.dtype} {array.shape}")
    return list(map(int, array.reshape(-1)))


def _read(where: str, path: Path) -> object:
    content = read_bytes(path)
    if path.suffix.lower() == ".npy":
        return load_numpy(content, f"{where}: ")
    try:
        text = content.decode(json.detect_encoding(content))
        return json.loads(text) if path.suffix.lower() == ".json" else _table(text)
    except (ValueError, RecursionError, csv.Error) as error:
        raise InvalidValueError(f"{where}: {error}") from None


def _table(text: str) -> list[float] | dict[str, float]:
    lines = [(number, line.strip()) for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1)]
    rows = [(number, _cells(line)) for number, line in lines if not line.startswith(("#", "```"))]
    listed: list[float] = []
    named: dict[str, float] = {}
    header: list[str] = []
    for number, cells in rows:
        if not any(cells):
            continue
        if not (header or listed or named) and _is_heading(cells):
            words = [cell.lower() for cell in cells]
            header = words if any(map(_CLASS_COLUMN.fullmatch, words)) else []
            continue
        name, classes = _row(cells, header)
        if not classes or not all(map(_is_class, classes)):
            raise ValueError(f"line {number}: expected a class number, alone or with a file name, found {cells}")
        if name is None:
            listed += map(float, classes)
        elif named.setdefault(name, float(classes[0])) != float(classes[0]):
            raise ValueError(f"line {number}: expected one class for {name!r}, found a second")
    if listed and named:
        raise ValueError("expected a file name on every line or on none")
    if not listed and not named:
        raise ValueError("expected each input's class number, alone or with a file name, found none")
    return listed or named


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?", cell, re.IGNORECASE))


def _is_class(cell: str) -> bool:
    return _is_number(cell) and float(cell) >= 0 and float(cell).is_integer()


def _is_heading(cells: list[str]) -> bool:
    """A title or a header holds neither a number nor a file's name."""
    return not any(_is_number(cell) or re.search(r"\w\.[a-z]{3,4}$", cell, re.IGNORECASE) for cell in cells)


def _row(cells: list[str], header: list[str]) -> tuple[str | None, list[str]]:
    """A row's input, if it names one, and its class, or all its classes if it is only a list of them."""
    if header:
        named = dict(zip(header, cells, strict=False))
        classes = [cell for column, cell in named.items() if _CLASS_COLUMN.fullmatch(column)]
        return next((cell for column, cell in named.items() if _NAME_COLUMN.search(column)), None), classes[:1]
    cells = [cell for cell in cells if cell]
    if len(cells) != 2:
        return None, cells
    name, label = cells if _is_number(cells[1]) or not _is_number(cells[0]) else cells[::-1]
    return name, [label]


def _cells(line: str) -> list[str]:
    if delimiter := next((each for each in "\t;|," if each in line), None):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    else:
        cells = line.split() if all(map(_is_number, line.split())) else line.rsplit(None, 1)
    return [cell.strip().strip("\"'") for cell in cells]


def _by_name(where: str, classes: dict[str, int], names: list[str]) -> dict[str, int]:
    """A label may give a file's path within the folder or, if no other file shares it, its name or stem."""
    classes = {key.replace("\\", "/").removeprefix("./"): value for key, value in classes.items()}
    forms = {name: (name, PurePosixPath(name).name, PurePosixPath(name).stem) for name in names}
    uses = Counter(form for each in forms.values() for form in set(each))
    truth = {
        name: classes[form]
        for name, each in forms.items()
        for form in reversed(each)
        if form in classes and (uses[form] == 1 or form == name)
    }
    if not truth:
        raise InvalidValueError(f"{where}: expected labels for inputs such as {names[0]!r}, found {list(classes)[:3]}")
    return truth
