"""Random QDQ models of two to four operators, with the irregular parts that converters leave in real ones."""

import math

import numpy as np
import onnx
from onnx import helper

from tests.runtimes.onnx_drawing import F32, I64, Drawing, Value
from tests.runtimes.onnx_operators import RECIPES
from tests.support.onnx_models import random_codes

_COMMON = ("Conv", "Conv", "Conv", "Gemm", "MatMul", "Add", "Add", "Mul", "Relu", "Clip", "Transpose", "Transpose")
_OTHERS = (
    *("AveragePool", "GlobalAveragePool", "MaxPool", "GlobalMaxPool", "ConvTranspose", "Softmax", "Resize", "Pad"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split", "Concat", "Expand", "Tile", "Gather"),
    *("Identity", "Dropout", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "HardSwish", "Abs", "Neg", "PRelu"),
    *("Sub", "Div", "Sum", "Max", "Where", "ReduceMean", "ReduceMax", "ReduceSum", "BatchNormalization"),
    *("InstanceNormalization", "LayerNormalization", "Erf", "Elu", "LogSoftmax"),
)
_LARGEST = 20_000


class _Chain(Drawing):
    def __init__(self, rng, codes):
        super().__init__(rng, int(rng.choice([12, 13, 13, 17, 18, 19, 21, 21, 23])))
        self.codes, self.domain = np.dtype(codes), "ms." * self.chance(0.1)
        self.quantized = {}
        """The scale and the zero point of each dequantized value."""
        self.earlier = []

    def with_pair(self, x, parameters=None):
        limits = np.iinfo(self.codes)
        middle = (limits.min + limits.max + 1) // 2
        zero_point = self.codes.type(self.pick(limits.min, middle, *self.between(middle - 60, middle + 60, 2)))
        scale = self.scale() / np.float32(1 if self.codes.itemsize == 1 else 64)
        scale, zero_point = parameters or (self.pick(*[scale] * 5, np.float32(6 / 255)), zero_point)
        names = self.name_of(scale), self.name_of(zero_point)
        codes = self.node(self.domain + "QuantizeLinear", x.name, *names)
        y = x._replace(name=self.node(self.domain + "DequantizeLinear", codes, *names))
        self.quantized[y.name] = scale, zero_point
        return y

    def operand(self, x, shape):
        alike = [y.name for y in self.earlier if y.shape == shape]
        if alike and self.chance(0.6):
            return self.pick(*alike)
        y = Value(self.given(self.values(F32, shape)), shape, F32)
        return self.with_pair(y).name if self.chance(0.8) else y.name

    def weights(self, x, shape, axis):
        if self.chance(0.2):
            return super().weights(x, shape, axis)
        dtype, count = (
            self.pick("int8", "int8", "int8", "uint8"),
            self.pick((), shape[axis] if self.opset >= 13 else ()),
        )
        scales = self.scale(count) / np.float32(math.prod(shape) / shape[axis]) ** np.float32(0.5)
        # No pair of products can clip with these weights, so the runtime's sums are exact on any CPU.
        codes = random_codes(self.rng, dtype, shape) // (2 if dtype == "int8" else 1)
        zero_points = [np.full(count, 0 if dtype == "int8" else 120, dtype)][: self.chance(0.9)]
        options = {"axis": axis} if count != () else {}
        return self.node(self.domain + "DequantizeLinear", codes, scales, *zero_points, **options), scales

    def bias(self, x, shape, weight_scales):
        if weight_scales is None or x.name not in self.quantized or self.chance(0.25):
            return super().bias(x, shape, weight_scales)
        if weight_scales.size > 1 and shape[-1:] != weight_scales.shape:
            return super().bias(x, shape, weight_scales)
        scales = np.asarray(self.quantized[x.name][0] * weight_scales * np.float32(self.pick(*[1] * 8, 1.005, 1.5)))
        options = {"axis": len(shape) - 1} if scales.size > 1 else {}
        codes = self.rng.integers(-3000, 3000, shape, np.int32)
        return self.node(self.domain + "DequantizeLinear", codes, scales, **options)

    def described(self, name):
        """The value, or None if it is not a float tensor of a useful size."""
        model = self.build(name)
        for node in model.graph.node:
            node.domain = ""
        found = onnx.shape_inference.infer_shapes(model).graph.output[0].type.tensor_type
        shape = tuple(size.dim_value for size in found.shape.dim)
        return (
            Value(name, shape, F32)
            if found.HasField("shape") and 0 < math.prod(shape) <= _LARGEST and min(shape, default=1) > 0
            else None
        )


def _idle(g, x):
    order = g.rng.permutation(x.rank)
    there_and_back = lambda: g.node(  # noqa: E731
        "Transpose", g.node("Transpose", x.name, perm=order.tolist()), perm=np.argsort(order).tolist()
    )
    return g.pick(
        lambda: g.node("Cast", x.name, to=helper.np_dtype_to_tensor_dtype(F32)),
        lambda: g.node(g.pick("Mul", "Div"), x.name, np.ones(g.pick((), (1,)), F32)),
        lambda: g.node(g.pick("Add", "Sub"), x.name, np.zeros(g.pick((), (1,)), F32)),
        lambda: g.node("Expand", x.name, np.array(g.pick(x.shape, [1]), I64)),
        lambda: g.node("Tile", x.name, np.ones(x.rank, I64)),
        lambda: g.node("Reshape", x.name, g.node("Shape", x.name)),
        lambda: g.node("Slice", x.name, [0], [np.iinfo(I64).max]),
        there_and_back,
    )()


def _by_channel(g, x):
    """As a converter writes a bias or a norm that it has not folded."""
    shape = g.pick(x.shape[-1:], (*x.shape[1:2], *[1] * (x.rank - 2)), ())
    return g.node(g.pick("Add", "Add", "Mul"), x.name, g.values(F32, shape))


def _step(g, x):
    if x.rank and g.chance(0.2):
        return g.pick(_idle, _idle, _by_channel)(g, x)
    kinds = _COMMON if g.chance() else _OTHERS
    kind = g.pick(
        "Relu",
        *(
            k
            for k in kinds
            if x.rank in RECIPES[k].ranks and RECIPES[k].since <= max(g.opset, 14 * (k in ("Relu", "Abs", "Neg")))
        ),
    )
    outputs = RECIPES[kind].apply(g, kind, x)
    return outputs if isinstance(outputs, str) else g.pick(*outputs)


def chain(seed, codes):
    """The model and its inputs, with activations of the type `codes`."""
    g = _Chain(np.random.default_rng(seed), codes)
    g.opset = max(g.opset, 21) if g.codes.itemsize > 1 else g.opset
    rank = g.pick(2, 3, 4, 4, 4)
    x = g.with_pair(g.fed(g.values(F32, (g.pick(1, 1, 2), *g.between(2, 12, rank - 1)))))
    outputs, remaining = [], g.between(2, 4)
    for _ in range(20):
        g.earlier.append(x)
        counts, feeds = (len(g.nodes), len(g.inputs)), dict(g.feeds)
        if not (y := g.described(_step(g, x))):
            g.nodes, g.inputs, g.feeds = g.nodes[: counts[0]], g.inputs[: counts[1]], feeds
            continue
        x = g.with_pair(y, g.quantized.get(x.name) if g.chance(0.3) else None) if g.chance(0.75) else y
        if not (remaining := remaining - 1):
            break
        outputs += [g.pick(x, x, y).name] * g.chance(0.08)
    model = g.build(*dict.fromkeys([*outputs, x.name]))
    if g.chance(0.05):
        listed = (helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in g.initializers if g.chance())
        model.graph.input.extend(listed)
    if g.chance(0.2):
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return model, g.feeds
