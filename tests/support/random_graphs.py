"""Seeded random lowered graphs, made to reach tails, ties, extreme operands, views and every fusion."""

import math
from dataclasses import replace

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.types import FLOAT32, INT8, INT16, INT32, UINT8
from qconv.frontend.builder import Builder
from qconv.frontend.compositions import indexing, pooling, softmax
from qconv.frontend.conv import integer_conv, quantized_conv
from qconv.graph import quantized
from qconv.graph.limits import Limits
from qconv.graph.ops import movement
from qconv.graph.ops.conv import Conv, TransposedConv
from qconv.graph.ops.indexing import Gather
from qconv.graph.ops.map import Map
from qconv.graph.ops.reduction import Pool, Reduce
from qconv.graph.source import SourceGraph
from qconv.graph.tensor import Quantization, Tensor
from qconv.graph.window import Window
from qconv.profiles import PROFILES

DOUBLE, SINGLE, FLOAT = (PROFILES[name].conv for name in ("tflite-micro", "cmsis-nn-single", "onnxruntime"))
ROUNDINGS = ("half-up", "half-away", "half-even", "floor", "truncate")
CHANNELS = (1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 31, 32, 33, 48, 64, 70, 130)


class RandomGraph:
    def __init__(self, seed, profile=None):
        self.rng = np.random.default_rng(seed)
        self.profile = profile or self.pick(list(PROFILES.values()))
        if profile is None and self.chance(0.4):
            self.profile = self.profile.replace(**vars(self.rule()), **self.sum_rules())

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def integer(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def values(self, shape, dtype):
        if dtype == FLOAT32:
            special = self.rng.choice(np.float32([np.nan, np.inf, -np.inf, 3e9, -0.0, 0.5, 1.5, -2.5]), shape)
            return np.where(self.rng.random(shape) < 0.2, special, self.rng.normal(0, 40, shape).astype(dtype))
        info = np.iinfo(dtype)
        if self.chance(0.25):
            return self.rng.choice(np.array([info.min, info.max], dtype), shape)
        return self.rng.integers(info.min, info.max, shape, dtype, endpoint=True)

    def zero_point(self, dtype):
        return int(self.values((), dtype))

    def rule(self):
        product = self.pick(["q31", "q31", "q15", "float32", "float32-fused", "float64"])
        is_float, chosen = product.startswith("float"), {}
        if product == "q31":
            chosen["multiplier_bits"] = self.pick([31, 31, 15, self.integer(1, 31)])
            chosen["multiplier_format"] = self.pick(["normalized"] * 4 + ["shared-shift", "fraction"])
        if product == "q31" and self.chance(0.5):
            first = self.pick(["half-up", "half-up", "floor", *ROUNDINGS])
            chosen |= {"rounds_twice": True, "first_rounding": first, "shifts_first": self.chance(0.4)}
        return Rescale(
            product=product,
            precision=self.pick(["float64", "mixed", "float32"]),
            rounding=self.pick(["half-up", *ROUNDINGS]),
            zero_point_first=self.chance(0.3),
            overflows=is_float and self.chance(0.3),
            vector_width=self.pick([1, 1, 8]),
            tail_rounding=self.pick(ROUNDINGS),
            **chosen,
        )

    def sum_rules(self):
        rules = {"clips_pairs": True, "clips_depthwise": True} if self.chance(0.2) else {}
        if self.chance(0.3):
            rules |= {"sum_bits": self.pick([12, 16, 20, 32, 40]), "sum_overflow": self.pick(["wrap", "saturate"])}
        return rules

    def multipliers(self, typical, count):
        """Around the value that spreads the outputs over their range, often with few bits, so that ties occur."""
        real = typical * 2 ** self.rng.uniform(-1.5, 1, count)
        if self.chance(0.4):
            real = 2 ** np.round(np.log2(real)) * self.rng.choice([1, 1, 0.75], count)
        if self.chance(0.12):
            real[self.rng.integers(count)] = self.pick([0, 1e-12, 2.0**-32, 0.5, 1, 3, 300, 1e9])
        return real

    def start(self, *inputs):
        self.inputs = [Tensor(f"x{index}", shape, dtype) for index, (shape, dtype) in enumerate(inputs)]
        empty = SourceGraph("onnx" if self.profile.family == "onnx" else "tflite", {}, (), (), ())
        self.builder = Builder(self.profile, empty, self.inputs, Limits())
        return self.inputs

    def emit(self, op, *inputs):
        return self.builder.emit(op, inputs, f"t{len(self.builder.tensors)}")

    def finish(self, outputs):
        """The graph and inputs for it."""
        graph = self.builder.finish(list(dict.fromkeys(tensor.name for tensor in outputs)))
        return graph, [self.values(tensor.shape, tensor.dtype) for tensor in self.inputs]

    def window(self, size):
        rank = len(size)
        if rank == 2 and self.chance(0.3):
            window = Window.of((3, 3), pads=[self.integer(0, 1)] * 4)
        elif self.chance(0.2):
            window = Window.of((1,) * rank, [self.pick([1, 1, 2])] * rank)
        else:
            kernel, strides = ([self.pick(choices) for _ in size] for choices in ([1, 2, 3, 3, 5], [1, 1, 2, 3]))
            dilations = [self.pick([1, 1, 1, 2, 3]) for _ in size]
            window = Window.of(kernel, strides, dilations, [self.pick([0, 0, 1, 2, 4]) for _ in size * 2])
        lacking = [max(span - padded, 0) for span, padded in zip(window.spans, window.padded_size(size), strict=True)]
        return replace(window, after=tuple(map(sum, zip(window.after, lacking, strict=True))))

    def conv(self, x, channels_last, window=None, outputs=None, groups=None, dtype=None, zero_point=None, dynamic=()):
        channels, size = (x.shape[-1], x.shape[1:-1]) if channels_last else (x.shape[1], x.shape[2:])
        transposed = window is None and math.prod(size) < 80 and self.chance(0.1)
        window = window or self.window(size)
        if transposed:
            window = replace(window, before=tuple(min(pad, 1) for pad in window.before), after=(-1,) * len(size))
        if groups is None:
            divisors = [count for count in range(1, channels + 1) if channels % count == 0]
            groups = self.pick([1, 1, channels, self.pick(divisors)])
        outputs = outputs or groups * (self.pick([1, 1, 1, 2, 3, 9]) if groups > 1 else self.pick(CHANNELS))
        weights = self.values((outputs, *window.kernel, channels // groups), self.pick([INT8, INT8, UINT8]))
        symmetric = 0 if weights.dtype == INT8 else 128
        if self.chance(0.4):  # like trained weights, whose pairs rarely clip
            weights = (self.rng.normal(0, 38, weights.shape).clip(-128, 127) + symmetric).astype(weights.dtype)
        weight_zero_points = self.values(self.pick([1, outputs]), weights.dtype) if self.chance(0.25) else symmetric
        typical = math.sqrt(weights[0].size) * 80 * 2.0 ** (8 * x.dtype.itemsize - 1)
        bias = self.values(outputs, INT32) if self.chance(0.08) else self.rng.normal(0, typical / 3, outputs)
        op = (TransposedConv if transposed else Conv)(
            weights=weights,
            weight_zero_points=np.resize(weight_zero_points, outputs).astype(np.int64),
            bias=np.clip(bias, -(2**31), 2**31 - 1).astype(np.int64),
            input_zero_point=self.zero_point(x.dtype) if zero_point is None else zero_point,
            window=window,
            groups=groups,
            channels_last=channels_last,
            requantizer=None,
            wide=x.dtype == INT16 and dtype != INT32 and self.chance(0.7),
        )
        if dtype == INT32:
            dynamic = dynamic or [tensor for tensor in self.inputs[1:] if tensor.size == 1 and tensor.dtype == x.dtype]
            return self.emit(integer_conv(self.profile, op, x.dtype), x, *dynamic[:1])
        dtype = dtype or x.dtype
        op = quantized_conv(
            self.profile,
            op,
            input_dtype=x.dtype,
            input_scale=1.0,
            weight_scales=self.multipliers(2.0 ** (8 * dtype.itemsize - 2) / typical / 16, self.pick([1, outputs])),
            output=Quantization.of(1 / 16, self.zero_point(dtype)),
            output_dtype=dtype,
            activation=self.pick(["none", "none", "relu", "relu6"]),
        )
        return self.emit(op, x)

    def requantizer(self, typical, dtype, rules):
        rule = self.rule() if self.chance(0.1) else self.pick(rules)
        bounds = tuple(sorted(self.zero_point(dtype) for _ in range(2))) if self.chance(0.3) else None
        return Requantizer.of(rule, self.multipliers(typical, 1), self.zero_point(dtype), dtype, bounds)

    def binary(self, a, b):
        dtype, zero_points = a.dtype, (self.zero_point(a.dtype), self.zero_point(a.dtype))
        kind = self.integer(0, 3)
        if kind == 0 and dtype != INT16:
            ratios = tuple(float(np.float32(ratio)) for ratio in self.multipliers(0.6, 2))
            op = Map(quantized.float_add, ratios=ratios, offset=self.integer(-99, 99) / 4, dtype=dtype)
        elif kind == 1:
            rules = [
                DOUBLE,
                FLOAT,
                replace(FLOAT, zero_point_first=True, product=self.pick(["float32", "float32-fused"])),
            ]
            requantizer = self.requantizer(256.0**-dtype.itemsize, dtype, rules)
            op = Map(quantized.mul, zero_points=zero_points, requantizer=requantizer)
        elif kind == 2:
            requantizer = self.requantizer(2.0**-12, dtype, [SINGLE, replace(SINGLE, rounding="half-away")])
            factors = (self.integer(-4096, 4096), 2048)
            op = Map(quantized.weighted_add, zero_points=zero_points, requantizer=requantizer, factors=factors)
        else:
            shift = 15 if dtype == INT16 else 20
            op = Map(
                quantized.rescaled_add,
                zero_points=zero_points,
                requantizer=self.requantizer(2.0**-shift, dtype, [DOUBLE, SINGLE]),
                left_shift=shift,
                rescales=tuple(Requantizer.of(DOUBLE, real, 0, INT32) for real in (0.5, self.rng.uniform(0, 0.5))),
                subtracts=self.chance(0.3),
            )
        return self.emit(op, *((a, b) if self.chance(0.5) else (b, a)))

    def lookup(self, x):
        table = self.values(256**x.dtype.itemsize, x.dtype)
        tail = {"tail_table": table[::-1], "vector_width": 16} if self.chance(0.1) else {}
        return self.emit(Map(quantized.tabulated, table=table, **tail), x)

    def quantization(self, dtype):
        return Quantization.of(self.pick([1, 0.5, 0.37]), self.zero_point(dtype))

    def quantize(self, x, dtype):
        fields = {"rounding": self.pick(["half-even", "half-away"]), "by_reciprocal": self.chance(0.5)}
        return self.emit(Map(quantized.quantize, quantization=self.quantization(dtype), dtype=dtype, **fields), x)

    def dequantize(self, x):
        return self.emit(
            Map(quantized.dequantize, quantization=self.quantization(x.dtype), vector_width=self.pick([1, 8])), x
        )

    def pool(self, x, channels_last):
        window = self.window(x.shape[1:-1] if channels_last else x.shape[2:])
        bounds = tuple(sorted(self.zero_point(x.dtype) for _ in range(2))) if self.chance(0.3) else None
        if self.chance(0.3):
            terms, taps = (
                Map(quantized.dequantize, quantization=self.quantization(x.dtype)),
                self.pick([None, window.taps]),
            )
            finish = Map(quantized.float_average, output=self.quantization(x.dtype), dtype=x.dtype, taps=taps)
            return self.emit(
                Pool(function="sum", window=window, channels_last=channels_last, terms=terms, finish=finish), x
            )
        largest = Pool(function="max", window=window, channels_last=channels_last, bounds=bounds)
        return self.emit(self.pick([largest, pooling.average_pool(window, channels_last, x.dtype, bounds)]), x)

    def mean(self, x):
        axes = tuple(axis for axis in range(len(x.shape)) if self.chance(0.4))
        if x.dtype != INT16 and len(x.shape) > 2 and self.chance(0.3):
            total = Reduce("sum", tuple(range(2, len(x.shape))), self.chance(0.5), "aligned-lanes")
            return self.quantize(
                self.emit(Map(elementwise.mean, count=9), self.emit(total, self.dequantize(x))), x.dtype
            )
        rules = [DOUBLE, FLOAT, PROFILES["litert-builtin"].depthwise]
        requantizer = self.requantizer(1 / math.prod(x.shape[axis] for axis in axes), x.dtype, rules)
        return self.emit(pooling.rescaled_sum(axes, self.chance(0.7), self.zero_point(x.dtype), requantizer), x)

    def softmax(self, x):
        real = np.exp(-self.pick([0.02, 0.1, 0.7]) * np.arange(256))
        operands, lowest = (self.emit, x, (self.integer(0, len(x.shape) - 1),)), np.iinfo(x.dtype).min
        match self.integer(0, 2):
            case 0:
                last = softmax.in_fixed_point(*operands, (real * (2**31 - 1)).astype(np.int32), x.dtype)
            case 1:
                last = softmax.by_reciprocal(*operands, real.astype(FLOAT32), Quantization.of(1 / 256, lowest), x.dtype)
            case _:
                last = softmax.by_division(*operands, real.astype(FLOAT32) * 1e30, 255.0, lowest, x.dtype)
        return self.emit(*last)

    def moved(self, x):
        rank, kind = len(x.shape), self.integer(0, 3)
        if kind == 0:
            return self.emit(movement.Transpose(tuple(self.rng.permutation(rank).tolist())), x)
        if kind == 1:
            return self.emit(movement.Reshape(tuple(self.rng.permutation(x.shape).tolist())), x)
        if kind == 2:
            cuts = [slice(None), slice(None), slice(None, None, -1), slice(None, None, 2), slice(-3, None), slice(5)]
            return self.emit(movement.Slice(tuple(range(size)[self.pick(cuts)] for size in x.shape)), x)
        before, after = (tuple(self.pick([0, 0, 1]) for _ in x.shape) for _ in range(2))
        return self.emit(movement.Pad(before, after, self.zero_point(x.dtype)), x)

    def resized(self, x):
        if self.chance(0.4):
            axis = self.integer(0, 3)
            indices = self.builder.constant(np.arange(x.shape[axis]).repeat(self.integer(1, 3)))
            return self.emit(Gather(axis), x, indices)
        in_float, neighbours, weights = x.dtype == UINT8 and self.chance(0.5), {}, []
        for axis in (1, 2):
            *neighbours[axis], shares = self.rng.integers(0, [[x.shape[axis]]] * 2 + [[9]], (3, self.integer(1, 9)))
            weights.append(
                indexing.along(shares.astype(FLOAT32) / 9 if in_float else shares.astype(INT32) * 256, axis, 4)
            )
        op = Map(quantized.fixed_point_bilinear, bits=11, rounding=self.pick(ROUNDINGS[:2]))
        op = Map(quantized.float_bilinear, weights_first=self.chance(0.5)) if in_float else op
        return self.emit(op, *indexing.corners(self.emit, x, neighbours), *weights)

    def input_shape(self, channels_last):
        size = [
            self.pick(choices)
            for choices in self.pick([[(1, 9, 40, 150)], *[[range(1, 15)] * 2] * 4, [range(1, 6)] * 3])
        ]
        batch, channels = self.pick([1, 1, 2, 3]), self.pick(CHANNELS)
        return (batch, *size, channels) if channels_last else (batch, channels, *size)

    def grown(self, x, earlier, channels_last):
        """One more tensor, from `x` and perhaps from earlier ones."""
        rank, kind = len(x.shape), self.integer(0, 14)
        channel_axis = rank - 1 if channels_last else 1
        spatial = rank >= 3
        if kind <= 2 and spatial:
            return self.conv(x, channels_last)
        if kind == 3 and spatial:  # padding and a residual, which both fuse
            pads = tuple(int(axis not in (0, channel_axis)) for axis in range(rank))
            padded = self.emit(movement.Pad(pads, pads, zero_point := self.zero_point(x.dtype)), x)
            window = Window.of((3,) * (rank - 2))
            y = self.binary(self.conv(padded, channels_last, window, x.shape[channel_axis], 1, None, zero_point), x)
            return self.lookup(y) if self.chance(0.5) else y
        if kind == 4 and spatial:
            return self.pool(x, channels_last)
        if kind == 5 and rank:
            return self.conv(x, True, Window(), groups=1)
        if kind == 6:
            shape = tuple(self.pick([1, size]) for size in x.shape)[self.integer(0, rank) :]
            return self.binary(x, self.builder.constant(np.asarray(self.values(shape, x.dtype))))
        if kind == 7:
            return self.binary(x, self.pick([other for other in earlier if other.shape == x.shape]))
        if kind == 8 and rank:
            axis = self.pick([min(channel_axis, rank - 1), self.integer(0, rank - 1)])
            fitting = [
                t for t in earlier if len(t.shape) == rank and _without(t.shape, axis) == _without(x.shape, axis)
            ]
            return self.emit(movement.Concat(axis), *(self.pick(fitting) for _ in range(self.integer(0, 2))), x)
        if kind == 9:
            return self.softmax(x) if rank and x.dtype != INT16 and self.chance(0.5) else self.mean(x)
        if kind == 10:
            real = self.dequantize(x)
            return self.quantize(self.emit(Map(elementwise.negative), real) if self.chance(0.5) else real, x.dtype)
        if kind == 14 and rank == 4:
            return self.resized(x)
        return self.lookup(x) if kind == 11 else self.moved(x)


def _without(shape, axis):
    return shape[:axis] + shape[axis + 1 :]


def random_layer(seed, profile=None):
    """One convolution, and inputs for it."""
    g = RandomGraph(seed, profile)
    channels_last, dtype = g.chance(0.5), g.pick([INT8, UINT8, INT8, UINT8, UINT8, INT16])
    x, *_ = g.start((g.input_shape(channels_last), dtype), *[((), dtype)] * g.integer(0, 1))
    return g.finish([g.conv(x, channels_last, dtype=g.pick([dtype, dtype, dtype, INT8, UINT8, INT32]))])


def random_graph(seed, profile=None):
    """A graph with branches, shared tensors and outputs that feed other nodes, and inputs for it."""
    g = RandomGraph(seed, profile)
    channels_last, dtype = g.chance(0.5), g.pick([INT8, UINT8, INT8, UINT8, INT8, UINT8, INT16])
    (x,) = g.start((g.input_shape(channels_last), g.pick([dtype, FLOAT32])))
    tensors = [g.quantize(x, dtype) if x.dtype == FLOAT32 else x]
    for _ in range(g.integer(2, 7)):
        y = g.grown(tensors[-1] if g.chance(0.7) else g.pick(tensors), tensors, channels_last)
        if y.size <= 40_000:
            tensors.append(y)
    outputs = [tensors[-1], *(tensor for tensor in tensors[:-1] if g.chance(0.2))]
    return g.finish([g.dequantize(tensor) if g.chance(0.2) else tensor for tensor in outputs])
