"""The named profiles. A name stands for the release in its record, at one thread, for good."""

from dataclasses import replace
from typing import Any

from qconv.arithmetic import onnx_rules, tflite_rules
from qconv.arithmetic.profile import EIGHT_BIT_RULES, Profile
from qconv.arithmetic.rescale import DOUBLE, FLOAT, ONNX_REFERENCE, REAL, SHORT, SINGLE, UP, Rescale
from qconv.errors import InvalidTypeError, InvalidValueError


def _everywhere(rule: Rescale, **exceptions: Rescale) -> dict[str, Any]:
    return dict.fromkeys(EIGHT_BIT_RULES, rule) | exceptions


_MICRO = Profile(
    name="tflite-micro",
    runtime="TensorFlow Lite Micro, portable kernels",
    version="0.dev20261023182759",
    cpu="any",
    family="tflite",
    fidelity="verified",
    **_everywhere(DOUBLE),
    conv_int64=SHORT,
    fully_connected_int64=SHORT,
    tflite=tflite_rules.MICRO,
    onnx=onnx_rules.RUNTIME_X86,
)
_LITERT_REFERENCE = replace(
    _MICRO,
    name="litert-reference",
    runtime="LiteRT, reference kernels",
    version="2.4.1",
    cpu="x86-64",
    fully_connected=REAL,
    fully_connected_int64=REAL,
    tflite=tflite_rules.LITERT_REFERENCE,
)
_LITERT_BUILTIN = replace(
    _LITERT_REFERENCE,
    name="litert-builtin",
    runtime="LiteRT, optimized kernels without delegates",
    cpu="x86-64 AVX2",
    conv=UP,
    depthwise=replace(UP, vector_width=8),
    fully_connected=UP,
    transposed=replace(UP, vector_width=8),
    tflite=tflite_rules.LITERT_BUILTIN,
)
_UNDER_XNNPACK = tflite_rules.Fallback(
    **{name: getattr(_LITERT_BUILTIN, name) for name in (*EIGHT_BIT_RULES, "tflite")}
)
_XNNPACK = replace(
    _LITERT_BUILTIN,
    name="xnnpack",
    runtime="LiteRT with its default XNNPACK delegate",
    activation_bounds="half-even",
    tflite=replace(tflite_rules.XNNPACK, fallback=_UNDER_XNNPACK),
    **_everywhere(FLOAT),
)
_CMSIS = replace(
    _MICRO, name="cmsis-nn", runtime="TensorFlow Lite Micro on CMSIS-NN", version="99f736a6", fidelity="source"
)
_ONNXRUNTIME = replace(
    _MICRO,
    name="onnxruntime",
    runtime="ONNX Runtime with exact sums",
    version="1.32.0",
    cpu="x86-64",
    family="onnx",
    **_everywhere(FLOAT),
)

PROFILES = {
    record.name: record
    for record in (
        replace(
            _ONNXRUNTIME,
            name="onnx",
            runtime="onnx.reference",
            version="1.24.0",
            cpu="any",
            onnx=onnx_rules.REFERENCE,
            **_everywhere(ONNX_REFERENCE, fully_connected=replace(ONNX_REFERENCE, zero_point_first=False)),
        ),
        _ONNXRUNTIME,
        replace(
            _ONNXRUNTIME,
            name="onnxruntime-avx2",
            runtime="ONNX Runtime at its defaults without VNNI",
            cpu="x86-64 AVX2",
            clips_pairs=True,
        ),
        replace(
            _ONNXRUNTIME,
            name="onnxruntime-arm",
            runtime="ONNX Runtime on Arm",
            cpu="Arm64",
            fidelity="source",
            onnx=onnx_rules.RUNTIME_ARM,
        ),
        _MICRO,
        _LITERT_REFERENCE,
        _LITERT_BUILTIN,
        _XNNPACK,
        _CMSIS,
        replace(
            _CMSIS,
            name="cmsis-nn-single",
            runtime="TensorFlow Lite Micro on CMSIS-NN, single-rounding build",
            tflite=tflite_rules.CMSIS_SINGLE,
            **_everywhere(SINGLE),
        ),
        replace(
            _MICRO,
            name="onert-micro",
            runtime="Samsung ONE's onert-micro",
            version="source",
            fidelity="source",
            tflite=tflite_rules.ONERT_MICRO,
            **_everywhere(replace(DOUBLE, precision="mixed")),
        ),
    )
}


def profile(name: str | Profile) -> Profile:
    """The profile called `name`. A `Profile` is returned as it is."""
    if isinstance(name, Profile):
        return name
    if not isinstance(name, str):
        raise InvalidTypeError(f"match: expected a profile or its name, got {type(name).__name__}")
    if name not in PROFILES:
        raise InvalidValueError(f"match: expected one of {', '.join(PROFILES)}; got {name!r}")
    return PROFILES[name]
