"""What lowering knows about the tensors of an ONNX graph.

Beside a float tensor it keeps the codes that it was dequantized from, or its value for each byte of one tensor of
codes. Readers take those where they can, and the builder drops the float nodes that nothing reads.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from qconv.arithmetic.profile import Fidelity, weakest
from qconv.arithmetic.types import FLOAT32, Array, DType, every_value
from qconv.frontend.builder import Builder
from qconv.frontend.onnx.encoding import Encoding, Quantized
from qconv.frontend.onnx.passes.graph import DEQUANTIZE, Annotated, Survey, is_hidden
from qconv.graph.ops.base import Op
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Reshape
from qconv.graph.quantized import tabulated
from qconv.graph.source import SourceNode
from qconv.graph.tensor import Quantization, Shape, Tensor
from qconv.reference import run_op


@dataclass(frozen=True, eq=False)
class Pending:
    """A node whose output has no name yet."""

    op: Op
    inputs: Sequence[Tensor]
    fidelity: Fidelity | None = None
    quantization: Quantization | None = None
    origin: SourceNode | None = None
    """The node of the file that it stands for, if that is not the one being lowered."""


@dataclass(frozen=True, eq=False)
class _Table:
    """A tensor as a function of one tensor of bytes."""

    codes: Tensor
    values: Array
    fidelity: Fidelity | None
    origin: SourceNode | None


Outcome: TypeAlias = Pending | Tensor | Quantized | Array
"""What lowering may give for an output of a node."""
Layouts: TypeAlias = Mapping[str, tuple[int, ...]]


class Tensors:
    def __init__(
        self, survey: Survey, builder: Builder, layouts: Callable[[], Layouts] = dict, for_shapes: bool = False
    ) -> None:
        """If it is only `for_shapes`, lowering may skip what would not change them."""
        self.survey, self.builder, self.layouts, self.for_shapes = survey, builder, layouts, for_shapes
        self._hidden: dict[str, Tensor] = {}
        self._unnamed: dict[str, Pending] = {}
        self._quantized: dict[str, Quantized] = {}
        self._after_dequantization: set[str] = set()
        self._tables: dict[str, _Table] = {}

    def tensor(self, name: str) -> Tensor:
        """Constants are made on first use, so that fused weights never exist as floats."""
        if known := self.builder.tensors.get(name) or self._hidden.get(name):
            return known
        if quantized := self._quantized.get(name):
            return self.emit(quantized, name)
        data = self.survey.stored(name)
        assert data is not None
        return self.builder.constant(data, name)

    def has(self, name: str) -> bool:
        return name in self.builder.tensors or name in self._hidden or name in self._quantized

    def quantized(self, name: str) -> Quantized | None:
        return self._quantized.get(name)

    def writer(self, name: str) -> SourceNode | None:
        return self.survey.writers.get(name)

    def shape(self, name: str) -> Shape:
        return self._codes_or_values(name).shape

    def dtype(self, name: str) -> DType:
        return FLOAT32 if name in self._quantized else self.tensor(name).dtype

    def is_constant(self, name: str) -> bool:
        return self._codes_or_values(name).data is not None

    def stored_floats(self, name: str) -> Array | None:
        """A float32 constant as the runtime sees it: it folds nothing that comes from a dequantization."""
        varies = name in self._after_dequantization or name in self.survey.source.defaults
        return None if varies or (x := self.tensor(name)).dtype != FLOAT32 else x.data

    def define(self, name: str, outcome: Outcome, writer: Annotated) -> None:
        """Give a tensor of the source graph its value."""
        if (
            isinstance(outcome, Quantized)
            or writer.kind in DEQUANTIZE
            or not self._after_dequantization.isdisjoint(writer.inputs)
        ):
            self._after_dequantization.add(name)
        if isinstance(outcome, Pending) and writer.encoding:
            outcome = replace(outcome, quantization=writer.encoding.quantization)
        if is_hidden(name):
            self._hidden[name] = self.emit(outcome)
        elif isinstance(outcome, Quantized) and outcome.codes.data is not None:
            outcome.dequantize.result(outcome.codes)
            self._quantized[name] = outcome
        else:
            self.emit(outcome, name)

    def emit(self, outcome: Outcome, name: str | None = None) -> Tensor:
        if isinstance(outcome, np.ndarray):
            self.builder.budget.spend(outcome.nbytes)
            return self.builder.constant(outcome, name)
        if isinstance(outcome, Quantized):
            tensor = self.builder.emit(outcome.dequantize, [outcome.codes], name)
            self._quantized[tensor.name] = outcome
            return tensor
        if isinstance(outcome, Tensor):
            if name is None:
                return outcome
            outcome = Pending(Reshape(outcome.shape), [outcome], quantization=outcome.quantization)
        origin = outcome.origin or self.builder.origin
        tensor = self.builder.emit(outcome.op, outcome.inputs, name, outcome.quantization, outcome.fidelity, origin)
        if name is None:
            self._unnamed[tensor.name] = replace(outcome, origin=origin)
        self._tabulate(outcome, tensor)
        return tensor

    def quantize(self, x: Tensor, encoding: Encoding) -> Pending | Tensor:
        """`x` quantized, without floats if the codes exist already or a table gives them."""
        if (quantized := self._quantized.get(x.name)) and quantized.fused:
            return self._for_naming(quantized.codes, encoding)
        if x.data is not None or not encoding.is_activation or not (table := self._table(x)):
            return Pending(encoding.quantize, [x], quantization=encoding.quantization)
        codes = encoding.codes(table.values)
        if codes.dtype == table.codes.dtype and np.array_equal(codes, every_value(codes.dtype)):
            if quantized:
                return self._for_naming(table.codes, encoding)
            # The same codes, but they may stand for other numbers, as after a product with a constant.
            return Pending(Reshape(table.codes.shape), [table.codes], quantization=encoding.quantization)
        return Pending(Map(tabulated, table=codes), [table.codes], table.fidelity, encoding.quantization, table.origin)

    def _for_naming(self, codes: Tensor, encoding: Encoding) -> Pending | Tensor:
        """The writer of codes that the file has no name for, so that it takes the name and no copy is made."""
        writer = self._unnamed.get(codes.name)
        return replace(writer, quantization=encoding.quantization) if writer else codes

    def _codes_or_values(self, name: str) -> Tensor:
        return self._quantized[name].codes if name in self._quantized else self.tensor(name)

    def _table(self, x: Tensor) -> _Table | None:
        if (quantized := self._quantized.get(x.name)) and quantized.is_activation:
            values = run_op(quantized.dequantize, every_value(quantized.codes.dtype))
            return _Table(quantized.codes, values, None, None)
        return self._tables.get(x.name)

    def _tabulate(self, node: Pending, output: Tensor) -> None:
        if output.data is not None or not isinstance(node.op, Map):
            return
        operands, tables = [], []
        for x in node.inputs:
            if x.data is not None and x.size == 1:
                operands.append(x.data.reshape(()))
            elif (table := self._table(x)) and table.codes.shape == output.shape:
                operands.append(table.values)
                tables.append(table)
            else:
                return
        if len({table.codes.name for table in tables}) == 1 and node.op.is_uniform(*node.inputs):
            fidelity = self.builder.mark(weakest(node.fidelity, *(table.fidelity for table in tables)), node.inputs)
            values = run_op(node.op, *operands)
            self._tables[output.name] = _Table(tables[0].codes, values, fidelity, self.builder.origin)
