"""Matrix products of any rank and type, as `MatMul` on the ranks and types that it takes."""

from dataclasses import replace

from qconv.arithmetic import elementwise
from qconv.arithmetic.expr import Term, broadcast_shape, cast, expect
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.types import BYTE_TYPES, INT16, INT64
from qconv.errors import InvalidValueError
from qconv.frontend.compositions import Emit, Last
from qconv.graph.ops.map import Map
from qconv.graph.ops.matmul import MatMul
from qconv.graph.ops.movement import Reshape
from qconv.graph.tensor import Tensor


def matmul(emit: Emit, op: MatMul, a: Tensor, b: Tensor) -> Last:
    """As NumPy's: a vector is one row on the left, and one column on the right."""
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-2:][0]:
        raise InvalidValueError(f"expected matrices that can be multiplied, got shapes {a.shape} and {b.shape}")
    if min(len(a.shape), len(b.shape)) > 1:
        return op, a, b
    shape = broadcast_shape(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + b.shape[1:][-1:]
    a = a if len(a.shape) > 1 else emit(Reshape((1, *a.shape)), a)
    b = b if len(b.shape) > 1 else emit(Reshape((*b.shape, 1)), b)
    return Reshape(shape), emit(op, a, b)


def centred_factor(x: Term, zero_point: Term) -> Term:
    """Bytes fit int16, for which there is a quick product. Wider values take 64-bit sums."""
    expect(zero_point, (x.dtype,))
    if broadcast_shape(x.shape, zero_point.shape) != x.shape:
        raise InvalidValueError(f"{x.name!r}: zero points of shape {zero_point.shape} do not fit {x.shape}")
    dtype = INT16 if x.dtype in BYTE_TYPES else INT64
    return cast(x, dtype) - cast(zero_point, dtype)


def _with_clipping(exact: Term, clipped: Term, raw: Term, *, requantizer: Requantizer | None) -> Term:
    sums = exact + (clipped - raw)
    return requantizer.apply(sums) if requantizer else sums


def quantized_matmul(emit: Emit, op: MatMul, a: Tensor, b: Tensor, zero_points: tuple[Term, Term]) -> Last:
    """(a - its zero point) @ (b - its zero point). Where pairs clip, they are pairs of raw products."""
    factors = [emit(Map(centred_factor), x, zero) for x, zero in zip((a, b), zero_points, strict=True)]
    if factors[0].dtype != factors[1].dtype:
        factors = [emit(Map(elementwise.convert, dtype=INT64), x) for x in factors]
    if not op.clips_pairs:
        return matmul(emit, op, *factors)
    raw = [emit(Map(elementwise.convert, dtype=INT16), x) for x in (a, b)]
    parts = ((MatMul(), factors), (replace(op, requantizer=None), raw), (MatMul(), raw))
    return Map(_with_clipping, requantizer=op.requantizer), *(emit(*matmul(emit, op, *pair)) for op, pair in parts)
