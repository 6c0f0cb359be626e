"""Finds what gives a device's values: another profile, the solver's faults, or a guess at the layers left out."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qconv.analysis.causes import Cause, CauseKind, causes_between
from qconv.analysis.gaps import differs
from qconv.analysis.layers import Compute, Layer, Values, layers_of, work
from qconv.analysis.mistakes import mistakes, other_rules, rearrangements
from qconv.analysis.observed import agrees
from qconv.analysis.solver import Solution, Solver
from qconv.analysis.solver.site import Site
from qconv.arithmetic.types import Array
from qconv.forking import cached_property
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.base import Op
from qconv.graph.ops.conv import Conv
from qconv.io.dumps import Dump

# A few seconds' worth. The first layer that differs is searched in full even if that takes more.
SEARCH_BUDGET = 120_000_000
# Among hundreds of guesses over many layers, one would give a saturated softmax by chance.
_FEWEST_DISTINCT = 4


@dataclass(frozen=True)
class Finding:
    """Where two sides first part within a layer, and why."""

    causes: list[tuple[Cause, Array]]
    """Each with the values that it accounts for, in the output of `ours`."""
    ours: Layer
    theirs: Layer | Values
    """The other side's arithmetic, or only its numbers, by their names in a working."""
    known: Values
    profiles: tuple[str, ...] = ()
    alternatives: tuple[str, ...] = ()


class _Variant(NamedTuple):
    """A layer as these profiles have it, and all that it computes."""

    layer: Layer
    profiles: list[str]
    values: Values


@dataclass(frozen=True)
class _Guess:
    layer: Layer
    changes: dict[Node, Op | Compute]
    kind: CauseKind | None = None
    """None for another sound rule, whose causes follow from the rule itself."""
    detail: str = ""


def warnings_of(layer: Layer) -> list[str]:
    return list(dict.fromkeys(warning for node in layer.nodes for warning in node.warnings))


def restorations(observed: Array) -> Iterator[tuple[CauseKind, str, Array]]:
    """The ways in which a correct tensor may have been stored wrongly, each undone."""
    for words, restored in rearrangements(observed):
        yield "swapped-layout", f"the values are stored {words}", restored
    if observed.dtype.kind in "iu" and observed.dtype.itemsize == 1:
        flipped = (observed.view(np.uint8) ^ np.uint8(128)).view(observed.dtype)
        for width in (width for width in (2, 4, 8) if observed.size % width == 0):
            swapped = observed.reshape(-1, width)[:, ::-1].reshape(observed.shape)
            yield "swapped-layout", f"the bytes of each {8 * width}-bit word are in reverse order", swapped
        yield "signedness", "every value is off by 128, as between int8 and uint8", flipped


