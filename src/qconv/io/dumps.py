"""Reads the tensors that a device produced, however they were saved, and fits them to a model."""

import json
import os
import re
from collections.abc import Mapping, Sequence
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
from qconv.io.dump_values import expected_count, filled_up, fitted
from qconv.io.files import load_numpy
from qconv.io.serial_log import Numbers, Run, find_runs, has_bare_hex, parse_numbers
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
) -> Dump:
    """With `samples`, each tensor is a stack of that many. `tensor` names what an unlabelled dump holds."""
    reader = _Reader(graph, limits or Limits(), () if samples is None else (samples,))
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
    limits.check("arena_bytes", _BYTES_PER_CHARACTER * len(content), f"{where}: bytes to read this much text")
    return content.decode(json.detect_encoding(content), errors="replace")


def hex_samples(content: bytes, sample: Tensor, limits: Limits) -> Array:
    """The values in a file of hex text, flat. They make up one `sample` or several."""
    text = _decoded("hex text", content, limits)
    runs = find_runs(text, lambda name: None, lambda name: 0, lambda run: False)
    # An address may stand in front of a row, but words may not.
    tokens = [token for run in runs for token in (run.tokens if _ADDRESS.fullmatch(run.label) else run.bare)]
    try:
        numbers = parse_numbers(tokens, assume_hex=True)
    except ValueError as error:
        raise InvalidValueError(str(error)) from None
    count = max(numbers.values.size // max(sample.nbytes if _are_bytes(tokens) else sample.size, 1), 1)
    return fitted("hex text", replace(sample, shape=(count * sample.size,)), numbers)


def _are_bytes(tokens: list[str]) -> bool:
    return all(len(token.lower().removeprefix("0x")) <= 2 or len(token) > 10 for token in tokens)


class _Reader:
    def __init__(self, graph: Graph, limits: Limits, stack: Shape) -> None:
        self.dump, self._limits = Dump(), limits
        self._graph, self._names = graph, LooseNames(graph)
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

    def _add_text(self, where: str, text: str, assume_hex: bool, name: str | None, hint: str | None) -> None:
        def numbers(tokens: list[str]) -> Numbers:
            try:
                return parse_numbers(tokens, assume_hex)
            except ValueError as error:
                raise InvalidValueError(f"{where}: {error}") from None

        def is_complete(run: Run) -> bool:
            wanted = [name] if name else [run.tensor] if run.tensor else [*filter(None, [hint]), *self._graph.outputs]
            return any(len(run.tokens) == self._tensors[each].size for each in wanted)

        found = find_runs(text, self._names.find, lambda each: self._tensors[each].size, is_complete)
        if not (runs := [run for run in found if run.tokens]):
            raise InvalidValueError(f"{where}: expected numbers, found none")
        named = [run for run in runs if run.tensor and (is_complete(run) or not run.is_about_size)]
        if name is not None and any(run.tensor == name for run in named):
            runs = [run for run in named if run.tensor == name]
        if name is None and named:
            assume_hex |= any(has_bare_hex(run.tokens) for run in named)
            for run in named:
                self.add(f"{where}, line {run.line}", numbers(run.tokens), run.tensor)
            used = set(map(id, named))
            self._skipped(where, [run for run in found if id(run) not in used])
            return
        # Log lines may also interrupt the rows of one tensor.
        rows = Run("", None, [token for run in runs for token in run.bare])
        fitting = list(filter(is_complete, runs))
        if len({tuple(run.tokens) for run in fitting}) > 1:
            raise InvalidValueError(
                f"{where}: expected one run of values, found {len(fitting)} different ones of the right length: "
                "keep one, or put its tensor's name in front of each"
            )
        chosen = fitting[0] if fitting else max([rows, *runs], key=lambda run: len(run.tokens))
        self.add(where, numbers(chosen.tokens), name, hint)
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
        if numbers.note:
            self.dump.remarks.append(f"{where}: {numbers.note}")
        start, names = 0, [name] if name else self._by_length(where, numbers, hint)
        for each in names:
            tensor, part = self._tensors[each], numbers
            if len(names) > 1:
                span = slice(start, start := start + expected_count(tensor, numbers))
                slack = None if numbers.slack is None else numbers.slack[span]
                part = replace(numbers, values=numbers.values.reshape(-1)[span], slack=slack)
            values = fitted(where, tensor, part)
            if not np.array_equal(self.dump.tensors.setdefault(each, values), values, equal_nan=True):
                raise InvalidValueError(f"{where}: expected tensor {each!r} once, found it again with other values")
            if part.slack is not None and tensor.dtype.kind == "f":
                self.dump.slack[each] = part.slack.reshape(tensor.shape)

    def _by_length(self, where: str, numbers: Numbers, hint: str | None) -> list[str]:
        """Which tensor, or which outputs one after another, an unlabelled dump holds."""
        count, outputs = numbers.values.size, list(dict.fromkeys(self._graph.outputs))
        sizes = {name: expected_count(tensor, numbers) for name, tensor in self._tensors.items()}
        fitting = [name for name, size in sizes.items() if size == count and name not in self._graph.inputs]
        if hint in fitting:
            return [hint]
        if sum(sizes[name] for name in outputs) == count:
            return outputs
        fitting = [name for name in fitting if name in outputs] or fitting
        if len(fitting) == 1:
            self.dump.remarks.append(f"{where}: taken to be tensor {fitting[0]!r}, the only one of its length")
            return fitting
        if fitting:
            positions = ", ".join(f"#{self._graph.traced.index(name)}" for name in fitting[:8])
            raise InvalidValueError(
                f"{where}: found {count} values, which fit several tensors ({positions}), while the model's output has "
                f"{sum(sizes[name] for name in outputs)}: say which with --tensor"
            )
        return [hint or outputs[0]]
