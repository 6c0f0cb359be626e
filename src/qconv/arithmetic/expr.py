"""The expression language of all elementwise arithmetic.

A formula is a Python function. Called with `Expr` inputs it records an expression, which the reference engine
evaluates and the compiler turns into vector code. The functions here also take plain arrays and then compute at once,
so a rule is written one time and serves tables, `explain` and both engines.

Integers wrap. Floats round once for each operation written, and nothing is fused unless it is written as `fma`.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from qconv.arithmetic.primitives import MEANINGS
from qconv.arithmetic.types import BOOL, FLOAT16, FLOAT32, INT64, DType
from qconv.errors import InvalidTypeError, InvalidValueError

Term: TypeAlias = Any
"""An `Expr`, an array or a number. Beside an `Expr`, an array or a number takes its type."""


def _operator(primitive: str, swapped: bool = False) -> Callable[["Expr", Term], "Expr"]:
    return lambda a, b: _arithmetic(primitive, b, a) if swapped else _arithmetic(primitive, a, b)


class Expr:
    __slots__ = ("detail", "dtype", "name", "operands", "primitive", "shape")
    __array_ufunc__ = None  # so that `array * expr` comes here

    def __init__(
        self, primitive: str, operands: tuple["Expr", ...], dtype: DType, shape: tuple[int, ...], detail: Any = None
    ) -> None:
        """`detail` is an input's number, a constant's array, or whatever else the primitive's meaning takes."""
        self.primitive, self.operands, self.dtype, self.shape, self.detail = primitive, operands, dtype, shape, detail
        self.name = "operand"

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shift left"), _operator("shift left", True)
    __rshift__, __rrshift__ = _operator("shift right"), _operator("shift right", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less or equal"), _operator("less or equal", True)

    def __neg__(self) -> "Expr":
        return self * -1 if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> "Expr":
        return self ^ -1

    def __abs__(self) -> "Expr":
        if self.dtype.kind != "f":
            return where(self < 0, -self, self)
        bits = reinterpret(self, f"u{self.dtype.itemsize}")
        return reinterpret(bits & (2 ** (8 * self.dtype.itemsize - 1) - 1), self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("an Expr has no value yet: use where")

    def parts(self) -> list["Expr"]:
        """This expression and all that it is made of, each once and after its operands."""
        found: dict[Expr, None] = {}
        pending = [self]
        while pending:
            if missing := [operand for operand in pending[-1].operands if operand not in found]:
                pending += reversed(missing)
            else:
                found[pending.pop()] = None
        return list(found)

    def rewritten(self, rewrite: Callable[["Expr"], "Expr"]) -> "Expr":
        """With each part, from the leaves up, replaced by what `rewrite` makes of it."""
        done: dict[Expr, Expr] = {}
        for part in self.parts():
            operands = tuple(done[operand] for operand in part.operands)
            same = operands == part.operands
            done[part] = rewrite(part if same else Expr(part.primitive, operands, part.dtype, part.shape, part.detail))
        return done[self]

    def applied_to(self, inputs: Sequence["Expr"]) -> "Expr":
        return self.rewritten(lambda part: inputs[part.detail] if part.primitive == "input" else part)


def variable(number: int, dtype: DType, shape: tuple[int, ...] = (), name: str = "operand") -> Expr:
    """The input with this number. Its name appears only in messages."""
    expr = Expr("input", (), dtype, shape, number)
    expr.name = name
    return expr


def constant(value: Any, dtype: DTypeLike | None = None) -> Expr:
    with np.errstate(all="ignore"):
        array = np.asarray(value) if dtype is None else np.asarray(value).astype(dtype, copy=False)
    return Expr("constant", (), array.dtype, array.shape, array)


def expect(x: Term, dtypes: Collection[DType]) -> None:
    """Raise unless an expression or a tensor has one of these types."""
    if x.dtype not in dtypes:
        raise InvalidTypeError(f"{x.name!r}: expected {' or '.join(map(str, dtypes))}, got {x.dtype}")


def broadcast_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    distinct = set(shapes) - {()}
    try:
        return np.broadcast_shapes(*distinct) if len(distinct) > 1 else next(iter(distinct), ())
    except ValueError:
        raise InvalidValueError(f"expected shapes that broadcast, got {list(shapes)}") from None


def apply(primitive: str, dtype: DTypeLike, operands: Sequence[Term], detail: Any = None) -> Term:
    """One primitive on operands that already have the right types."""
    if not isinstance(operands[0], Expr):
        return MEANINGS[primitive](*map(np.asarray, operands), *(() if detail is None else (detail,)))
    shape = broadcast_shape(*(operand.shape for operand in operands))
    return Expr(primitive, tuple(operands), np.dtype(dtype), shape, detail)


def _alike(terms: Sequence[Term]) -> list[Term]:
    """In the type of the expressions among them. A boolean beside a number counts as 0 or 1."""
    exprs = [term for term in terms if isinstance(term, Expr)]
    if not exprs:
        dtype = np.result_type(*terms)
        return [np.asarray(term).astype(dtype, copy=False) for term in terms]
    numbers = [expr for expr in exprs if expr.dtype != BOOL]
    dtype = (numbers or exprs)[0].dtype
    for expr in numbers:
        expect(expr, (dtype,))
    return [cast(term, dtype) if isinstance(term, Expr) else constant(term, dtype) for term in terms]


def _arithmetic(primitive: str, *terms: Term, detail: Any = None) -> Term:
    operands, compares = _alike(terms), primitive in ("less", "less or equal", "equal")
    if (dtype := operands[0].dtype) == FLOAT16:  # only a format for storage
        result = _arithmetic(primitive, *(cast(operand, FLOAT32) for operand in operands), detail=detail)
        return result if compares else cast(result, FLOAT16)
    return apply(primitive, BOOL if compares else dtype, operands, detail)


def fma(a: Term, b: Term, c: Term) -> Term:
    """a * b + c in float32 with a single rounding."""
    return _arithmetic("fma", *(cast(term, FLOAT32) for term in (a, b, c)))


def sqrt(x: Term) -> Term:
    return _arithmetic("sqrt", x)


def whole(x: Term, rounding: Literal["half-even", "floor", "truncate"]) -> Term:
    """A float rounded to a whole number of its own type."""
    return _arithmetic("round", x, detail=rounding)


def minimum(a: Term, b: Term) -> Term:
    """`b` where it is less than `a`, and otherwise `a`."""
    return _arithmetic("minimum", a, b)


def maximum(a: Term, b: Term) -> Term:
    """`b` where it is greater than `a`, and otherwise `a`."""
    return _arithmetic("maximum", a, b)


def clip(x: Term, low: Term, high: Term) -> Term:
    """NaN stays NaN."""
    return minimum(maximum(x, low), high)


def equal(a: Term, b: Term) -> Term:
    return _arithmetic("equal", a, b)


def where(condition: Term, a: Term, b: Term) -> Term:
    operands = [condition, *_alike((a, b))]
    if any(isinstance(operand, Expr) for operand in operands):
        operands = [operand if isinstance(operand, Expr) else constant(operand) for operand in operands]
        expect(operands[0], (BOOL,))
    return apply("where", operands[1].dtype, operands)


def cast(x: Term, dtype: DTypeLike) -> Term:
    """Integers wrap, and floats lose their fraction. NaN or a float too large gives the lowest int32 or int64."""
    x = x if isinstance(x, Expr) else np.asarray(x)
    return x if x.dtype == dtype else apply("cast", dtype, (x,), np.dtype(dtype))


def saturate(x: Term, dtype: DTypeLike) -> Term:
    """Clamp whole numbers to an integer type of up to 32 bits. NaN gives its minimum, as x86 does."""
    return apply("saturate", dtype, (x,), np.dtype(dtype))


def reinterpret(x: Term, dtype: DTypeLike) -> Term:
    """The same bits as another type of the same size."""
    return apply("reinterpret", dtype, (x,), np.dtype(dtype))


def bit_length(x: Term) -> Term:
    """Of an int64 from 0 to 2**53."""
    exponent = (reinterpret(cast(x, np.float64), INT64) >> 52) - 1022
    return maximum(exponent, 0)


def lookup(table: Any, index: Term) -> Term:
    """table[index]. The index is unsigned, and the table has an entry for each value of its type."""
    if table.shape != (256**index.dtype.itemsize,) or index.dtype.kind != "u":
        raise InvalidValueError(f"a table of shape {table.shape} does not cover {index.dtype}")
    return apply("lookup", table.dtype, (index,), table)


def require(x: Expr, condition: Expr, message: str) -> Expr:
    """`x`, but the run fails unless `condition` holds everywhere. A `{}` in the message gets the offending value."""
    return apply("require", x.dtype, (x, condition), message)


def broadcast_to(x: Expr, shape: tuple[int, ...]) -> Expr:
    shape = broadcast_shape(x.shape, shape)
    return Expr("broadcast", (x,), x.dtype, shape, shape)
