"""The quantized range that a fused activation leaves."""

import math
from typing import Literal, TypeAlias

import numpy as np

from qconv.arithmetic.expr import saturate
from qconv.arithmetic.rounding import round_float
from qconv.arithmetic.types import DType
from qconv.errors import InvalidValueError

BoundsRule: TypeAlias = Literal["half-away", "half-even"]
"""Under "half-even" the zero point is added before the rounding, under "half-away" after it."""

ACTIVATIONS = {"none": (-math.inf, math.inf), "relu": (0.0, math.inf), "relu6": (0.0, 6.0), "relu_n1_to_1": (-1.0, 1.0)}


def activation_bounds(
    activation: str, scale: float, zero_point: int, dtype: DType, rule: BoundsRule
) -> tuple[int, int]:
    if not isinstance(activation, str) or activation not in ACTIVATIONS:
        raise InvalidValueError(f"activation: expected one of {list(ACTIVATIONS)}, got {activation!r}")
    with np.errstate(all="ignore"):
        steps = np.array(ACTIVATIONS[activation], np.float32) / np.abs(np.float32(scale))
    if rule == "half-even":
        bounds = round_float(steps + np.float32(zero_point), rule)
    else:
        bounds = round_float(steps, rule) + zero_point
    low, high = saturate(bounds, dtype)
    return int(low), int(high)
