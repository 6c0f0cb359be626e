"""Finds the rules of the layers with weights: one for all if that fits, or else one for each kind or each layer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from qconv.analysis.learning import space
from qconv.analysis.learning.observation import Observation
from qconv.analysis.learning.result import Choice, Findings, UnexplainedError
from qconv.analysis.learning.space import Registers
from qconv.arithmetic.profile import EIGHT_BIT_RULES
from qconv.arithmetic.register import Register
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.types import Array
from qconv.profiles.keys import EVERY_LAYER, Table

Fitting: TypeAlias = dict[Registers, Array]
"""For each pair of registers that fits at all, a mask of the steps and formats that fit with it."""

_ENOUGH_VALUES = 300  # among so many rules, one would fit fewer by chance
_RESCALE_CHOICES = [name for name in asdict(Rescale()) if name not in ("overflows", "vector_width", "tail_rounding")]


@dataclass
class Group:
    """Layers that share a rule."""

    layers: list[Observation]
    fitting: Fitting


class _Share(NamedTuple):
    """A group's part of the file."""

    group: Group
    rule: Rescale
    keys: list[str]
    names: tuple[str, ...]
    """Of its layers, unless the keys cover just those."""

    def override(self, rule: Rescale) -> Table:
        return ({"when": {"layer": list(self.names)}} if self.names else {}) | dict.fromkeys(self.keys, rule.stated())


def grouped(layers: Sequence[Observation], is_known: Callable[[Observation], bool]) -> list[Group]:
    """The group with the most evidence is first. A layer that no rule gives is left out if the base profile does."""
    bias_bits = max((space.needed_bits(each.op.bias) for each in layers), default=0)
    sum_bits = max((each.sum_bits(Registers()) for each in layers), default=0)
    pairs = product(space.narrow_registers(bias_bits), space.narrow_registers(sum_bits))
    anything = {Registers(sums, bias): space.possible() for bias, sums in pairs}
    groups: list[Group] = []

    def place(part: list[Observation]) -> None:
        for group in groups:
            if fitting := _narrowed(group.fitting, part):
                group.layers, group.fitting = group.layers + part, fitting
                return
        start = dict.fromkeys(groups[-1].fitting, space.possible()) if groups else anything
        if fitting := _narrowed(start if _evidence(part) >= _ENOUGH_VALUES else _conventional(start, groups), part):
            groups.append(Group(part, fitting))
        elif len(part) > 1:
            for smaller in sorted(_divided(part), key=_evidence, reverse=True):
                place(smaller)
        elif not is_known(part[0]):
            raise UnexplainedError(part[0].tensor)

    place(list(layers))
    for group in groups:  # a chip has one pair of registers
        group.fitting = {pair: mask for pair, mask in group.fitting.items() if all(pair in x.fitting for x in groups)}
        if not group.fitting:
            raise UnexplainedError(groups[-1].layers[0].tensor)
    return groups


def _evidence(layers: Sequence[Observation]) -> int:
    return sum(each.informative for each in layers)


def _divided(layers: list[Observation]) -> list[list[Observation]]:
    kinds = dict.fromkeys(each.rule_name for each in layers)
    return [[x for x in layers if x.rule_name == kind] for kind in kinds] if len(kinds) > 1 else [[x] for x in layers]


def _narrowed(fitting: Fitting, layers: Sequence[Observation]) -> Fitting:
    """All rules are tried with the first registers that fit. With their neighbours, only the likeliest of those is."""
    layers = sorted(layers, key=lambda each: (-min(each.informative, 10 * _ENOUGH_VALUES), each.output.size))

    def kept(pair: Registers, mask: Array) -> Array:
        for layer in layers:
            if not (mask := layer.fitting(pair, mask)).any():
                break
        return mask

    for pair, wanted in fitting.items():
        if (mask := kept(pair, wanted)).any():
            likeliest = np.zeros_like(mask)
            likeliest[space.ranked(mask)[0]] = True
            neighbours = (other for other in fitting if (other.sums == pair.sums) != (other.bias == pair.bias))
            return {pair: mask} | {other: mask for other in neighbours if kept(other, likeliest).any()}
    return {}


def _conventional(start: Fitting, groups: Sequence[Group]) -> Fitting:
    """For few values: a plain multiplier or another group's, and the usual ways to round or another group's."""
    steps = np.array([len(each.stated()) <= 2 and not each.shifts_first for each in space.steps()])
    formats = np.array([each.stated().keys() <= {"precision"} for each in space.formats()])
    for step, format_ in (space.ranked(next(iter(group.fitting.values())))[0] for group in groups):
        steps[step] = formats[format_] = True
    return {pair: mask & steps[:, None] & formats for pair, mask in start.items() if groups or pair == Registers()}


def likeliest(group: Group) -> Iterator[tuple[Registers, Rescale]]:
    pair, mask = next(iter(group.fitting.items()))
    return ((pair, space.rule_at(*place)) for place in space.ranked(mask))


