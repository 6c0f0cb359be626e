"""A profile: one runtime's arithmetic as plain data."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias, get_args

from qconv.arithmetic.activation import BoundsRule
from qconv.arithmetic.onnx_rules import OnnxRules
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.tflite_rules import TfliteRules
from qconv.errors import InvalidTypeError, InvalidValueError

Family: TypeAlias = Literal["onnx", "tflite"]
Fidelity: TypeAlias = Literal["verified", "source", "borrowed", "inexact"]
"""Checked against the runtime; taken from its source; a relative's rule; or floats that depend on order or libm."""


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The arithmetic of one release of one runtime on one kind of CPU."""

    name: str
    runtime: str
    version: str
    cpu: str
    family: Family
    fidelity: Fidelity

    conv: Rescale
    grouped: Rescale
    depthwise: Rescale
    depthwise_uint8: Rescale
    fully_connected: Rescale
    transposed: Rescale
    conv_int64: Rescale
    """Every convolution with 64-bit sums."""
    fully_connected_int64: Rescale

    activation_bounds: BoundsRule = "half-away"
    clips_pairs: bool = False
    """Whether the sum of two adjacent products saturates at 16 bits."""
    tflite: TfliteRules
    onnx: OnnxRules

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, choices = getattr(self, field.name), get_args(field.type)
            if choices and value not in choices:
                raise InvalidValueError(f"{field.name}: expected one of {list(choices)}, got {value!r}")
            if isinstance(field.type, type) and not isinstance(value, field.type):
                raise InvalidTypeError(f"{field.name}: expected a {field.type.__name__}, got {value!r}")

    def undelegated(self) -> Self:
        """The profile of what runs the layers that this runtime's delegate declines."""
        if self.tflite.fallback is None:
            return self
        return dataclasses.replace(self, activation_bounds="half-away", **vars(self.tflite.fallback))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. A field of `Rescale`, such as `rounding`, changes every 8-bit rule."""
        rule_fields = [field.name for field in dataclasses.fields(Rescale)]
        known = [field.name for field in dataclasses.fields(self)] + rule_fields
        if unknown := sorted(changes.keys() - known):
            raise InvalidTypeError(f"replace: expected fields among {known}, got {unknown}")
        rule_changes = {name: changes.pop(name) for name in rule_fields if name in changes}
        rules = {name: dataclasses.replace(getattr(self, name), **rule_changes) for name in EIGHT_BIT_RULES}
        defaults: dict[str, Any] = {"name": f"{self.name.removesuffix('+custom')}+custom", "fidelity": "borrowed"}
        return dataclasses.replace(self, **(defaults | rules | changes))


EIGHT_BIT_RULES = ("conv", "grouped", "depthwise", "depthwise_uint8", "fully_connected", "transposed")
