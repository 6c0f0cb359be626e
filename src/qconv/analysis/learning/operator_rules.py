"""Finds the rules of the operators without weights, by lowering their nodes under one candidate after another."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from qconv.analysis.layers import Layer, fingerprint
from qconv.analysis.learning import space
from qconv.analysis.learning.result import Choice, Findings, UnexplainedError
from qconv.arithmetic.profile import Profile
from qconv.arithmetic.rescale import MULTIPLIER_FIELDS, Rescale
from qconv.arithmetic.types import BYTE_TYPES, every_value
from qconv.errors import QConvError
from qconv.graph.ops.map import Map
from qconv.profiles import PROFILES
from qconv.profiles.keys import KEYS, Table, choices_of
from qconv.reference import run_op

_FOLLOWERS = {
    "LOGISTIC": ("TANH",),
    "SOFTMAX": ("LOG_SOFTMAX",),
    "QUANTIZE": ("DEQUANTIZE",),
    "RELU": ("RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"),
}
_MOST_RIVALS = 3


def keys_of(family: str, operator: str) -> list[str]:
    """The keys that hold this operator's own rules."""
    name = operator.rpartition(".")[2].removeprefix("QLinear")
    tables = (name, *(table for table, followers in _FOLLOWERS.items() if name in followers))
    return [key for key in KEYS if key.startswith(tuple(f"{family}.{table}." for table in tables))]


class OperatorSearch:
    """For the layers of one operator. A candidate is a table of changed keys."""

    def __init__(
        self,
        layers: Sequence[Layer],
        keys: Sequence[str],
        base: Profile,
        relowered: Callable[[Layer, Table], Layer],
        gives_dump: Callable[[Layer], bool],
    ) -> None:
        self._layers, self._keys, self._base = layers, keys, base
        self._relowered, self._gives_dump = relowered, gives_dump
        self._verdicts: dict[Hashable, bool] = {}

    def findings(self, layer_rule: Rescale | None) -> Findings:
        """A chip may use `layer_rule`, that of its layers with weights, for other operators too."""
        own = [layer_rule, *(replace(layer_rule, precision=x) for x in space.PRECISIONS)] if layer_rule else []
        common = [rule for rule in space.steps() if len(rule.stated()) <= 2 and rule.product != "float64"]
        fitting = self._fitting([*own, *common])
        if not fitting:
            formats = [{name: getattr(rule, name) for name in ("precision", *MULTIPLIER_FIELDS)} for rule in own[1:]]
            fitting = self._fitting(list(_with_formats([*formats, {}, {"precision": "float32"}])))
        if not fitting:
            raise UnexplainedError(next(layer.output for layer in self._layers if not self._gives_dump(layer)))
        operator, (chosen, *others) = self._layers[0].operator, map(_in_a_file, fitting)
        when, usual = {"when": {"operator": operator}}, {key: KEYS[key].value_in(self._base) for key in self._keys}
        key, unchanged = self._keys[0].rpartition(".")[0], f"as in {self._base.name}"
        return Findings(
            [when | chosen] if chosen else [],
            [Choice(key, _short(chosen) or unchanged, tuple(map(_short, others)), bool(others))],
            {
                f"{key} = {_short(each)}": when | _in_a_file({k: usual[k] for k in chosen}) | each
                for each in others[:_MOST_RIVALS]
            },
        )

    def _fitting(self, rules: Sequence[Rescale]) -> list[Table]:
        """One candidate for each distinct arithmetic that gives the dump, the likeliest first."""
        found: dict[Hashable, Table] = {}
        starts = {self._identity(start): start for start in sorted(self._starts(), key=len)[::-1]}
        candidates = [{}, *(each for start in reversed(starts.values()) for each in self._around(start, rules))]
        for candidate in sorted(candidates, key=lambda each: (bool(each), rules[0] not in each.values(), len(each))):
            if (identity := self._identity(candidate)) and identity not in self._verdicts:
                layers = (self._relowered(layer, candidate) for layer in self._layers)
                self._verdicts[identity] = all(map(self._gives_dump, layers))
            if self._verdicts.get(identity):
                found.setdefault(identity, candidate)
        distinct: dict[Hashable, Table] = {}
        for candidate in found.values():
            distinct.setdefault(tuple(_behaviour(self._relowered(x, candidate)) for x in self._layers), candidate)
        return list(distinct.values())

    def _identity(self, candidate: Table) -> Hashable:
        try:
            return self._relowered(self._layers[0], candidate).fingerprint()
        except QConvError:
            return None

    def _starts(self) -> Iterator[Table]:
        """The base's rules, each built-in profile's, and every choice of methods."""
        usual = {key: KEYS[key].value_in(self._base) for key in self._keys}
        listed = {key: choices for key in self._keys if (choices := choices_of(KEYS[key].field))}
        tables = [usual, *({key: KEYS[key].value_in(each) for key in self._keys} for each in PROFILES.values())]
        tables += (dict(zip(listed, values, strict=True)) for values in product(*listed.values()))
        yield from ({key: value for key, value in table.items() if value != usual[key]} for table in tables)

    def _around(self, start: Table, rules: Sequence[Rescale]) -> Iterator[Table]:
        """`start`, and the same with each rule in place of a rescale that it uses."""
        yield start
        identity, probe = self._identity(start), Rescale(rounding="truncate", multiplier_bits=5)
        for key in (key for key in self._keys if KEYS[key].is_rescale):
            is_word = isinstance(start.get(key, KEYS[key].value_in(self._base)), str)
            if not is_word and self._identity(start | {key: probe}) != identity:
                yield from (start | {key: rule} for rule in rules)


def _behaviour(layer: Layer) -> Hashable:
    """Equal for layers that agree on every input. That can be tried for a formula of one or two bytes."""
    op, inputs = layer.nodes[-1].op, [layer.graph.tensors[name] for name in layer.nodes[-1].inputs]
    is_small = len(layer.nodes) == 1 and len(inputs) <= 2 and all(x.dtype in BYTE_TYPES for x in inputs)
    if not (is_small and isinstance(op, Map) and op.is_uniform(*inputs)):
        return layer.fingerprint()
    return fingerprint(run_op(op, *np.ix_(*(every_value(x.dtype) for x in inputs))))


def _with_formats(formats: Sequence[Table]) -> Iterator[Rescale]:
    for format_, rule in product(formats, space.steps()):
        if rule.is_fixed_point or Rescale(**format_).stated().keys() <= {"precision"}:
            yield replace(rule, **format_)


def _in_a_file(candidate: Table) -> Table:
    return {key: value.stated() if isinstance(value, Rescale) else value for key, value in candidate.items()}


def _short(candidate: Table) -> dict[str, Any]:
    return {key.rpartition(".")[2]: value for key, value in candidate.items()}
