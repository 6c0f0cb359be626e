"""Makes the replica of a node. It stands for the node only if it gives the node's own result."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qconv.analysis.layers import Values
from qconv.analysis.solver.addressing import Addressing, image_axes, weight_axes
from qconv.analysis.solver.parts import Accumulator, Finish, Operand, Reach, Scaling
from qconv.analysis.solver.positions import Positions, Work
from qconv.analysis.solver.replica import Replica
from qconv.analysis.solver.site import Site
from qconv.analysis.solver.summing import Adding, Multiplying, Pooling, Products
from qconv.arithmetic.register import Register
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.types import INT64, Array, type_range
from qconv.graph import quantized
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.conv import Conv, TransposedConv
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Reshape
from qconv.graph.ops.reduction import Pool, Reduce
from qconv.graph.tensor import Quantization, Shape
from qconv.graph.window import Window

_REQUANTIZING = ("QUANTIZE", "QuantizeLinear")


def real_rule(rounding: Any = "half-away", zero_point_first: bool = False) -> Rescale:
    """For sums that are real numbers in steps of the output already."""
    return Rescale(product="float64", rounding=rounding, zero_point_first=zero_point_first)


def replica_of(site: Site) -> Replica:
    return _Builder(site.graph, site.node, site.values, site.channels_last).replica()


@dataclass(frozen=True)
class _Builder:
    graph: Graph
    node: Node
    values: Values
    channels_last: bool

    @property
    def order(self) -> Shape:
        """Of the output in memory."""
        return self._order(max(self.values[self.node.output].ndim, 1))

    def _order(self, rank: int) -> Shape:
        is_last = self.node.op.settings.get("channels_last", self.channels_last) or rank < 3
        return tuple(range(rank)) if is_last else (0, rank - 1, *range(1, rank - 1))

    def with_channels_last(self, x: Array) -> Array:
        return np.atleast_1d(x).transpose(np.argsort(self._order(max(x.ndim, 1))))

    def replica(self) -> Replica:
        right = self.with_channels_last(self.values[self.node.output])
        with np.errstate(all="ignore"):
            for replica in self._replicas():
                if np.array_equal(replica.run(Positions(replica.shape, Work())).output.reshape(right.shape), right):
                    return replica
        zero_point = self._quantization(self.node.output).zero_point
        result = self._operand("the result", self.node.output, zero_point)
        return self._assembled(a=result, summing=Multiplying(), is_opaque=True, **self._real(real_rule(), zero_point))

    def _quantization(self, name: str) -> Quantization:
        found = self.graph.tensors[name].quantization
        return found if found and found.per_tensor and 0 < found.scale < np.inf else Quantization.of(1)

    def _operand(self, words: str, name: str, zero_point: int, is_broadcast: bool = False) -> Operand:
        x = self.values[name]
        if is_broadcast:
            x = x.reshape((1,) * (self.values[self.node.output].ndim - x.ndim) + x.shape)
        x = self.with_channels_last(x)
        addressing = Addressing.dense(x.shape, self._order(x.ndim))
        steps = tuple(
            step * (size > 1 or not is_broadcast) for step, size in zip(addressing.steps, x.shape, strict=True)
        )
        scale = self._quantization(name).scale
        operand = Operand(words, x, image_axes(x.ndim), replace(addressing, steps=steps), x.dtype, zero_point, scale)
        return replace(operand, image=self._unflattened(name))

    def _unflattened(self, name: str) -> Shape | None:
        node = next((each for each in self.graph.nodes if each.output == name), None)
        if len(self.graph.tensors[name].shape) > 2 or node is None or not isinstance(node.op, Reshape):
            return None
        before = self.graph.tensors[node.inputs[0]].shape
        return before if len(before) > 2 else self._unflattened(node.inputs[0])

    def _assembled(self, **parts: Any) -> Replica:
        shape = self.with_channels_last(self.values[self.node.output]).shape
        parts.setdefault("accumulator", Accumulator(np.zeros(1, INT64)))
        return Replica(shape=shape, store=Addressing.dense(shape, self.order), **parts)

    def _rescaled(self, requantizer: Requantizer) -> dict[str, Any]:
        finish = Finish(requantizer.dtype, requantizer.zero_point, int(requantizer.low), int(requantizer.high))
        return {"scaling": Scaling(requantizer), "finish": finish}

    def _real(self, rule: Rescale, zero_point: int, bounds: tuple[int, int] | None = None) -> dict[str, Any]:
        return self._rescaled(Requantizer.of(rule, 1.0, zero_point, self.values[self.node.output].dtype, bounds))

    def _replicas(self) -> Iterator[Replica]:
        op = self.node.op
        if isinstance(op, Conv) and not op.order:
            yield self._products(op)
        elif isinstance(op, Pool):
            yield from self._pool(op)
        elif isinstance(op, Reduce):
            yield from self._mean(op)
        elif isinstance(op, Map) and len(self.node.inputs) == 2:
            yield from self._binary(op)
        elif isinstance(op, Map) and len(self.node.inputs) == 1:
            yield from self._conversion(op)

    def _windowed(self, window: Window, zero_point: int, **reach: Any) -> dict[str, Any]:
        x = self._operand("the input", self.node.inputs[0], zero_point)
        size = x.values.shape[1:-1] if window.rank else ()
        return {"a": x, "reach": Reach(window, (0,) * window.rank, size, **reach)}

    def _products(self, op: Conv) -> Replica:
        zero_point = self.values[self.node.inputs[1]].item() if self.node.inputs[1:] else op.input_zero_point
        w, last = op.weights, op.weights.ndim - 1
        order: Shape = tuple(range(w.ndim)) if self.channels_last else (0, last, *range(1, last))
        if self.channels_last and op.groups > 1 and w.shape[-1] == 1:
            order = (last, *range(1, last), 0)
        each = op.weight_zero_points
        zero_points = each.reshape(-1, *[1] * last) if np.ptp(each) else int(each[0])
        return self._assembled(
            b=Operand("the weights", w, weight_axes(w.ndim), Addressing.dense(w.shape, order), w.dtype, zero_points),
            summing=Products(np.arange(len(w)) * op.groups // len(w)),
            accumulator=Accumulator(op.bias, op.accumulator or (None if op.wide else Register(32, "wrap"))),
            **self._windowed(op.window, zero_point, is_transposed=isinstance(op, TransposedConv)),
            **(self._rescaled(op.requantizer) if op.requantizer else self._real(real_rule(), 0)),
        )

    def _pool(self, op: Pool) -> Iterator[Replica]:
        settings, x = op.settings, self._quantization(self.node.inputs[0])
        if self.values[self.node.inputs[0]].dtype.kind == "f":
            return
        if op.function == "max" or (op.finish and op.finish.formula is quantized.average):
            centre = settings.get("centre", 0)
            summing = Pooling("max" if op.function == "max" else "mean", zero_point=x.zero_point - centre)
            finish = self._real(real_rule(settings.get("rounding", "half-away")), centre, op.bounds)
            yield self._assembled(summing=summing, **self._windowed(op.window, centre), **finish)
        elif op.finish and op.finish.formula is quantized.float_average:
            y = settings["output"]
            summing = Pooling("mean", divisor=settings.get("taps"), output_scale=y.scale)
            finish = self._real(replace(real_rule("half-even", True), product="float32"), y.zero_point, op.bounds)
            yield self._assembled(summing=summing, **self._windowed(op.window, x.zero_point), **finish)

    def _mean(self, op: Reduce) -> Iterator[Replica]:
        """Over the whole image, it is a pool."""
        x, settings = self.values[self.node.inputs[0]], op.settings
        spatial = tuple(np.flatnonzero(np.isin(self._order(x.ndim), range(1, x.ndim - 1))).tolist())
        if op.function != "sum" or not spatial or op.axes != spatial or x.dtype.kind == "f":
            return
        size, (before, after) = tuple(x.shape[axis] for axis in spatial), self._quantizations()
        shape = (len(x), *[1] * len(size), self.with_channels_last(x).shape[-1])
        summing = Pooling("sum")
        if requantizer := settings.get("requantizer"):
            zero_point, finish = settings.get("input_zero_point", 0), self._rescaled(requantizer)
        else:
            multiplier, dtype = before.scale / after.scale / np.prod(size), self.values[self.node.output].dtype
            requantizer = Requantizer.of(real_rule("half-even"), multiplier, after.zero_point, dtype)
            zero_point, finish = before.zero_point, self._rescaled(requantizer)
        replica = self._assembled(summing=summing, **self._windowed(Window.of(size), zero_point), **finish)
        yield replace(replica, shape=shape, store=Addressing.dense(shape, range(len(shape))))

    def _quantizations(self) -> list[Quantization]:
        return [self._quantization(name) for name in (*self.node.inputs, self.node.output)]

    def _binary(self, op: Map) -> Iterator[Replica]:
        settings, (*inputs, y) = op.settings, self._quantizations()
        zero_points = settings.get("zero_points") or [each.zero_point for each in inputs]
        named = zip(("the first input", "the second input"), self.node.inputs, zero_points, strict=True)
        a, b = (self._operand(*each, is_broadcast=True) for each in named)
        if op.formula is quantized.mul:
            yield self._assembled(a=a, b=b, summing=Multiplying(), **self._rescaled(settings["requantizer"]))
            return
        if op.formula in (quantized.rescaled_add, quantized.add_with_tail):
            signs = (1, -1 if settings.get("subtracts") else 1)
            summing = Adding("integers", y.scale, signs, settings["left_shift"])
            first, second = map(Scaling, settings["rescales"])
            finish = self._rescaled(settings["requantizer"])
        elif op.formula is quantized.weighted_add:
            summing = Adding("integers", y.scale, tuple(-1 if each < 0 else 1 for each in settings["factors"]))  # type: ignore[arg-type]
            first, second = (Scaling.of(real_rule(), abs(factor)) for factor in settings["factors"])
            finish = self._rescaled(settings["requantizer"])
        elif op.formula is quantized.float_add:
            ratios = [float(np.float32(ratio)) for ratio in settings["ratios"]]
            exact = y.zero_point - ratios[0] * a.zero_point - ratios[1] * b.zero_point
            summing = Adding("fused", y.scale, offset=float(settings["offset"] - exact))
            first, second = (Scaling.of(real_rule(), ratio) for ratio in ratios)
            finish = self._real(real_rule("half-even", True), y.zero_point)
        else:
            return
        yield self._assembled(a=a, b=b, a_scaling=first, b_scaling=second, summing=summing, **finish)

    def _conversion(self, op: Map) -> Iterator[Replica]:
        settings, (x, y) = op.settings, self._quantizations()
        if op.formula is quantized.quantize and (y := settings["quantization"]).per_tensor:
            summing = Multiplying(output_scale=y.scale, by_reciprocal=settings.get("by_reciprocal", False))
            real = replace(self._operand("the input", self.node.inputs[0], 0), scale=1.0)
            yield self._assembled(a=real, summing=summing, **self._real(real_rule(settings["rounding"]), y.zero_point))
        elif self.node.kind in _REQUANTIZING and self.values[self.node.inputs[0]].dtype.kind in "iu":
            # Lowering made a table of it, so the rule is no longer at hand.
            a, dtype = (
                self._operand("the input", self.node.inputs[0], x.zero_point),
                self.values[self.node.output].dtype,
            )
            for rule in (Rescale(rounding="half-away", rounds_twice=True), Rescale(), real_rule("half-even")):
                requantizer = Requantizer.of(rule, x.scale / y.scale, y.zero_point, dtype, type_range(dtype))
                yield self._assembled(a=a, summing=Multiplying(), **self._rescaled(requantizer))
