"""How each ONNX runtime computes the operators other than convolution."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class OnnxRules:
    """Plain data that the lowering of ONNX files reads."""


REFERENCE = OnnxRules()
RUNTIME_X86 = OnnxRules()
RUNTIME_ARM = OnnxRules()
