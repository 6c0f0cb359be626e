"""Reads the tensors that a device produced, however they were saved, and fits them to a model."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from qconv.api.feeds import as_array
from qconv.arithmetic.types import Array
from qconv.errors import InvalidValueError
from qconv.formats import read_bytes
from qconv.graph.limits import Limits
from qconv.graph.lowered import Graph
from qconv.graph.names import find_tensor
from qconv.graph.tensor import Shape, Tensor
from qconv.io.dump_values import expected_count, filled_up, fitted, reading_for, wrong_length
from qconv.io.files import load_numpy
from qconv.io.memory_views import ViewFinder
from qconv.io.partial_values import Placed, check_none_lost, distance, placed
from qconv.io.serial_log import LONGEST_SHAPE, Numbers, Run, find_runs, has_bare_hex, parse_numbers, plain_lines
from qconv.io.tensor_names import LooseNames

Observed: TypeAlias = str | os.PathLike[str] | bytes | Array | Mapping[str, Array] | Sequence[Array]

_RAW_SUFFIXES = (".bin", ".raw")
HEX_SUFFIXES = (".hex", ".mem")
_TEXT_SUFFIXES = (".txt", ".log", ".csv", ".tsv", ".json", ".c", ".cc", ".cpp", ".h", *HEX_SUFFIXES)
_ADDRESS = re.compile(r"(@|0x)?[0-9a-f]*:?", re.IGNORECASE)
_BYTES_PER_CHARACTER = 40  # each number becomes several objects


@dataclass
class Dump:
    tensors: dict[str, Array] = field(default_factory=dict)
    """In the model's own shapes and types. A value that is not `held` means nothing."""
    slack: dict[str, Array] = field(default_factory=dict)
    """For floats that were printed, how much the printing may have changed each."""
    remarks: list[str] = field(default_factory=list)
    partial: dict[str, Array] = field(default_factory=dict)
    """For tensors of which the dump lacks some values, a mask of those that it holds."""

    def held(self, name: str) -> Array:
        """Which of the tensor's values the dump really holds."""
        return self.partial[name] if name in self.partial else np.broadcast_to(True, self.tensors[name].shape)

    def against(self, name: str, expected: Array) -> Array:
        """The observed tensor, with `expected` wherever that would have printed the same or nothing was printed."""
        observed = self.tensors[name]
        if name in self.partial:
            observed = np.where(self.partial[name], observed, expected)
        if name not in self.slack:
            return observed
        with np.errstate(invalid="ignore"):
            close = (
                np.abs(observed.astype(np.float64) - expected) <= self.slack[name] + np.abs(np.spacing(observed)) / 2
            )
        return np.where(close, expected, observed)

    def sample(self, index: int) -> "Dump":
        tensors, slack, partial = (
            {name: x[index, ...] for name, x in each.items()} for each in (self.tensors, self.slack, self.partial)
        )
        return Dump(tensors, slack, self.remarks, partial)


def read_dump(
    observed: Observed,
    graph: Graph,
    tensor: str | None = None,
    samples: int | None = None,
    limits: Limits | None = None,
    expected: Callable[[str], Array] | None = None,
) -> Dump:
    """With `samples`, each tensor is a stack of that many. `tensor` names what an unlabelled dump holds.

    `expected` gives a tensor as the model computes it. It is asked only what the form of a dump leaves open: which of
    two readings is meant, and whether a dump that is too short has lost values in the middle.
    """
    reader = _Reader(graph, limits or Limits(), () if samples is None else (samples,), expected)
    name = None if tensor is None else find_tensor(graph.traced, tensor)
    if isinstance(observed, str | os.PathLike):
        reader.add_path(Path(observed), name)
    elif isinstance(observed, bytes):
        reader.add("observed", Numbers(np.frombuffer(observed, np.uint8), True), name)
    elif isinstance(observed, Mapping):
        reader.add_arrays("observed", observed, name)
    elif isinstance(observed, list | tuple) and len(observed) == len(graph.outputs) and np.ndim(observed[0]):
        reader.add_arrays("observed", dict(zip(graph.outputs, observed, strict=True)), name)
    else:
        reader.add("observed", Numbers(as_array("observed", observed)), name)
    dump = reader.dump
    if not dump.tensors.keys() - graph.inputs:
        raise InvalidValueError("observed: expected a tensor that the model computes, found only its input")
    dump.tensors = {name: dump.tensors[name] for name in graph.traced if name in dump.tensors}
    return dump


