"""Reads the true class of each input of a data set."""

import csv
import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile, zip_longest
from pathlib import Path, PurePosixPath
from typing import TypeAlias

import numpy as np

from qconv.api.feeds import as_array
from qconv.arithmetic.types import Array
from qconv.errors import InvalidValueError
from qconv.formats import read_bytes
from qconv.graph.limits import Limits
from qconv.io.files import load_numpy

Labels: TypeAlias = str | os.PathLike[str] | Sequence[int] | Array | Mapping[str, int]

_NEVER_INPUTS = (".md", ".txt", ".csv", ".json", ".html", ".py", ".db", ".ini", "readme", "license")
_CLASS_COLUMN = re.compile(r"(true[ _]?)?(label|class|target|category|y)(e?s)?([ _]?(id|index|number))?")
_NAME_COLUMN = re.compile(r"file|^name|image|path|input|sample|^index|^id$")


def read_truth(labels: Labels, names: list[str]) -> dict[str, int]:
    """The class of each of `names`, from class numbers in their order or from pairs of a name and a number."""
    where = repr(os.fspath(labels)) if isinstance(labels, str | os.PathLike) else "labels"
    found = _read(where, Path(labels), names) if isinstance(labels, str | os.PathLike) else labels
    if isinstance(found, Mapping):
        return _by_name(where, dict(zip(map(str, found), _classes(where, list(found.values())), strict=True)), names)
    classes = _classes(where, found)
    if len(classes) != len(names):
        names = [name for name in names if not name.lower().endswith(_NEVER_INPUTS)]
    if len(classes) != len(names):
        raise InvalidValueError(f"{where}: expected {len(names)} labels, one for each input, found {len(classes)}")
    return dict(zip(names, classes, strict=True))


def is_scores(y: Array) -> bool:
    """Whether an output is one row of class scores."""
    return y.size > 1 and y.size in y.shape


def check_label(label: int, name: str, class_count: int | None) -> None:
    if class_count is None:
        raise InvalidValueError("labels: expected a model whose first output is one row of class scores")
    if label >= class_count:
        raise InvalidValueError(f"labels: expected classes 0 to {class_count - 1}, found {label} for {name!r}")


def _classes(where: str, value: object) -> list[int]:
    array = as_array(where, value)
    if array.ndim == 2 and array.shape[1] > 1 and np.all((array == 0) | (array == 1)) and np.all(array.sum(1) == 1):
        array = array.argmax(axis=1)
    if array.size not in array.shape or not np.all((array >= 0) & (array < 2**31) & (array == np.rint(array))):
        raise InvalidValueError(f"{where}: expected a list of class numbers from 0, found {array.dtype} {array.shape}")
    return list(map(int, array.reshape(-1)))


def _read(where: str, path: Path, names: list[str]) -> object:
    content = read_bytes(path)
    if path.suffix.lower() == ".npy":
        return load_numpy(content, Limits(), f"{where}: ")
    try:
        text = content.decode(json.detect_encoding(content))
        return (
            json.loads(text)
            if path.suffix.lower() == ".json"
            else _table(text, {form for name in names for form in _forms(name)})
        )
    except (ValueError, RecursionError, csv.Error) as error:
        raise InvalidValueError(f"{where}: {error}") from None


