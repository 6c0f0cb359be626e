"""Finds the computed tensors that a model quantizes, in a file of any format, and where each scale comes from."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qconv.analysis.accuracy import operators
from qconv.analysis.accuracy.grid import Grid
from qconv.analysis.accuracy.operators import plain
from qconv.arithmetic.types import FLOAT32, UINT8, Array, code_range, type_range
from qconv.graph.lowered import Graph
from qconv.graph.source import SourceGraph, SourceNode

INPUT = "input"
_QUANTIZE_AT_RUN_TIME = ("dynamicquantizelinear", "dynamicquantizematmul", "dynamicquantizelstm")
_MAY_BE_HYBRID = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")


@dataclass(frozen=True, eq=False)
class Activation:
    name: str
    """Of the codes or, where a QuantizeLinear makes those, of the floats that it reads."""
    traced: str
    """What a trace holds of it: the codes, or the floats that are quantized at run time."""
    position: int
    operator: str
    grid: Grid
    is_dynamic: bool
    is_branch: bool
    """Whether the values also go elsewhere without this quantization."""
    behind: tuple[str, ...]
    """The nearest quantized tensors that it is computed from."""
    through: frozenset[str]
    """The operators on the way from those."""
    readers: frozenset[str]
    """The operators that come next."""
    scale_from: str | None = None
    is_rounded_again: bool = False
    """Whether it holds new values on the inherited scale, as an average does."""

    def grid_for(self, x: Array) -> Grid:
        return self.grid.covering(x.min(initial=0), x.max(initial=0)) if self.is_dynamic else self.grid

    def rounded(self, x: Array) -> Array:
        return self.grid_for(x).rounded(x)

    def codes(self, traced: Array) -> Array:
        return self.grid_for(traced).codes(traced) if self.is_dynamic else traced

    def real(self, traced: Array) -> Array:
        return self.rounded(traced) if self.is_dynamic else self.grid.real(traced)


class _Past(NamedTuple):
    behind: tuple[str, ...] = ()
    through: frozenset[str] = frozenset()


def activations_of(source: SourceGraph, graph: Graph) -> dict[str, Activation]:
    """By name, in the file's order."""
    return _Search(source, graph).found


def averages_of(x: Activation, activations: Mapping[str, Activation]) -> list[Activation]:
    """Those that are rounded on this tensor's scale."""
    return [y for y in activations.values() if y.scale_from == x.name and y.is_rounded_again]


