"""What lowering knows about the tensors of an ONNX graph.

Every node is first lowered as written, in float where the file says so. Beside a float tensor we keep how to get its
quantized form without the floats. `QuantizeLinear` takes that road where it can, and the builder drops the float nodes
that nothing reads.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic.profile import Fidelity
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, Array, DType, every_value
from qconv.frontend.builder import Builder
from qconv.graph.ops.base import Op
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Reshape
from qconv.graph.quantized import dequantize, quantize, tabulated
from qconv.graph.source import SourceGraph, SourceNode
from qconv.graph.tensor import Quantization, Shape, Tensor
from qconv.reference import run_op

_LONGEST_SHORTCUT = 50
_INT8_REMARK = (
    "This is a QDQ model with int8 activations. By default on x86, ONNX Runtime leaves much of such a model in float, "
    "which no profile matches. The session option session.qdqisint8allowed=1 makes it all integer."
)


class _Scaled:
    """The scale is a float32, so that arithmetic on it rounds as the runtime's does."""

    quantization: Quantization

    @property
    def scale(self) -> np.float32:
        return self.quantization.scales[0]

    @property
    def zero_point(self) -> int:
        return self.quantization.zero_point


@dataclass(frozen=True, eq=False)
class Quantized(_Scaled):
    """Real values, held as integers."""

    codes: Tensor
    quantization: Quantization
    grouped: bool = True
    """Whether the runtime's optimizer, too, sees the integers behind the floats."""
    step: "Pending | None" = None
    """What made `codes`, if the file has no name for them yet."""

    @property
    def is_activation(self) -> bool:
        """Whether the integer operators take it: bytes with one scale."""
        return self.codes.dtype in BYTE_TYPES and self.quantization.per_tensor

    @property
    def dequantize(self) -> Map:
        return Map(dequantize, quantization=self.quantization)


@dataclass(frozen=True, eq=False)
class Encoding(_Scaled):
    """What a result is quantized to."""

    quantization: Quantization
    dtype: DType

    @property
    def quantize(self) -> Map:
        return Map(quantize, quantization=self.quantization, dtype=self.dtype, rounding="half-even")

    def codes(self, real: ArrayLike) -> Array:
        return run_op(self.quantize, np.asarray(real, np.float32))


Shortcut: TypeAlias = Callable[[Encoding, bool], "Pending | Tensor | None"]
"""Gives a float result in quantized form, if it can. The flag says whether the runtime would fuse the two."""


@dataclass(frozen=True, eq=False)
class Pending:
    """A node whose output has no name yet."""

    op: Op
    inputs: Sequence[Tensor]
    fidelity: Fidelity | None = None
    quantization: Quantization | None = None
    shortcut: Shortcut | None = None
    origin: SourceNode | None = None


@dataclass(frozen=True, eq=False)
class _Table:
    """A tensor as a function of one tensor of bytes."""

    codes: Tensor
    values: Array
    fidelity: Fidelity | None
    origin: SourceNode | None


Outcome: TypeAlias = Pending | Tensor | Quantized | Array