class Diagnoser:
    def __init__(self, dump: Dump, rival_graphs: Callable[[], dict[str, Graph]], channels_last: bool) -> None:
        self._dump, self._rival_graphs, self._channels_last = dump, rival_graphs, channels_last
        self._budget, self._is_first, self._solver = SEARCH_BUDGET, True, Solver()

    @cached_property
    def _rivals(self) -> dict[str, dict[str, Layer]]:
        return {name: layers_of(graph, self._dump.tensors) for name, graph in self._rival_graphs().items()}

    def diagnose(self, layer: Layer, known: Values, reuse: str | None = None) -> Finding:
        """Why the dump does not hold what `layer` gives from `known`. `reuse` says why it may have been overwritten."""
        finding = self._finding(layer, known, is_brief=bool(reuse))
        (cause, where), warnings = finding.causes[0], warnings_of(layer)
        if cause.established or not (reuse or warnings):
            return finding
        if reuse:
            cause = replace(cause, kind="reused-buffer", detail=reuse)
        else:
            found = f" It was found that {cause.detail}." * (cause.kind != "unknown")
            detail = f"{' '.join(warnings)} This may be the cause, and no other rule or known mistake is.{found}"
            cause = replace(cause, kind="known-fault", detail=detail)
        return replace(finding, causes=[(cause, where)])

    def _finding(self, layer: Layer, known: Values, is_brief: bool) -> Finding:
        in_full, self._is_first = self._is_first and len(layer.named) == 1, False
        variants: dict[Hashable, tuple[Layer, list[str]]] = {layer.fingerprint(): (layer, [])}
        for profile, layers in self._rivals.items():
            if (rival := layers.get(layer.output)) and all(name in known for name in rival.inputs):
                variants.setdefault(rival.fingerprint(), (rival, []))[1].append(profile)
        results = [_Variant(rival, names, rival.values(known)) for rival, names in variants.values()]
        ours = results[0].values
        if fitting := [each for each in results if agrees(self._dump, layer.output, each.values[layer.output])]:
            profiles = tuple(name for each in fitting for name in each.profiles)
            return replace(_parting(layer, ours, _Guess(fitting[0].layer, {}), known), profiles=profiles)

        observed = self._dump.against(layer.output, ours[layer.output])
        for kind, detail, restored in restorations(observed):
            if any(not differs(each.values[layer.output], restored).any() for each in results):
                return _whole(kind, detail, layer, ours, observed)

        solution, solved = self._solved(results, observed, is_brief)
        if solved and solved.causes[0][0].established:
            return solved
        narrow = f"; dump the {len(layer.named) - 1} tensor(s) before this one too" if len(layer.named) > 1 else ""
        if narrow and np.unique(observed[self._dump.held(layer.output)]).size < _FEWEST_DISTINCT:
            detail = f"no profile gives these values, and they vary too little to single out a mistake{narrow}"
            return _whole("unknown", detail, layer, ours, observed)

        complete = solution.is_complete
        for rival, names, values in results if len(layer.nodes) > 1 or solution.is_opaque else ():
            fits, searched = self._search(rival, values, in_full)
            complete &= searched
            if fits:
                if rival is not layer:
                    fits = [replace(fit, detail=f"{fit.detail}, with the rounding of {names[0]}") for fit in fits]
                others = list(dict.fromkeys(map(_summary, fits)))[1:]
                return replace(_parting(layer, ours, fits[0], known), alternatives=tuple(others))
        if solved:
            ((cause, where),) = solved.causes
            return replace(solved, causes=[(replace(cause, detail=cause.detail + narrow), where)])
        detail = "no profile, rounding rule or known mistake gives these values"
        if not complete:
            detail = "no profile gives these values, and the search for a mistake reached its limit"
        return _whole("unknown", detail + narrow, layer, ours, observed)

    def _solved(self, results: list[_Variant], observed: Array, is_brief: bool) -> tuple[Solution, Finding | None]:
        layer, _, ours = results[0]
        site, *others = (Site.in_layer(each.layer, each.values, self._channels_last) for each in results)
        if not site or not (undone := site.undone(observed, self._dump.held(layer.output))):
            return Solution([], is_opaque=True), None
        shape = ours[site.node.output].shape
        rivals = {
            each.profiles[0]: other
            for each, other in zip(results[1:], others, strict=True)
            if other and other.values[other.node.output].shape == shape and site.has_known_input
        }
        solution = self._solver.solve(site, *undone, rivals, is_brief)
        if not solution.causes:
            return solution, None
        causes, theirs, origin = solution.causes, solution.stages or {"output": undone[0]}, site.node.output
        if origin not in layer.named or not causes[0][0].established:
            causes, origin = [(cause, site.moved_on(where)) for cause, where in causes], layer.output
            theirs = {name: site.moved_on(values) for name, values in theirs.items()} | {"output": observed}
        last = layer.ending_at(origin, {*layer.named, *layer.inputs})
        return solution, Finding(causes, last, theirs, ours, alternatives=solution.alternatives)

    def _search(self, layer: Layer, values: Values, in_full: bool) -> tuple[list[_Guess], bool]:
        """The guesses that fit, and whether all were tried."""
        fits: list[_Guess] = []
        for guess in _guesses(layer):
            if self._budget < 0 and not in_full:
                return fits, False
            nodes = guess.layer.changed(guess.changes).nodes[layer.nodes.index(next(iter(guess.changes))) :]
            self._budget -= work(layer.graph, layer.nodes[-len(nodes) :])
            if agrees(self._dump, layer.output, Layer(layer.graph, nodes, tuple(values)).run(values)):
                fits.append(guess)
        return fits, True


def _guesses(layer: Layer) -> Iterator[_Guess]:
    """First each mistake wherever it can be made, as a faulty kernel would make it. Then in one node at a time."""
    singles: list[_Guess] = []
    everywhere: dict[Hashable, _Guess] = {}
    for node in layer.nodes:
        found: list[tuple[CauseKind | None, str, Op | Compute]] = [*mistakes(node.op)]
        found += [(None, "", op) for op in other_rules(node.op)]
        seen: Counter[Hashable] = Counter()
        for kind, detail, op in found:
            singles.append(_Guess(layer, {node: op}, kind, detail))
            seen[key := (kind, re.sub(r"[-0-9]+", "", detail))] += 1
            for scope in ("convolution", "layer") if isinstance(node.op, Conv) else ("layer",):
                guess = _Guess(layer, {}, kind, f"{detail}, and likewise in each later {scope}")
                everywhere.setdefault((scope, key, seen[key]), guess).changes[node] = op
    distinct = {(*key[1:], *guess.changes): guess for key, guess in reversed(everywhere.items())}  # type: ignore[index]
    yield from (guess for guess in reversed(distinct.values()) if len(guess.changes) > 1)
    yield from singles


def _summary(guess: _Guess) -> str:
    """A guess in a few words. Guesses that differ only in their details read the same."""
    graph, first = guess.layer.graph, next(iter(guess.changes))
    named = next(node for node in graph.nodes[graph.nodes.index(first) :] if node.output in graph.traced)
    return f"{guess.kind or 'another rounding rule'} at #{graph.traced.index(named.output)}"


def _whole(kind: CauseKind, detail: str, layer: Layer, ours: Values, observed: Array) -> Finding:
    where = differs(ours[layer.output], observed)
    last = layer.ending_at(layer.output, {*layer.named, *layer.inputs})
    cause = Cause(kind, detail, int(where.sum()), established=kind != "unknown")
    return Finding([(cause, where)], last, {"output": observed}, ours)


def _parting(layer: Layer, ours: Values, guess: _Guess, known: Values) -> Finding:
    other = guess.layer.changed(guess.changes)
    theirs = other.values(known)
    shared = [name for name in layer.named if name in other.named]
    origin = next(name for name in shared if differs(ours[name], theirs[name]).any())
    known = {**known, **{name: ours[name] for name in shared}}
    layer, other = layer.ending_at(origin, known), other.ending_at(origin, known)
    if guess.kind is None:
        return Finding(causes_between(layer, other, known, ours[origin], theirs[origin]), layer, other, known)
    where = differs(ours[origin], theirs[origin])
    return Finding([(Cause(guess.kind, guess.detail, int(where.sum())), where)], layer, other, known)
