"""How each runtime of the TFLite family computes the operators other than convolution."""

from dataclasses import dataclass, replace
from typing import Literal

from qconv.arithmetic.rescale import DOUBLE, FLOAT, SINGLE, UP, Rescale
from qconv.arithmetic.rounding import Rounding

_DOUBLE_FROM_FLOAT32 = replace(DOUBLE, precision="float32")


@dataclass(frozen=True, kw_only=True)
class Fallback:
    """The interpreter under a delegate, which runs the nodes that the delegate declines."""

    conv: Rescale
    grouped: Rescale
    depthwise: Rescale
    depthwise_uint8: Rescale
    fully_connected: Rescale
    transposed: Rescale
    tflite: "TfliteRules"


@dataclass(frozen=True, kw_only=True)
class TfliteRules:
    """Plain data that the lowering of TFLite and Circle files reads. docs/arithmetic-tflite.md has the formulas."""

    add: Rescale | None = DOUBLE
    """Each of the three rescales in ADD. None weights the inputs by integers and shifts once."""
    sub: Rescale | None = DOUBLE
    vector_add: bool = False
    """Whether ADD has vector loops, which round their inputs differently from the scalar loop that ends each run."""
    shifts_int16: bool = True
    """Whether an int16 ADD or SUB whose scales are powers of two shifts its inputs instead."""
    mul: Rescale = DOUBLE
    batch_matmul: Rescale = DOUBLE
    mean: Rescale | None = DOUBLE
    """MEAN and SUM. None scales the raw sum in float32, with both zero points in one offset."""
    spatial_mean: Rescale | None = None
    """A kernel of its own for the 8-bit mean over height and width that keeps its axes."""
    requantize: Rescale | None = DOUBLE
    """QUANTIZE between 8-bit types. None multiplies by a factor with eight fraction bits."""
    leaky_relu: Rescale | None = _DOUBLE_FROM_FLOAT32
    relu6_rescales: bool = True
    softmax: Literal["fixed-point", "float"] = "fixed-point"
    sigmoid: Literal["fixed-point", "float32", "float64"] = "float32"
    """LOGISTIC and TANH on 8 bits."""
    bilinear: Literal["reference", "optimized", "11-bit"] = "reference"
    nearest_uint8: Literal["float32", "16-bit"] = "float32"
    exact_square_root: bool = True
    quantize_rounding: Rounding = "half-away"
    quantize_by_reciprocal: bool = False
    conversion_width: int = 1
    """QUANTIZE from float and DEQUANTIZE take blocks of this many values, and another formula for the rest."""

    lacks: tuple[str, ...] = ()
    """What the runtime refuses, as "OPERATOR", "OPERATOR type" or "type". A relative's rule then stands in."""
    fallback: Fallback | None = None
    """Set if these are the rules of the XNNPACK delegate."""


LITERT_REFERENCE = TfliteRules()
LITERT_BUILTIN = TfliteRules(
    vector_add=True,
    spatial_mean=replace(UP, precision="float32", vector_width=16),
    requantize=replace(UP, vector_width=16),
    softmax="float",
    bilinear="optimized",
    nearest_uint8="16-bit",
    quantize_rounding="half-even",
    quantize_by_reciprocal=True,
    conversion_width=8,
)
XNNPACK = TfliteRules(
    add=None,
    sub=None,
    mul=FLOAT,
    batch_matmul=FLOAT,
    mean=None,
    requantize=None,
    leaky_relu=None,
    sigmoid="float64",
    bilinear="11-bit",
    exact_square_root=False,
    quantize_rounding="half-even",
    quantize_by_reciprocal=True,
)
MICRO = TfliteRules(
    sub=_DOUBLE_FROM_FLOAT32, shifts_int16=False, relu6_rescales=False, sigmoid="fixed-point", lacks=("uint8",)
)
CMSIS_SINGLE = replace(MICRO, add=SINGLE, mul=SINGLE, batch_matmul=SINGLE)
ONERT_MICRO = MICRO
