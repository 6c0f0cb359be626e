"""Operators that pick or replace values by index."""

import math

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.expr import expect
from qconv.arithmetic.types import INT32, INT64, Array
from qconv.errors import InvalidValueError
from qconv.frontend.compositions.indexing import element_places
from qconv.frontend.onnx.call import Call, has_attribute, operator
from qconv.frontend.onnx.context import Coded, Step, Value
from qconv.frontend.onnx.movement import held, moved, shape_of
from qconv.graph.ops.indexing import Gather, TopK
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Concat, Reshape
from qconv.graph.source import SourceNode
from qconv.graph.tensor import Shape, Tensor


@operator("Gather", "GatherElements", inputs=2)
def _gather(call: Call) -> Value:
    axis = call.axis(len(shape_of(x := held(call))), 0)
    return (
        moved(call, Gather(axis), x, call.input(1))
        if call.kind == "Gather"
        else _elements(call, x, call.input(1), axis)
    )


def _elements(call: Call, x: Tensor | Coded, indices: Tensor, axis: int) -> Value:
    flat = moved(call, Reshape((math.prod(shape_of(x)),)), x)
    return moved(call, Gather(0), flat, element_places(call.inner(), shape_of(x), indices, axis))


@operator("TopK", inputs=2)
def _top_k(call: Call) -> list[Value]:
    axis = call.axis(len(shape_of(x := held(call))), -1)
    expect(call.input(1), (INT64,))
    keys = call.inner()(
        Map(elementwise.sort_key, descending=call.flag("largest", True)), x.codes if isinstance(x, Coded) else x
    )
    indices = call.emit(Step(TopK(axis, int(call.scalar(1))), [keys]))
    return [_elements(call, x, indices, axis), indices]


def _rows(call: Call, shape: Shape, batch_axes: int = 0) -> tuple[Array, Shape]:
    """The rows that the index tuples of the second input pick, and the shape of a row."""
    expect(call.input(1), (INT32, INT64))
    tuples = call.value(1).astype(INT64)
    if not 0 <= batch_axes < tuples.ndim or not 0 < tuples.shape[-1] <= len(shape) - batch_axes:
        raise InvalidValueError(f"indices: expected tuples into shape {shape}, got shape {tuples.shape}")
    batch, sizes = shape[:batch_axes], np.array(shape[batch_axes:][: tuples.shape[-1]])
    if tuples.shape[:batch_axes] != batch or ((tuples < -sizes) | (tuples >= sizes)).any():
        raise InvalidValueError(f"indices: expected them to lie inside shape {shape}")
    samples = np.indices(tuples.shape[:-1], sparse=True)[:batch_axes]
    rows = np.ravel_multi_index((*samples, *np.moveaxis(tuples % sizes, -1, 0)), (*batch, *sizes))
    return np.asarray(rows, INT64), shape[batch_axes + len(sizes) :]


def _as_rows(shape: Shape, row: Shape) -> Reshape:
    return Reshape((math.prod(shape[: len(shape) - len(row)]), *row))


@operator("GatherND", inputs=2)
def _gather_nd(call: Call) -> Value:
    shape = shape_of(x := held(call))
    rows, row = _rows(call, shape, call.attribute("batch_dims", int, 0))
    return moved(call, Gather(0), moved(call, _as_rows(shape, row), x), call.emit(rows))


def _reduction(node: SourceNode) -> str | None:
    return "a reduction" if "reduction" in node.attributes and not has_attribute(node, "reduction", "none") else None


@operator("ScatterND", inputs=3, refusal=_reduction)
def _scatter_nd(call: Call) -> Value:
    """A gather from the old rows followed by the new ones."""
    x, updates = call.input(0), call.input(2)
    rows, row = _rows(call, x.shape)
    if updates.shape != rows.shape + row:
        raise InvalidValueError(f"updates: expected shape {rows.shape + row}, got {updates.shape}")
    old, new = (call.emit(Step(_as_rows(part.shape, row), [part])) for part in (x, updates))
    call.context.builder.limits.check_tensor(call.node.name, old.shape[:1], 8)
    picked = np.arange(old.shape[0])
    picked[rows.reshape(-1)] = old.shape[0] + np.arange(rows.size)
    return call.apply(Reshape(x.shape), call.apply(Gather(0), Step(Concat(0), [old, new]), picked))
