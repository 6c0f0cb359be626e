"""Why two rules give different values: turn one into the other a choice at a time, and recompute after each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from qconv.analysis.gaps import differs
from qconv.analysis.layers import Layer, Values, fingerprint
from qconv.arithmetic.expr import Expr
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.types import Array
from qconv.frontend.compositions.softmax import (
    divided_softmax,
    fixed_point_softmax,
    reciprocal_softmax,
    rescaled_softmax,
)
from qconv.graph.ops.base import Op
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.map import Map
from qconv.graph.ops.reduction import Pool, Reduce
from qconv.graph.quantized import average, float_add, float_average, rescaled_add, tabulated, weighted_add

CauseKind: TypeAlias = Literal[
    "tie-direction",
    "double-rounding",
    "multiplier-precision",
    "activation-bound",
    "16-bit-clipping",
    "int32-wrap",
    "formula",
    "truncation",
    "zero-padding",
    "padding-side",
    "zero-point-sign",
    "zero-point-missing",
    "bias-missing",
    "swapped-layout",
    "per-tensor-multiplier",
    "no-saturation",
    "signedness",
    "different-input",
    "sum-width",
    "known-fault",
    "addressing",
    "flipped-kernel",
    "window",
    "bounds-check",
    "padding-value",
    "terms",
    "weights",
    "zero-point",
    "operand-width",
    "not-reset",
    "bias",
    "multiplier",
    "shift",
    "divisor",
    "rounding",
    "unwritten",
    "reused-buffer",
    "near-tie",
    "partial",
    "unknown",
]


@dataclass(frozen=True)
class Cause:
    """One reason for a layer's own difference, and how many of the differing values it accounts for."""

    kind: CauseKind
    detail: str
    values: int
    established: bool = True
    """Whether recomputing the layer with its causes gives every value. If not, this is only what was found."""


_FORMULAS: dict[object, str] = {
    rescaled_add: "a sum of separately rescaled inputs",
    weighted_add: "one weighted integer sum",
    float_add: "a float32 sum",
    tabulated: "a table of results",
    fixed_point_softmax: "a fixed-point softmax",
    reciprocal_softmax: "a float32 softmax with a reciprocal",
    rescaled_softmax: "a softmax on a table of 16-bit integers",
    divided_softmax: "a float32 softmax with a division",
    average: "average pool",
    float_average: "float average pool",
}
_Change: TypeAlias = tuple[CauseKind, str, Op]


def formula(op: Op) -> str:
    if isinstance(op, Map):
        return _FORMULAS.get(op.formula) or op.formula.__name__.strip("_").replace("_", " ")
    if isinstance(op, Pool):
        return formula(op.finish) if op.finish else f"{op.function} pool"
    return op.function if isinstance(op, Reduce) else re.sub(r"(?<=.)(?=[A-Z])", " ", type(op).__name__).lower()


def causes_between(a: Layer, b: Layer, known: Values, ours: Array, theirs: Array) -> list[tuple[Cause, Array]]:
    """Why `a` gives `ours` and `b` gives `theirs` from `known`: each cause and its values, largest first."""
    differing = differs(ours, theirs)
    found: list[tuple[CauseKind, str]] = []
    settled_by = np.full(ours.shape, -1)
    if [_form(node.op) for node in a.nodes] == [_form(node.op) for node in b.nodes]:
        changes: dict[Any, Op] = {}
        right = ~differing
        for node, other in zip(a.nodes, b.nodes, strict=True):
            for kind, detail, op in _changes(node.op, other.op):
                changes[node] = op
                now_right = ~differs(a.changed(changes).run(known), theirs)
                if (kind, detail) not in found:
                    found.append((kind, detail))
                settled_by[now_right & ~right] = found.index((kind, detail))
                right = now_right
        if not right.all():
            settled_by[~right] = len(found)
    else:
        settled_by[...] = len(found)
    found.append(("formula", _formulas(a, b)))
    masks = [differing & (settled_by == place) for place in range(len(found))]
    causes = [(Cause(*cause, int(mask.sum())), mask) for cause, mask in zip(found, masks, strict=True) if mask.any()]
    return sorted(causes, key=lambda pair: -pair[0].values)