def _table(text: str, known: set[str]) -> list[float] | dict[str, float]:
    """`known` holds every way to name an input."""
    lines = [(number, line.strip()) for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1)]
    rows = {number: _cells(line) for number, line in lines if not line.startswith(("#", "```"))}
    rows = {number: cells for number, cells in rows.items() if any(cells)}
    header: list[str] = []
    for number in list(takewhile(lambda number: _is_heading(rows[number]), rows)):
        header = [cell.lower() for cell in rows.pop(number)]
    if not rows:
        raise ValueError("expected each input's class number, alone or with a file name, found none")
    name_column, class_column = _columns(list(rows.values()), header, known)
    listed: list[float] = []
    named: dict[str, float] = {}
    for number, cells in rows.items():
        classes = list(filter(None, cells)) if class_column is None else cells[class_column : class_column + 1]
        name = "" if name_column is None else "".join(cells[name_column : name_column + 1])
        if not classes or not all(map(_is_class, classes)) or (name_column is not None and not name):
            raise ValueError(f"line {number}: expected a class number, alone or with a file name, found {cells}")
        if not name:
            listed += map(float, classes)
        elif named.setdefault(name, float(classes[0])) != float(classes[0]):
            raise ValueError(f"line {number}: expected one class for {name!r}, found a second")
    return listed or named


def _columns(rows: list[list[str]], header: list[str], known: set[str]) -> tuple[int | None, int | None]:
    """Which column names the inputs, if any does, and which holds the classes, unless every cell is one."""
    columns = {index: cells for index, cells in enumerate(zip_longest(*rows, fillvalue="")) if any(cells)}
    titles = dict(enumerate(header))
    numeric = [index for index, cells in columns.items() if 2 * sum(map(_is_number, cells)) > sum(map(bool, cells))]
    titled = next((index for index in columns if _CLASS_COLUMN.fullmatch(titles.get(index, ""))), None)
    titled = next((index for index in numeric if _CLASS_COLUMN.fullmatch(titles.get(index, ""))), titled)
    if titled is None and (len(columns) == 1 or (len(numeric) == len(columns) > 2 and len(header) < 2)):
        return None, None

    def claim(index: int) -> tuple[bool, ...]:
        """To hold the names. The content counts before the title."""
        cells, is_text = columns[index], index not in numeric
        is_distinct, found = 2 * len(set(cells)) > len(cells), [_plain(cell) in known for cell in cells]
        is_titled = bool(_NAME_COLUMN.search(titles.get(index, "")))
        are_numbers = not is_text and len(set(cells)) == len(cells) and all(found)
        is_first_of_two = titled is None and len(numeric) == len(columns) == 2 and index == min(columns)
        return is_text and any(found), is_text and is_distinct, is_titled and is_distinct, is_first_of_two, are_numbers

    others = [index for index in columns if index != titled and numeric != [index]]
    name = max(others, key=claim, default=None)
    name = name if name is not None and any(claim(name)) else None
    if titled is not None:
        return name, titled
    candidates = [index for index in numeric if index != name]
    counting = [list(map(str, range(first, first + len(rows)))) for first in (0, 1)]
    candidates = [index for index in candidates if list(columns[index]) not in counting] or candidates
    if len(candidates) > 1:
        raise ValueError(f"expected one column of class numbers, found {len(candidates)}: head the right one 'class'")
    return name, candidates[0] if candidates else max(columns)


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?", cell, re.IGNORECASE))


def _is_class(cell: str) -> bool:
    return _is_number(cell) and float(cell) >= 0 and float(cell).is_integer()


def _is_heading(cells: list[str]) -> bool:
    """A title or a header holds neither a number nor a file's name."""
    return not any(_is_number(cell) or re.search(r"\w\.[a-z]{3,4}$", cell, re.IGNORECASE) for cell in cells)


def _cells(line: str) -> list[str]:
    if delimiter := next((each for each in "\t;|," if each in line), None):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    else:
        cells = line.split() if all(map(_is_number, line.split())) else line.rsplit(None, 1)
    return [cell.strip().strip("\"'") for cell in cells]


def _plain(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./")


def _forms(name: str) -> tuple[str, ...]:
    return name, PurePosixPath(name).name, PurePosixPath(name).stem


def _by_name(where: str, classes: dict[str, int], names: list[str]) -> dict[str, int]:
    """A label may give a file's path within the folder or, if no other file shares it, its name or stem."""
    classes = {_plain(key): value for key, value in classes.items()}
    forms = {name: _forms(name) for name in names}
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
