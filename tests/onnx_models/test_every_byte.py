"""Two-input operators on all 65,536 pairs of bytes, and one-input operators on all 256."""

import numpy as np
import pytest

import qconv
from qconv.api.model import session_of
from qconv.graph.quantized import tabulated
from tests.support.onnx_models import Model, every_byte, every_pair, random_codes
from tests.support.onnx_oracles import (
    assert_same,
    exact_option,
    run_reference,
    run_runtime,
    runtime_profile,
    skip_unless_x86,
)

TYPES = [np.uint8, np.int8]


def parameters(rng, dtype, count):
    """Scales and zero points in turn. Every other draw has round scales, which make ties."""
    scales = rng.choice([0.01, 0.02, 0.05, 0.1], count) if rng.random() < 0.5 else rng.uniform(0.01, 0.1, count)
    return [(np.float32(scale), random_codes(rng, dtype)) for scale in scales]


def check(model, outputs, feeds, dtype):
    proto = model.build(*outputs)
    loaded = qconv.load(proto.SerializeToString(), runtime_profile())
    assert_same(loaded.run(feeds), run_runtime(proto, feeds, exact_option(dtype)))
    return loaded


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("kind", ["ms.QLinearAdd", "ms.QLinearMul", "Add", "Mul", "Sub", "Div", "Max"])
def test_all_pairs(kind, dtype):
    rng, model, outputs = np.random.default_rng(0), Model(), []
    a, b = (model.input(name, dtype, (256, 256)) for name in "ab")
    for _ in range(8):
        first, second, result = parameters(rng, dtype, 3)
        if kind.startswith("ms."):
            outputs.append(model.node(kind, a, *first, b, *second, *result))
        else:
            real = model.node(kind, model.dequantize(a, *first), model.dequantize(b, *second))
            outputs.append(model.quantize(real, *result))
    check(model, outputs, dict(zip("ab", every_pair(dtype), strict=True)), dtype)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("after_conv", [False, True])
@pytest.mark.parametrize(
    "shapes",
    [((1, 256, 1, 1), (1, 256, 16, 16)), ((1, 256, 16, 16), (1, 256, 1, 1)), ((1, 1, 16, 16), (1, 256, 16, 16))],
)
def test_all_pairs_by_broadcasting(shapes, after_conv, dtype):
    rng, model = np.random.default_rng(1), Model()
    small = every_byte(dtype).reshape(min(shapes, key=np.prod))
    large = np.broadcast_to(
        every_byte(dtype).reshape((1, 1, 16, 16) if small.shape[1] > 1 else (256, 1, 1)), max(shapes, key=np.prod)
    )
    feeds = {name: small if shape == small.shape else large.copy() for name, shape in zip("ab", shapes, strict=True)}
    a, b = (model.input(name, dtype, x.shape) for name, x in feeds.items())
    if after_conv:  # which makes the runtime move the channels last
        unit = (1.0, dtype(0))
        a, b = (
            model.node(
                "QLinearConv", name, *unit, np.ones((x.shape[1], 1, 1, 1), dtype), *unit, *unit, group=x.shape[1]
            )
            for name, x in feeds.items()
        )
    draws = [parameters(rng, dtype, 3) for _ in range(6)]
    outputs = [model.node("ms.QLinearAdd", a, *first, b, *second, *result) for first, second, result in draws]
    proto = model.build(*outputs)
    assert_same(qconv.load(proto.SerializeToString(), runtime_profile()).run(feeds), run_runtime(proto, feeds))


@pytest.mark.parametrize("dtype", TYPES)
def test_a_single_constant_operand_on_either_side(dtype):
    rng, model, outputs = np.random.default_rng(2), Model(), []
    x = model.input("x", dtype, (256,))
    for kind in ["ms.QLinearAdd", "ms.QLinearMul"] * 20:
        first, second, result = parameters(rng, dtype, 3)
        sides = [(x, *first), (random_codes(rng, dtype), *second)][:: rng.choice([1, -1])]
        outputs.append(model.node(kind, *sides[0], *sides[1], *result))
    check(model, outputs, {"x": every_byte(dtype)}, dtype)


