"""Softmax and its logarithm: the maximum, the exponentials, their sum, and a formula that joins them."""

import math

import numpy as np

from qconv.arithmetic import contraction, elementwise, functions
from qconv.arithmetic.expr import Term, bit_length, cast, clip, equal, expect, lookup, reinterpret, saturate, where
from qconv.arithmetic.fixed_point import high_product, logarithm, reciprocal_of_one_plus
from qconv.arithmetic.rounding import round_float, shift_right
from qconv.arithmetic.summation import SumOrder
from qconv.arithmetic.types import (
    BYTE_TYPES,
    FLOAT32,
    FLOAT64,
    INT16,
    INT32,
    INT32_MAX,
    INT64,
    UINT16,
    Array,
    DType,
    type_range,
)
from qconv.errors import InvalidValueError
from qconv.frontend.compositions import Emit, Last
from qconv.graph.ops.map import Map
from qconv.graph.ops.reduction import Reduce
from qconv.graph.tensor import Quantization, Tensor

Axes = tuple[int, ...]


def exponent(x: Term, top: Term, *, beta: float) -> Term:
    return x - top if beta == 1 else (x - top) * beta


def softmax(
    emit: Emit,
    x: Tensor,
    axes: Axes,
    exp: Term,
    order: SumOrder,
    beta: float = 1,
    log: bool = False,
    divides: bool = True,
) -> Last:
    """Unless it `divides`, it multiplies by the reciprocal of the sum."""
    shifted = emit(Map(exponent, beta=beta), x, emit(Reduce("max", axes), x))
    exponentials = emit(Map(exp), shifted)
    total = emit(Reduce("sum", axes, order=order), exponentials)
    if log:
        return Map(elementwise.subtract), shifted, emit(Map(functions.log), total)
    if not divides:
        return Map(elementwise.multiply), exponentials, emit(Map(elementwise.reciprocal), total)
    return Map(elementwise.divide), exponentials, total


def _apart_from_top(shifted: Term, *, exp: Term) -> Term:
    return where(equal(shifted, 0), 0, exp(shifted))


def _is_top(shifted: Term) -> Term:
    return cast(equal(shifted, 0), shifted.dtype)


def _log_of_total(others: Term, tops: Term) -> Term:
    return functions.log1p(others + (tops - 1))


def precise_log_softmax(emit: Emit, x: Tensor, axes: Axes, exp: Term, order: SumOrder) -> Last:
    """The maximum's 1 stays out of the sum, which would lose what is small beside it."""
    shifted = emit(Map(exponent, beta=1), x, emit(Reduce("max", axes), x))
    total = Reduce("sum", axes, order=order)
    others, tops = (emit(total, emit(op, shifted)) for op in (Map(_apart_from_top, exp=exp), Map(_is_top)))
    return Map(elementwise.subtract), shifted, emit(Map(_log_of_total), others, tops)


def exponential(x: Term, top: Term, *, table: Array) -> Term:
    """table[top - x]."""
    return lookup(table, reinterpret(top - x, f"u{x.dtype.itemsize}"))


def _exponentials(emit: Emit, x: Tensor, axes: Axes, table: Array) -> tuple[Tensor, Tensor]:
    """Each row's maximum, and the table's entry for each value's distance from it."""
    expect(x, BYTE_TYPES if len(table) == 256 else (INT16,))
    if not x.shape or not all(x.shape[axis] for axis in axes):
        raise InvalidValueError(f"{x.name!r}: expected a last axis to normalize, got shape {x.shape}")
    top = emit(Reduce("max", axes), x)
    return top, emit(Map(exponential, table=table), x, top)


def _in_q12(e: Term) -> Term:
    return (cast(e, INT64) + 2**11) >> 12


def _clamped_total(total: Term) -> Term:
    return clip(total, 1, INT32_MAX)


def _reciprocal(total: Term) -> Term:
    return cast(reciprocal_of_one_plus((total << (32 - bit_length(total))) - 2**31), INT32)


def _total_in_q12(emit: Emit, e: Tensor, axes: Axes) -> Tensor:
    return emit(Reduce("sum", axes, terms=Map(_in_q12), finish=Map(_clamped_total)), e)


def fixed_point_softmax(e: Term, reciprocal: Term, bits: Term, *, dtype: DType) -> Term:
    scaled = high_product(cast(reciprocal, INT64), cast(e, INT64))
    steps = shift_right(scaled, bits + (11 - 8 * dtype.itemsize), "half-up")
    return saturate(cast(steps, INT32) + type_range(dtype)[0], dtype)


def in_fixed_point(emit: Emit, x: Tensor, axes: Axes, table: Array, dtype: DType) -> Last:
    """The table is Q0.31. It is summed in Q12.19 and multiplied by a Newton-Raphson reciprocal, to fill `dtype`."""
    _, e = _exponentials(emit, x, axes, table)
    total = _total_in_q12(emit, e, axes)
    return Map(fixed_point_softmax, dtype=dtype), e, emit(Map(_reciprocal), total), emit(Map(bit_length), total)


def _scaled_reciprocal(total: Term, *, scale: float) -> Term:
    return 1 / (total * scale)


def reciprocal_softmax(e: Term, reciprocal: Term, *, zero_point: int, dtype: DType) -> Term:
    return saturate(round_float(e * reciprocal, "half-away") + zero_point, dtype)


