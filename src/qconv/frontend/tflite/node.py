"""The supported operators, and what TFLite adds to the view of a node: options, scales and declared outputs."""

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.activation import ACTIVATIONS, activation_bounds
from qconv.arithmetic.profile import Fidelity
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import EXACT, Rescale
from qconv.arithmetic.tflite_rules import TfliteRules
from qconv.arithmetic.types import BYTE_TYPES, INT16, INT32, Array, DType
from qconv.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from qconv.formats.tflite_packing import PackedTensor
from qconv.frontend.builder import Builder
from qconv.frontend.evidence import features_of
from qconv.frontend.node import NodeView, Registry
from qconv.graph.ops.base import Op
from qconv.graph.ops.map import Map
from qconv.graph.source import SourceGraph, SourceNode, SourceTensor
from qconv.graph.tensor import Quantization, Tensor
from qconv.graph.window import Window

REGISTRY = Registry()
lowers = REGISTRY.lowers
"""Only the least number of inputs is checked: optional ones follow, and the runtimes pass over any more."""

QUANTIZED_TYPES = (*BYTE_TYPES, INT16)
UNSCALED = Requantizer.of(EXACT, 1, 0, INT32)
"""Leaves int32 values as they are."""
_DATA_INPUTS = {"EMBEDDING_LOOKUP": 1, "FILL": 1, "SELECT": 1, "SELECT_V2": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2}
_WRITERS: WeakKeyDictionary[SourceGraph, dict[str, SourceNode]] = WeakKeyDictionary()


def quantization_of(tensor: Tensor | SourceTensor, types: tuple[DType, ...] = QUANTIZED_TYPES) -> Quantization:
    """The one scale and zero point of a tensor that needs them."""
    quantization = tensor.quantization
    if tensor.dtype not in types:
        raise InvalidTypeError(f"{tensor.name!r}: expected int8, uint8 or int16, got {tensor.dtype}")
    if quantization is None or not quantization.per_tensor or quantization.scale <= 0:
        found = "none" if quantization is None else quantization.scales
        raise InvalidValueError(f"{tensor.name!r}: expected one positive scale, got {found}")
    return quantization


def same_quantization(a: Tensor | SourceTensor, b: Tensor | SourceTensor) -> bool:
    first, second = (t.quantization and (t.quantization.scale, t.quantization.zero_point) for t in (a, b))
    return first == second


def body_and_tail(requantizer: Requantizer) -> tuple[Requantizer, Requantizer]:
    """The two halves of a rule whose vectors run over something other than channels."""
    rule = replace(requantizer.rule, vector_width=1)
    return replace(requantizer, rule=rule), replace(requantizer, rule=replace(rule, rounding=rule.tail_rounding))


def clamp_of(activation: str) -> Map:
    low, high = ACTIVATIONS[activation]
    return Map(elementwise.clamp, low=low, high=high)


def _writers(source: SourceGraph) -> dict[str, SourceNode]:
    if source not in _WRITERS:
        _WRITERS[source] = {name: node for node in source.nodes for name in node.outputs}
    return _WRITERS[source]


