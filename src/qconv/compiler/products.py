"""Requests for convolutions, matrix products and pools, all of which want their channels last."""

import math
from collections.abc import Callable

from qconv.arithmetic.elementwise import larger
from qconv.arithmetic.expr import Expr, clip, constant, variable
from qconv.arithmetic.types import INT32, lowest_finite
from qconv.compiler.fusion import Cluster
from qconv.compiler.normal_form import convolutions_of
from qconv.compiler.schedule import Schedule, has_pixels
from qconv.graph.lowered import Node
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.matmul import MatMul
from qconv.graph.ops.reduction import Pool
from qconv.graph.tensor import Shape
from qconv.kernels.convolution import finishing
from qconv.kernels.images import as_rows, in_three_dimensions
from qconv.kernels.matmul import Multiplying
from qconv.kernels.pooling import Pooling
from qconv.kernels.program import Recipe
from qconv.kernels.views import Order, View, channels_last_order, plain_order


def plan_conv(schedule: Schedule, cluster: Cluster, node: Node, op: Conv) -> None:
    order = channels_last_order(len(schedule.tensors[node.output].shape), op.channels_last)
    suits = _has_rows if op.window.rank == 0 else has_pixels
    views = {
        "input": schedule.read(node.inputs[0], order, suits),
        "output": schedule.write(cluster.output, order, suits),
    }
    after, operands = _epilogue(schedule, cluster, order, as_rows if op.window.rank == 0 else bool)
    zero_point = schedule.storage.view(node.inputs[1]) if node.inputs[1:] else None
    for request in convolutions_of(op, views | operands, after, zero_point):
        schedule.add(request)


def plan_matmul(schedule: Schedule, cluster: Cluster, node: Node, op: MatMul) -> None:
    shape = schedule.tensors[node.output].shape
    left, right = (schedule.read(name, plain_order(len(schedule.tensors[name].shape))) for name in node.inputs)
    views = {name: view.broadcast(shape[:-2] + view.shape[-2:]) for name, view in (("left", left), ("right", right))}
    views["output"] = schedule.write(cluster.output, plain_order(len(shape)))
    after, operands = _epilogue(schedule, cluster, plain_order(len(shape)), bool)
    recipe = finishing(variable(0, op.sum_type(left.dtype), shape[-1:]), op.requantizer, 2**31, after)
    schedule.add(Multiplying(op, views | operands, recipe))


def _epilogue(
    schedule: Schedule, cluster: Cluster, order: Order, can_walk: Callable[[View], object]
) -> tuple[Expr, dict[str, View]]:
    """The expression behind a product, and its operands with their axes in `order`."""
    output = schedule.tensors[cluster.output]
    if cluster.expr is None:
        return variable(0, output.dtype), {}
    inputs, operands = [variable(0, cluster.reads[0].tensor.dtype)], dict[str, View]()
    for tensor, _ in cluster.reads[1:]:
        if tensor.data is not None and _runs_along(tensor.shape, order[-1] - len(order)):
            inputs.append(constant(tensor.data.reshape(-1)))
            continue
        view = (
            schedule.storage.view(tensor.name)
            if tensor.data is None
            else schedule.storage.laid_out(tensor.data, output.shape, order)
        )
        view = schedule.arranged(view.broadcast((1,) * (len(order) - len(view.shape)) + view.shape), order)
        operands[f"operand{len(operands)}"] = schedule.arranged(
            view.broadcast(output.shape), order, lambda x: bool(can_walk(x))
        ).transposed(order)
        inputs.append(variable(len(operands), tensor.dtype))
    return cluster.expr.applied_to(inputs), operands


def _runs_along(shape: Shape, axis: int) -> bool:
    """Whether a shape has nothing but one axis, which is counted from the end."""
    return len(shape) >= -axis and shape[axis] == math.prod(shape)


def _has_rows(view: View) -> bool:
    return has_pixels(view) and as_rows(view) is not None


def plan_pool(schedule: Schedule, node: Node, op: Pool) -> None:
    order = channels_last_order(len(schedule.tensors[node.output].shape), op.channels_last)
    views = {"input": schedule.read(node.inputs[0], order), "output": schedule.write(node.output, order)}
    tap = variable(1, views["input"].dtype)
    term = op.terms.of(tap) if op.terms else tap
    total = variable(0, term.dtype)
    include, start = (larger(total, term), lowest_finite(term.dtype)) if op.function == "max" else (total + term, 0)
    result = op.finish.of(total, variable(1, INT32)) if op.finish else total
    finish = Recipe(clip(result, *op.bounds) if op.bounds else result)
    schedule.add(Pooling(*in_three_dimensions(op.window, views), start, term.dtype, Recipe(include), finish))