def _shares(
    groups: Sequence[Group], first: tuple[Registers, Rescale], layers: Sequence[Observation]
) -> Iterator[_Share]:
    for group in groups:
        is_main = group is groups[0]
        kinds = dict.fromkeys(each.rule_name for each in group.layers)
        is_by_kind = is_main or all(each in group.layers for each in layers if each.rule_name in kinds)
        yield _Share(
            group,
            first[1] if is_main else space.rule_at(*space.ranked(group.fitting[first[0]])[0]),
            [EVERY_LAYER] * is_main + [f"layers.{x}" for x in kinds if not (is_main and x in EIGHT_BIT_RULES)],
            () if is_by_kind else tuple(each.tensor for each in group.layers),
        )


def overrides(groups: Sequence[Group], first: tuple[Registers, Rescale], layers: Sequence[Observation]) -> list[Table]:
    """With `first` as the choice for the first group. The `layers` that no group holds keep their rules."""
    found = [share.override(share.rule) for share in _shares(groups, first, layers)]
    found[0] |= _register_keys(first[0])
    kept = (layer for layer in layers if not any(layer in group.layers for group in groups))
    return found + [{"when": {"layer": x.tensor}, f"layers.{x.rule_name}": x.requantizer.rule.stated()} for x in kept]


def findings(groups: Sequence[Group], first: tuple[Registers, Rescale], layers: Sequence[Observation]) -> Findings:
    """What that choice settles and leaves open."""
    found = Findings()
    for share in _shares(groups, first, layers):
        for field, others, rival in _alternatives(share.group, share.rule):
            key = f"{share.keys[0]}.{field}"
            found.choices.append(Choice(key, getattr(share.rule, field), others, bool(rival), share.names))
            if rival:
                found.rivals[f"{key} = {getattr(rival, field)}"] = share.override(rival)
        found.choices += _of_thin_kinds(share.group)
    _add_registers(found, list(groups[0].fitting), first[0], layers)
    return found


def _alternatives(group: Group, rule: Rescale) -> Iterator[tuple[str, tuple[Any, ...], Rescale | None]]:
    """Each field, its other values that fit, and a rule with one of them that can give other bytes."""
    fitting = same = next(iter(group.fitting.values()))
    for layer in group.layers:
        same = layer.in_full(rule).fitting(Registers(), same) if same.sum() > 1 else same
    changes = {place: dict(space.fields_at(*place).items() - vars(rule).items()) for place in space.ranked(fitting)}
    rivals: dict[str, tuple[int, int]] = {}
    # A field is blamed only where no smaller change accounts for the difference. The narrowest multiplier shows best.
    for place in sorted(changes, key=lambda at: (len(changes[at]), changes[at].get("multiplier_bits", 0))):
        if not same[place] and rivals.keys().isdisjoint(changes[place]):
            rivals |= dict.fromkeys(changes[place], place)
    for field in _RESCALE_CHOICES:
        values = {each[field] for each in changes.values() if field in each}
        yield field, tuple(sorted(values)), space.rule_at(*rivals[field]) if field in rivals else None


def _of_thin_kinds(group: Group) -> Iterator[Choice]:
    kinds = _divided(group.layers) if len({each.rule_name for each in group.layers}) > 1 else []
    for part in sorted(kinds, key=_evidence)[:-1]:
        if _evidence(part) < 10 * _ENOUGH_VALUES:
            others = (f"its own: only {_evidence(part):,} values show it",)
            yield Choice(f"layers.{part[0].rule_name}", "the common rule", others, matters=True)


def _register_keys(registers: Registers) -> Table:
    keys: Table = {}
    for name, register in zip(("sum", "bias"), registers, strict=True):
        keys |= {f"layers.{name}_bits": register.bits, f"layers.{name}_overflow": register.overflow} if register else {}
    return keys


def _add_registers(found: Findings, pairs: list[Registers], chosen: Registers, layers: Sequence[Observation]) -> None:
    seen = max((each.sum_bits(chosen) for each in layers), default=2)
    reachable = max((each.reachable_bits() for each in layers), default=64)
    stored = max((space.needed_bits(each.op.bias) for each in layers), default=2)
    for at, (name, least, most) in enumerate((("sum", seen, reachable), ("bias", stored, stored if layers else 64))):
        own, fitting = chosen[at], {pair[at] for pair in pairs}
        if None in fitting:
            fitting |= {Register(bits, overflow) for bits in range(least, 65) for overflow in ("wrap", "saturate")}
        others = sorted((each for each in fitting if each and each != own), key=lambda each: (each.bits, each.overflow))
        doubtful = [each for each in others if own or each.bits < most]
        for field, value in (("bits", own.bits if own else "usual"), ("overflow", own.overflow if own else "usual")):
            values = tuple(sorted({getattr(each, field) for each in others} - {value}))
            found.choices.append(Choice(f"layers.{name}_{field}", value, values, bool(values and doubtful)))
        for rival in [each for each in doubtful if each.overflow == "wrap"][:1] or doubtful[:1]:
            keys = _register_keys(Registers(rival, None) if name == "sum" else Registers(None, rival))
            found.rivals[f"layers.{name}_bits = {rival.bits}"] = keys
