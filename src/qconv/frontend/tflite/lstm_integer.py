"""One step of the integer LSTM. A gate is Q3.12 before its activation and Q0.15 after it.

TFLite Micro builds the step from its own layers. LiteRT has a fused kernel, which alone has the optional parts.
"""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from qconv.arithmetic import elementwise, fixed_point
from qconv.arithmetic.expr import Term, cast, expect, saturate, where
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.rounding import Rounding, shift_right, wrap_int32
from qconv.arithmetic.types import INT8, INT16, INT32, INT64, Array, DType, type_range
from qconv.errors import InvalidValueError, UnsupportedError
from qconv.frontend.tflite.lstm_operands import CELL, HIDDEN, Gate, Lstm
from qconv.frontend.tflite.node import TfliteNode, quantization_of
from qconv.frontend.tflite.sigmoid import interpolated_sigmoid
from qconv.frontend.tflite.tables import all_values
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Slice
from qconv.graph.ops.reduction import Reduce
from qconv.graph.quantized import requantize_with_tail, tabulated, with_tail
from qconv.graph.tensor import Quantization, Tensor
from qconv.graph.window import Window

_GATE_POWER, _UNIT_BITS = -12, 15
_HIDDEN_INTERMEDIATE = 4
_PEEPHOLE_LANES = 16  # whole vectors of cells round ties up, and the rest round them away from 0


@cache
def _table(is_tanh: bool, power: int, is_polynomial: bool) -> Array:
    """For every int16 on the scale 2**power."""
    values = all_values(INT16)
    if not is_polynomial:
        return saturate(interpolated_sigmoid(values, 2.0**power, is_tanh), INT16)
    return saturate((fixed_point.tanh if is_tanh else fixed_point.logistic)(values, 15 + power, bits=15), INT16)


def _saturating_add(a: Term, b: Term) -> Term:
    return saturate(cast(a, INT32) + cast(b, INT32), INT16)


def _product(a: Term, b: Term, *, requantizer: Requantizer) -> Term:
    return requantizer.apply(cast(a, INT32) * cast(b, INT32))


def _shifted_product(a: Term, b: Term, *, shift: int) -> Term:
    return cast(shift_right(cast(a, INT32) * cast(b, INT32), shift, "half-away"), INT16)


def _rest_of_one(gate: Term) -> Term:
    return (2**_UNIT_BITS - 1) - gate


def _square(x: Term) -> Term:
    return cast(x, INT64) * cast(x, INT64)