def _form(op: Op) -> object:
    """Equal for operators that differ only in the values of their settings."""
    return formula(op), sorted(op.settings)


def _summary(layer: Layer) -> str:
    """A composition is known by its last formula."""
    last = layer.nodes[-1].op
    nodes = layer.nodes[-1:] if isinstance(last, Map) and "softmax" in formula(last) else layer.nodes[-4:]
    return " + ".join(formula(node.op) for node in nodes)


def _formulas(a: Layer, b: Layer) -> str:
    ours, theirs = _summary(a), _summary(b)
    return f"{ours} with different constants" if ours == theirs else f"{ours} against {theirs}"


def _changes(op: Any, target: Any) -> Iterator[_Change]:
    """Operators of one type that lead from `op` to `target`. Each differs from the one before in one choice."""
    if fingerprint(op) == fingerprint(target):
        return
    if isinstance(op, Conv) and op.clipped_pairs != target.clipped_pairs:
        sides = [
            "pairs of products clipped to 16 bits" if each.clipped_pairs else "exact sums" for each in (op, target)
        ]
        yield "16-bit-clipping", " against ".join(sides), (op := replace(op, clipped_pairs=target.clipped_pairs))
    if op.settings.get("requantizer") and target.settings["requantizer"]:
        for kind, detail, requantizer in _requantizer_changes(
            op.settings["requantizer"], target.settings["requantizer"]
        ):
            yield kind, detail, (op := op.changed(requantizer=requantizer))
    # These come last, so that they are blamed for the values that they move, which they move far.
    if isinstance(op, Conv) and op.accumulator != target.accumulator:
        widths = [
            f"sums that {x.overflow} at {x.bits} bits" if (x := each.accumulator) else "usual sums"
            for each in (op, target)
        ]
        yield (
            "sum-width",
            " against ".join(widths),
            (op := replace(op, accumulator=target.accumulator, wide=target.wide)),
        )
    if isinstance(op, Conv) and not np.array_equal(op.bias, target.bias):
        yield "sum-width", "the bias is held in other bits", (op := replace(op, bias=target.bias))
    fields: dict[str, CauseKind] = {
        "bounds": "activation-bound",
        "rounding": "tie-direction",
        "by_reciprocal": "multiplier-precision",
    }
    for field, kind in fields.items():
        if (ours := op.settings.get(field)) != (theirs := target.settings.get(field)):
            if field == "by_reciprocal":
                ours, theirs = (
                    "multiplying by 1 / scale" if each else "dividing by the scale" for each in (ours, theirs)
                )
            yield kind, f"{ours} against {theirs}", (op := op.changed(**{field: target.settings[field]}))


def _requantizer_changes(a: Requantizer, b: Requantizer) -> Iterator[tuple[CauseKind, str, Requantizer]]:
    if (a.low, a.high) != (b.low, b.high):
        detail = f"a clamp to {a.low}..{a.high} against {b.low}..{b.high}"
        yield "activation-bound", detail, (a := replace(a, low=b.low, high=b.high))
    if a.zero_point != b.zero_point or a.dtype != b.dtype:
        return
    # The path starts from the same side whichever is named first, so that the causes do not depend on the order.
    backwards = _precedence(b.rule) > _precedence(a.rule)
    path = list(_rescale_path(b, a) if backwards else _rescale_path(a, b))
    if backwards:
        before = [b, *(requantizer for _, requantizer in path)]
        path = [(kind, requantizer) for (kind, _), requantizer in zip(path, before, strict=False)][::-1]
    for kind, requantizer in path:
        drops = {a.rule.rounding, b.rule.rounding} & {"floor", "truncate"}
        if drops and kind != "int32-wrap" and not (kind == "multiplier-precision" and _is_narrowed(a, b)):
            kind = "truncation"
        yield kind, " against ".join(_describe(kind, each) for each in (a, b)), requantizer


def _is_narrowed(*requantizers: Requantizer) -> bool:
    return any(each.rule.multiplier_bits < 31 for each in requantizers)


