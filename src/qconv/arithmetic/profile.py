"""A profile: one runtime's arithmetic as plain data."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, Literal, Self, TypeAlias, get_args

from qconv.arithmetic.activation import BoundsRule
from qconv.arithmetic.onnx_rules import OnnxRules
from qconv.arithmetic.overrides import Facts, Override
from qconv.arithmetic.pickled_rules import completed
from qconv.arithmetic.register import Overflow
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.rules import Rules, rule
from qconv.arithmetic.tflite_rules import TfliteRules
from qconv.errors import InvalidTypeError, InvalidValueError
from qconv.stored import State, public

Family: TypeAlias = Literal["onnx", "tflite"]
LayerKind: TypeAlias = Literal["conv", "grouped", "depthwise", "fully_connected", "transposed"]
Fidelity: TypeAlias = Literal["verified", "source", "untested", "borrowed", "inexact"]
"""From the strongest evidence to the weakest. docs/arithmetic.md says what each mark means."""

_MARKS = get_args(Fidelity)

EIGHT_BIT_RULES = ("conv", "grouped", "depthwise", "depthwise_uint8", "fully_connected", "transposed")
FALLBACK_RULES = (*EIGHT_BIT_RULES, "activation_bounds", "tflite", "overrides")
"""What a delegate takes from the profile that runs the nodes which it declines."""


def weakest(*marks: Fidelity | None) -> Fidelity:
    return max(filter(None, marks), key=_MARKS.index, default="verified")


@public
@dataclass(frozen=True, kw_only=True)
class Profile(Rules):
    """The arithmetic of one release of one runtime on one kind of CPU."""

    name: str
    runtime: str = rule("runtime")
    version: str = rule("version")
    cpu: str = rule("cpu")
    family: Family = rule("family")
    fidelity: Fidelity = rule("fidelity")
    checked: Literal["run", "emulated", "recorded", "source", "unchecked"] = rule("checked", "unchecked")

    conv: Rescale = rule("layers.conv")
    grouped: Rescale = rule("layers.grouped")
    depthwise: Rescale = rule("layers.depthwise")
    depthwise_uint8: Rescale = rule("layers.depthwise_uint8")
    fully_connected: Rescale = rule("layers.fully_connected")
    transposed: Rescale = rule("layers.transposed")
    conv_int64: Rescale = rule("layers.conv_int64")
    """Every convolution with 64-bit sums."""
    fully_connected_int64: Rescale = rule("layers.fully_connected_int64")

    activation_bounds: BoundsRule = rule("layers.activation_bounds", "half-away")
    clips_pairs: bool = rule("layers.clips_pairs", False)
    """Whether the sum of two adjacent products saturates at 16 bits."""
    clips_depthwise: bool = rule("layers.clips_depthwise", False)
    sum_bits: int | None = rule("layers.sum_bits", None, none="usual", within=range(2, 65))
    sum_overflow: Overflow = rule("layers.sum_overflow", "wrap")
    bias_bits: int | None = rule("layers.bias_bits", None, none="usual", within=range(2, 65))
    bias_overflow: Overflow = rule("layers.bias_overflow", "saturate")
    float_bias: Literal["refused", "rounded", "unrounded"] = rule("layers.float_bias", "refused")
    tflite: TfliteRules
    onnx: OnnxRules
    overrides: tuple[Override, ...] = ()
    """Later ones win."""

    def reads(self, family: Family) -> bool:
        """Whether the runtime itself loads such files. A checked profile that borrows everything loads none."""
        return family == self.family and (self.fidelity != "borrowed" or self.checked == "unchecked")

    def overrides_at(self, facts: Facts) -> list[Override]:
        facts = {"delegated": self.tflite.fallback is not None, **facts}
        return [override for override in self.overrides if override.holds(facts)]

    def at(self, facts: Facts) -> Self:
        """The rules for a node of which these facts are known."""
        return self.overridden(self.overrides_at(facts))

    def overridden(self, overrides: Iterable[Override]) -> Self:
        changes: dict[str, dict[str, Any]] = {}
        for record, field, value in (change for override in overrides for change in override.changes):
            changes.setdefault(record, {})[field] = value
        own = changes.pop("", {})
        own |= {record: dataclasses.replace(getattr(self, record), **fields) for record, fields in changes.items()}
        return dataclasses.replace(self, **own) if own else self

    def undelegated(self) -> Self:
        """The profile of what runs the layers that this runtime's delegate declines."""
        if (fallback := self.tflite.fallback) is None:
            return self
        rules: dict[str, Any] = {name: getattr(fallback, name) for name in FALLBACK_RULES}
        rules["overrides"] += self.overrides
        return dataclasses.replace(self, **rules)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. A field of `Rescale`, such as `rounding`, changes every 8-bit rule.

        A change to the layers' rules also holds for the layers that a delegate declines, and over any override.
        """
        rule_fields = [field.name for field in dataclasses.fields(Rescale)]
        known = [field.name for field in dataclasses.fields(self)] + rule_fields
        if unknown := sorted(changes.keys() - known):
            raise InvalidTypeError(f"replace: expected fields among {known}, got {unknown}")
        rule_changes = {name: changes.pop(name) for name in rule_fields if name in changes}
        rules = {name: dataclasses.replace(getattr(self, name), **rule_changes) for name in EIGHT_BIT_RULES}
        defaults: dict[str, Any] = {"name": f"{self.name.removesuffix('+custom')}+custom", "fidelity": "borrowed"}
        defaults["checked"] = self.checked if "fidelity" in changes else "unchecked"
        changed = dataclasses.replace(self, **(defaults | rules | changes))
        whole = {name: changes[name] for name in (*EIGHT_BIT_RULES, "activation_bounds") if name in changes}
        return dataclasses.replace(
            changed,
            tflite=changed._passed_down(changed.tflite, rule_changes, whole),
            overrides=changed._overrides_after(changed.overrides, rule_changes, changes),
        )

    def _inner_rule(self, inner: Rescale, name: str, rule_changes: dict[str, Any]) -> Rescale:
        try:
            return dataclasses.replace(inner, **rule_changes)
        except InvalidValueError:  # such as a float product for a rule that rounds twice
            return getattr(self, name)

    def _overrides_after(
        self, overrides: tuple[Override, ...], rule_changes: dict[str, Any], whole: dict[str, Any]
    ) -> tuple[Override, ...]:
        def kept(override: Override) -> Iterable[tuple[str, str, Any]]:
            for record, name, value in override.changes:
                if record or name == "fidelity" or name not in whole:
                    is_layer_rule = not record and name in EIGHT_BIT_RULES
                    yield record, name, self._inner_rule(value, name, rule_changes) if is_layer_rule else value

        return tuple(override._replace(changes=(*kept(override),)) for override in overrides)

    def _passed_down(self, tflite: TfliteRules, rule_changes: dict[str, Any], whole: dict[str, Any]) -> TfliteRules:
        """`tflite`, with the changes that gave this profile made to the layer rules inside it too."""
        changed = partial(self._inner_rule, rule_changes=rule_changes)
        uint8 = None if "transposed" in whole else tflite.transposed_uint8
        if fallback := tflite.fallback:
            rules: dict[str, Any] = {name: changed(getattr(fallback, name), name) for name in EIGHT_BIT_RULES} | whole
            under = self._passed_down(fallback.tflite, rule_changes, whole)
            overrides = self._overrides_after(fallback.overrides, rule_changes, whole)
            fallback = dataclasses.replace(fallback, tflite=under, overrides=overrides, **rules)
        return dataclasses.replace(tflite, transposed_uint8=uint8 and changed(uint8, "transposed"), fallback=fallback)

    def _state(self) -> State:
        plain = {"tflite": self.tflite.flattened(), "onnx": dict(vars(self.onnx))}
        return vars(self) | plain | {"overrides": list(map(tuple, self.overrides))}

    def _restore(self, state: State, version: int) -> None:
        if version:
            state = state | {"tflite": TfliteRules.unflattened(state["tflite"]), "onnx": OnnxRules(**state["onnx"])}
            state["overrides"] = tuple(map(Override._make, state.get("overrides", ())))
        super()._restore(state, version)
        if version < 3:
            vars(self)["tflite"] = completed(self.tflite, self.runtime)
        if version < 2 and self.clips_pairs:  # only the AVX2 profile clipped before it had these rules
            vars(self)["onnx"] = dataclasses.replace(
                self.onnx, fuses_int8=False, float_lanes=8, int8_groups_need_option=False
            )
        if version < 4:
            self._catch_up()

    def _catch_up(self) -> None:
        """An unchanged built-in profile takes the marks, warnings and corrections that it has gained since format 3."""
        # The one import that points up, since only the profiles' files hold those.
        if now := import_module("qconv.profiles").PROFILES.get(self.name):
            gained = {name: getattr(now, name) for name in ("checked", "fidelity", "overrides")}
            onnx = dataclasses.replace(self.onnx, fuses_floats=now.onnx.fuses_floats)
            if self.fidelity in ("verified", "source") and dataclasses.replace(self, onnx=onnx, **gained) == now:
                vars(self).update(vars(now))


def is_onnxruntime(profile: Profile) -> bool:
    """Whether the profile follows that runtime where it departs from the standard."""
    return profile.onnx.floats == "mlas" and profile.family == "onnx"