def test_the_arm_add_rounds_ties_away_and_falls_back_to_floats():
    def add(ratio_b, match):
        model, zero = Model(), np.uint8(0)
        y = model.node(
            "ms.QLinearAdd",
            model.input("a", np.uint8, (3,)),
            0.5,
            zero,
            np.zeros(3, np.uint8),
            ratio_b,
            zero,
            1.0,
            zero,
        )
        return qconv.load(model.build(y).SerializeToString(), match).run(np.uint8([1, 3, 5]))[0].tolist()

    assert add(0.5, "onnxruntime") == [0, 2, 2]
    assert add(0.5, "onnxruntime-arm") == [1, 2, 3]
    assert add(256.0, "onnxruntime-arm") == [0, 2, 2]


CHAINS = {
    **{
        kind: lambda m, x, kind=kind: m.node(kind, x) for kind in ("Relu", "Sigmoid", "Tanh", "HardSwish", "Abs", "Neg")
    },
    "LeakyRelu": lambda m, x: m.node("LeakyRelu", x, alpha=0.1),
    "HardSigmoid": lambda m, x: m.node("HardSigmoid", x, alpha=1 / 6),
    "Clip": lambda m, x: m.node("Clip", x, -0.5, 1.3),
    "swish": lambda m, x: m.node("Mul", x, m.node("Sigmoid", x)),
    "spelled-out hard swish": lambda m, x: m.node(
        "Div", m.node("Mul", x, m.node("Clip", m.node("Add", x, 3.0), 0.0, 6.0)), 6.0
    ),
    "requantization": lambda m, x: x,
}


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("chain", CHAINS)
def test_all_bytes_through_one_table(chain, dtype):
    skip_unless_x86()
    rng, model = np.random.default_rng(3), Model()
    x = model.input("x", dtype, (256,))
    draws = [parameters(rng, dtype, 2) for _ in range(20)]
    outputs = [model.quantize(CHAINS[chain](model, model.dequantize(x, *first)), *result) for first, result in draws]
    loaded = check(model, outputs, {"x": every_byte(dtype)}, dtype)
    assert {node.op.formula for node in session_of(loaded).declared_graph().nodes} == {tabulated}


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("kind", ["ms.QLinearSigmoid", "ms.QLinearLeakyRelu", "ms.QLinearConcat"])
def test_all_bytes_through_integer_operators(kind, dtype):
    rng, model, outputs = np.random.default_rng(4), Model(), []
    x = model.input("x", dtype, (256,))
    for first, second, result in (parameters(rng, dtype, 3) for _ in range(20)):
        if kind == "ms.QLinearConcat":
            outputs.append(model.node(kind, *result, x, *first, x, *second, x, *result, axis=0))
        else:
            outputs.append(model.node(kind, x, *first, result[0] / 10, result[1]))
    check(model, outputs, {"x": every_byte(dtype)}, dtype)


@pytest.mark.parametrize("kind", ["Sigmoid", "Tanh"])
def test_the_runtimes_approximations_are_followed_to_the_bit(kind):
    skip_unless_x86()
    model = Model()
    x = model.input("x", np.int8, (256,))
    outputs = [model.node(kind, model.dequantize(x, scale, np.int8(0))) for scale in (0.0013, 0.037, 0.21)]
    check(model, outputs, {"x": every_byte(np.int8)}, np.int8)


@pytest.mark.parametrize("kind", ["Add", "Mul", "Sub"])
def test_the_onnx_profile_runs_groups_as_written(kind):
    rng, model = np.random.default_rng(5), Model()
    a, b = (model.input(name, np.uint8, (256, 256)) for name in "ab")
    outputs = [
        model.quantize(model.node(kind, model.dequantize(a, *first), model.dequantize(b, *second)), *result)
        for first, second, result in (parameters(rng, np.uint8, 3) for _ in range(6))
    ]
    proto, feeds = model.build(*outputs), dict(zip("ab", every_pair(np.uint8), strict=True))
    assert_same(qconv.load(proto.SerializeToString(), "onnx").run(feeds), run_reference(proto, feeds))
