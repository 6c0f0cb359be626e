"""The smooth functions against Python's, and every elementwise formula on both engines."""

import inspect
import itertools
import math
import os
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

from qconv.arithmetic import eigen, elementwise, expr, functions, mlas, numpy_math
from qconv.arithmetic.types import BOOL, FLOAT16, FLOAT32, FLOAT64, FLOAT_TYPES
from qconv.codegen.isa import ISAS
from qconv.errors import QConvError
from qconv.graph.ops.map import Map
from qconv.graph.ops.reduction import Reduce
from qconv.reference import run_graph, run_op
from tests.support.engines import NATIVE_ISAS, assert_engines_agree, assert_same_bits, guarded_allocator, target
from tests.support.random_graphs import RandomGraph
from tests.support.sweeps import case

INTEGER_TYPES = [np.dtype(kind + str(size)) for kind in "iu" for size in (1, 2, 4, 8)]
TYPES = [BOOL, *INTEGER_TYPES, *FLOAT_TYPES]


def edges(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if dtype.kind != "f":
        low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
        near = (low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, bits - 1, bits, 64, 100, high // 2 + 1, high - 1, high)
        return np.array(sorted({value for value in near if value >= low}), dtype)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny / 4, info.tiny, info.eps, 0.5, 1, 1.5, 2, 2.5, 3, 127.5, 256, 40000]
    large = [size for size in (2.0**31, 2.0**32, 2.0**63, 2.0**64) if size < float(info.max)]
    sizes = np.array([*sizes, *large, info.max, math.inf], dtype)
    return np.concatenate([sizes, -sizes, np.array([math.nan], dtype)])


def samples(dtype, count, seed=0):
    """Half of them of any bits, and half of a moderate size."""
    rng = np.random.default_rng(seed)
    if dtype == BOOL:
        return rng.random(count) < 0.5
    anything = np.frombuffer(rng.bytes(count // 2 * dtype.itemsize), dtype)
    moderate = rng.normal(0, 1, count // 2) * rng.choice([0.1, 1, 4, 30], count // 2)
    return np.concatenate([anything, (moderate if dtype.kind == "f" else moderate.astype(int)).astype(dtype)])


def operands(dtype, arity, count=64):
    """Every combination of the edges, and then random values."""
    grid = np.meshgrid(*[edges(dtype)] * arity)
    return [np.concatenate([side.ravel(), samples(dtype, count, seed)]) for seed, side in enumerate(grid)]


def as_in_c(function, pole=lambda *values: math.nan, overflow=lambda *values: math.inf):
    """Python raises where C returns NaN or an infinity."""

    def total(*values):
        try:
            return function(*values)
        except ValueError:
            return pole(*values)
        except OverflowError:
            return overflow(*values)

    return total


def infinite_power(x, y):
    return math.copysign(math.inf, x) if y % 2 == 1 else math.inf


IN_PYTHON = {
    "exp": as_in_c(math.exp),
    "expm1": as_in_c(math.expm1),
    "log": as_in_c(math.log, pole=lambda x: -math.inf if x == 0 else math.nan),
    "softplus": lambda x: (x if x > 0 else 0) + math.log1p(math.exp(-abs(x))),
    "logistic": lambda x: (1 if x > 0 else math.exp(x)) / (1 + math.exp(-abs(x))),
    "tanh": math.tanh,
    "erf": math.erf,
    "erfc": math.erfc,
    "sin": as_in_c(math.sin),
    "cos": as_in_c(math.cos),
    "tan": as_in_c(math.tan),
    "atan": math.atan,
    "power": as_in_c(math.pow, lambda x, y: infinite_power(x, y) if x == 0 else math.nan, infinite_power),
    "fmod": as_in_c(math.fmod),
}


def in_python(name, *arrays):
    values = list(map(IN_PYTHON[name], *(array.tolist() for array in arrays)))
    with np.errstate(over="ignore"):
        return np.array(values, FLOAT64).astype(arrays[0].dtype)


def arguments_of(name, dtype):
    arrays = operands(dtype, 2 if name in ("power", "fmod") else 1, 4000)
    if name in ("sin", "cos", "tan"):  # larger angles are not reduced exactly
        return [x[~(np.isfinite(x) & (np.abs(x) > min(2**31, float(np.finfo(dtype).max))))] for x in arrays]
    return arrays


@pytest.mark.parametrize("name", IN_PYTHON)
def test_float32_functions_are_correctly_rounded(name):
    arrays = arguments_of(name, FLOAT32)
    assert_same_bits(run_op(Map(getattr(functions, name)), *arrays), in_python(name, *arrays))


@pytest.mark.parametrize("name", IN_PYTHON)
def test_float16_functions_are_within_one_place(name):
    """They are rounded twice, by way of float32."""
    arrays = arguments_of(name, FLOAT16)
    found = run_op(Map(getattr(functions, name)), *arrays)
    np.testing.assert_allclose(found, in_python(name, *arrays), rtol=2**-10, atol=2**-24, strict=True)


@pytest.mark.parametrize("name", IN_PYTHON)
def test_float64_functions_are_precise(name):
    arrays = arguments_of(name, FLOAT64)
    # These two multiply the error of an exponent by its size.
    tolerance = {"power": 4e-13, "erfc": 2e-13, "fmod": 0}.get(name, 2e-15)
    found = run_op(Map(getattr(functions, name)), *arrays)
    np.testing.assert_allclose(
        found, in_python(name, *arrays), rtol=tolerance, atol=2e-323 * bool(tolerance), strict=True
    )


def test_float64_powers_that_are_whole_numbers_are_exact():
    x, y = (side.ravel().astype(FLOAT64) for side in np.meshgrid(range(-12, 13), range(15)))
    assert run_op(Map(functions.power), x, y).tolist() == [int(a) ** int(b) for a, b in zip(x, y, strict=True)]
    assert run_op(Map(functions.power), x * x, np.array(0.5)).tolist() == np.abs(x).tolist()


@pytest.mark.parametrize(
    ("function", "name", "absolute"),
    [
        (mlas.exp, "exp", 0),
        (mlas.rational_logistic, "logistic", 2e-7),
        (mlas.rational_tanh, "tanh", 1e-37),
        (mlas.polynomial_erf, "erf", 0),
        *((getattr(eigen, name), name, 0) for name in ("exp", "log", "softplus")),
        *((getattr(eigen, name), name, 2e-7) for name in ("expm1", "sin", "cos")),
        *((getattr(numpy_math, name), name, 0) for name in ("exp", "log", "logistic")),
    ],
)
def test_the_runtimes_approximations_are_close(function, name, absolute):
    (x,) = arguments_of(name, FLOAT32)
    np.testing.assert_allclose(run_op(Map(function), x), in_python(name, x), 5e-7, absolute + 3e-45, strict=True)


SETTINGS = {
    "convert": [],
    "expand": [],
    "clamp": [{"low": -2, "high": 6}],
    "rounded": [{"rounding": name} for name in ("half-up", "half-away", "half-even", "floor", "truncate")],
    "mean": [{"count": 7}],
    "sort_key": [{"descending": False}, {"descending": True}],
    "leaky_relu": [{"slope": 0.1}, {"slope": -2.0}],
    "thresholded_relu": [{"threshold": 1.5}],
    "hard_sigmoid": [{"slope": 0.2, "offset": 0.5}],
    "celu": [{"alpha": 0.7}],
    "selu": [{"alpha": 1.6, "gamma": 1.05}],
    "swish": [{"alpha": 1.7, "logistic": mlas.rational_logistic}],
    "mish": [{"tanh": mlas.rational_tanh}],
    "gelu": [{"erf": mlas.polynomial_erf}],
    "gelu_by_tanh": [{"tanh": functions.tanh}],
}
"""For each formula that needs some. Casts have a test of their own."""


def formulas(module):
    members = inspect.getmembers(module, lambda member: getattr(member, "__module__", "") == module.__name__)
    return [
        Map(function, **settings)
        for name, function in members
        if not name.startswith("_") and name not in ("in_float64", "whole_power")
        for settings in (SETTINGS.get(name, [{}]) if module is elementwise or name == "selu" else [{}])
    ]


def shift_left(a, b):
    return a << b


def shift_right(a, b):
    return a >> b


def arity(op):
    parameters = inspect.signature(op.formula).parameters.values()
    return sum(parameter.kind == parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)


ON_BOOLEANS = ("copy", "both", "either", "just_one", "logical_not")
ON_INTEGERS = (
    *ON_BOOLEANS, "add", "subtract", "multiply", "divide", "fmod", "remainder", "floor_divide", "power", "larger",
    "smaller", "clamp", "negative", "absolute", "sign", "square", "cube", "squared_difference", "square_root", "mean",
    "less", "less_or_equal", "greater", "greater_or_equal", "sort_key", "prelu",
)  # fmt: skip


@cache
def graph_of_every_formula(dtype):
    """A graph with one output for each formula that takes this type, and its inputs."""
    ops = [*formulas(elementwise), Map(expr.equal), *(Map(elementwise.convert, dtype=to) for to in TYPES)]
    if dtype.kind != "f":
        names = ("equal", "convert", *(ON_BOOLEANS if dtype == BOOL else ON_INTEGERS))
        ops = [op for op in ops if op.formula.__name__ in names] + [Map(shift_left), Map(shift_right)] * (dtype != BOOL)
    if dtype in (FLOAT32, FLOAT64):
        ops += formulas(functions)
    if dtype == FLOAT32:
        ops += [op for module in (mlas, eigen, numpy_math) for op in formulas(module)]
    a, b = operands(dtype, 2)
    inputs = [a, b, b if dtype.kind == "f" else np.where(b == 0, ~b, b)]
    g = RandomGraph(0)
    x, y, divisor = g.start(*((array.shape, dtype) for array in inputs))
    divides = elementwise.divide, elementwise.floor_divide
    outputs = [g.emit(op, *(x, divisor if op.formula in divides else y)[: arity(op)]) for op in ops]
    return g.builder.finish([output.name for output in outputs]), inputs


def engine_cases():
    """CI takes float32 on every instruction set that runs here, and each other type on one of them."""
    return [
        case(dtype, isa, in_ci=isa in NATIVE_ISAS if dtype == FLOAT32 else isa == NATIVE_ISAS[place % len(NATIVE_ISAS)])
        for place, dtype in enumerate(TYPES)
        for isa in ISAS
    ]


@pytest.mark.parametrize(("dtype", "isa"), engine_cases(), ids=str)
def test_every_formula_on_both_engines(dtype, isa):
    assert_engines_agree(*graph_of_every_formula(dtype), target(isa), allocators=[guarded_allocator(True, 0xA5)])


def wrapped(values, dtype):
    return np.array([value % 256**dtype.itemsize for value in values], f"u{dtype.itemsize}").view(dtype)


def toward_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize("dtype", INTEGER_TYPES, ids=str)
def test_integer_formulas_against_python(dtype):
    a, b = operands(dtype, 2)
    bits, nonzero, natural = 8 * dtype.itemsize, b != 0, b >= 0
    for formula, expected, kept in (
        (elementwise.multiply, int.__mul__, ...),
        (elementwise.divide, toward_zero, nonzero),
        (elementwise.floor_divide, int.__floordiv__, nonzero),
        (elementwise.remainder, int.__mod__, nonzero),
        (elementwise.fmod, lambda x, y: x - toward_zero(x, y) * y, nonzero),
        (elementwise.power, lambda x, y: pow(x, y, 2**bits), natural),
        (shift_left, lambda x, y: x << min(y, bits), natural),
        (shift_right, lambda x, y: x >> min(y, bits), natural),
    ):
        wanted = wrapped(map(expected, a[kept].tolist(), b[kept].tolist()), dtype)
        np.testing.assert_array_equal(run_op(Map(formula), a[kept], b[kept]), wanted, formula.__name__, strict=True)
    with pytest.raises(QConvError, match="divisors"):
        run_op(Map(elementwise.divide), a, b)


@pytest.mark.parametrize("source", TYPES, ids=str)
def test_casts_keep_every_value_that_fits(source):
    (x,) = operands(source, 1)
    for dtype in INTEGER_TYPES:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        fitting = x[[low <= value <= high for value in x.tolist()]]
        assert run_op(Map(elementwise.convert, dtype=dtype), fitting).tolist() == list(map(int, fitting.tolist()))
    assert run_op(Map(elementwise.convert, dtype=BOOL), x).tolist() == list(map(bool, x.tolist()))


@pytest.mark.parametrize("shape", [(3, 5, 7, 9), (2, 1, 20, 31), (9, 130, 1, 3), (1, 2, 70, 150), (300, 1, 2, 1)])
def test_the_pairwise_order_is_numpys(shape):
    x = np.random.default_rng(0).normal(0, 1, shape).astype(FLOAT32)
    for axes in itertools.chain.from_iterable(itertools.combinations(range(4), count) for count in range(1, 5)):
        np.testing.assert_array_equal(run_op(Reduce("sum", axes, False, "pairwise"), x), x.sum(axes), str(axes))


def reference_bytes():
    """Of every formula on floats, with one NaN for all."""
    graphs = map(graph_of_every_formula, FLOAT_TYPES)
    runs = (run_graph(graph, dict(zip(graph.inputs, inputs, strict=True)), graph.outputs) for graph, inputs in graphs)
    return b"".join(np.where(y == y, y, y.dtype.type(77)).tobytes() for outputs in runs for y in outputs)


def test_results_do_not_depend_on_numpys_cpu_features():
    numpy = np._core._multiarray_umath
    if not (optional := [name for name in numpy.__cpu_dispatch__ if numpy.__cpu_features__[name]]):
        pytest.skip("NumPy has only its baseline code for this CPU")
    script = f"import sys, {__name__} as tests; sys.stdout.buffer.write(tests.reference_bytes())"
    environment = os.environ | {"NPY_DISABLE_CPU_FEATURES": " ".join(optional), "PYTHONPATH": os.pathsep.join(sys.path)}
    child = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True)
    assert child.stdout == reference_bytes()
