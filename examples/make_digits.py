"""Trains a small CNN on handwritten digits, quantizes it, and writes the models and data of this folder.

Usage: python examples/make_digits.py [FOLDER]. It needs scikit-learn for the data and ai-edge-litert for its schema.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper
from PIL import Image
from sklearn.datasets import load_digits

import qconv

LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
# (name, output channels, kernel, stride). Each has a ReLU but the last, whose kernel covers what is left of the image.
LAYERS = [("conv1", 16, 3, 1), ("conv2", 32, 3, 2), ("conv3", 32, 3, 2), ("logits", 10, 2, 1)]
EPOCHS, BATCH = 40, 32


def split():
    """(pixels, digits) to train on, and the last fifth held out. Pixels are uint8 [N, 8, 8, 1], white on black."""
    data = load_digits()
    pixels = np.rint(data.images * (255 / 16)).astype(np.uint8)[..., None]
    cut = len(pixels) * 4 // 5
    return (pixels[:cut], data.target[:cut]), (pixels[cut:], data.target[cut:])


def pads(kernel, stride):
    """TFLite's "same" padding of an even size, for the 3 x 3 layers; none for the last."""
    return (0, 0) if kernel == 2 else (1, 1) if stride == 1 else (0, 1)


def forward(parameters, pixels):
    """Each layer's windows, as [N, H, W, kernel, kernel, C], and its output."""
    x, layers = pixels / 255, []
    for (name, _, kernel, stride), (w, b) in zip(LAYERS, parameters, strict=True):
        padded = np.pad(x, [(0, 0), pads(kernel, stride), pads(kernel, stride), (0, 0)])
        windows = np.moveaxis(sliding_window_view(padded, (kernel, kernel), (1, 2))[:, ::stride, ::stride], 3, -1)
        x = np.tensordot(windows, w, ((3, 4, 5), (1, 2, 3))) + b
        x = x if name == "logits" else np.maximum(x, 0)
        layers.append((windows, x))
    return layers


def gradients(parameters, pixels, digits):
    """Of the mean cross-entropy, in the order of `parameters`."""
    layers = forward(parameters, pixels)
    odds = np.exp(layers[-1][1] - layers[-1][1].max(-1, keepdims=True))
    error = (odds / odds.sum(-1, keepdims=True) - np.eye(10)[digits][:, None, None]) / len(digits)
    found = []
    for index in reversed(range(len(LAYERS))):
        found.insert(0, [np.tensordot(error, layers[index][0], ((0, 1, 2), (0, 1, 2))), error.sum((0, 1, 2))])
        if index:
            (_, _, kernel, stride), x = LAYERS[index], layers[index - 1][1]
            (before, after), size, reach = pads(kernel, stride), x.shape[1], error.shape[1] * stride
            spread = np.zeros((len(x), before + size + after, before + size + after, x.shape[3]))
            for i, j in np.ndindex(kernel, kernel):
                spread[:, i : i + reach : stride, j : j + reach : stride] += error @ parameters[index][0][:, i, j]
            error = spread[:, before : before + size, before : before + size] * (x > 0)
    return found


def train(pixels, digits):
    """[weights as OHWI, bias] for each layer, by Adam with a falling rate, on digits with a little noise."""
    rng, parameters, depth = np.random.default_rng(0), [], 1
    for _, channels, kernel, _ in LAYERS:
        shape = (channels, kernel, kernel, depth)
        parameters.append([rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape), np.zeros(channels)])
        depth = channels
    flat = [p for layer in parameters for p in layer]
    means, squares = [np.zeros_like(p) for p in flat], [np.zeros_like(p) for p in flat]
    for epoch in range(EPOCHS):
        for batch in np.array_split(rng.permutation(len(pixels)), len(pixels) // BATCH):
            noisy = np.clip(pixels[batch] + rng.normal(0, 40, pixels[batch].shape), 0, 255)
            slopes = [g for layer in gradients(parameters, noisy, digits[batch]) for g in layer]
            for p, slope, mean, square in zip(flat, slopes, means, squares, strict=True):
                mean += 0.1 * (slope - mean)
                square += 0.01 * (slope**2 - square)
                p -= 0.003 * (1 - epoch / EPOCHS) * mean / (np.sqrt(square) + 1e-8)
    return parameters


@dataclass
class Quantized:
    name: str
    stride: int
    weights: np.ndarray
    weight_scales: np.ndarray
    bias: np.ndarray
    bias_scales: np.ndarray
    shape: tuple
    scale: np.float32
    zero_point: int
    """For uint8. The int8 one is 128 less."""


def quantize(parameters, pixels):
    """Symmetric int8 weights for each channel, and activations over the range seen on `pixels`."""
    layers, input_scale = [], np.float32(1 / 255)
    for (name, _, _, stride), (w, b), (_, y) in zip(LAYERS, parameters, forward(parameters, pixels), strict=True):
        weight_scales = (np.abs(w).max((1, 2, 3)) / 127).astype(np.float32)
        weights = np.rint(w / weight_scales[:, None, None, None]).astype(np.int8)
        bias_scales, scale = input_scale * weight_scales, np.float32((y.max() - y.min()) / 255)
        bias, zero_point = np.rint(b / bias_scales).astype(np.int32), round(-y.min() / scale)
        layers.append(
            Quantized(name, stride, weights, weight_scales, bias, bias_scales, y.shape[1:], scale, zero_point)
        )
        input_scale = scale
    return layers


def as_onnx(layers):
    """QOperator form: float32 in and out, uint8 activations. A zero point of 0 does the ReLU's work."""
    constants = {"image_scale": np.float32(1 / 255), "image_zero": np.uint8(0)}
    x = ["pixels", "image_scale", "image_zero"]
    nodes = [helper.make_node("QuantizeLinear", ["image", *x[1:]], x[:1])]
    for layer in layers:
        own = {
            "weights": layer.weights.transpose(0, 3, 1, 2),
            "weight_scales": layer.weight_scales,
            "weight_zeros": np.zeros(len(layer.weights), np.int8),
            "scale": layer.scale,
            "zero": np.uint8(layer.zero_point),
            "bias": layer.bias,
        }
        names = [f"{layer.name}_{key}" for key in own]
        constants |= dict(zip(names, own.values(), strict=True))
        before, after = pads(layer.weights.shape[1], layer.stride)
        geometry = {"strides": [layer.stride] * 2, "pads": [before, before, after, after]}
        nodes.append(helper.make_node("QLinearConv", x + names, [layer.name], **geometry))
        x = [layer.name, *names[3:5]]
    nodes.append(helper.make_node("Flatten", x[:1], ["flat"]))
    nodes.append(helper.make_node("DequantizeLinear", ["flat", *x[1:]], ["scores"]))
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 1, 8, 8])],
        [helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, [1, 10])],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


