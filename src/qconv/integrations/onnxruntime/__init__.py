"""What inference scripts use of the `onnxruntime` package. It need not be installed."""

from qconv.api.match import profile
from qconv.integrations.onnxruntime.description import ModelMetadata, NodeArg
from qconv.integrations.onnxruntime.errors import Fail, InvalidArgument, InvalidProtobuf, NoSuchFile
from qconv.integrations.onnxruntime.options import (
    CPU_PROVIDER,
    DEFAULT_PROFILE,
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from qconv.integrations.onnxruntime.session import InferenceSession

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgument",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

__version__ = profile(DEFAULT_PROFILE).version
"""Of the runtime that is imitated, since that is what scripts compare it with."""


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def _nothing_to_set(*arguments: object, **keywords: object) -> None:
    """qconv has no log, no telemetry and no GPU libraries."""


set_default_logger_severity = set_default_logger_verbosity = disable_telemetry_events = preload_dlls = _nothing_to_set
