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

from qconv.analysis.dumps import load_numpy
from qconv.api.feeds import as_array
from qconv.arithmetic.rounding import Array
from qconv.errors import InvalidValueError
from qconv.formats import read_bytes

Labels: TypeAlias = str | os.PathLike[str] | Sequence[int] | Array | Mapping[str, int]

_CLASS = re.compile(r"\+?([0-9]{1,9})(\.0*)?|[0-9]\.[0-9]+e\+0[0-8]")


def read_truth(labels: Labels, names: list[str]) -> dict[str, int]:
    """The class of each of `names`, from class numbers in their order or from pairs of a name and a number."""
    where = repr(os.fspath(labels)) if isinstance(labels, str | os.PathLike) else "labels"
    found = _read(where, Path(labels)) if isinstance(labels, str | os.PathLike) else labels
    if isinstance(found, Mapping):
        return _by_name(where, dict(zip(map(str, found), _classes(where, list(found.values())), strict=True)), names)
    classes = _classes(where, found)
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
        return load_numpy(where, content)
    try:
        text = content.decode(json.detect_encoding(content))
        return json.loads(text) if path.suffix.lower() == ".json" else _table(text)
    except (ValueError, RecursionError, csv.Error) as error:
        raise InvalidValueError(f"{where}: {error}") from None


def _table(text: str) -> list[float] | dict[str, float]:
    listed: list[float] = []
    named: dict[str, float] = {}
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        cells = _cells(line.strip())
        if not cells or line.lstrip().startswith("#"):
            continue
        if not _CLASS.fullmatch(cells[-1]) or (len(cells) > 2 and not all(map(_CLASS.fullmatch, cells))):
            if listed or named or re.fullmatch(r"[-+]?[0-9.]+", cells[-1]):  # or else it is a title or a header
                raise ValueError(f"line {number}: expected a class number, alone or after a file name, found {line!r}")
        elif len(cells) != 2:
            listed += map(float, cells)
        elif named.setdefault(cells[0], float(cells[1])) != float(cells[1]):
            raise ValueError(f"line {number}: expected one class for {cells[0]!r}, found a second")
    if listed and named:
        raise ValueError("expected a file name on every line or on none")
    if not listed and not named:
        raise ValueError("expected a class number on each line, alone or after a file name, found none")
    return listed or named


def _cells(line: str) -> list[str]:
    if delimiter := next((each for each in "\t;|," if each in line), None):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    else:
        cells = line.split() if all(map(_CLASS.fullmatch, line.split())) else line.rsplit(None, 1)
    return [cell for cell in (cell.strip().strip("\"'") for cell in cells) if cell]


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