def _precedence(rule: Rescale) -> tuple[object, ...]:
    """Only a q31 product can round twice. After that the more exact rule leads, so that a tie is a true tie."""
    exactness = ["q15", "float32", "float32-fused", "float64", "q31"].index(rule.product)
    return rule.rounds_twice, exactness, rule.precision == "float64", repr(rule)


@dataclass(frozen=True, eq=False)
class _Unwrapped(Requantizer):
    """The same rule, except that a result too large for int32 saturates."""

    def apply(self, sums: Any) -> Array:
        if isinstance(sums, Expr):
            return super().apply(sums)
        exact = np.asarray(sums, np.float64) * self.real_multipliers
        bound = np.where(exact > 0, self.high, self.low)
        return np.where(np.abs(exact) >= 2.0**29, bound, super().apply(sums)).astype(self.dtype)


def _rescale_path(a: Requantizer, b: Requantizer) -> Iterator[tuple[CauseKind, Requantizer]]:
    def with_rule(**changes: Any) -> Requantizer:
        return replace(now, rule=replace(now.rule, **changes))

    if fingerprint(a) == fingerprint(b):
        return
    # Sums have 32 bits, so only a multiplier above one can carry a result past them.
    can_wrap = bool(np.abs(a.real_multipliers).max() >= 1)
    now = _Unwrapped(**vars(a)) if can_wrap else a
    if can_wrap:
        yield "int32-wrap", now
    if a.rule.rounds_twice and not b.rule.rounds_twice:
        # With no shift to the right, the first rounding is the only one, and all that changes is where its ties go.
        kind: CauseKind = "double-rounding" if (a.shifts < 0).any() else "tie-direction"
        yield kind, (now := with_rule(rounds_twice=False, first_rounding="half-up", shifts_first=False))
    elif b.rule.rounds_twice and (a.rule.shifts_first, a.rule.first_rounding) != (
        b.rule.shifts_first,
        b.rule.first_rounding,
    ):
        yield (
            "double-rounding",
            (now := with_rule(shifts_first=b.rule.shifts_first, first_rounding=b.rule.first_rounding)),
        )
    ties = {field: getattr(b.rule, field) for field in ("rounding", "vector_width", "tail_rounding")}
    if a.rule.is_fixed_point == b.rule.is_fixed_point:
        ties["zero_point_first"] = b.rule.zero_point_first
    if with_rule(**ties).rule != now.rule:
        yield "tie-direction", (now := with_rule(**ties))
    if b.rule.zero_point_first and not now.rule.zero_point_first:
        yield "tie-direction", (now := with_rule(zero_point_first=True))
    if fingerprint(last := _Unwrapped(**vars(b)) if can_wrap else b) != fingerprint(now):
        yield "multiplier-precision", last
    if can_wrap:
        yield "int32-wrap", b


def _describe(kind: CauseKind, requantizer: Requantizer) -> str:
    rule = requantizer.rule
    if kind == "int32-wrap":
        return "a result that wraps in int32" if rule.is_fixed_point or rule.overflows else "one that saturates"
    if kind == "double-rounding":
        first = f", first {rule.first_rounding}" * (rule.first_rounding != "half-up")
        return (
            f"rounding twice{first}{', at the shift first' * rule.shifts_first}"
            if rule.rounds_twice
            else "rounding once"
        )
    if kind == "multiplier-precision":
        return f"a {rule.describe_multiplier()} with a {rule.product} product"
    if rule.rounds_twice and not rule.shifts_first and not (requantizer.shifts < 0).any():
        return tie_words(Rescale(rounding=rule.first_rounding))
    return tie_words(rule)


def tie_words(rule: Rescale) -> str:
    words = {
        "half-up": "ties up",
        "half-away": "ties away from zero",
        "half-even": "ties to even",
        "floor": "dropping the fraction (floor)",
        "truncate": "dropping the fraction (toward zero)",
    }
    tail = f" ({words[rule.tail_rounding]} past the last {rule.vector_width} channels)" if rule.vector_width > 1 else ""
    return words[rule.rounding] + tail + (" after adding the zero point" if rule.zero_point_first else "")
