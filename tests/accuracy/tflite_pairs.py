"""One small TFLite network, in floats or quantized to any type over the ranges that LiteRT's floats reach."""

from functools import cache

import numpy as np
import pytest

from tests.support.tflite_builder import ModelBuilder

X = np.random.default_rng(2).random((6, 8, 8, 3), np.float32)


def network(dtype=np.float32, *, factors=None, float_edges=False, right_size=1, swaps_outputs=False):
    """Float tensors have other names. The branches take their concatenation's scale, as the converter has it."""
    rng, model, is_float = np.random.default_rng(0), ModelBuilder(), dtype == np.float32
    ranges, scales = {} if is_float else _ranges(right_size), {}

    def encoded(name, like=None):
        if is_float:
            return {"name": f"float {name}"}
        (low, high), limits = ranges[like or name], np.iinfo(dtype)
        scale = max(-low, high) / 32767 if dtype == np.int16 else (high - low) / 255
        zero_point = 0 if dtype == np.int16 else limits.min - round(low / scale)
        scales[name] = scale * (factors or {}).get(like or name, 1)
        return {"name": name, "scale": scales[name], "zero_point": zero_point}

    def layer(kind, x, before, name, shape, output, size=1, like=None, **options):
        weights = np.float32(rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape) * size)
        bias = np.float32(rng.normal(0, 0.1, shape[0]) * np.max(size))
        if is_float:
            constants = model.constant(weights), model.constant(bias)
        else:
            step = np.abs(weights).max() / 127
            codes, wide = (
                np.rint(weights / step) + 128 * (dtype == np.uint8),
                np.int64 if dtype == np.int16 else np.int32,
            )
            stored = codes.astype(np.uint8 if dtype == np.uint8 else np.int8)
            constants = (
                model.constant(stored, step, 128 * (dtype == np.uint8), name=f"{name} weights"),
                model.constant(np.rint(bias / step / scales[before]).astype(wide), step * scales[before]),
            )
        return model.op(kind, [x, *constants], output, **encoded(name, like), **options)

    if float_edges:
        x = model.op("QUANTIZE", [model.input((1, 8, 8, 3), np.float32)], (1, 8, 8, 3), dtype, **encoded("image"))
    else:
        x = model.input((1, 8, 8, 3), dtype, **encoded("image"))
    x = layer("CONV_2D", x, "image", "stem", (8, 3, 3, 3), (1, 8, 8, 8), padding="same", activation="relu")
    window = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2}
    x = model.op("MAX_POOL_2D", [x], (1, 4, 4, 8), **encoded("pool", "stem"), **window)
    left = layer("CONV_2D", x, "pool", "left", (8, 1, 1, 8), (1, 4, 4, 8), like="joined")
    right = layer("CONV_2D", x, "pool", "right", (8, 1, 1, 8), (1, 4, 4, 8), right_size, like="joined")
    x = model.op("CONCATENATION", [left, right], (1, 4, 4, 16), **encoded("joined"), axis=3)
    x = model.op("AVERAGE_POOL_2D", [x], (1, 2, 2, 16), **encoded("mean", "joined"), **window)
    x = model.op("RESHAPE", [x, model.constant([1, 64])], (1, 64), **encoded("flat", "joined"))
    outputs = [layer("FULLY_CONNECTED", x, "flat", name, (10, 64), (1, 10)) for name in ("scores", "other")]
    if float_edges:
        outputs = [model.op("DEQUANTIZE", [y], (1, 10), np.float32) for y in outputs]
    return model.build(outputs[::-1] if swaps_outputs else outputs)


def in_litert(content, stack=X):
    """Every computed tensor by name, for each input."""
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    kernels = litert.OpResolverType.BUILTIN_REF
    runner = litert.Interpreter(
        model_content=content, experimental_op_resolver_type=kernels, experimental_preserve_all_tensors=True
    )
    runner.allocate_tensors()
    found = {}
    for x in stack:
        runner.set_tensor(runner.get_input_details()[0]["index"], x[None])
        runner.invoke()
        for each in runner.get_tensor_details():
            if each["name"]:
                found.setdefault(each["name"], []).append(runner.get_tensor(each["index"]))
    return {name: np.array(values) for name, values in found.items()}


@cache
def _ranges(right_size):
    tensors = in_litert(network(right_size=right_size))
    return {name.removeprefix("float "): (min(float(x.min()), 0), float(x.max())) for name, x in tensors.items()}