def is_text(content: bytes, suffix: str) -> bool:
    if suffix in _TEXT_SUFFIXES or suffix in _RAW_SUFFIXES:
        return suffix in _TEXT_SUFFIXES
    return bool(re.fullmatch(r"[\s -~\x1b]+", content.decode(json.detect_encoding(content), errors="replace")))


def _decoded(where: str, content: bytes, limits: Limits) -> str:
    _reserver(where, limits)(len(content))
    return content.decode(json.detect_encoding(content), errors="replace")


def _reserver(where: str, limits: Limits) -> Callable[[int], None]:
    return lambda size: limits.check(
        "arena_bytes", _BYTES_PER_CHARACTER * size, f"{where}: bytes to read this much text"
    )


def hex_samples(content: bytes, sample: Tensor, limits: Limits) -> Array:
    """The values in a file of hex text, flat. They make up one `sample` or several."""
    finder = ViewFinder(lambda name: None, lambda name, size: False, limits.arena_bytes // _BYTES_PER_CHARACTER, True)
    views, text = finder.split(_decoded("hex text", content, limits), _reserver("hex text", limits))
    if views:
        return np.concatenate([_samples_in_view(view, sample) for view in views])
    runs = find_runs(text, lambda name: None, lambda name: 0, lambda run: False)
    # An address may stand in front of a row, but words may not.
    tokens = [token for run in runs for token in (run.tokens if _ADDRESS.fullmatch(run.label) else run.bare)]
    try:
        numbers = parse_numbers(tokens, assume_hex=True)
    except ValueError as error:
        raise InvalidValueError(str(error)) from None
    count = max(numbers.values.size // max(sample.nbytes if _are_bytes(tokens) else sample.size, 1), 1)
    return fitted("hex text", replace(sample, shape=(count * sample.size,)), numbers)


def _samples_in_view(view: Run, sample: Tensor) -> Array:
    numbers, where = view.parsed(True), f"hex text, line {view.line}"
    if numbers.words and numbers.words.values.size % max(sample.size, 1) == 0:
        numbers = reading_for(replace(sample, shape=numbers.words.values.shape), numbers)
    if numbers.held is not None and not numbers.held.all():
        raise InvalidValueError(f"{where}: expected every value of the input, found a gap in the addresses")
    each = max(sample.nbytes if numbers.values.dtype == np.uint8 else sample.size, 1)
    count, rest = divmod(numbers.values.size, each)
    if numbers.words and count and rest < numbers.row // numbers.words.row:  # the last word runs on
        numbers = replace(numbers, values=numbers.values[: count * each])
    return fitted(where, replace(sample, shape=(max(count, 1) * sample.size,)), numbers)


def _are_bytes(tokens: list[str]) -> bool:
    return all(len(token.lower().removeprefix("0x")) <= 2 or len(token) > 10 for token in tokens)


def _length(run: Run) -> int:
    return max(run.numbers.values.size, LONGEST_SHAPE) if run.numbers else len(run.tokens)


def _surplus(tensor: Tensor, numbers: Numbers) -> int:
    numbers = reading_for(tensor, numbers)
    return numbers.values.size - expected_count(tensor, numbers)


class _Reader:
    def __init__(self, graph: Graph, limits: Limits, stack: Shape, expected: Callable[[str], Array] | None) -> None:
        self.dump, self._limits, self._expected = Dump(), limits, expected
        self._graph, self._names, self._samples = graph, LooseNames(graph), max(stack, default=1)
        self._tensors = {name: graph.tensors[name] for name in graph.traced}
        self._tensors = {name: replace(each, shape=stack + each.shape) for name, each in self._tensors.items()}

    def add_path(self, path: Path, name: str | None) -> None:
        if not os.path.isdir(path):
            self._add_file(path, name, hint=self._names.find(path.stem))
            return
        files = [file for file in sorted(path.glob("*")) if file.is_file() and not file.name.startswith(".")]
        # A number in front of the name only keeps the files in order.
        names = [self._names.find(f.stem) or self._names.find(re.sub(r"^[0-9]+[-_ .]", "", f.stem)) for f in files]
        self._set_aside(
            repr(str(path)), [f.name for f, found in zip(files, names, strict=True) if not found], len(files)
        )
        for file, found in zip(files, names, strict=True):
            if found:
                self._add_file(file, found)

    def _add_file(self, path: Path, name: str | None, hint: str | None = None) -> None:
        where, content, suffix = repr(str(path)), read_bytes(path, self._limits), path.suffix.lower()
        if content.startswith((b"\x93NUMPY", b"PK\x03\x04")) or suffix in (".npy", ".npz"):
            loaded = load_numpy(content, self._limits, f"{where}: ")
            if isinstance(loaded, dict):
                self.add_arrays(where, loaded, name)
            else:
                self.add(where, Numbers(as_array(where, loaded)), name, hint)
            return
        if is_text(content, suffix):
            self._add_text(where, _decoded(where, content, self._limits), suffix in HEX_SUFFIXES, name, hint)
        else:
            self.add(where, Numbers(np.frombuffer(content, np.uint8), True), name, hint)

    def add_arrays(self, where: str, arrays: Mapping[str, Any], name: str | None) -> None:
        found = {key: self._names.find(re.sub(r"^arr_(?=[0-9]+$)", "output", str(key))) for key in arrays}
        if len(arrays) == 1 and (name or not any(found.values()) or "arr_0" in arrays):
            self.add(where, Numbers(as_array(where, *arrays.values())), name)
            return
        self._set_aside(where, [str(key) for key in arrays if not found[key]], len(arrays))
        for key, value in arrays.items():
            if found[key]:
                self.add(f"{where}[{key!r}]", Numbers(as_array(f"{where}[{key!r}]", value)), found[key])

    def _wanted(self, label: str | None, name: str | None, hint: str | None) -> list[Tensor]:
        names = [name] if name else [label] if label else [*filter(None, [hint]), *self._graph.outputs]
        return [self._tensors[each] for each in names]

    def _add_text(self, where: str, text: str, assume_hex: bool, name: str | None, hint: str | None) -> None:
        """What looks like an address may be a clock or a count, so the text is also read as plain runs of numbers."""

        def is_whole(label: str | None, size: int) -> bool:
            return any(size == each.nbytes for each in self._wanted(label, name, hint))

        def attempt(views: list[Run], rest: str) -> Dump | InvalidValueError:
            trial = copy(self)
            trial.dump = Dump(*map(copy, vars(self.dump).values()))
            try:
                trial._add_runs(where, views, rest, assume_hex, name, hint)
            except InvalidValueError as error:
                return error
            return trial.dump

        most = 2 * sum(max(each.nbytes, 4 * each.size) for each in self._tensors.values()) + 4096
        finder = ViewFinder(self._names.find, is_whole, most, assume_hex)
        views, rest = finder.split(text, _reserver(where, self._limits))
        result = attempt(views, rest)
        if finder.may_be_wrong and isinstance(plain := attempt([], "\n".join(plain_lines(text))), Dump):
            is_whole_dump = plain.partial.keys() <= self.dump.partial.keys()
            if is_whole_dump and (not isinstance(result, Dump) or self._is_nearer(plain, result)):
                result = plain
        if not isinstance(result, Dump):
            raise result
        self.dump = result

    def _is_nearer(self, one: Dump, other: Dump) -> bool:
        """A reading cannot win by leaving out a tensor that differs."""
        if self._expected is None or other.tensors.keys() - one.tensors.keys():
            return False
        for name, values in other.tensors.items():
            is_same = name not in other.partial and np.array_equal(values, one.tensors[name], equal_nan=True)
            if not is_same and (expected := self._expected(name)).shape == values.shape:
                ones, others = (distance(x.against(name, expected), expected, x.held(name)) for x in (one, other))
                return ones < others
        return len(one.tensors) > len(other.tensors)

    def _add_runs(
        self, where: str, views: list[Run], text: str, assume_hex: bool, name: str | None, hint: str | None
    ) -> None:
        def numbers(run: Run) -> Numbers:
            try:
                return run.parsed(assume_hex)
            except ValueError as error:
                raise InvalidValueError(f"{where}: {error}") from None

        def wanted(label: str | None) -> list[Tensor]:
            return self._wanted(label, name, hint)

        def is_finished(run: Run) -> bool:
            return any(len(run.tokens) == (each.nbytes if run.is_hex_log else each.size) for each in wanted(run.tensor))

        def is_complete(run: Run) -> bool:
            if run.numbers:
                return any(0 <= _surplus(each, run.numbers) < max(run.numbers.row, 1) for each in wanted(run.tensor))
            return is_finished(run) or any(len(run.tokens) == each.size for each in wanted(run.tensor))

        # A name that was only mentioned nearby counts if the length bears it out.
        views = [
            view
            if view.is_sure or (view.tensor not in self._graph.inputs and is_complete(view))
            else replace(view, tensor=None)
            for view in views
        ]
        found = views + find_runs(text, self._names.find, lambda each: self._tensors[each].size, is_finished)
        found.sort(key=lambda run: run.line)
        if not (runs := [run for run in found if run.tokens]):
            raise InvalidValueError(f"{where}: expected numbers, found none")
        named = [run for run in runs if run.tensor and (is_complete(run) or not run.is_about_size)]
        if name is not None and any(run.tensor == name for run in named):
            runs = [run for run in named if run.tensor == name]
        if name is None and named:
            assume_hex |= any(has_bare_hex(run.tokens) for run in named if not run.numbers)
            for run in named:
                self.add(f"{where}, line {run.line}", numbers(run), run.tensor)
            used = set(map(id, named))
            self._skipped(where, [run for run in found if id(run) not in used])
            return
        # Log lines may also interrupt the rows of one tensor.
        rows = Run("", None, [token for run in runs for token in run.bare])
        fitting = list(filter(is_complete, runs))
        # The commands around a view have numbers too.
        if any(run.numbers for run in runs):
            fitting = [run for run in fitting if run.numbers] or [
                run for run in fitting if len(run.tokens) > 2 or not run.tokens[0].startswith("0x")
            ]
        if len({tuple(run.tokens) for run in fitting}) > 1:
            raise InvalidValueError(
                f"{where}: expected one run of values, found {len(fitting)} different ones of the right length: "
                "keep one, or put its tensor's name in front of each"
            )
        chosen = fitting[0] if fitting else max([*runs, rows], key=_length)
        read = numbers(chosen)
        if sum(bool(run.numbers) or _length(run) > LONGEST_SHAPE for run in runs) > 1 or chosen is rows:
            read = replace(read, doubt="the text has other runs of numbers, so these may not be the first values")
        elif name and chosen.tensor not in (None, name):
            read = replace(read, doubt=f"its label names {chosen.tensor!r}")
        self.add(where, read, name, hint)
        self._skipped(
            where, [run for run in found if run.tokens != chosen.tokens and not (chosen is rows and run.bare)]
        )

    def _skipped(self, where: str, runs: list[Run]) -> None:
        unread = {run.tensor: run.line for run in reversed(runs) if run.tensor and run.tensor not in self.dump.tensors}
        for tensor, line in reversed(unread.items()):
            self.dump.remarks.append(f"{where}, line {line}: names tensor {tensor!r}, which was not compared")
        if long := [run for run in runs if len(run.tokens) > 4 and not run.tensor]:
            self.dump.remarks.append(f"{where}: left out {len(long)} run(s) of numbers that name no tensor")

    def _set_aside(self, where: str, unknown: list[str], total: int) -> None:
        if len(unknown) == total:
            raise InvalidValueError(
                f"{where}: expected entries named after tensors, such as {self._graph.outputs[0]!r} or "
                f"'#{len(self._tensors) - 1}', found {unknown[:3] or 'none'}"
            )
        if unknown:
            self.dump.remarks.append(
                f"{where}: left out {len(unknown)} of {total} entries that name no tensor, such as {unknown[0]!r}"
            )

    def add(self, where: str, numbers: Numbers, name: str | None, hint: str | None = None) -> None:
        if not name and len(self._graph.outputs) == 1 and self._graph.outputs[0] in dict(self._graph.padded):
            name = self._graph.outputs[0]  # its length cannot tell
        if name and (axis := dict(self._graph.padded).get(name)) is not None:
            numbers = filled_up(self._tensors[name], axis, numbers)
        start, names = 0, [name] if name else self._by_length(where, numbers, hint)
        for each in names:
            tensor, part = self._tensors[each], numbers
            if len(names) > 1:
                span = slice(start, start := start + expected_count(tensor, numbers))
                slack, held = (None if x is None else x[span] for x in (numbers.slack, numbers.held))
                values = numbers.values.reshape(-1)[span]
                part = replace(numbers, values=values, slack=slack, held=held, words=None, rivals=())
            self._keep(where, each, self._nearest(where, tensor, part))

    def _nearest(self, where: str, tensor: Tensor, numbers: Numbers) -> Placed:
        if self._samples > 1 and numbers.values.size * self._samples == expected_count(tensor, numbers):
            numbers = replace(numbers, doubt=f"that is one sample, and the input has {self._samples}")
        readings, errors = [], []
        for each in (numbers, *numbers.rivals):
            try:
                readings.append(placed(where, tensor, reading_for(tensor, each)))
            except InvalidValueError as error:
                errors.append(error)
        if not readings:
            raise errors[0]
        if self._expected is None or (len(readings) == 1 and readings[0].held.all()):
            return readings[0]
        if (expected := self._expected(tensor.name)).shape != tensor.shape:  # the data decided a length
            return readings[0]
        nearest = min(readings, key=lambda reading: distance(reading.values, expected, reading.held))
        if nearest is not readings[0]:
            nearest.remarks[0] += ": its form leaves that open, but this is nearer to the model's values"
        if not nearest.held.all():
            check_none_lost(where, tensor, nearest, expected)
        return nearest

    def _keep(self, where: str, name: str, reading: Placed) -> None:
        dump, values, held = self.dump, reading.values, reading.held
        dump.remarks += (line for remark in reading.remarks if (line := f"{where}: {remark}") not in dump.remarks)
        if name in dump.tensors:
            both = held & dump.held(name)
            if not np.array_equal(dump.tensors[name][both], values[both], equal_nan=True):
                raise InvalidValueError(f"{where}: expected tensor {name!r} once, found it again with other values")
            values, held = np.where(held, values, dump.tensors[name]), held | dump.held(name)
        dump.tensors[name] = values
        dump.partial.pop(name, None)
        if not held.all():
            dump.partial[name] = held
        if reading.slack is not None:
            dump.slack[name] = reading.slack

    def _by_length(self, where: str, numbers: Numbers, hint: str | None) -> list[str]:
        """Which tensor, or which outputs one after another, an unlabelled dump holds."""
        count, outputs = numbers.values.size, list(dict.fromkeys(self._graph.outputs))
        surplus = {name: _surplus(x, numbers) for name, x in self._tensors.items() if name not in self._graph.inputs}
        output_size = sum(expected_count(self._tensors[name], numbers) for name in outputs)
        # A view of memory may fill up its last word, or its last row.
        word = numbers.row // numbers.words.row if numbers.words else 1
        for spare in (1, word, max(numbers.row, 1)):
            fitting = [name for name, extra in surplus.items() if 0 <= extra < spare]
            if hint in fitting:
                return [hint]
            if 0 <= count - output_size < spare or (len(outputs) == 1 and outputs[0] in fitting):
                return outputs
            fitting = [name for name in fitting if name in outputs] or fitting
            if len(fitting) == 1:
                self.dump.remarks.append(f"{where}: taken to be tensor {fitting[0]!r}, the only one of its length")
                return fitting
            if fitting:
                positions = ", ".join(f"#{self._graph.traced.index(name)}" for name in fitting[:8])
                raise InvalidValueError(
                    f"{where}: found {count} values, which fit several tensors ({positions}), while the model's "
                    f"output has {output_size}: say which with --tensor"
                )
        longer = [name for name, extra in surplus.items() if extra < 0]
        if hint:
            return [hint]
        if len(outputs) == 1 and any(not _surplus(self._tensors[outputs[0]], each) for each in numbers.rivals):
            return outputs
        if len(surplus) == 1 or (len(longer) == 1 and longer[0] in outputs):
            return longer or outputs[:1]
        if numbers.row or surplus.get(outputs[0], 0) < 0:
            tensor = self._tensors[outputs[0]]
            raise wrong_length(where, tensor, numbers, "if that is a part of a tensor or more, say which with --tensor")
        return outputs[:1]