def _normalized(
    x: Term, total: Term, squares: Term, weights: Term, bias: Term, *, least: int, last: Requantizer, vector_width: int
) -> Term:
    """The mean has 10 fraction bits. A variance below 1 is replaced by `least`."""
    count = x.shape[-1]
    mean = total * 1024 / count
    variance = wrap_int32((squares * (2**20 // count) - mean * mean) / 2**20)
    factor, right = fixed_point.inverse_square_root(where(variance < 1, least, variance))

    high = fixed_point.high_product(cast(x, INT64) * 1024 - mean, factor)

    def weighted(ties: Rounding) -> Term:
        return shift_right(high, right, ties) * cast(weights, INT64) + cast(bias, INT64)

    scalar = last.apply(cast(shift_right(wrap_int32(weighted("half-away")), 10, "half-away"), INT32))
    if vector_width == 1:
        return scalar
    vector = _ties_up(last).apply(cast(shift_right(weighted("half-up"), 10, "half-up"), INT32))
    return with_tail(vector, scalar, vector_width, count)


def _ties_up(requantizer: Requantizer) -> Requantizer:
    return replace(requantizer, rule=replace(requantizer.rule, rounding="half-up"))


class IntegerCell:
    def __init__(self, node: TfliteNode, lstm: Lstm) -> None:
        self._node, self._lstm, self._rule = node, lstm, node.rules.lstm_rescale
        node.learn({"normalizes": any(gate.norm for gate in lstm.gates.values())})
        x, hidden, cell = node.x, node.input(HIDDEN), node.input(CELL)
        expect(x, (INT8, INT16))
        expect(hidden, (x.dtype,))
        expect(cell, (INT16,))
        self._is_fused = not lstm.is_plain or (node.rules.lstm == "fused" and x.dtype == INT8)
        if self._is_fused != (node.rules.lstm == "fused"):
            node.fidelity = "borrowed"
        if self._is_fused and x.dtype != INT8:
            raise UnsupportedError("an LSTM on int16 needs four gates, and no peephole, projection or normalization")
        self._hidden, self._cell_scale = quantization_of(hidden), quantization_of(cell).scale
        self._cell_power = round(math.log2(self._cell_scale))
        if not -24 <= self._cell_power <= (most := -9 if self._is_fused else -1):
            raise InvalidValueError(f"{cell.name!r}: expected a scale from 2^-24 to 2^{most}, got {self._cell_scale}")
        self._skips_tanh = self._is_fused and self._cell_power < -_UNIT_BITS
        if self._skips_tanh:
            remark = (
                f"LiteRT has no tanh for the cell scale 2^{self._cell_power} of {node.origin.name!r}, so its results "
                "are meaningless."
            )
            if "input" in lstm.gates:
                remark += " It takes the input gate in its place, and so does qconv."
            else:  # with coupled gates, it reads what its scratch memory happens to hold
                node.fidelity = "borrowed"
            node.builder.remarks.append(remark)
        if not self._is_fused and (activation := node.option("fused_activation_function", "none")) != "tanh":
            raise UnsupportedError(f"activation: expected 'tanh', got {activation!r}")

    def from_inputs(self, x: Tensor) -> Tensor:
        gates = self._lstm.gates.values()
        for gate in gates:
            expect(gate.bias, (INT64,) if x.dtype == INT16 else (INT32,))
        bias = np.concatenate([self._values(gate.bias).astype(INT64) * (not gate.norm) for gate in gates])
        layer = self._gate_layer(quantization_of(self._node.x), [gate.weights for gate in gates], INT16)
        return self._node.inner(replace(layer, bias=bias), x)

    def step(self, from_input: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        emit, gates = self._node.inner, self._lstm.gates
        layer = self._gate_layer(
            self._hidden, [g.recurrent for g in gates.values()], INT32 if self._is_fused else INT16
        )
        sums = emit(Map(_saturating_add), emit(layer, hidden), from_input)

        def activated(name: str, cell: Tensor) -> Tensor:
            start = list(gates).index(name) * self._lstm.cells
            x = emit(Slice((range(sums.shape[0]), range(start, start + self._lstm.cells))), sums)
            return self._activated(self._completed(gates[name], x, cell), name == "cell", _GATE_POWER)

        forget = activated("forget", cell)
        admitted = activated("input", cell) if "input" in gates else emit(Map(_rest_of_one), forget)
        kept = self._times(forget, cell, -_UNIT_BITS, 2.0**-_UNIT_BITS)
        added = self._times(admitted, activated("cell", cell), -30 - self._cell_power, 2.0**-30 / self._cell_scale)
        cell = self._clipped(emit(Map(_saturating_add), kept, added), "cell_clip", self._cell_scale)
        squashed = admitted if self._skips_tanh else self._activated(cell, True, self._cell_power)
        output = self._output(activated("output", cell), squashed)
        return emit(Map(elementwise.convert, dtype=hidden.dtype), output), cell

    def _values(self, tensor: Tensor) -> Array:
        return self._node.builder.value(tensor)

    def _intermediate(self, index: int) -> Quantization:
        names = self._node.option("intermediates", ())
        if len(names) <= _HIDDEN_INTERMEDIATE:
            raise InvalidValueError(f"expected 5 intermediate tensors, which hold the inner scales, got {len(names)}")
        return quantization_of(self._node.source.tensors[names[index]])

    def _gate_scale(self, gate: Gate) -> float:
        return self._intermediate(gate.number).scale if gate.norm else 2.0**_GATE_POWER

    def _gate_layer(self, x: Quantization, weights: list[Tensor], dtype: DType) -> Conv:
        """All gates as one fully connected layer."""
        profile, is_wide = self._node.profile, self._node.x.dtype == INT16
        rule = replace(self._rule, precision="float32") if self._is_fused else profile.fully_connected
        rule = profile.conv_int64 if is_wide else rule
        scales = [self._gate_scale(gate) for gate in self._lstm.gates.values()]
        return replace(self._layer(rule, x, weights, scales, 0, dtype), wide=is_wide)

    def _layer(
        self, rule: Rescale, x: Quantization, weights: list[Tensor], scales: list[float], zero: int, dtype: DType
    ) -> Conv:
        for each in weights:
            expect(each, (INT8,))
        real = rule.real_multipliers(x.scale, [quantization_of(each).scale for each in weights], scales)
        matrix = np.concatenate([self._values(each) for each in weights])
        zeros = np.zeros(len(matrix), INT64)
        return Conv(
            weights=matrix,
            weight_zero_points=zeros,
            bias=zeros,
            input_zero_point=x.zero_point,
            window=Window(),
            channels_last=True,
            requantizer=Requantizer.of(rule, np.repeat(real, weights[0].shape[0]), zero, dtype),
        )

    def _completed(self, gate: Gate, x: Tensor, cell: Tensor) -> Tensor:
        """A gate's sum with its peephole and its normalization."""
        emit = self._node.inner
        if gate.peephole:
            expect(gate.peephole, (INT16,))
            real = np.float32(2.0**self._cell_power * quantization_of(gate.peephole).scale / self._gate_scale(gate))
            rule = replace(self._rule, rounding="half-up", vector_width=_PEEPHOLE_LANES)
            seen = emit(Map(_product, requantizer=Requantizer.of(rule, real, 0, INT32)), cell, gate.peephole)
            x = emit(Map(_saturating_add), x, seen)
        if not gate.norm:
            return x
        expect(gate.norm, (INT16,))
        scale = quantization_of(gate.norm).scale
        total, squares = (
            emit(Reduce("sum", (1,), terms=terms), x) for terms in (Map(elementwise.convert, dtype=INT64), Map(_square))
        )
        least = max(1, int(min(float(np.float32(10000) * np.float32(scale)), 2**30)))
        last = Requantizer.of(self._rule, scale * 2**-_GATE_POWER, 0, INT16)
        op = Map(_normalized, least=least, last=last, vector_width=self._node.rules.lstm_width)
        return emit(op, x, total, squares, gate.norm, gate.bias)

    def _activated(self, x: Tensor, is_tanh: bool, power: int) -> Tensor:
        return self._node.inner(Map(tabulated, table=_table(is_tanh, power, self._is_fused)), x)

    def _times(self, a: Tensor, b: Tensor, power: int, real: float) -> Tensor:
        """The fused kernel only shifts, and lets the result wrap."""
        if self._is_fused:
            return self._node.inner(Map(_shifted_product, shift=-power), a, b)
        return self._node.inner(Map(_product, requantizer=Requantizer.of(self._rule, real, 0, INT16)), a, b)

    def _clipped(self, x: Tensor, option: str, scale: float) -> Tensor:
        if not (clip_at := self._node.option(option)) > 0:
            return x
        steps = np.float32(clip_at) / np.float32(scale) if self._is_fused else clip_at / scale
        if not (limit := int(min(steps, type_range(x.dtype)[1]))) and self._is_fused:
            return x
        return self._node.inner(Map(elementwise.clamp, low=-limit, high=limit), x)

    def _output(self, gate: Tensor, squashed: Tensor) -> Tensor:
        lstm, emit = self._lstm, self._node.inner
        inner = self._intermediate(_HIDDEN_INTERMEDIATE) if self._is_fused else self._hidden
        real = np.float32(2.0**-30 / inner.scale) if self._is_fused else 2.0**-30 / inner.scale
        zero_point = -inner.zero_point if lstm.projection else inner.zero_point
        requantizer = Requantizer.of(self._rule, real, zero_point, self._node.x.dtype)
        hidden = emit(Map(_product, requantizer=requantizer), gate, squashed)
        if not lstm.projection:
            return hidden
        rule, y = replace(self._rule, precision="float32"), self._hidden
        layer = self._layer(rule, Quantization.of(inner.scale), [lstm.projection], [y.scale], y.zero_point, INT8)
        # The kernel adds the zero point that it has just taken off, which may be 128.
        bias = layer.weights.sum(axis=1, dtype=INT64) * inner.zero_point
        if lstm.projection_bias:
            expect(lstm.projection_bias, (INT32,))
            bias += self._values(lstm.projection_bias)
        if (width := self._node.rules.lstm_width) > 1 and (scalar := layer.requantizer):
            sums = emit(replace(layer, bias=bias, requantizer=None), hidden)
            projected = emit(Map(requantize_with_tail, body=_ties_up(scalar), tail=scalar, vector_width=width), sums)
        else:
            projected = emit(replace(layer, bias=bias), hidden)
        return self._clipped(projected, "proj_clip", quantization_of(self._node.y).scale)
