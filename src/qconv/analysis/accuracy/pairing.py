"""Finds the float model's tensor for each quantized one.

The layers with weights are landmarks: partners lie behind the same ones. Among those, the name or else the operator
decides, unless the values clearly suit another. Values are compared on the quantized model's own inputs to the layer,
so that a tensor which is ruined does not spoil the pairing of those after it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from qconv.analysis.accuracy import operators
from qconv.analysis.accuracy.activations import INPUT, Activation
from qconv.analysis.accuracy.layouts import Order, arranged, transpositions
from qconv.analysis.accuracy.operators import plain
from qconv.analysis.accuracy.stepwise import OUTPUT, Stepwise
from qconv.arithmetic.types import Array
from qconv.graph.lowered import Graph
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.matmul import MatMul

_MOST_CANDIDATES = 24
_FITS = 0.25
"""The squared error, as a share of the tensor's energy, up to which values count as the same."""
_SAME = 0.001


class Pair(NamedTuple):
    tensor: str
    """In the float model."""
    order: Order
    by_name: bool
    readers: frozenset[str] | None = None
    """The float model's steps that stand for the readers of the quantized tensor, if not all do."""


class _Trial(NamedTuple):
    error: float
    order: Order


def paired_tensors(
    activations: Mapping[str, Activation],
    graph: Graph,
    trace: Mapping[str, Array],
    twin: Stepwise,
    given: Mapping[str, Array],
    landmarks: Mapping[str, str],
) -> dict[str, Pair]:
    """`landmarks` has the float model's tensor for each input and for each output of a paired layer."""
    search = _Search(twin, given, landmarks.values())
    ours = _nearest(graph, landmarks)
    for x in activations.values():
        search.pair(x, x.real(trace[x.traced]), ours[x.traced])
    pairs = search.pairs
    return {
        name: pair._replace(readers=_readers(activations[name], activations, pairs, twin))
        for name, pair in pairs.items()
    }


def _nearest(graph: Graph, landmarks: Mapping[str, str]) -> dict[str, frozenset[str]]:
    """For each tensor, the landmarks that it is computed from with no other between."""
    found = defaultdict(frozenset[str], {name: frozenset({mark}) for name, mark in landmarks.items()})
    for node in graph.nodes:
        if node.output not in landmarks:
            found[node.output] = frozenset().union(*(found[name] for name in node.inputs))
    return found