class TfliteNode(NodeView):
    def __init__(self, origin: SourceNode, builder: Builder, source: SourceGraph) -> None:
        super().__init__(origin, builder)
        self.source, self.kind = source, origin.kind
        self.fidelity: Fidelity | None = None
        """Set by a lowering that knows the runtime to refuse this node, or its floats to be inexact."""

    @property
    def rules(self) -> TfliteRules:
        return self.profile.tflite

    @property
    def x(self) -> Tensor:
        return self.input(0)

    @property
    def data(self) -> Tensor:
        """The input that holds the values, which is not the first for every operator."""
        return self.input(_DATA_INPUTS.get(self.kind, 0))

    @property
    def y(self) -> SourceTensor:
        """The first output, as the file declares it."""
        return self.source.tensors[self.origin.outputs[0]]

    def writer(self, tensor: Tensor) -> SourceNode | None:
        """The node of the file that computes a tensor."""
        return _writers(self.source).get(tensor.name)

    def packed(self, tensor: Tensor) -> PackedTensor | None:
        """The file's tensor, if it is sparse or has few bits."""
        found = self.source.tensors.get(tensor.name)
        return found if isinstance(found, PackedTensor) else None

    def option(self, name: str, default: Any = 0) -> Any:
        """A runtime reads an absent options table as zeros."""
        return self.origin.attributes.get(name, default)

    @property
    def activation(self) -> str:
        if (activation := self.option("fused_activation_function", "none")) not in ACTIVATIONS:
            raise UnsupportedError(f"fused activation: expected one of {list(ACTIVATIONS)}, got {activation!r}")
        return activation

    def bounds(self, activation: str | None = None) -> tuple[int, int]:
        """The range of the output under `activation`, or under the fused one."""
        y = quantization_of(self.y)
        rule = self.profile.activation_bounds
        return activation_bounds(activation or self.activation, y.scale, y.zero_point, self.y.dtype, rule)

    def requantizer(self, rule: Rescale, real: Array | float, activation: str | None = None) -> Requantizer:
        """Rescales by `real` to the output."""
        return Requantizer.of(rule, real, quantization_of(self.y).zero_point, self.y.dtype, self.bounds(activation))

    def window(self, kernel: tuple[int, ...], image: tuple[int, ...]) -> Window:
        """The window that the options describe, over an image of this height and width."""
        strides = self.option("stride_h"), self.option("stride_w")
        window = Window.of(kernel, strides, (self.option("dilation_h_factor", 1), self.option("dilation_w_factor", 1)))
        if (padding := self.option("padding", "same")) not in ("same", "valid"):
            raise InvalidValueError(f"padding: expected 'same' or 'valid', got {padding!r}")
        return window.padded_same(image) if padding == "same" else window

    def features(self) -> list[str]:
        """Options that are 0 do not count, because a table always holds all of them."""
        operands = [self.data, *(self.tensor(name) for name in self.origin.inputs if name)]
        options = {name: value for name, value in self.origin.attributes.items() if value}
        if packed := next(filter(None, map(self.packed, operands)), None):
            options["packed"] = "sparse" if packed.is_sparse else f"{packed.bits}-bit"
        # Either side of an operator that broadcasts may have the higher rank.
        sides = operands[1:3] if REGISTRY[self.kind].least == 2 and not REGISTRY[self.kind].constants else operands[:1]
        return list(features_of([x.dtype for x in operands], max((x.shape for x in sides), key=len), options))

    def constant(self, values: Any, dtype: DType) -> Tensor:
        return self.builder.constant(np.asarray(values, dtype))

    def inner(
        self,
        op: Op,
        *inputs: Tensor | Array,
        quantization: Quantization | None = None,
        fidelity: Fidelity | None = None,
    ) -> Tensor:
        """It keeps its first input's quantization, unless it is given another."""
        quantization = quantization or getattr(inputs[0], "quantization", None)
        return super().inner(op, *inputs, quantization=quantization, fidelity=fidelity or self._fidelity())

    def finish(self, op: Op, *inputs: Tensor, output: int = 0) -> None:
        """The node that writes an output."""
        declared = self.expect_output(*op.result(*inputs), output)
        self.builder.emit(op, inputs, declared.name, declared.quantization, self._fidelity())

    def expect_output(self, shape: tuple[int, ...], dtype: DType, output: int = 0) -> SourceTensor:
        """Raise unless an output of this shape and type is within the limits, and is what the file declares."""
        declared = self.source.tensors[self.origin.outputs[output]]
        self.builder.limits.check_tensor(declared.name, shape, dtype.itemsize)
        if dtype != declared.dtype:
            raise InvalidTypeError(f"{declared.name!r} is declared as {declared.dtype}, but comes out as {dtype}")
        if not self._agrees(declared, shape):
            raise InvalidValueError(f"{declared.name!r} is declared with shape {declared.shape}, but comes out {shape}")
        if shape != tuple(1 if size is None else size for size in declared.shape or ()):
            # LiteRT works out each shape anew, while TFLite Micro trusts the stored one.
            self.builder.note_feature("model", "resized")
        return declared

    def finish_plain(self, op: Op, *inputs: Tensor) -> None:
        """`finish` for floats and plain integers, whose fused activation is a node of its own."""
        if self.activation == "none":
            self.finish(op, *inputs)
        else:
            self.finish(clamp_of(self.activation), self.inner(op, *inputs))

    def _agrees(self, declared: SourceTensor, shape: tuple[int, ...]) -> bool:
        is_in_loop = not self.source.inputs  # where shapes may change from turn to turn
        if declared.shape is None or is_in_loop or self._is_resized():
            return True
        # The first axis of an output may be the placeholder of an open size.
        first = int(declared.shape[:1] == (1,) and declared.name in self.source.outputs)
        if len(shape) != len(declared.shape):  # converters have left axes of one in and out
            return [size for size in declared.shape if size != 1] == [size for size in shape if size != 1]
        return all(size in (None, found) for size, found in list(zip(declared.shape, shape, strict=True))[first:])

    def _is_resized(self) -> bool:
        """Whether an input departs from a size that the file states, which leaves the other stored shapes stale."""
        for name in self.source.inputs:
            declared, given = self.source.tensors[name].shape or (), self.tensor(name).shape
            if len(declared) != len(given) or any(size != found for size, found in zip(declared, given) if size):  # noqa: B905
                return True
        return False

    def uses(self, feature: str, condition: object = True) -> None:
        """Note a feature of this node that some runtimes lack."""
        if condition and self.rules.lacks_feature(self.kind, feature):
            self.fidelity = "borrowed"

    def _fidelity(self) -> Fidelity | None:
        return self.fidelity or (None if self.rules.runs(self.kind, self.data.dtype.name) else "borrowed")
