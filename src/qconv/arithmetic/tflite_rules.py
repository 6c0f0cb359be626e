"""How a runtime of the TFLite family computes the operators other than convolution. profiles/glossary.py explains."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from qconv.arithmetic.activation import BoundsRule
from qconv.arithmetic.overrides import Override
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.rounding import Rounding
from qconv.arithmetic.rules import Rules, rule
from qconv.errors import InvalidValueError, QConvError
from qconv.stored import State, Stored

TYPES = ("int8", "uint8", "int16", "int32", "int64", "float32", "bool")
FloatKernels: TypeAlias = Literal["reference", "optimized", "xnnpack"]
_LAYER_FEATURES = (
    "int16 with int32 sums",
    "per-channel",
    "unequal dilations",
    "hybrid",
    "few bits",
    "few bits per channel",
)
_ADD_FEATURES = ("beyond 16 bits", "broadcast shifts", "clamped integers")
FEATURES = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"), _LAYER_FEATURES),
    **dict.fromkeys(("ADD", "SUB"), _ADD_FEATURES),
    "BATCH_MATMUL": ("hybrid",),
    "CUSTOM TFLite_Detection_PostProcess": ("several classes",),
    "DEQUANTIZE": ("float16", "per-channel"),
    "EMBEDDING_LOOKUP": ("few bits", "per-channel"),
    "MUL": ("beyond 16 bits",),
    "QUANTIZE": tuple(f"{source} to {target}" for source in TYPES for target in TYPES[:4]),
    "SPACE_TO_BATCH_ND": ("padding",),
    "STRIDED_SLICE": ("implied axes", "offset"),
}
"""What lowering can notice about a node besides its type, and so what a profile can say that its runtime lacks."""

_DOUBLE = Rescale(rounding="half-away", rounds_twice=True)


@dataclass(frozen=True, kw_only=True)
class Fallback(Stored):
    """The rules that a delegate takes from the profile `name`, for the nodes that it declines."""

    name: str = "litert-builtin"
    conv: Rescale
    grouped: Rescale
    depthwise: Rescale
    depthwise_uint8: Rescale
    fully_connected: Rescale
    transposed: Rescale
    activation_bounds: BoundsRule = "half-away"
    tflite: "TfliteRules"
    overrides: tuple[Override, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TfliteRules(Rules):
    """Plain data that the lowering of TFLite and Circle files reads."""

    floats: FloatKernels = rule("floats", "reference")
    float_lanes: Literal[8, 16] = rule("float_lanes", 8)
    merges_nodes: bool = rule("merges_nodes", True)
    fuses_floats: bool = rule("fuses_floats", False)

    unbiased_int16_sums: Literal[32, 64] = rule("FULLY_CONNECTED.unbiased_int16_sums")
    transposed_uint8: Rescale | None = rule("TRANSPOSE_CONV.uint8_rescale", none="same")
    int16_bias: Literal["as-stored", "always-int64"] = rule("TRANSPOSE_CONV.int16_bias", "as-stored")
    batch_matmul: Rescale = rule("BATCH_MATMUL.rescale")

    add: Rescale | None = rule("ADD.rescale", none="weighted")
    broadcast: Rescale | None = rule("ADD.broadcast_rescale", none="same")
    weighted_add: Rescale = rule("ADD.weighted_rescale", Rescale())
    shifts_int16: bool = rule("ADD.shifts_int16")
    shifted_add: Rescale = rule("ADD.shift_rescale", Rescale(rounding="half-away"))
    vector_add: bool = rule("ADD.vector_loops")
    signed_vector_add: Rescale = rule("ADD.signed_loop_rescale", Rescale(vector_width=16))
    other_vector_add: Rescale = rule(
        "ADD.other_loop_rescale", Rescale(rounding="floor", rounds_twice=True, vector_width=8)
    )
    sub: Rescale | None = rule("SUB.rescale", none="weighted")
    mul: Rescale = rule("MUL.rescale")
    prelu: Rescale = rule("PRELU.rescale", _DOUBLE)
    squared_difference: Rescale = rule("SQUARED_DIFFERENCE.rescale", _DOUBLE)
    comparison: Rescale = rule("EQUAL.rescale", _DOUBLE)

    mean: Literal["fixed-point", "float"] = rule("MEAN.method")
    fixed_point_mean: Rescale = rule("MEAN.fixed_point_rescale", _DOUBLE)
    spatial_mean: Rescale | None = rule("MEAN.spatial_rescale", none="same")
    sum: Literal["fixed-point", "float", "float-half-away"] = rule("SUM.method")
    fixed_point_sum: Rescale = rule("SUM.fixed_point_rescale", _DOUBLE)
    float_sum: Rescale = rule(
        "SUM.float_rescale",
        Rescale(product="float32", precision="float32", rounding="half-even", zero_point_first=True),
    )
    float_half_away_sum: Rescale = rule(
        "SUM.float_half_away_rescale", Rescale(product="float32", precision="float32", rounding="half-away")
    )
    average_rounding: Rounding = rule("AVERAGE_POOL_2D.rounding", "half-away")
    average_centres: bool = rule("AVERAGE_POOL_2D.centres", False)
    softmax: Literal["fixed-point", "float", "16-bit"] = rule("SOFTMAX.method")
    softmax_input: Rescale = rule("SOFTMAX.input_rescale", _DOUBLE)
    int16_softmax_tables: Literal["float32", "float64"] = rule("SOFTMAX.int16_tables")

    abs: Rescale = rule("ABS.rescale", _DOUBLE)
    elu: Literal["expm1", "exp"] = rule("ELU.method")
    hard_swish: Rescale = rule("HARD_SWISH.rescale", Rescale(product="q15"))
    hard_swish_width: int = rule("HARD_SWISH.vector_width", 1)
    leaky_relu: Rescale | None = rule("LEAKY_RELU.rescale", none="q8")
    signed_int16_slope: bool = rule("LEAKY_RELU.signed_int16_slope")
    sigmoid: Literal["fixed-point", "float32", "float64"] = rule("LOGISTIC.method")
    sigmoid_input: Rescale = rule("LOGISTIC.input_rescale", _DOUBLE)
    polynomial_int16_sigmoid: bool = rule("LOGISTIC.int16_polynomial")
    relu: Rescale = rule("RELU.rescale", _DOUBLE)
    relu6_rescales: bool = rule("RELU6.rescales")
    relu6_bounds: BoundsRule = rule("RELU6.input_bounds", "half-away")
    rsqrt: Rescale = rule("RSQRT.rescale", _DOUBLE)
    exact_square_root: bool = rule("SQRT.exact")

    requantize: Rescale | None = rule("QUANTIZE.rescale", none="q8")
    requantize_wide: Rescale = rule("QUANTIZE.int16_rescale", _DOUBLE)
    quantize_rounding: Rounding = rule("QUANTIZE.rounding")
    quantize_by_reciprocal: bool = rule("QUANTIZE.by_reciprocal")
    conversion_width: int = rule("QUANTIZE.vector_width")
    concatenation_rounding: Rounding = rule("CONCATENATION.rounding", "half-away")
    bilinear: Literal["reference", "optimized", "11-bit"] = rule("RESIZE_BILINEAR.method")
    nearest_uint8: Literal["float32", "16-bit"] = rule("RESIZE_NEAREST_NEIGHBOR.uint8_method")

    lstm: Literal["layers", "fused"] = rule("LSTM.method", "layers")
    lstm_rescale: Rescale = rule("LSTM.rescale", _DOUBLE)
    lstm_width: int = rule("LSTM.vector_width", 1)
    svdf_method: Literal["in-order", "lanes"] = rule("SVDF.method", "in-order")
    svdf: Rescale = rule("SVDF.rescale", _DOUBLE)

    lacks: tuple[str, ...] = ()
    """What the runtime refuses or gets wrong: "OPERATOR", "OPERATOR type", "OPERATOR feature", "type" or "all".
    A relative's rule then stands in, and the node is marked as borrowed."""
    has: tuple[str, ...] = ()
    """Each "OPERATOR type" that is an exception to a lacking "type" or "all"."""
    fallback: Fallback | None = None
    """Set if these are the rules of the XNNPACK delegate."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hard_swish.product != "q15":
            raise InvalidValueError(f"hard_swish: expected product 'q15', got {self.hard_swish.product!r}")
        for name in ("lacks", "has"):  # so that their order has no part in equality
            vars(self)[name] = tuple(sorted(getattr(self, name), key=str))

    @staticmethod
    def _refusal(name: str, kind: Any, value: object) -> QConvError:
        return InvalidValueError(f"{name}: expected {getattr(kind, '__args__', kind)}, got {value!r}")

    def runs(self, operator: str, dtype: str) -> bool:
        """Whether the runtime has a kernel of its own for this operator on this type."""
        typed = f"{operator} {dtype}"
        return typed in self.has or {operator, typed, dtype, "all"}.isdisjoint(self.lacks)

    def lacks_feature(self, operator: str, feature: str) -> bool:
        return f"{operator} {feature}" in self.lacks

    def flattened(self) -> State:
        """The fields, with no private class among them."""
        if not (fallback := self.fallback):
            return dict(vars(self))
        plain = {"tflite": fallback.tflite.flattened(), "overrides": list(map(tuple, fallback.overrides))}
        return vars(self) | {"fallback": vars(fallback) | plain}

    @classmethod
    def unflattened(cls, fields: State) -> "TfliteRules":
        if fallback := fields["fallback"]:
            overrides = tuple(map(Override._make, fallback.get("overrides", ())))
            fallback = Fallback(**fallback | {"tflite": cls.unflattened(fallback["tflite"]), "overrides": overrides})
        return cls(**fields | {"fallback": fallback})
