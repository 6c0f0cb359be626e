"""How each runtime of the TFLite family computes the operators other than convolution."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args, get_origin

from qconv.arithmetic.rescale import DOUBLE, FLOAT, SINGLE, UP, Rescale
from qconv.arithmetic.rounding import Rounding
from qconv.errors import InvalidValueError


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
    broadcast: Rescale | None = None
    """Replaces `add` and `mul` when the inputs differ in shape."""
    batch_matmul: Rescale = DOUBLE
    transposed_uint8: Rescale | None = None
    """A rule of its own for uint8 TRANSPOSE_CONV, whose vectors run over the flat output."""
    unbiased_int16_sums: Literal[32, 64] = 64
    """The bits in the sums of an int16 FULLY_CONNECTED that has no bias to decide them."""
    mean: Literal["fixed-point", "float"] = "fixed-point"
    sum: Literal["fixed-point", "float", "float-half-away"] = "fixed-point"
    spatial_mean: Rescale | None = None
    """A kernel of its own for the 8-bit mean over height and width that keeps its axes."""
    requantize: Rescale | None = DOUBLE
    """QUANTIZE between 8-bit types. None multiplies by a factor with eight fraction bits."""
    leaky_relu: Rescale | None = DOUBLE
    signed_int16_slope: bool = False
    """Whether int16 LEAKY_RELU multiplies by a negative slope, rather than by its magnitude before negating."""
    elu: Literal["expm1", "exp"] = "expm1"
    relu6_rescales: bool = True
    softmax: Literal["fixed-point", "float"] = "fixed-point"
    int16_softmax_tables: Literal["float32", "float64"] = "float64"
    sigmoid: Literal["fixed-point", "float32", "float64"] = "float32"
    """LOGISTIC and TANH on 8 bits. "float64" also rounds half to even, with the zero point added first."""
    polynomial_int16_sigmoid: bool = False
    """Whether int16 LOGISTIC and TANH leave their table for a polynomial when the input has 12 fraction bits."""
    bilinear: Literal["reference", "optimized", "11-bit"] = "reference"
    nearest_uint8: Literal["float32", "16-bit"] = "float32"
    exact_square_root: bool = True
    quantize_rounding: Rounding = "half-away"
    quantize_by_reciprocal: bool = False
    conversion_width: int = 1
    """QUANTIZE from float and DEQUANTIZE take blocks of this many values, and another formula for the rest."""

    lacks: tuple[str, ...] = ()
    """What the runtime refuses or gets wrong: "OPERATOR", "OPERATOR type", "OPERATOR feature", "type" or "all".
    A relative's rule then stands in, and the node is marked as borrowed."""
    has: tuple[str, ...] = ()
    """Each "OPERATOR type" that is an exception to a lacking "type" or "all"."""
    fallback: Fallback | None = None
    """Set if these are the rules of the XNNPACK delegate."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value, origin = getattr(self, field.name), get_origin(field.type)
            kind: Any = tuple if origin is tuple else field.type
            if not (value in get_args(kind) if origin is Literal else isinstance(value, kind)):
                raise InvalidValueError(f"{field.name}: expected {getattr(kind, '__args__', kind)}, got {value!r}")
        if self.conversion_width < 1:
            raise InvalidValueError(f"conversion_width: expected a positive integer, got {self.conversion_width}")

    def runs(self, operator: str, dtype: str) -> bool:
        """Whether the runtime has a kernel of its own for this operator on this type."""
        typed = f"{operator} {dtype}"
        return typed in self.has or {operator, typed, dtype, "all"}.isdisjoint(self.lacks)


def _on(dtype: str, operators: str) -> tuple[str, ...]:
    return tuple(f"{operator} {dtype}" for operator in operators.split())


LITERT_REFERENCE = TfliteRules(
    lacks=(
        *_on("uint8", "ABS ELU EXP LOG RSQRT SQUARED_DIFFERENCE"),
        *_on("int16", "DEPTH_TO_SPACE RELU_0_TO_1 RELU_N1_TO_1 SPACE_TO_DEPTH SQUARED_DIFFERENCE"),
        "ADD broadcast shifts",
        "DEPTHWISE_CONV_2D int16 with int32 sums",
    )
)
LITERT_BUILTIN = replace(
    LITERT_REFERENCE,
    vector_add=True,
    signed_int16_slope=True,
    polynomial_int16_sigmoid=True,
    unbiased_int16_sums=32,
    transposed_uint8=replace(UP, vector_width=16),
    sum="float-half-away",
    spatial_mean=replace(UP, precision="float32", vector_width=16),
    requantize=replace(UP, vector_width=16),
    softmax="float",
    bilinear="optimized",
    nearest_uint8="16-bit",
    quantize_rounding="half-even",
    quantize_by_reciprocal=True,
    conversion_width=8,
    lacks=(*LITERT_REFERENCE.lacks, *_on("beyond 16 bits", "ADD MUL")),
)
XNNPACK = replace(
    LITERT_REFERENCE,
    add=None,
    sub=None,
    mul=FLOAT,
    batch_matmul=FLOAT,
    mean="float",
    sum="float",
    requantize=None,
    leaky_relu=None,
    sigmoid="float64",
    bilinear="11-bit",
    exact_square_root=False,
    quantize_rounding="half-even",
    quantize_by_reciprocal=True,
)
MICRO = TfliteRules(
    shifts_int16=False,
    elu="exp",
    relu6_rescales=False,
    int16_softmax_tables="float32",
    sigmoid="fixed-point",
    lacks=(
        *("uint8", "GELU", "REDUCE_PROD", "RELU_0_TO_1", "RELU_N1_TO_1", "TILE", "EXP int8", "FILL int16", "LOG int8"),
        *_on("int16", "BATCH_TO_SPACE_ND DEPTH_TO_SPACE GATHER GATHER_ND MIRROR_PAD REDUCE_MAX REDUCE_MIN"),
        *_on("int16", "RESIZE_BILINEAR SPACE_TO_BATCH_ND SPACE_TO_DEPTH"),
        *_on("int32", "FLOOR_DIV FLOOR_MOD"),
        *_on("int16 with int32 sums", "DEPTHWISE_CONV_2D TRANSPOSE_CONV"),
        "ADD clamped integers",
        *("QUANTIZE float32 to uint8", "QUANTIZE uint8 to uint8", "QUANTIZE uint8 to int16"),
        "SPACE_TO_BATCH_ND padding",
        "STRIDED_SLICE implied axes",
        "STRIDED_SLICE offset",
    ),
    has=_on("uint8", "BROADCAST_TO DEQUANTIZE QUANTIZE RESHAPE REVERSE_V2 SQUEEZE"),
)
CMSIS_SINGLE = replace(MICRO, add=SINGLE, mul=SINGLE, broadcast=DOUBLE, batch_matmul=SINGLE)
ONERT_MICRO = replace(
    MICRO,
    lacks=("all", "DEPTHWISE_CONV_2D unequal dilations", "FULLY_CONNECTED per-channel"),
    has=_on("int8", "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MUL"),
)
