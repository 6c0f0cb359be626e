"""A device that runs int8 TFLite models on the C kernels of kernels.c, with a mistake planted in them on request.

    device = Device(content)
    for layer in device.bitten(x, mistake):
        qconv.diff(model, x, observed=device.run(x, mistake, layer))

It reads the file and works out its multipliers without qconv, so that the two cannot share an error.
"""

import ctypes
import functools
import math
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import tflite
from tflite.utils import BUILTIN_OPCODE2NAME

_HELPERS, *_PIECES = re.split(r"/\* kernel: (\w+) \*/\n", Path(__file__).with_name("kernels.c").read_text())
KERNELS = dict(zip(_PIECES[::2], _PIECES[1::2], strict=True))
"""The source of each kernel, without the helpers that they share."""

_OPERATORS = {
    "CONV_2D": ("conv", tflite.Conv2DOptions),
    "DEPTHWISE_CONV_2D": ("depthwise", tflite.DepthwiseConv2DOptions),
    "FULLY_CONNECTED": ("fully_connected", tflite.FullyConnectedOptions),
    "ADD": ("add", tflite.AddOptions),
    "MUL": ("multiply", tflite.MulOptions),
    "AVERAGE_POOL_2D": ("average_pool", tflite.Pool2DOptions),
    "MAX_POOL_2D": ("max_pool", tflite.Pool2DOptions),
    "QUANTIZE": ("quantize", None),
    "RESHAPE": ("reshape", None),
}
_ACTIVATIONS = {
    tflite.ActivationFunctionType.NONE: (-math.inf, math.inf),
    tflite.ActivationFunctionType.RELU: (0, math.inf),
    tflite.ActivationFunctionType.RELU6: (0, 6),
    tflite.ActivationFunctionType.RELU_N1_TO_1: (-1, 1),
}
_TYPES = {tflite.TensorType.INT8: np.int8, tflite.TensorType.INT32: np.int32, tflite.TensorType.FLOAT32: np.float32}


@dataclass(frozen=True)
class Mistake:
    name: str
    kernel: str
    description: str
    """The true cause, in plain words."""
    substitutions: tuple[tuple[str, str], ...]
    """Old and new text, applied in turn. Each old text occurs exactly once in the kernel and the helpers."""
    expected: tuple[str, ...] = ()
    """The kinds of cause that `diff` should name."""
    parts: tuple["Mistake", ...] = ()
    """The two mistakes of a pair."""


def source(kernel, substitutions=()):
    text = _HELPERS + KERNELS[kernel]
    for old, new in substitutions:
        assert text.count(old) == 1, f"{old!r} occurs {text.count(old)} times in {kernel}"
        text = text.replace(old, new)
    return text


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="qconv-kernels-")


