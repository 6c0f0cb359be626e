"""The elementwise arithmetic of quantized values. Each function is a formula for a `Map`."""

import math

import numpy as np

from qconv.arithmetic.contraction import multiply_add, sum_of_products
from qconv.arithmetic.expr import Term, cast, expect, fma, lookup, reinterpret, saturate, where
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rounding import Rounding, round_float, shift_right
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, FLOAT64, INT16, INT32, INT64, UINT16, Array, DType, type_range
from qconv.errors import InvalidValueError
from qconv.graph.tensor import Quantization

_CODE_TYPES = (*BYTE_TYPES, INT16)


def with_tail(body: Term, tail: Term, vector_width: int, run: int | None = None) -> Term:
    """The flat result is cut into runs. `body` gives the whole vectors of each run, and `tail` the rest.

    A formula that calls it must have the setting `vector_width`, by which batching.py knows that its size matters.
    """
    size = math.prod(body.shape)
    run = run or size
    if run % vector_width == 0:
        return body
    in_body = np.ones((size // run, run), bool)
    in_body[:, run - run % vector_width :] = False
    return where(in_body.reshape(body.shape), body, tail)


def _along_axis(x: Term, quantization: Quantization) -> tuple[Array, Array]:
    scales, zero_points, axis = quantization.scales, quantization.zero_points, quantization.axis
    if not quantization.per_tensor:
        if not 0 <= axis < len(x.shape):
            raise InvalidValueError(f"{x.name!r}: expected distinct axes of shape {x.shape}, got {[axis]}")
        if any(vector.size not in (1, x.shape[axis]) for vector in (scales, zero_points)):
            found = f"{scales.size} and {zero_points.size}"
            raise InvalidValueError(f"{x.name!r}: expected 1 or {x.shape[axis]} scales and zero points, got {found}")
    shape = (-1, *[1] * (len(x.shape) - 1 - axis))
    return scales.reshape(shape if scales.size != 1 else ()), zero_points.reshape(
        shape if zero_points.size != 1 else ()
    )


def quantize(
    x: Term,
    *,
    quantization: Quantization,
    dtype: DType,
    rounding: Rounding,
    by_reciprocal: bool = False,
    vector_width: int = 1,
) -> Term:
    """saturate(round(x / scale) + zero point) in float32. A vector tail divides in float64 and rounds half away."""
    expect(x, (FLOAT32,))
    scale, zero_point = _along_axis(x, quantization)
    steps = round_float(x * (np.float32(1) / scale) if by_reciprocal else x / scale, rounding)
    if vector_width > 1:
        steps = with_tail(steps, cast(round_float(cast(x, FLOAT64) / scale, "half-away"), FLOAT32), vector_width)
    return saturate((steps if dtype.itemsize <= 2 else cast(steps, FLOAT64)) + zero_point, dtype)


def dequantize(x: Term, *, quantization: Quantization, vector_width: int = 1, fused: bool = False) -> Term:
    """(x - zero point) * scale in float32. With a `vector_width`, whole vectors take x * scale - zero point * scale."""
    expect(x, (*_CODE_TYPES, UINT16, INT32))
    scale, zero_point = _along_axis(x, quantization)
    centred = cast(x, INT64 if x.dtype == INT32 else INT32) - zero_point if zero_point.any() else x
    real = cast(centred, FLOAT32) * scale
    if vector_width == 1:
        return real
    offset = -(zero_point.astype(FLOAT32) * scale)
    return with_tail(multiply_add(cast(x, FLOAT32), scale, offset, fused), real, vector_width)


def with_other_sign(x: Term) -> Term:
    """int8 codes plus 128 as uint8, or the reverse."""
    expect(x, BYTE_TYPES)
    return reinterpret(x ^ (128 if x.dtype.kind == "u" else -128), "i1" if x.dtype.kind == "u" else "u1")


def tabulated(x: Term, *, table: Array, tail_table: Array | None = None, vector_width: int = 1) -> Term:
    """table[x - the type's minimum]. Past the last whole `vector_width` of the flat tensor, `tail_table`."""
    expect(x, _CODE_TYPES)
    index = x if x.dtype.kind == "u" else reinterpret(x ^ type_range(x.dtype)[0], f"u{x.dtype.itemsize}")
    found = lookup(table, index)
    return found if tail_table is None else with_tail(found, lookup(tail_table, index), vector_width)


def centred(x: Term, *, input_zero_point: int) -> Term:
    expect(x, _CODE_TYPES)
    return cast(x, INT32) - input_zero_point if input_zero_point else cast(x, INT32)


def requantize(sums: Term, *, requantizer: Requantizer) -> Term:
    return requantizer.apply(sums)


def requantize_with_tail(sums: Term, *, body: Requantizer, tail: Requantizer, vector_width: int) -> Term:
    return with_tail(body.apply(sums), tail.apply(sums), vector_width)


def rescale_in_floats(
    total: Term, *, factor: float, offset: float, rounding: Rounding, zero_point: int, dtype: DType, fused: bool = False
) -> Term:
    return saturate(
        round_float(multiply_add(cast(total, FLOAT32), factor, offset, fused), rounding) + zero_point, dtype
    )


def _widened(a: Term, b: Term) -> tuple[Term, Term]:
    expect(a, _CODE_TYPES)
    expect(b, (a.dtype,))
    return cast(a, INT32), cast(b, INT32)


def rescaled_add(
    a: Term,
    b: Term,
    *,
    zero_points: tuple[int, int],
    left_shift: int,
    rescales: tuple[Requantizer, Requantizer],
    requantizer: Requantizer,
    subtracts: bool = False,
) -> Term:
    """requantize(sum over inputs of sign * rescale((x - zero point) << left_shift)). The rescales give int32."""
    a, b = (
        rescale.apply((x << left_shift) + (-zero_point << left_shift))
        for x, zero_point, rescale in zip(_widened(a, b), zero_points, rescales, strict=True)
    )
    return requantizer.apply(a - b if subtracts else a + b)


def add_with_tail(
    a: Term, b: Term, *, vector: tuple[Requantizer, Requantizer], run: int, vector_width: int, **scalar: Term
) -> Term:
    """`rescaled_add`, with other rescales of the inputs in the whole vectors of each run."""
    in_vectors: dict[str, Term] = scalar | {"rescales": vector}
    return with_tail(rescaled_add(a, b, **in_vectors), rescaled_add(a, b, **scalar), vector_width, run)


def weighted_add(
    a: Term, b: Term, *, zero_points: tuple[int, int], factors: tuple[int, int], requantizer: Requantizer
) -> Term:
    """requantize(sum over inputs of (x - zero point) * factor), in int32."""
    (a, b), offset = _widened(a, b), -zero_points[0] * factors[0] - zero_points[1] * factors[1]
    return requantizer.apply(a * factors[0] + b * factors[1] + offset)


def float_add(a: Term, b: Term, *, ratios: tuple[float, float], offset: float, dtype: DType) -> Term:
    """fma(a, ratio a, fma(b, ratio b, offset)) on raw values, half-even. Past int32 it gives the minimum."""
    largest = (abs(ratios[0]) + abs(ratios[1])) * 256**a.dtype.itemsize + abs(offset)
    a, b = _widened(a, b)
    total = fma(a, ratios[0], fma(b, ratios[1], offset))
    return saturate(
        round_float(total if largest < 2**30 else where(total < 2**31, total, -math.inf), "half-even"), dtype
    )


def mul(a: Term, b: Term, *, zero_points: tuple[int, int], requantizer: Requantizer) -> Term:
    """requantize((a - zero point) * (b - zero point))."""
    a, b = _widened(a, b)
    return requantizer.apply((a - zero_points[0]) * (b - zero_points[1]))


def squared_distance(a: Term, b: Term, *, requantizer: Requantizer, difference: Term) -> Term:
    """`difference` is the `Map` that gives a - b in int32."""
    distance = difference.formula(a, b, **difference.settings)
    return requantizer.apply(distance * distance)


def quantized_prelu(
    x: Term, slope: Term, *, zero_points: tuple[int, int], above: Requantizer, below: Requantizer
) -> Term:
    """With X = x - zero point: above(X) where X >= 0, and below(X * (slope - its zero point)) elsewhere."""
    x, slope = (centred(term, input_zero_point=zero) for term, zero in zip((x, slope), zero_points, strict=True))
    return where(x >= 0, above.apply(x), below.apply(x * slope))


def average(total: Term, count: Term, *, dtype: DType, rounding: Rounding, centre: int = 0) -> Term:
    """Rounded about `centre`. float64 divides integers exactly enough to round, and has a vector instruction."""
    if dtype.kind == "f":
        return total / cast(count, dtype)
    total = total - cast(count, total.dtype) * centre if centre else total
    mean = cast(round_float(cast(total, FLOAT64) / cast(count, FLOAT64), rounding), INT32)
    return saturate(mean + centre if centre else mean, dtype)


def float_average(total: Term, count: Term, *, output: Quantization, dtype: DType, taps: int | None = None) -> Term:
    """half-even(total / count / scale + zero point) in float32. `taps` replaces the count if padding counts."""
    steps = total / (taps or cast(count, FLOAT32)) / output.scale + output.zero_point
    return saturate(round_float(steps, "half-even"), dtype)


def quantized_mean(total: Term, *, count: int, output: Quantization, dtype: DType) -> Term:
    return quantize(total / count, quantization=output, dtype=dtype, rounding="half-even")


def fixed_point_bilinear(*operands: Term, bits: int, rounding: Rounding) -> Term:
    """Four neighbours row by row, then the weights of the second row and column. The sum is rounded once."""
    *corners, row, column = operands
    wide = INT32 if corners[0].dtype in BYTE_TYPES else INT64
    weights = [cast(u, wide) * cast(v, wide) for u in ((1 << bits) - row, row) for v in ((1 << bits) - column, column)]
    terms = [cast(x, wide) * weight for x, weight in zip(corners, weights, strict=True)]
    return cast(shift_right(sum(terms[1:], terms[0]), 2 * bits, rounding), corners[0].dtype)


def float_bilinear(*operands: Term, weights_first: bool, fused: bool = False) -> Term:
    """As `fixed_point_bilinear`, in float32. An integer result is the sum plus a half, truncated.

    With `weights_first` the two weights are multiplied first and the neighbours added by row, and otherwise by column.
    """
    *corners, row, column = operands
    weights = [(u, v) for u in (1 - row, row) for v in (1 - column, column)]
    terms = [
        (cast(x, FLOAT32), u * v) if weights_first else (cast(x, FLOAT32) * u, v)
        for x, (u, v) in zip(corners, weights, strict=True)
    ]
    total = sum_of_products(terms if weights_first else terms[::2] + terms[1::2], fused)
    return total if corners[0].dtype == FLOAT32 else cast(total + 0.5, corners[0].dtype)
