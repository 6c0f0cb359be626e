"""Well-known classifiers with seeded weights, quantized by ONNX Runtime's own quantizer.

path = quantized_network("resnet18", folder, form="qdq", activations="uint8", size=224)
"""

import logging
import math
import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

FORMS = ("qdq", "qoperator", "dynamic")
CLASSES = 1000


class Network:
    """Builds a float graph. Batch normalization is already folded, as it is in an exported model."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.nodes, self.weights, self.channels = [], [], {"image": 3}

    def node(self, kind, *inputs, channels=None, **attributes):
        name = f"{kind.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], f"{name}_node", **attributes))
        self.channels[name] = channels or self.channels[inputs[0]]
        return name

    def constant(self, values):
        self.weights.append(numpy_helper.from_array(np.asarray(values, np.float32), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def parameters(self, shape, gain):
        """Weights and a bias that keep the variance of activations steady. Channels differ in scale."""
        weights = self.rng.standard_normal(shape, np.float32) * gain / math.sqrt(math.prod(shape[1:]))
        weights *= self.rng.uniform(0.6, 1.3, (shape[0], *[1] * (len(shape) - 1)))
        return self.constant(weights), self.constant(self.rng.normal(0, 0.1, shape[0]))

    def conv(self, x, channels, kernel=1, stride=1, groups=1, activation="relu", gain=None):
        shape = (channels, self.channels[x] // groups, kernel, kernel)
        parameters = self.parameters(shape, gain or (math.sqrt(2) if activation else 1))
        geometry = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4, "group": groups}
        y = self.node("Conv", x, *parameters, channels=channels, **geometry)
        if activation == "relu6":
            return self.node("Clip", y, self.constant(0), self.constant(6))
        return self.node("Relu", y) if activation else y

    def max_pool(self, x):
        return self.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def pooled(self, x):
        return self.node("Flatten", self.node("GlobalAveragePool", x))

    def classifier(self, x):
        return self.node("Gemm", self.pooled(x), *self.parameters((CLASSES, self.channels[x]), 1), transB=1)

    def residual(self, x, branch, stride):
        if stride != 1 or self.channels[x] != self.channels[branch]:
            x = self.conv(x, self.channels[branch], 1, stride, activation=None)
        return self.node("Relu", self.node("Add", branch, x))

    def inverted_residual(self, x, expansion, channels, kernel, stride, activation):
        width = self.channels[x] * expansion
        y = x if expansion == 1 else self.conv(x, width, activation=activation)
        y = self.conv(y, width, kernel, stride, groups=width, activation=activation)
        if stride != 1 or self.channels[x] != channels:
            return self.conv(y, channels, activation=None)
        return self.node("Add", x, self.conv(y, channels, activation=None, gain=0.5))


def _strides(count, first):
    return [first] + [1] * (count - 1)


def _resnet(net, counts, bottleneck):
    x = net.max_pool(net.conv("image", 64, 7, 2))
    for stage, count in enumerate(counts):
        width = 64 << stage
        for stride in _strides(count, 2 if stage else 1):
            if bottleneck:
                y = net.conv(net.conv(net.conv(x, width), width, 3, stride), 4 * width, activation=None, gain=0.4)
            else:
                y = net.conv(net.conv(x, width, 3, stride), width, 3, activation=None, gain=0.5)
            x = net.residual(x, y, stride)
    return net.classifier(x)


def _mobile(net, stem, stages, activation):
    x = net.conv("image", stem, 3, 2, activation=activation)
    for expansion, channels, kernel, count, first in stages:
        for stride in _strides(count, first):
            x = net.inverted_residual(x, expansion, channels, kernel, stride, activation)
    return net.classifier(net.conv(x, 1280, activation=activation))


def _squeezenet(net):
    x = net.conv("image", 64, 3, 2)
    for stage in ((16, 16), (32, 32), (48, 48, 64, 64)):
        x = net.max_pool(x)
        for width in stage:
            squeezed = net.conv(x, width)
            parts = [net.conv(squeezed, 4 * width, kernel) for kernel in (1, 3)]
            x = net.node("Concat", *parts, channels=8 * width, axis=1)
    return net.pooled(net.conv(x, CLASSES))


def _regnet(net):
    x = net.conv("image", 32, 3, 2)
    for width, count in ((24, 1), (56, 1), (152, 4), (368, 7)):
        for stride in _strides(count, 2):
            y = net.conv(net.conv(x, width), width, 3, stride, groups=width // 8)
            x = net.residual(x, net.conv(y, width, activation=None, gain=0.4), stride)
    return net.classifier(x)


# Expansion, channels, kernel, blocks, first stride.
_MOBILENET_V2 = (
    *((1, 16, 3, 1, 1), (6, 24, 3, 2, 2), (6, 32, 3, 3, 2), (6, 64, 3, 4, 2)),
    *((6, 96, 3, 3, 1), (6, 160, 3, 3, 2), (6, 320, 3, 1, 1)),
)
_MNASNET = (
    *((1, 15, 3, 1, 1), (3, 23, 3, 3, 2), (3, 41, 5, 3, 2), (6, 79, 5, 3, 2)),
    *((6, 97, 3, 2, 1), (6, 190, 5, 4, 2), (6, 317, 3, 1, 1)),
)

NETWORKS = {
    "resnet18": lambda net: _resnet(net, (2, 2, 2, 2), bottleneck=False),
    "resnet50": lambda net: _resnet(net, (3, 4, 6, 3), bottleneck=True),
    "mobilenet_v2": lambda net: _mobile(net, 32, _MOBILENET_V2, "relu6"),
    "squeezenet": _squeezenet,  # concatenations
    "regnet": _regnet,  # groups of eight channels
    "mnasnet_odd": lambda net: _mobile(net, 30, _MNASNET, "relu"),  # 5 x 5 depthwise, awkward channel counts
}
TITLES = {
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "mobilenet_v2": "MobileNetV2",
    "squeezenet": "SqueezeNet",
    "regnet": "RegNet, groups of 8",
    "mnasnet_odd": "MnasNet, odd channels",
}


def float_network(name, size=224, symbolic_batch=False, net=None):
    """The float model. Its input is "image", NCHW, and its output "logits"."""
    net, batch = net or Network(), "N" if symbolic_batch else 1
    NETWORKS[name](net)
    net.nodes[-1].output[0] = "logits"
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [batch, 3, size, size])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [batch, CLASSES])
    graph = helper.make_graph(net.nodes, name, [image], [logits], net.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def sample_images(count, size, seed=0):
    """Blocks of colour under noise, with about the statistics of normalized photos."""
    rng = np.random.default_rng(seed)
    blocks = rng.standard_normal((count, 3, 4, 4), np.float32)
    index = np.arange(size) * 4 // size
    images = 0.8 * blocks[:, :, index][..., index] + 0.6 * rng.standard_normal((count, 3, size, size), np.float32)
    return np.ascontiguousarray(images)  # or every contender would start each call with a slow copy


def quantize(model, path, form, activations, samples):
    """Write `model` with int8 weights per channel, calibrated on `samples`: inputs for its first input."""
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        feeds = iter([{model.graph.input[0].name: sample} for sample in samples])

        def get_next(self):
            return next(self.feeds, None)

    logging.disable(logging.WARNING)  # the quantizer advises on every call
    try:
        with tempfile.TemporaryDirectory(dir=Path(path).parent) as scratch:
            source, result = Path(scratch, "float.onnx"), Path(scratch, "quantized.onnx")
            onnx.save(model, source)
            options = {"per_channel": True, "weight_type": quantization.QuantType.QInt8}
            if form == "dynamic":
                quantization.quantize_dynamic(source, result, **options)
            else:
                options["quant_format"] = quantization.QuantFormat[{"qdq": "QDQ", "qoperator": "QOperator"}[form]]
                options["activation_type"] = quantization.QuantType[{"uint8": "QUInt8", "int8": "QInt8"}[activations]]
                quantization.quantize_static(source, result, Samples(), **options)
            result.replace(path)
    finally:
        logging.disable(logging.NOTSET)
    return path


def quantized_network(name, folder, form="qdq", activations="uint8", size=224, symbolic_batch=False):
    """The path of this network in `folder`, built unless it is there. A dynamic model's activations are uint8."""
    path = Path(folder, f"{name}_{form}_{activations}_{size}{'_batch' if symbolic_batch else ''}.onnx")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        quantize(float_network(name, size, symbolic_batch), path, form, activations, sample_images(4, size)[:, None])
    return path
