"""Which nodes the XNNPACK delegate takes. The interpreter's optimized kernels run the rest."""

from dataclasses import replace

from qconv.arithmetic.profile import Profile
from qconv.graph.tensor import INT16, UINT8
from qconv.lower.tflite.step import Step, same_quantization


def executing_profile(step: Step) -> Profile:
    """The profile of the part of the runtime that runs this node."""
    fallback = step.rules.fallback
    if fallback is None or _is_delegated(step):
        return step.profile
    return replace(step.profile, activation_bounds="half-away", **vars(fallback))


def _is_delegated(step: Step) -> bool:
    kind = step.node.kind
    if any(tensor.dtype == INT16 for tensor in (step.y, step.x)):
        return False
    if kind in ("AVERAGE_POOL_2D", "SOFTMAX", "HARD_SWISH", "RESIZE_NEAREST_NEIGHBOR"):
        return False
    if kind.startswith("RELU"):
        return same_quantization(step.x, step.y)
    if kind == "DEPTHWISE_CONV_2D" and (weights := step.input(1)).dtype == UINT8 and weights.quantization:
        return weights.quantization.axis == 0
    return True