class _Search:
    def __init__(self, source: SourceGraph, graph: Graph) -> None:
        self._source, self._graph = source, graph
        self._positions = {name: position for position, name in enumerate(graph.traced)}
        self._writers = {name: node for node in source.nodes for name in node.outputs}
        self._readers: dict[str, list[SourceNode]] = defaultdict(list)
        for node in source.nodes:
            for name in () if plain(node.kind) in operators.READ_ONLY_SHAPES else dict.fromkeys(node.inputs):
                self._readers[name].append(node)
        self._pasts = {name: _Past(through=frozenset({INPUT})) for name in source.inputs}
        self.found: dict[str, Activation] = {}
        for name in source.inputs:
            self._add_static(name, None)
        for node in source.nodes:
            self._visit(node)

    def _visit(self, node: SourceNode) -> None:
        pasts = [self._pasts[name] for name in node.inputs if name in self._pasts]
        if not pasts or plain(node.kind) in operators.READ_ONLY_SHAPES:
            return
        if floats := self._quantized_at_run_time(node):
            if floats not in self.found:
                grid = Grid.of(1, 0, *type_range(UINT8))
                self._add(floats, floats, self._pasts[floats], grid, is_dynamic=True, is_branch=True)
            pasts = [_Past((floats,))]
        behind = tuple(dict.fromkeys(name for past in pasts for name in past.behind))
        through = frozenset({plain(node.kind)}).union(*(past.through for past in pasts))
        for name in filter(None, node.outputs):
            self._pasts[name] = _Past(behind, through)
            self._add_static(name, node)

    def _quantized_at_run_time(self, node: SourceNode) -> str | None:
        name, tensors = node.inputs[2 if node.kind == "TRANSPOSE_CONV" else 0], self._source.tensors
        if name not in self._pasts or name not in self._positions or self._graph.tensors[name].dtype != FLOAT32:
            return None
        is_hybrid = node.kind in _MAY_BE_HYBRID and tensors[node.inputs[1]].dtype.kind != "f"
        return name if is_hybrid or plain(node.kind) in _QUANTIZE_AT_RUN_TIME else None

    def _add_static(self, codes: str, writer: SourceNode | None) -> None:
        if codes not in self._positions or not (grid := self._grid(codes, writer)):
            return
        name, is_branch = codes, False
        if writer and plain(writer.kind) == "quantize":
            floats = writer.inputs[0]
            is_branch = len(self._readers[floats]) + (floats in self._source.outputs) > 1
            is_requantized = floats in self._writers and plain(self._writers[floats].kind) == "dequantize"
            if self._source.family == "onnx" and floats not in self.found and not is_requantized:
                name = floats
        self._add(name, codes, self._pasts[codes], grid, is_dynamic=False, is_branch=is_branch)
        self._pasts[codes] = _Past((name,))

    def _add(self, name: str, traced: str, past: _Past, grid: Grid, *, is_dynamic: bool, is_branch: bool) -> None:
        operator = self._writers[name].kind if name in self._writers else INPUT
        readers = frozenset(self._next_operators(traced))
        found = Activation(name, traced, self._positions[traced], operator, grid, is_dynamic, is_branch, *past, readers)
        self.found[name] = self._with_source_of_scale(found)

    def _with_source_of_scale(self, x: Activation) -> Activation:
        before = [self.found[name] for name in x.behind]
        if x.is_dynamic or not before or any(y.is_dynamic or y.grid.range != x.grid.range for y in before):
            return x
        sources = list(dict.fromkeys(y.scale_from or y.name for y in before))
        if x.through <= operators.SELECT_VALUES:
            return replace(x, scale_from=sources[0])
        if x.through <= operators.SELECT_VALUES | operators.AVERAGE_VALUES and not any(map(self._is_joined, before)):
            return replace(x, scale_from=sources[0], is_rounded_again=True)
        return x

    def _is_joined(self, x: Activation) -> bool:
        """Whether it holds the values of several tensors, so that its scale is no single one's."""
        return bool(x.scale_from) and (len(x.behind) > 1 or self._is_joined(self.found[x.behind[0]]))

    def _next_operators(self, name: str) -> Iterator[str]:
        for node in self._readers[name]:
            if (kind := plain(node.kind)) in operators.CONVERTERS:
                yield from self._next_operators(node.outputs[0])
            else:
                yield kind

    def _grid(self, name: str, writer: SourceNode | None) -> Grid | None:
        tensor = self._graph.tensors[name]
        if tensor.dtype.kind not in "iu" or tensor.dtype.itemsize > 2 or not tensor.size:
            return None
        lowest, highest = code_range(tensor.dtype, writer.attributes.get("bits") if writer else None)
        if found := tensor.quantization:
            usable = found.per_tensor and 0 < found.scale < np.inf
            return Grid.of(found.scale, found.zero_point, lowest, highest) if usable else None
        # In an ONNX file the scale is an operand, which follows the codes.
        stated = [writer.inputs[1:3]] if writer and plain(writer.kind) == "quantize" else []
        for node in self._readers[name]:
            if plain(node.kind) == "dequantize" or "QLinear" in node.kind or node.kind.endswith("QGemm"):
                stated.append(node.inputs[node.inputs.index(name) + 1 :][:2])
        for names in stated:
            values = [x.data if (x := self._source.tensors.get(each)) else None for each in names if each]
            if values and all(x is not None and x.size == 1 for x in values):
                scale, zero_point, *_ = (*(x.item() for x in values if x is not None), 0)
                return Grid.of(scale, zero_point, lowest, highest) if 0 < scale < np.inf else None
        return None
