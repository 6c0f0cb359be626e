"""What a layer would give if nothing were rounded: the file's own operators, run on the real values of their inputs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from qconv.analysis.layers import Layer, Values
from qconv.analysis.subject import literal_profile
from qconv.arithmetic.types import FLOAT32, FLOAT64, Array
from qconv.errors import QConvError
from qconv.frontend import lower
from qconv.graph.cutting import between
from qconv.graph.limits import Limits
from qconv.graph.lowered import Graph
from qconv.graph.ops.base import Op
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.indexing import Suppress, TopK
from qconv.graph.ops.map import Map
from qconv.graph.ops.matmul import MatMul
from qconv.graph.source import SourceGraph, SourceNode, SourceTensor
from qconv.graph.tensor import Quantization, Shape, Tensor
from qconv.reference import run_op

_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE", "QuantizeLinear", "DequantizeLinear")
_APPROXIMATING = ("reinterpret", "lookup", "fma")


@dataclass(frozen=True)
class RealResult:
    tensors: dict[str, Array]
    """The real values of the quantized inputs, and of the output."""
    steps: Array | None
    """The output in steps of its scale, with its zero point."""
    grid: Quantization | None
    digits: int
    """How many can be trusted. Functions such as `exp`, and weights, have the precision of float32."""


def real_result(source: SourceGraph, layer: Layer, known: Values, limits: Limits) -> RealResult | None:
    """None for a layer with state, for one whose result is no real number, and for one with no float form."""
    if any(isinstance(node.op, TopK | Suppress) for node in layer.nodes):  # real numbers may pick another entry
        return None
    # The file's nodes may also read tensors of which lowering needed only the shape.
    own = next((node.outputs for node in source.nodes if layer.output in node.outputs), ())
    others = [layer.graph.tensors[name] for name in known if name not in own]
    piece = between(source, [x for x in others if not x.internal], layer.output)
    read = {name for node in piece.nodes for name in node.inputs}
    piece = replace(piece, inputs=tuple(name for name in piece.inputs if name in read))
    with suppress(QConvError, _NoRealForm), np.errstate(all="ignore"):
        if piece.nodes and read.isdisjoint(source.variables):
            return _RealForm(piece, {name: known[name] for name in piece.inputs}).run(layer, limits)
    return None


class _NoRealForm(Exception):
    pass


class _RealForm:
    def __init__(self, piece: SourceGraph, inputs: Values) -> None:
        self._piece = piece
        self._known = {name: x.data for name, x in piece.tensors.items() if x.data is not None} | dict(inputs)
        self._grids = {
            name: x.quantization for name, x in piece.tensors.items() if x.quantization and x.dtype.kind in "iu"
        }
        self._same: dict[str, str] = {}
        self._nodes = [each for node in piece.nodes for each in self._in_floats(node)]

    def _in_floats(self, node: SourceNode) -> Iterator[SourceNode]:
        kind, inputs, attributes = node.kind.rpartition(".")[2], node.inputs, dict(node.attributes)
        if kind in _CONVERSIONS:
            if self._piece.family == "onnx":
                codes = inputs[0] if kind.startswith("De") else node.outputs[0]
                self._add_grid(codes, inputs[1:], attributes.get("axis", 1))
            self._same[node.outputs[0]] = self._same.get(inputs[0], inputs[0])
            return
        if kind.startswith("QLinear"):  # each operand comes with its scale and zero point, and so does the output
            node, plain = replace(node, kind=kind.removeprefix("QLinear")), int(kind == "QLinearWhere")
            if kind == "QLinearConcat":
                inputs = (*inputs[2:], *inputs[:2])
            inputs += ("",) * ((2 + plain - len(inputs)) % 3)
            operands = inputs[plain:-2:3]
            for at, name in enumerate(operands):
                self._add_grid(name, inputs[plain + 3 * at + 1 :][:2], 0)
            self._add_grid(node.outputs[0], inputs[-2:], 0)
            if attributes.pop("channels_last", 0) or attributes.pop("opset", 13) < 13 <= self._piece.opset:
                raise _NoRealForm
            inputs = (*inputs[:plain], *operands)
        attributes.pop("fused_activation_function", None)  # that is the clamp
        yield replace(node, inputs=tuple(self._same.get(name, name) for name in inputs), attributes=attributes)

    def _add_grid(self, name: str, parameters: tuple[str, ...], axis: int) -> None:
        given = [self._known.get(each) for each in parameters if each]
        if not given or any(each is None or each.ndim > 1 for each in given):
            raise _NoRealForm
        self._grids[name] = Quantization.of(given[0], given[1] if len(given) > 1 else 0, axis)  # type: ignore[arg-type]

    def run(self, layer: Layer, limits: Limits) -> RealResult:
        piece, output, grid = self._piece, layer.output, self._grids.get(layer.output)
        if not grid and layer.graph.tensors[output].dtype.kind != "f":
            raise _NoRealForm
        reals = {}
        for name, x in self._known.items():
            if name in self._grids and x.dtype.kind in "iu":
                scales, zero_points = _spread(self._grids[name], x.shape)
                reals[name] = (x - zero_points) * scales
        wide = {name: x.astype(FLOAT64) for name, x in self._known.items() if x.dtype.kind == "f"} | reals
        last, is_precise = self._same.get(output, output), True
        if last not in wide:
            declared = {name: self._declared(x, wide.get(name)) for name, x in piece.tensors.items()}
            declared.setdefault(last, SourceTensor(last, None, FLOAT32))
            floats = replace(piece, tensors=declared, nodes=tuple(self._nodes), outputs=(last,))
            inputs = [
                Tensor(name, x.shape, FLOAT32) if name in wide else Tensor(name, x.shape, x.dtype, data=x)
                for name, x in ((name, self._known[name]) for name in piece.inputs)
            ]
            graph = lower(floats, literal_profile(piece), inputs, limits)
            wide[last], is_precise = _in_float64(graph, wide)
        if wide[last].shape != layer.graph.tensors[output].shape:
            raise _NoRealForm
        scales, zero_points = _spread(grid or Quantization.of(1), wide[last].shape)
        steps = wide[last] / scales + zero_points if grid else None
        return RealResult(reals | {output: wide[last]}, steps, grid, 12 if is_precise else 7)

    def _declared(self, x: SourceTensor, real: Array | None) -> SourceTensor:
        if x.name not in self._grids and x.dtype.kind != "f":
            return x
        return SourceTensor(
            x.name, x.shape, FLOAT32, data=None if x.data is None or real is None else real.astype("f4")
        )


def _spread(grid: Quantization, shape: Shape) -> tuple[Array, Array]:
    """The scales and zero points, ready to broadcast."""
    if grid.per_tensor:
        return np.array(grid.scale), np.array(grid.zero_point)
    if not -len(shape) <= grid.axis < len(shape) or shape[grid.axis] != max(grid.scales.size, grid.zero_points.size):
        raise _NoRealForm
    along = (-1, *[1] * (len(shape) - 1 - grid.axis % len(shape)))
    return grid.scales.astype(FLOAT64).reshape(along), grid.zero_points.reshape(along)


def _in_float64(graph: Graph, given: Values) -> tuple[Array, bool]:
    """Runs a float32 graph on wider numbers where it can. Also says whether it could throughout."""
    values = {name: x.data for name, x in graph.tensors.items() if x.data is not None} | dict(given)
    is_precise = True
    for node in graph.nodes:
        narrow = [values[name].astype(graph.tensors[name].dtype) for name in node.inputs]
        operands = [
            values[name].astype(FLOAT64) if values[name].dtype == FLOAT32 else values[name] for name in node.inputs
        ]
        is_precise &= all(values[name].dtype != FLOAT32 for name in node.inputs) and not isinstance(node.op, Conv)
        if isinstance(node.op, Map) and any(x.primitive in _APPROXIMATING for x in node.op.expression(*narrow).parts()):
            values[node.output], is_precise = run_op(node.op, *narrow), False
            continue
        try:
            values[node.output] = run_op(_widened(node.op), *operands)
        except QConvError:
            values[node.output] = run_op(node.op, *narrow)
    result = values[graph.outputs[0]]
    return result.astype(FLOAT64), is_precise and result.dtype == FLOAT64


def _widened(op: Op) -> Op:
    if isinstance(op, Conv) and op.order:
        op = replace(op, weights=op.weights.astype(FLOAT64), bias=op.bias.astype(FLOAT64))
    return replace(op, order=replace(op.order, fused=False)) if isinstance(op, Conv | MatMul) and op.order else op
