"""How each ONNX runtime computes the operators other than convolution."""

from dataclasses import dataclass, fields, replace
from typing import Literal, get_args

from qconv.errors import InvalidValueError


@dataclass(frozen=True, kw_only=True)
class OnnxRules:
    """Plain data that the lowering of ONNX files reads."""

    optimizes: bool = True
    """Whether the graph is rewritten before it runs: QDQ groups fused, double pairs merged, channels moved last."""
    int8_groups_need_option: bool = True
    """Whether the runtime fuses groups with int8 activations only when asked to."""
    has_microsoft_operators: bool = True
    add: Literal["float", "fixed-point"] = "float"
    mul: Literal["float32", "float32-fused"] = "float32"
    """How a product meets its multiplier and the zero point, as in `Rescale.product`."""
    floats: Literal["mlas", "numpy"] = "mlas"
    """Whose approximations and summation orders the float operators follow."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value, choices = getattr(self, field.name), get_args(field.type) or (False, True)
            if value not in choices:
                raise InvalidValueError(f"{field.name}: expected one of {list(choices)}, got {value!r}")


RUNTIME_X86 = OnnxRules()
RUNTIME_ARM = replace(RUNTIME_X86, int8_groups_need_option=False, add="fixed-point", mul="float32-fused")
REFERENCE = OnnxRules(optimizes=False, int8_groups_need_option=False, has_microsoft_operators=False, floats="numpy")