def as_tflite(layers, floats=None):
    """int8 throughout, or else float32 with these parameters. The last layer is a fully connected one."""
    buffers, tensors, operators = [schema.BufferT()], [], []

    def tensor(name, shape, scales, zero_point=0, data=None):
        scales = np.ravel(scales)
        quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=np.full(len(scales), zero_point, np.int64)
        )
        kind = schema.TensorType.INT32 if data is not None and data.dtype == np.int32 else schema.TensorType.INT8
        if floats:
            kind, quantization = schema.TensorType.FLOAT32, None
        buffers.append(schema.BufferT(data=None if data is None else np.frombuffer(data.tobytes(), np.uint8)))
        tensors.append(schema.TensorT(list(shape), kind, len(buffers) - 1, name, quantization))
        return len(tensors) - 1

    first = x = tensor("image", (1, 8, 8, 1), np.float32(1 / 255), -128)
    for index, layer in enumerate(layers):
        last = layer is layers[-1]
        weights, bias = map(np.float32, floats[index]) if floats else (layer.weights, layer.bias)
        weights = weights.reshape(10, -1) if last else weights
        w = tensor(f"{layer.name}_weights", weights.shape, layer.weight_scales, data=weights)
        b = tensor(f"{layer.name}_bias", bias.shape, layer.bias_scales, data=bias)
        y = tensor(layer.name, (1, 10) if last else (1, *layer.shape), layer.scale, layer.zero_point - 128)
        if last:
            kind, options = schema.BuiltinOptions.FullyConnectedOptions, schema.FullyConnectedOptionsT()
        else:
            relu = schema.ActivationFunctionType.RELU
            kind = schema.BuiltinOptions.Conv2DOptions
            options = schema.Conv2DOptionsT(schema.Padding.SAME, layer.stride, layer.stride, relu)
        operators.append(schema.OperatorT(int(last), [x, w, b], [y], kind, options))
        x = y
    codes = [
        schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code, version=1 if floats else version)
        for code, version in ((schema.BuiltinOperator.CONV_2D, 3), (schema.BuiltinOperator.FULLY_CONNECTED, 4))
    ]
    model = schema.ModelT(3, codes, [schema.SubGraphT(tensors, [first], [x], operators, "digits")], buffers=buffers)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def main(folder):
    (pixels, digits), (held_pixels, held_digits) = split()
    parameters = train(pixels, digits)
    layers = quantize(parameters, pixels)
    (folder / "digits.onnx").write_bytes(as_onnx(layers))
    (folder / "digits.tflite").write_bytes(as_tflite(layers))
    (folder / "digits_float.tflite").write_bytes(as_tflite(layers, parameters))
    # A common slip: the data set's own pixels run from 0 to 16, and here they are calibrated on as they come.
    (folder / "digits_miscalibrated.tflite").write_bytes(as_tflite(quantize(parameters, pixels * (16 / 255))))
    (folder / "labels.txt").write_text("\n".join(LABELS) + "\n")
    Image.fromarray(held_pixels[0, ..., 0]).save(folder / "digit.png")
    print(f"digit.png is a {LABELS[held_digits[0]]}")
    x = (held_pixels / 255).astype(np.float32)
    np.savez_compressed(folder / "held_out.npz", image=x[..., 0])  # with no channel axis it suits both layouts
    np.savetxt(folder / "held_out.txt", held_digits, "%d")
    for name in ("digits_float.tflite", "digits.tflite", "digits.onnx", "digits_miscalibrated.tflite"):
        (y,) = qconv.load(folder / name).run(x.transpose(0, 3, 1, 2) if name.endswith(".onnx") else x)
        right = np.count_nonzero(y.reshape(-1, 10).argmax(1) == held_digits)
        print(f"{name}: {right} of {len(x)} held-out digits right ({right / len(x):.1%})")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
