"""How an ONNX runtime computes the operators other than convolution. profiles/glossary.py explains each rule."""

from dataclasses import dataclass, replace
from typing import Literal

from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.rules import Flag, Rules, rule

_FLOAT = Rescale(product="float32", precision="float32", rounding="half-even")
_FLOAT_WITH_ZERO_POINT = replace(_FLOAT, zero_point_first=True)


@dataclass(frozen=True, kw_only=True)
class OnnxRules(Rules):
    """Plain data that the lowering of ONNX files reads."""

    optimizes: Flag = rule("optimizes")
    int8_groups_need_option: Flag = rule("int8_groups_need_option")
    has_microsoft_operators: Flag = rule("has_microsoft_operators")
    floats: Literal["mlas", "numpy"] = rule("floats")
    level: Literal[0, 1, 2, 3] = rule("level", 3)
    fuses_int8: Flag = rule("fuses_int8", True)
    float_lanes: Literal[8, 16] = rule("float_lanes", 16)
    fuses_floats: Flag = rule("fuses_floats", False)

    add: Literal["float", "fixed-point"] = rule("Add.method")
    fixed_point_add: Rescale = rule("Add.fixed_point_rescale", Rescale(rounding="half-away"))
    mul_rescale: Rescale = rule("Mul.rescale", _FLOAT_WITH_ZERO_POINT)
    mul: Literal["float32", "float32-fused"] = rule("Mul.product")
    global_average: Rescale = rule("GlobalAveragePool.rescale", _FLOAT)