def by_reciprocal(emit: Emit, x: Tensor, axes: Axes, table: Array, y: Quantization, dtype: DType) -> Last:
    """half-away(e * (1 / (sum * scale))) + zero point in float32, summed in order."""
    _, e = _exponentials(emit, x, axes, table)
    reciprocal = emit(Reduce("sum", axes, finish=Map(_scaled_reciprocal, scale=y.scale)), e)
    return Map(reciprocal_softmax, zero_point=y.zero_point, dtype=dtype), e, reciprocal


def _reciprocal_bits(total: Term, *, scale: float) -> Term:
    return reinterpret(1 / (cast(total, FLOAT32) * scale), INT32)


def rescaled_softmax(e: Term, reciprocal: Term, *, zero_point: int, dtype: DType) -> Term:
    """`reciprocal` has the bits of a float32, which give a multiplier and a shift. Both roundings go half up."""
    multiplier, shift = cast((reciprocal & 0x7FFFFF | 0x800000) << 7, INT64), (reciprocal >> 23) - 126
    high = cast(high_product(cast(e << clip(shift, 0, 15), INT64), multiplier), INT32)
    return saturate(shift_right(high, clip(-shift, 0, 30), "half-up") + zero_point, dtype)


def by_rescale(emit: Emit, x: Tensor, axes: Axes, table: Array, y: Quantization, dtype: DType) -> Last:
    """The table holds integers of 16 bits, each of which is rescaled by 1 / (sum * scale)."""
    _, e = _exponentials(emit, x, axes, table)
    reciprocal = emit(Reduce("sum", axes, finish=Map(_reciprocal_bits, scale=y.scale)), e)
    return Map(rescaled_softmax, zero_point=y.zero_point, dtype=dtype), e, reciprocal


def divided_softmax(e: Term, total: Term, *, steps: float, zero_point: int, dtype: DType) -> Term:
    share = cast(e, FLOAT64) * steps / cast(total, FLOAT64)
    return saturate(round_float(where(share < 2**31, share, -math.inf), "half-even") + zero_point, dtype)


def by_division(emit: Emit, x: Tensor, axes: Axes, table: Array, steps: float, zero_point: int, dtype: DType) -> Last:
    """half-even((e * steps) / sum) + zero point in float64, with a float32 sum in order. Past int32, the minimum."""
    _, e = _exponentials(emit, x, axes, table)
    return Map(divided_softmax, steps=steps, zero_point=zero_point, dtype=dtype), e, emit(Reduce("sum", axes), e)


def _tabulated_reciprocal(total: Term, *, table: Array) -> Term:
    fraction = shift_right(total << 17, bit_length(total), "half-up") - 2**16
    return cast(lookup(table, saturate(fraction, UINT16)), INT64)


def int16_softmax(e: Term, reciprocal: Term, bits: Term) -> Term:
    return cast(clip(shift_right(cast(e, INT64) * reciprocal, bits - 1, "half-up"), 0, 32767), INT16)


def in_16_bits(emit: Emit, x: Tensor, axes: Axes, table: Array, reciprocals: Array) -> Last:
    """e times the entry of `reciprocals` for the leading bits of the sum of e."""
    _, e = _exponentials(emit, x, axes, table)
    total = emit(Reduce("sum", axes, terms=Map(elementwise.convert, dtype=INT64)), e)
    return (
        Map(int16_softmax),
        e,
        emit(Map(_tabulated_reciprocal, table=reciprocals), total),
        emit(Map(bit_length), total),
    )


def fixed_point_log_softmax(x: Term, top: Term, log: Term, *, exponents: Array) -> Term:
    sixteenths = shift_right(exponential(x, top, table=exponents) - log, 22, "half-away")
    return saturate(sixteenths + type_range(x.dtype)[1], x.dtype)


def log_in_fixed_point(emit: Emit, x: Tensor, axes: Axes, table: Array, exponents: Array) -> Last:
    """exponents[maximum - x] less the logarithm of the sum of e, in Q5. It counts sixteenths down from the top."""
    top, e = _exponentials(emit, x, axes, table)
    return Map(fixed_point_log_softmax, exponents=exponents), x, top, emit(Map(logarithm), _total_in_q12(emit, e, axes))


def _log_offset(top: Term, total: Term, *, input_scale: float, scale: float, fused: bool) -> Term:
    return contraction.multiply_add(cast(top, FLOAT32), input_scale, functions.log(total), fused) / scale


def float_log_softmax(x: Term, offset: Term, *, ratio: np.float32, zero_point: int, fused: bool) -> Term:
    steps = contraction.multiply_add(cast(x, FLOAT32), ratio, -offset, fused)
    return saturate(round_float(steps, "half-even") + zero_point, x.dtype)


def log_in_float(
    emit: Emit, x: Tensor, axes: Axes, table: Array, input_scale: float, y: Quantization, fused: bool
) -> Last:
    """x less the maximum and the logarithm of the sum of e, in float32, rounded half to even."""
    top, e = _exponentials(emit, x, axes, table)
    offset = emit(
        Map(_log_offset, input_scale=input_scale, scale=y.scale, fused=fused), top, emit(Reduce("sum", axes), e)
    )
    return (
        Map(
            float_log_softmax, ratio=np.float32(input_scale) / np.float32(y.scale), zero_point=y.zero_point, fused=fused
        ),
        x,
        offset,
    )