class _Search:
    def __init__(self, twin: Stepwise, given: Mapping[str, Array], landmarks: Iterable[str]) -> None:
        graph, marks = twin.graph, {name: name for name in landmarks}
        self._twin, self._known, self._taken = twin, dict(given), dict[str, float]()
        """`_taken` has the error with which each float tensor was paired."""
        self._kinds = {node.output: plain(node.kind) for node in graph.nodes}
        self._layers = {name for name, step in twin.steps.items() if any(x.output in marks for x in step.graph.nodes)}
        self._behind: dict[frozenset[str], list[str]] = defaultdict(list)
        nearest = _nearest(graph, marks)
        self._floats = [x for x in graph.traced if graph.tensors[x].dtype.kind == "f" and graph.tensors[x].data is None]
        for name in self._floats:
            self._behind[nearest[name]].append(name)
        self._bits = {name: 1 << index for index, name in enumerate((*graph.inputs, *twin.steps))}
        self._ancestors = dict(self._bits)
        repeats = _repeats(twin, given)
        for name, step in twin.steps.items():
            self._ancestors[name] = sum(self._bits[each] for each in repeats[name])
            for each in step.graph.inputs:
                self._ancestors[name] |= self._ancestors[each]
        self.pairs: dict[str, Pair] = {}

    def pair(self, x: Activation, values: Array, landmarks: frozenset[str]) -> None:
        tensors, local = self._twin.graph.tensors, dict(self._known)
        needed = sum({self._bits[self.pairs[name].tensor] for name in x.behind if name in self.pairs})
        candidates = [
            name
            for name in self._behind[landmarks] or self._floats
            if tensors[name].size == values.size and self._ancestors[name] & needed == needed
        ]
        candidates.sort(key=lambda name: (name != x.name, name in self._taken))
        trials = {}
        for name in candidates[:_MOST_CANDIDATES]:
            known = {each: y for each, y in self._known.items() if each != name} if self._finishes(x, name) else local
            trials[name] = _tried(x, values, self._value(name, known))
        if not (chosen := self._chosen(x, trials, bool(self._behind[landmarks]))):
            return
        if self._finishes(x, chosen) and self._taken[chosen] > max(_SAME, 2 * trials[chosen].error):
            del self.pairs[x.behind[0]]  # the float layer has no tensor for it
        self.pairs[x.name] = Pair(chosen, trials[chosen].order, chosen == x.name)
        if chosen not in self._taken or not x.is_branch:
            partner = tensors[chosen]
            self._known[chosen] = arranged(values, trials[chosen].order, partner.shape).astype(partner.dtype)
        self._taken[chosen] = trials[chosen].error

    def _finishes(self, x: Activation, name: str) -> bool:
        """Whether this may be the bias or the clamp of a float layer that the tensor before has been paired with."""
        kinds = x.through - operators.CONVERTERS
        is_foldable = bool(kinds) and kinds <= operators.CLAMPS | operators.SCALE_CHANNELS and not x.scale_from
        before = self.pairs.get(x.behind[0]) if len(x.behind) == 1 else None
        return is_foldable and before is not None and before.tensor == name and name in self._layers

    def _value(self, name: str, local: dict[str, Array]) -> Array:
        missing, pending = set[str](), [name]
        while pending:
            if (each := pending.pop()) not in local and each not in missing:
                missing.add(each)
                pending += self._twin.steps[each].graph.inputs
        for each in sorted(missing, key=self._bits.__getitem__):
            local[each] = self._twin.steps[each].run(local.__getitem__)
        return local[name]

    def _chosen(self, x: Activation, trials: Mapping[str, _Trial], has_landmarks: bool) -> str | None:
        if not trials:
            return None
        errors = {name: trial.error for name, trial in trials.items()}
        best = min(errors, key=lambda name: (errors[name], name in self._taken))
        if x.name in trials and (has_landmarks or errors[x.name] < _FITS):
            # Some converters give a layer's name to its sum before the ReLU.
            expected: str | None = self._with_folded(x, x.name, errors)
        else:
            expected = self._expected(x, [name for name in trials if name not in self._taken], errors)
        if expected and not errors[best] < min(errors[expected] / 2, _FITS):
            return expected
        return self._with_folded(x, best, errors) if errors[best] < _FITS else None

    def _expected(self, x: Activation, free: list[str], errors: Mapping[str, float]) -> str | None:
        """By the structure alone, for values that tell little: the layer itself, or the same operator."""
        alike = [name for name in free if name in self._layers] or [
            name for name in free if self._kinds.get(name, INPUT) == plain(x.operator)
        ]
        return self._with_folded(x, min(alike, key=errors.__getitem__), errors) if alike else None

    def _with_folded(self, x: Activation, name: str, errors: Mapping[str, float]) -> str:
        """The last of the norms and clamps after a tensor that the quantized model has folded into it."""
        chosen, folds = name, operators.CLAMPS.union(operators.SCALE_CHANNELS if name in self._layers else ())
        while len(readers := self._twin.readers[name]) == 1 and (name := readers[0]) in errors:
            if self._kinds[name] not in folds or len(self._twin.steps[name].graph.inputs) > 1:
                break
            if self._kinds[name] in x.readers:  # so it is probably still an operator of its own
                chosen = name if errors[name] < errors[chosen] / 2 else chosen
            elif errors[name] <= 1.05 * errors[chosen] or errors[chosen] > _FITS:
                chosen = name
        return chosen


def _repeats(twin: Stepwise, given: Mapping[str, Array]) -> dict[str, list[str]]:
    """For each step, all that compute the same from the same. An optimizer keeps only one of them."""
    values, found = twin.values(given), dict[str, list[str]]()
    groups: dict[object, list[str]] = defaultdict(list)
    for name, step in twin.steps.items():
        inputs = tuple(found.get(each, [each])[0] for each in step.graph.inputs)
        found[name] = groups[inputs, values[name].shape, hash(values[name].tobytes())]
        found[name].append(name)
    return found


def _tried(x: Activation, values: Array, candidate: Array) -> _Trial:
    rounded, energy = x.rounded(candidate), np.mean(np.square(values, dtype=np.float64)) + x.grid_for(values).step ** 2
    trials = [
        _Trial(
            float(np.mean(np.square(arranged(values, order, rounded.shape) - rounded, dtype=np.float64)) / energy),
            order,
        )
        for order in dict.fromkeys((*transpositions(values.shape, rounded.shape), ()))
    ]
    best = min(trials, key=lambda trial: trial.error)
    found = best if best.error < min(trials[0].error / 2, _FITS) else trials[0]
    return found if np.isfinite(found.error) else _Trial(np.inf, found.order)


def _readers(
    x: Activation, activations: Mapping[str, Activation], pairs: Mapping[str, Pair], twin: Stepwise
) -> frozenset[str] | None:
    if not x.is_branch:
        return None
    readers = twin.readers[pairs[x.name].tensor]
    if x.is_dynamic:
        nodes = ((name, node) for name in readers if name != OUTPUT for node in twin.steps[name].graph.nodes)
        return frozenset(name for name, node in nodes if isinstance(node.op, Conv | MatMul)) or None
    paired = {pair.tensor for pair in pairs.values()}
    wanted = {pair.tensor for name, pair in pairs.items() if x.name in activations[name].behind}

    def leads_there(reader: str) -> bool:
        seen, pending = {reader}, [reader]
        while pending:
            if (name := pending.pop()) not in paired:
                pending += (new := set(twin.readers.get(name, ())) - seen)
                seen |= new
        return not wanted.isdisjoint(seen)

    return frozenset(filter(leads_there, readers)) or None
