"""The real ONNX runtimes, set up so that each equals one profile."""

import functools
import platform

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from tests.support.onnx_models import Model

EXACT_UINT8 = "session.x64quantprecision"
FUSE_INT8 = "session.qdqisint8allowed"


def session(model, *options, optimized_path=None):
    """An ONNX Runtime session at one thread, with each of `options` switched on."""
    ort = pytest.importorskip("onnxruntime", reason="onnxruntime is not installed")
    settings = ort.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    if optimized_path:
        settings.optimized_model_filepath = str(optimized_path)
    for option in options:
        settings.add_session_config_entry(option, "1")
    content = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return ort.InferenceSession(content, settings, providers=["CPUExecutionProvider"])


def run_runtime(model, feeds, *options):
    """`feeds` is a dict, or the array for the only input."""
    runtime = session(model, *options)
    return runtime.run(None, feeds if isinstance(feeds, dict) else {runtime.get_inputs()[0].name: feeds})


def run_reference(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def exact_option(activations):
    """The option under which the runtime computes what its profiles do, for activations of this type."""
    return EXACT_UINT8 if np.dtype(activations) == np.uint8 else FUSE_INT8


def runtime_profile():
    """The profile that the runtime on this machine equals under `exact_option`."""
    return "onnxruntime-arm" if platform.machine().lower() in ("arm64", "aarch64") else "onnxruntime"


@functools.cache
def runtime_clips():
    model = Model()
    product = model.node("MatMulInteger", model.input("a", np.uint8, (1, 2)), np.full((2, 1), 127, np.int8))
    return run_runtime(model.build(product), np.full((1, 2), 255, np.uint8))[0].item() == 32767


def skip_unless_runtime_clips():
    if not runtime_clips():
        pytest.skip("ONNX Runtime clips pairs of products only on x86 with AVX2 and no VNNI")


def skip_unless_x86():
    if runtime_profile() != "onnxruntime":
        pytest.skip("the order of ONNX Runtime's float operations is known only for x86")


def assert_same(found, expected):
    """Equal lists of arrays: shapes, types and every value."""
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
