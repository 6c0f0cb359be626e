"""The supported operators, and what ONNX adds to the view of a node: attributes, scales and zero points."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from qconv.arithmetic.expr import Term, expect
from qconv.arithmetic.onnx_rules import OnnxRules
from qconv.arithmetic.profile import Fidelity, is_onnxruntime
from qconv.arithmetic.types import BYTE_TYPES, FLOAT_TYPES, INT64, Array, DType
from qconv.errors import InvalidTypeError, InvalidValueError
from qconv.frontend.compositions import Emit
from qconv.frontend.node import NodeView, Registry, positive_axis
from qconv.frontend.onnx.encoding import Encoding, Quantized
from qconv.frontend.onnx.passes.graph import MICROSOFT, Annotated, has_attribute
from qconv.frontend.onnx.tensors import Outcome, Pending, Tensors
from qconv.graph.ops.base import Op
from qconv.graph.ops.map import Map
from qconv.graph.source import SourceGraph, SourceNode
from qconv.graph.tensor import Quantization, Tensor

__all__ = ["MICROSOFT", "REGISTRY", "REWRITTEN", "OnnxNode", "has_attribute", "lowers", "lowers_rewritten", "required"]


def branches_of(node: SourceNode) -> list[SourceGraph]:
    return [value for value in node.attributes.values() if isinstance(value, SourceGraph)]


def _with_both_branches(nodes: Iterable[SourceNode]) -> Iterator[SourceNode]:
    for node in nodes:
        for branch in (branches := branches_of(node)):
            yield from _with_both_branches(branch.nodes)
            yield SourceNode("Identity", node.name, branch.outputs, node.outputs)
        yield replace(node, inputs=node.inputs[:1]) if branches else node


class _Registry(Registry):
    def shaping_inputs(self, source: SourceGraph) -> frozenset[str]:
        return super().shaping_inputs(replace(source, nodes=tuple(_with_both_branches(source.nodes))))


REGISTRY: Registry = _Registry()
lowers = REGISTRY.lowers
REWRITTEN = Registry()
"""The operators that only the optimizer writes."""
lowers_rewritten = REWRITTEN.lowers

_T = TypeVar("_T")


class OnnxNode(NodeView):
    origin: Annotated

    def __init__(self, origin: Annotated, tensors: Tensors) -> None:
        super().__init__(origin, tensors.builder)
        self.tensors, self.kind = tensors, origin.kind.removeprefix(MICROSOFT)
        self.opset = tensors.survey.source.opset

    @property
    def rules(self) -> OnnxRules:
        return self.profile.onnx

    def tensor(self, name: str) -> Tensor:
        return self.tensors.tensor(name)

    def real(self, index: int = 0) -> Tensor:
        expect(x := self.input(index), FLOAT_TYPES)
        return x

    def quantized(self, index: int = 0) -> Quantized | None:
        """The integers behind a float input, if it was dequantized."""
        return self.tensors.quantized(self.origin.inputs[index]) if self.has(index) else None

    def listed(self, index: int, attribute: str = "") -> list[int] | None:
        """A list of integers that is an input in newer opsets and an attribute in older ones."""
        return self.integers(index) if self.has(index) else self.attribute_list(attribute)

    def attribute(self, name: str, kind: type[_T], default: _T | None = None) -> _T:
        """Without a default, it is required."""
        value = self.origin.attributes.get(name)
        if not isinstance(value := default if value is None else value, kind):
            error = InvalidValueError if value is None else InvalidTypeError
            raise error(f"attribute {name}: expected {kind.__name__}, got {'nothing' if value is None else value!r}")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.attribute(name, int, default))

    def attribute_list(self, name: str) -> list[int] | None:
        value = self.origin.attributes.get(name)
        if value is not None and not (isinstance(value, np.ndarray) and value.dtype == INT64 and value.ndim == 1):
            raise InvalidTypeError(f"attribute {name}: expected a list of integers, got {value!r}")
        return None if value is None else value.tolist()

    def choice(self, name: str, *choices: str) -> str:
        """The first choice is the default."""
        if (value := self.attribute(name, str, choices[0]) or choices[0]) not in choices:
            raise InvalidValueError(f"attribute {name}: expected one of {list(choices)}, got {value!r}")
        return value

    def axis(self, rank: int, default: int | None = None) -> int:
        return positive_axis(self.attribute("axis", int, default), rank)

    def quantization(self, index: int, dtype: DType, axis: int | None = None) -> Quantization:
        """The scale at `index` and the zero point after it. With an `axis`, they may be vectors."""
        self.real(index)
        if self.has(index + 1):
            expect(self.input(index + 1), (dtype,))
        read = self.scalar if axis is None else self.vector
        with np.errstate(over="ignore"):
            return Quantization.of(read(index), read(index + 1) if self.has(index + 1) else 0, axis or 0)

    def vector(self, index: int) -> Array:
        """It may have further axes of size 1 in front."""
        if (x := self.input(index)).size == 0 or x.size != (1, *x.shape)[-1]:
            raise InvalidValueError(f"{x.name!r}: expected one value or a vector, got shape {x.shape}")
        return self.array(index).reshape(-1)

    def operand(self, index: int, axis: int | None = None) -> Quantized:
        """An input of an integer operator, which its scale and zero point follow."""
        expect(x := self.input(index), BYTE_TYPES)
        return Quantized(x, self.quantization(index + 1, x.dtype, axis))

    def encoding(self, index: int, dtype: DType) -> Encoding:
        """The output scale at `index` and its zero point, which has `dtype` if it is left out."""
        if self.has(index + 1):
            expect(zero_point := self.input(index + 1), BYTE_TYPES)
            dtype = zero_point.dtype
        return Encoding(self.quantization(index, dtype), dtype)

    def emit(self, value: Outcome) -> Tensor:
        return self.tensors.emit(value)

    def apply(self, op: Op, *inputs: Outcome | float, fidelity: Fidelity | None = None) -> Pending:
        """`op` on tensors, earlier outcomes or numbers. A number takes the type of the last other input."""
        tensors = [x if isinstance(x, int | float) else self.emit(x) for x in inputs]
        dtype = [x.dtype for x in tensors if isinstance(x, Tensor)][-1]
        with np.errstate(all="ignore"):
            operands = [x if isinstance(x, Tensor) else self.emit(np.asarray(x).astype(dtype)) for x in tensors]
        # Runtimes widen half precision between some operators and not others.
        return Pending(op, operands, "inexact" if dtype == np.float16 else fidelity)

    def map(self, formula: Callable[..., Term], *inputs: Outcome | float, fidelity: Fidelity | None = None) -> Pending:
        return self.apply(Map(formula), *inputs, fidelity=fidelity)

    def inner(
        self,
        op: Op,
        *inputs: Outcome | float,
        quantization: Quantization | None = None,
        fidelity: Fidelity | None = None,
    ) -> Tensor:
        return self.emit(replace(self.apply(op, *inputs, fidelity=fidelity), quantization=quantization))

    def inner_as(self, fidelity: Fidelity | None) -> Emit:
        return partial(self.inner, fidelity=fidelity)

    def instead(self, kind: str, inputs: Sequence[str], /, **attributes: Any) -> Outcome:
        """What a standard operator with one output would give for these inputs."""
        node = replace(self.origin, kind=kind, inputs=tuple(inputs), attributes=attributes)
        value = REGISTRY[kind].lower(OnnxNode(node, self.tensors))
        assert not isinstance(value, list)
        return value

    @property
    def is_onnxruntime(self) -> bool:
        return is_onnxruntime(self.profile)

    @property
    def layout(self) -> tuple[int, ...] | None:
        """The transposition under which the runtime holds the operands, if there is one."""
        return self.tensors.layouts().get(self.origin.drafted_as)

    @property
    def microsoft_fidelity(self) -> Fidelity | None:
        return None if self.rules.has_microsoft_operators else "borrowed"


def required(name: str, value: _T | None) -> _T:
    if value is None:
        raise InvalidValueError(f"{name} is missing")
    return value
