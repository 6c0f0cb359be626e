"""Walks a lowered graph and gives each node its views and its steps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from qconv.arithmetic.types import BYTE_TYPES
from qconv.codegen.isa import Isa
from qconv.compiler.arena import with_arena
from qconv.compiler.dense import dense_step
from qconv.compiler.depthwise import depthwise_step
from qconv.compiler.fusion import Fused, fuse, has_too_many_phases, native_formula
from qconv.compiler.images import as_rows
from qconv.compiler.layer import Layer
from qconv.compiler.mapping import copy_step, map_step
from qconv.compiler.normal_form import layers_of
from qconv.compiler.paired import paired_step
from qconv.compiler.reductions import float_mean_step, has_kernel, pool_step, softmax_step, sum_step
from qconv.compiler.resizing import bilinear_step, repeats_of
from qconv.compiler.steps import KernelStep, Plan, ReferenceStep, Step
from qconv.compiler.storage import Storage
from qconv.compiler.tiling import elapsed
from qconv.compiler.views import Order, View, channels_last_order, plain_order
from qconv.compiler.winograd import winograd_steps
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.general import Gather
from qconv.graph.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from qconv.graph.ops.onnx_only import FloatMean
from qconv.graph.ops.reduction import MaxPool, Pool, Softmax, Sum
from qconv.graph.ops.tflite_only import Bilinear
from qconv.kernels.base import Constants
from qconv.kernels.formulas import Formula

# Transformed weights are up to eight times as large. In a large model, they must save enough time to be worth that.
_LARGE_MODEL_WEIGHTS = 2**24
_COST_PER_ADDED_BYTE = 1.5
# Transformed inputs take room too, which must stay in proportion to the graph's largest tensor.
_SCRATCH_PER_TENSOR_BYTE = 6
_FREE_SCRATCH_BYTES = 2**17


def make_plan(graph: Graph, wanted: Sequence[str], isa: Isa, threads: int) -> Plan:
    return _Planner(graph, wanted, isa, threads).plan()


class _Planner:
    def __init__(self, graph: Graph, wanted: Sequence[str], isa: Isa, threads: int) -> None:
        self.graph, self.isa, self.threads = graph, isa, threads
        self.groups = fuse(graph, wanted, isa.lanes)
        self.storage = Storage(graph, [group.node for group in self.groups], wanted)
        self.steps: list[Step] = []
        self.covered: tuple[str, ...] = ()
        weights = sum(node.op.weights.size for node in graph.nodes if isinstance(node.op, Conv))
        self.byte_cost = _COST_PER_ADDED_BYTE if weights > _LARGE_MODEL_WEIGHTS else 0.0
        computed = (tensor.nbytes for tensor in graph.tensors.values() if tensor.data is None)
        self.scratch_budget = max(_SCRATCH_PER_TENSOR_BYTE * max(computed, default=0), _FREE_SCRATCH_BYTES)

    def plan(self) -> Plan:
        for group in self.groups:
            self.covered = group.covers
            self._node(group)
            self._deliver(group.node.output)
        self.covered, computed = (), {group.node.output for group in self.groups}
        for name in self.storage.results:
            if name not in computed:
                self._deliver(name)
        return with_arena(self.storage.buffers, self.steps)

    def _node(self, group: Fused) -> None:
        node, op = group.node, group.node.op
        inputs, output = [self.graph.tensors[name] for name in node.inputs], self.graph.tensors[node.output]
        if not output.size:
            self.storage.allocate(node.output, plain_order(len(output.shape)))
        elif isinstance(op, Concat):
            self._concat(node, op)
        elif not all(tensor.size for tensor in inputs) or has_too_many_phases(op):
            self._reference(node)
        elif isinstance(op, Conv):
            self._conv(group, op)
        elif isinstance(op, Reshape):
            self._reshape(node.output, self.storage.view(node.inputs[0]))
        elif isinstance(op, Transpose):
            self.storage.views[node.output] = self.storage.view(node.inputs[0]).transposed(op.order)
        elif isinstance(op, Slice):
            self.storage.views[node.output] = self.storage.view(node.inputs[0]).sliced(op.ranges)
        elif isinstance(op, Pad):
            self._pad(node, op)
        elif isinstance(op, Pool) and output.dtype.kind != "f" and _sum_fits(op, output.dtype.itemsize):
            order = channels_last_order(len(output.shape), op.channels_last)
            source, target = self._read(node.inputs[0], order), self._write(node.output, order)
            self._add(pool_step(op, source, target))
        elif isinstance(op, Sum | FloatMean) and has_kernel(op, inputs[0].shape):
            self._sum(node, op)
        elif isinstance(op, Softmax):
            order = plain_order(len(output.shape))
            source = self._read(node.inputs[0], order, View.is_dense)
            self._add(softmax_step(op, source, self._write(node.output, order, View.is_dense)))
        elif isinstance(op, Bilinear) and output.dtype in BYTE_TYPES:
            order = plain_order(4)
            self._add(bilinear_step(op, self._read(node.inputs[0], order), self._write(node.output, order)))
        elif isinstance(op, Gather) and (repeats := repeats_of(inputs[1].data, inputs[0].shape[op.axis])):
            source = self.storage.view(node.inputs[0]).repeated(op.axis, repeats)
            self._reshape(node.output, source)
        elif formula := native_formula(self.graph, node, self.isa.lanes):
            self._map(node, *formula)
        else:
            self._reference(node)

    def _conv(self, group: Fused, op: Conv) -> None:
        node = group.node
        order = channels_last_order(len(self.graph.tensors[node.output].shape), op.channels_last)
        suits = _has_rows if op.window.rank == 0 else _has_pixels
        views = {"input": self._read(node.inputs[0], order, suits), "output": self._write(node.output, order, suits)}
        if group.residual:
            views["residual"] = self._read(group.residual, order, suits)
        zero_point = self.storage.view(node.inputs[1]) if node.inputs[1:] else None
        for layer in layers_of(op, views, group, zero_point):
            self._add(self._conv_step(layer))

    def _conv_step(self, layer: Layer) -> KernelStep:
        if step := depthwise_step(layer, self.isa, self.threads):
            return step
        arguments = (layer, self.isa, self.threads)
        choices = [dense_step(*arguments), paired_step(*arguments), *winograd_steps(*arguments, self.scratch_budget)]
        return min(filter(None, choices), key=self._cost)

    def _cost(self, step: KernelStep) -> float:
        return elapsed(step.work + self.byte_cost * step.added_bytes, step.tasks, self.threads)

    def _sum(self, node: Node, op: Sum | FloatMean) -> None:
        shape, axes = self.graph.tensors[node.inputs[0]].shape, op.axes if isinstance(op, Sum) else op.sum.axes
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        channels = shape[kept[-1]] if kept else 1
        outer = self.graph.tensors[node.output].size // channels
        folded = (outer, math.prod(shape[axis] for axis in axes), channels)

        def suits(view: View) -> bool:
            return (grouped := view.reshaped(folded)) is not None and _has_pixels(grouped)

        source = self._read(node.inputs[0], (*kept[:-1], *sorted(axes), *kept[-1:]), suits).reshaped(folded)
        order = plain_order(len(self.graph.tensors[node.output].shape))
        target = self._write(node.output, order, View.is_dense).reshaped((outer, 1, channels))
        assert source and target
        views = (source, target, self.isa)
        self._add(sum_step(op, *views) if isinstance(op, Sum) else float_mean_step(op, *views))

    def _map(self, node: Node, formula: Formula, constants: Constants) -> None:
        shape, inputs = self.graph.tensors[node.output].shape, [self.storage.view(name) for name in node.inputs]
        whole = [view for view in inputs if view.shape == shape]
        order = whole[0].order if whole else plain_order(len(shape))
        # One input can be transposed on the way. Two must agree.
        if len(inputs) == 1 or (len(whole) == 2 and whole[1].order == self.storage.wish(node.output, order)):
            order = self.storage.wish(node.output, order)
        target = self.storage.allocate(node.output, order)
        if len(whole) == 2:
            inputs = [self._arranged(view, target.order, _has_runs) for view in inputs]
        inputs = [self.storage.lengthened(view, target) for view in inputs]
        self._add(map_step(formula, constants, inputs, target, self.threads))

    def _reshape(self, name: str, source: View) -> None:
        shape = self.graph.tensors[name].shape
        if view := source.reshaped(shape):
            self.storage.views[name] = view
            return
        order = self.storage.wish(name, plain_order(len(shape)))
        if not View.dense(0, source.dtype, shape, order).reshaped(source.shape):
            order = plain_order(len(shape))
        target = self.storage.allocate(name, order, lambda view: view.reshaped(source.shape))
        self._copy(source, target.reshaped(source.shape) or target)

    def _concat(self, node: Node, op: Concat) -> None:
        parts = [self.storage.view(name) for name in node.inputs]
        target, start = self.storage.allocate(node.output, self.storage.wish(node.output, parts[0].order)), 0
        for part in parts:
            self._copy(part, target.narrowed(op.axis, start, part.shape[op.axis]))
            start += part.shape[op.axis]

    def _pad(self, node: Node, op: Pad) -> None:
        source = self.storage.view(node.inputs[0])
        target = self.storage.allocate(node.output, self.storage.wish(node.output, source.order))
        self._copy(self.storage.constant(np.array(op.value).astype(source.dtype)).broadcast(target.shape), target)
        self._copy(
            source, target.sliced([range(at, at + size) for at, size in zip(op.before, source.shape, strict=True)])
        )

    def _reference(self, node: Node) -> None:
        views = {f"input{index}": self.storage.view(name) for index, name in enumerate(node.inputs)}
        rank = len(self.graph.tensors[node.output].shape)
        like = views["input0"].order if len(views["input0"].shape) == rank else plain_order(rank)
        views["output"] = self.storage.allocate(node.output, self.storage.wish(node.output, like))
        self.steps.append(ReferenceStep(node, views))

    def _read(self, name: str, order: Order, suits: Callable[[View], bool] | None = None) -> View:
        """A tensor with its axes in `order`, copied if it does not then suit the kernel."""
        return self._arranged(self.storage.view(name), order, suits or _has_pixels).transposed(order)

    def _write(self, name: str, order: Order, suits: Callable[[View], bool] | None = None) -> View:
        test = suits or _has_pixels
        return self.storage.allocate(name, order, lambda view: test(view.transposed(order))).transposed(order)

    def _arranged(self, view: View, order: Order, suits: Callable[[View], bool]) -> View:
        if suits(view.transposed(order)):
            return view
        self._copy(view, target := self.storage.temporary(view, order))
        return target

    def _deliver(self, name: str) -> None:
        if name in self.storage.results:
            self._copy(self.storage.view(name), self.storage.results[name])

    def _copy(self, source: View, target: View) -> None:
        if target.size and not source.same_places(target):
            self._add(copy_step(source, target, self.threads))

    def _add(self, step: KernelStep) -> None:
        self.steps.append(replace(step, nodes=self.covered))


def _has_pixels(view: View) -> bool:
    return view.is_contiguous_along(-1)


def _has_rows(view: View) -> bool:
    return _has_pixels(view) and as_rows(view) is not None


def _has_runs(view: View) -> bool:
    strides = [stride for size, stride in zip(view.shape, view.strides, strict=True) if size > 1]
    return not strides or strides[-1] == 1


def _sum_fits(op: Pool, itemsize: int) -> bool:
    return isinstance(op, MaxPool) or op.window.taps << (8 * itemsize) < 2**31