class Tensors:
    def __init__(self, source: SourceGraph, builder: Builder) -> None:
        self.builder, self.profile, self.rules = builder, builder.profile, builder.profile.onnx
        self.opset = source.opset
        self.node = SourceNode("", "", (), ())
        self.channels_last: set[str] = set()
        """The images that the runtime holds channels-last, which changes the order of some of its arithmetic."""
        self._source = source
        self._coded: dict[str, Quantized] = {}
        self._dequantized: set[str] = set()
        self._tables: dict[str, _Table] = {}
        self._shortcuts: dict[str, tuple[Shortcut, SourceNode]] = {}
        self._quantized: dict[object, Tensor] = {}
        self._depth = 0
        self._readers = _distinct_readers(source)
        self._writers = {name: node for node in source.nodes for name in node.outputs}

    def tensor(self, name: str) -> Tensor:
        """Constants are made on first use, so that fused weights never exist as floats."""
        if name in self.builder.tensors:
            return self.builder.tensors[name]
        if coded := self._coded.get(name):
            return self.builder.emit(coded.dequantize, [coded.codes], name)
        data = self._source.tensors[name].data
        assert data is not None
        return self.builder.constant(data, name)

    def shape(self, name: str) -> Shape:
        return (self._coded[name].codes if name in self._coded else self.tensor(name)).shape

    def stored_floats(self, name: str) -> Array | None:
        """A float32 constant as the runtime sees it: it folds nothing that comes from a dequantization."""
        return None if name in self._dequantized or (x := self.tensor(name)).dtype != FLOAT32 else x.data

    def coded(self, name: str) -> Quantized | None:
        return self._coded.get(name)

    def is_tabulated(self, x: Tensor) -> bool:
        return self._table(x) is not None

    def has_shortcut(self, x: Tensor) -> bool:
        return x.name in self._shortcuts

    def writer(self, name: str) -> SourceNode | None:
        return self._writers.get(name)

    def readers(self, name: str) -> list[SourceNode | None]:
        """The nodes that read a tensor, and None if it is an output of the model."""
        return self._readers.get(name, [])

    def define(self, value: Outcome, name: str) -> None:
        """Give a tensor of the file its value."""
        if isinstance(value, Quantized) or not self._dequantized.isdisjoint(self.node.inputs):
            self._dequantized.add(name)
        if isinstance(value, Quantized) and value.codes.data is not None:
            value.dequantize.result(value.codes)
            self._coded[name] = value
        else:
            self.emit(value, name)

    def emit(self, value: Outcome, name: str | None = None) -> Tensor:
        if isinstance(value, np.ndarray):
            return self.builder.constant(value, name)
        if isinstance(value, Quantized):
            tensor = self.builder.emit(value.dequantize, [value.codes], name)
            self._coded[tensor.name] = value
            return tensor
        if isinstance(value, Tensor):
            if name is None:
                return value
            value = Pending(Reshape(value.shape), [value], quantization=value.quantization)
        with self.builder.at(value.origin) if value.origin else nullcontext():
            tensor = self.builder.emit(value.op, value.inputs, name, value.quantization, value.fidelity)
        if value.shortcut:
            self._shortcuts[tensor.name] = (value.shortcut, self.node)
        self._tabulate(value, tensor)
        return tensor

    def quantize(self, x: Tensor, target: Encoding, grouped: bool) -> Pending | Tensor:
        """`x` quantized, in integers all the way if there is such a road."""
        simple = target.dtype in BYTE_TYPES and target.quantization.per_tensor and 0 < target.scale < np.inf
        if x.data is None and simple:
            found = self._by_shortcut(x, target, grouped) or self._by_table(x, target)
            if found:
                return replace(found, quantization=target.quantization) if isinstance(found, Pending) else found
        return Pending(
            target.quantize, [x], quantization=target.quantization, origin=self.node if self._depth else None
        )

    def quantized(self, x: Tensor, target: Encoding, grouped: bool) -> Tensor:
        """`quantize` for the operands of a shortcut, which other shortcuts may share."""
        key = (x.name, float(target.scale), target.zero_point, target.dtype, grouped)
        if key not in self._quantized:
            self._quantized[key] = self.emit(self.quantize(x, target, grouped))
        return self._quantized[key]

    def fusion(self, operands: Sequence[Quantized | None], fuse: Callable[[Encoding], Pending | None]) -> Shortcut:
        """The shortcut of an operator that the runtime replaces by an integer one, if these activations suit it."""

        def shortcut(target: Encoding, grouped: bool) -> Pending | None:
            suited = all(x and x.grouped and x.is_activation and x.codes.dtype == target.dtype for x in operands)
            step = fuse(target) if suited and grouped and self.rules.optimizes else None
            if step and target.dtype.kind == "i":
                self.note_int8_group()
            return step

        return shortcut

    def note_int8_group(self) -> None:
        if self.rules.int8_groups_need_option and self.profile.family == "onnx":
            self.builder.remarks.append(_INT8_REMARK)

    def _by_shortcut(self, x: Tensor, target: Encoding, grouped: bool) -> Pending | Tensor | None:
        if x.name not in self._shortcuts or self._depth >= _LONGEST_SHORTCUT:
            return None
        shortcut, origin = self._shortcuts[x.name]
        self._depth += 1
        with self.builder.at(origin):
            found = shortcut(target, grouped and len(self.readers(x.name)) <= 1)
        self._depth -= 1
        return replace(found, origin=found.origin or origin) if isinstance(found, Pending) else found

    def _by_table(self, x: Tensor, target: Encoding) -> Pending | Tensor | None:
        if not (table := self._table(x)):
            return None
        codes = target.codes(table.values)
        if codes.dtype == table.codes.dtype and np.array_equal(codes, every_value(codes.dtype)):
            coded = self._coded.get(x.name)
            return coded.step if coded and coded.step else table.codes
        return Pending(Map(tabulated, table=codes), [table.codes], table.fidelity, origin=table.origin or self.node)

    def _table(self, x: Tensor) -> _Table | None:
        if (coded := self._coded.get(x.name)) and coded.is_activation:
            return _Table(coded.codes, run_op(coded.dequantize, every_value(coded.codes.dtype)), None, None)
        return self._tables.get(x.name)

    def _tabulate(self, step: Pending, output: Tensor) -> None:
        if output.data is not None or not isinstance(step.op, Map) or not step.op.is_uniform(*step.inputs):
            return
        operands, tables = [], []
        for x in step.inputs:
            if x.data is not None and x.size == 1:
                operands.append(x.data.reshape(()))
            elif (table := self._table(x)) and table.codes.shape == output.shape:
                operands.append(table.values)
                tables.append(table)
            else:
                return
        if len({table.codes.name for table in tables}) == 1:
            marks = {step.fidelity, *(table.fidelity for table in tables)}
            fidelity: Fidelity | None = "inexact" if "inexact" in marks else next(filter(None, marks), None)
            self._tables[output.name] = _Table(tables[0].codes, run_op(step.op, *operands), fidelity, self.node)


def _distinct_readers(source: SourceGraph) -> dict[str, list[SourceNode | None]]:
    """The readers of each tensor once the runtime has merged equal quantizations and folded known shapes."""
    shapes = [source.tensors[name].shape for name in source.inputs]
    static = all(shape is not None and all(isinstance(size, int) for size in shape) for shape in shapes)
    readers: dict[str, dict[object, SourceNode | None]] = defaultdict(dict, {n: {None: None} for n in source.outputs})
    for node in source.nodes:
        for name in () if static and node.kind == "Shape" else node.inputs:
            readers[name][node.inputs if node.kind == "QuantizeLinear" else node] = node
    return {name: list(found.values()) for name, found in readers.items()}
