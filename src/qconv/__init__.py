"""Quantized convolutional networks with exactly the bytes of the runtime you name."""

from importlib import import_module
from typing import TYPE_CHECKING

from qconv.forking import PREPARING as _PREPARING
from qconv.version import __version__

if TYPE_CHECKING:
    from qconv.analysis.accuracy.measure import accuracy
    from qconv.analysis.accuracy.result import Accuracy
    from qconv.analysis.dataset import DataSetDiff, diff_dataset
    from qconv.analysis.diff import Diff, diff
    from qconv.analysis.explain import Explanation, explain
    from qconv.analysis.identify import Identification, identify
    from qconv.analysis.vectors import write_vectors
    from qconv.api.match import profile
    from qconv.api.model import Model, TensorInfo, load
    from qconv.api.onnx_operators import ConvInteger, LayerInfo, QLinearConv, conv_integer, qlinear_conv
    from qconv.api.stream import Stream
    from qconv.api.tflite_operators import ConvParams, conv2d, conv_params, depthwise_conv2d
    from qconv.arithmetic.profile import Profile
    from qconv.arithmetic.rescale import Rescale
    from qconv.errors import QConvError
    from qconv.graph.limits import Limits

# Each name is imported on first use, so that `qconv --help` does not wait for NumPy.
_MODULES = {
    "analysis.accuracy.measure": ("accuracy",),
    "analysis.accuracy.result": ("Accuracy",),
    "analysis.dataset": ("DataSetDiff", "diff_dataset"),
    "analysis.diff": ("Diff", "diff"),
    "analysis.explain": ("Explanation", "explain"),
    "analysis.identify": ("Identification", "identify"),
    "analysis.vectors": ("write_vectors",),
    "api.match": ("profile",),
    "api.model": ("Model", "TensorInfo", "load"),
    "api.onnx_operators": ("ConvInteger", "LayerInfo", "QLinearConv", "conv_integer", "qlinear_conv"),
    "api.stream": ("Stream",),
    "api.tflite_operators": ("ConvParams", "conv2d", "conv_params", "depthwise_conv2d"),
    "arithmetic.profile": ("Profile",),
    "arithmetic.rescale": ("Rescale",),
    "errors": ("QConvError",),
    "graph.limits": ("Limits",),
}

__all__ = [
    "Accuracy",
    "ConvInteger",
    "ConvParams",
    "DataSetDiff",
    "Diff",
    "Explanation",
    "Identification",
    "LayerInfo",
    "Limits",
    "Model",
    "Profile",
    "QConvError",
    "QLinearConv",
    "Rescale",
    "Stream",
    "TensorInfo",
    "__version__",
    "accuracy",
    "conv2d",
    "conv_integer",
    "conv_params",
    "depthwise_conv2d",
    "diff",
    "diff_dataset",
    "explain",
    "identify",
    "load",
    "profile",
    "qlinear_conv",
    "write_vectors",
]


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            with _PREPARING:
                value = globals()[name] = getattr(import_module(f"qconv.{module}"), name)
            return value
    raise AttributeError(f"module 'qconv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