@functools.cache
def _compiled(kernel, substitutions):
    if shutil.which("gcc") is None:
        pytest.skip("gcc is not installed")
    # The loader knows a library by its path, so no two may share one.
    library = Path(tempfile.mkdtemp(dir=_folder().name)) / f"{kernel}.so"
    command = ["gcc", "-O1", "-fwrapv", "-shared", "-fPIC", "-pipe", "-x", "c", "-", "-o", library, "-lm"]
    done = subprocess.run(command, input=source(kernel, substitutions), text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    function = getattr(ctypes.CDLL(str(library)), kernel)
    function.restype = None
    return function


class _Parameters(ctypes.Structure):
    """The C type `Layer`."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("weights", "bias", "multipliers")),
        *((name, ctypes.c_int32) for name in ("in_h", "in_w", "in_c", "out_h", "out_w", "out_c", "count")),
        *((name, ctypes.c_int32) for name in ("kernel_h", "kernel_w", "stride_h", "stride_w")),
        *((name, ctypes.c_int32) for name in ("dilation_h", "dilation_w", "pad_top", "pad_left")),
        *((name, ctypes.c_int32) for name in ("in_zero", "other_zero", "out_zero", "lowest", "highest")),
        ("out_scale", ctypes.c_float),
    )


def _guarded(array):
    """A copy between wide margins of zeros, so that a stray index reads the same every time and breaks nothing."""
    margin = 4 * array.size + 65536
    inner = np.zeros(2 * margin + array.size, array.dtype)[margin:-margin].reshape(array.shape)
    inner[...] = array
    return inner


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: type | None
    scales: np.ndarray
    zero_point: int
    data: np.ndarray | None

    @property
    def scale(self):
        return float(self.scales[0])


def _tensor(model, tensor):
    shape, dtype = tuple(map(tensor.Shape, range(tensor.ShapeLength()))), _TYPES.get(tensor.Type())
    scales, zero_point, data = np.ones(1), 0, None
    if (quantization := tensor.Quantization()) and quantization.ScaleLength():
        scales, zero_point = quantization.ScaleAsNumpy().astype(np.float64), quantization.ZeroPoint(0)
    if dtype and (buffer := model.Buffers(tensor.Buffer())).DataLength():
        data = buffer.DataAsNumpy().view(dtype).reshape(shape)
    return Tensor(tensor.Name().decode(), shape, dtype, scales, zero_point, data)


def _fixed_point(real):
    fraction, shift = math.frexp(real)
    mantissa = math.floor(fraction * 2**31 + 0.5)
    if mantissa == 2**31:
        mantissa, shift = 2**30, shift + 1
    return (mantissa, shift) if shift >= -31 else (0, 0)


def _limit(real, y):
    steps = float(np.float32(real) / np.float32(y.scale))
    return int(np.clip(np.trunc(steps + math.copysign(0.5, steps)) + y.zero_point, -128, 127))


class Layer:
    """One operator. `name` is that of its output, and `kernel` is a key of KERNELS or else "reshape"."""

    def __init__(self, kernel, options, operands, y):
        self.name, self.kernel, self.output = y.name, kernel, y
        self.inputs = operands[: 2 if kernel in ("add", "multiply") else 1]
        x, other = self.inputs[0], self.inputs[-1]
        p = self.parameters = _Parameters(count=math.prod(y.shape), out_scale=y.scale)
        p.in_zero, p.other_zero, p.out_zero = x.zero_point, other.zero_point, y.zero_point
        p.in_h, p.in_w, p.in_c = (1, 1, 1, *x.shape)[-3:]
        p.out_h, p.out_w, p.out_c = (1, 1, 1, *y.shape)[-3:]
        activation = options.FusedActivationFunction() if options else tflite.ActivationFunctionType.NONE
        p.lowest, p.highest = (_limit(real, y) for real in _ACTIVATIONS[activation])

        constants, reals = {}, []
        if kernel in ("conv", "depthwise", "fully_connected"):
            weights, *bias = operands[1:]
            constants = {"weights": weights.data, "bias": bias[0].data if bias else np.zeros(p.out_c, np.int32)}
            reals = np.broadcast_to(x.scale * weights.scales / y.scale, p.out_c)
            if kernel == "fully_connected":
                p.in_h, p.in_w, p.in_c = 1, 1, weights.shape[1]
            else:
                self._set_window(options, weights.shape[1:3], (options.DilationHFactor(), options.DilationWFactor()))
        elif kernel.endswith("pool"):
            self._set_window(options, (options.FilterHeight(), options.FilterWidth()), (1, 1))
        elif kernel == "add":
            common = 2 * max(x.scale, other.scale)
            reals = [x.scale / common, other.scale / common, common / (2**20 * y.scale)]
        elif kernel == "multiply":
            reals = [x.scale * other.scale / y.scale]
        constants["multipliers"] = np.array([_fixed_point(real) for real in reals], np.int32)
        self._constants = {field: _guarded(array) for field, array in constants.items()}  # kept alive for C
        for field, array in self._constants.items():
            setattr(p, field, array.ctypes.data)

    def _set_window(self, options, size, dilation):
        p = self.parameters
        (p.kernel_h, p.kernel_w), (p.dilation_h, p.dilation_w) = size, dilation
        p.stride_h, p.stride_w = options.StrideH(), options.StrideW()
        p.pad_top = max(0, (p.out_h - 1) * p.stride_h + (p.kernel_h - 1) * p.dilation_h + 1 - p.in_h) // 2
        p.pad_left = max(0, (p.out_w - 1) * p.stride_w + (p.kernel_w - 1) * p.dilation_w + 1 - p.in_w) // 2

    def run(self, tensors, mistake=None):
        """Values that a faulty kernel never writes stay 0."""
        inputs = [_guarded(tensors[x.name] if x.data is None else x.data) for x in self.inputs]
        if self.kernel == "reshape":
            return inputs[0].reshape(self.output.shape).copy()
        output = _guarded(np.zeros(self.output.shape, np.int8))
        function = _compiled(self.kernel, mistake.substitutions if mistake else ())
        function(ctypes.byref(self.parameters), *(ctypes.c_void_p(array.ctypes.data) for array in (*inputs, output)))
        return output.copy()


def _fits(kernel, operands, y):
    """Whether the C kernel covers this use of its operator."""
    x = operands[0]
    if (x.dtype, y.dtype) != (np.float32 if kernel == "quantize" else np.int8, np.int8):
        return False
    if kernel in ("add", "multiply"):
        return x.shape == operands[1].shape
    return math.prod(y.shape[:-1]) == 1 if kernel == "fully_connected" else y.shape[0] == 1


def _layers(model, tensors):
    graph = model.Subgraphs(0)
    for operator in map(graph.Operators, range(graph.OperatorsLength())):
        kind = BUILTIN_OPCODE2NAME[model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode()]
        kernel, options_type = _OPERATORS.get(kind, (None, None))
        operands, y = [tensors[i] for i in operator.InputsAsNumpy() if i >= 0], tensors[operator.Outputs(0)]
        if kernel is None or not _fits(kernel, operands, y):
            return
        options = None
        if options_type and (table := operator.BuiltinOptions()):
            options = options_type()
            options.Init(table.Bytes, table.Pos)
        yield Layer(kernel, options, operands, y)


class Device:
    """Runs a model of one input up to its first operator without a kernel, which is usually the softmax."""

    def __init__(self, content):
        model = tflite.Model.GetRootAs(content, 0)
        graph = model.Subgraphs(0)
        tensors = [_tensor(model, graph.Tensors(index)) for index in range(graph.TensorsLength())]
        self.input = tensors[graph.Inputs(0)]
        self.layers = {layer.name: layer for layer in _layers(model, tensors)}

    def run(self, x, mistake=None, layer=None):
        """Each layer's output by name. The mistake is in the named layer, or else in every layer of its kernel."""
        assert layer is None or self.layers[layer].kernel == mistake.kernel
        tensors = self._fed(x)
        for name, each in self.layers.items():
            faulty = mistake is not None and each.kernel == mistake.kernel and layer in (None, name)
            tensors[name] = each.run(tensors, mistake if faulty else None)
        return {name: tensors[name] for name in self.layers}

    def bitten(self, x, mistake):
        """The names of the layers in which the mistake changes a value, if all earlier layers are right.

        A pair counts only where its result is also not that of one half, since nothing would betray the other.
        """
        tensors = self._fed(x) | self.run(x)

        def bites(layer):
            wrong = layer.run(tensors, mistake)
            return not any(np.array_equal(wrong, layer.run(tensors, fewer)) for fewer in (None, *mistake.parts))

        return [name for name, layer in self.layers.items() if layer.kernel == mistake.kernel and bites(layer)]

    def _fed(self, x):
        assert (x.shape, x.dtype) == (self.input.shape, self.input.dtype)
        return {self.input.name: x}
