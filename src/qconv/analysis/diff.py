"""Where two profiles, or a profile and a device, part on one input, and why."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from qconv.analysis.causes import Cause, causes_between
from qconv.analysis.diagnosis import Diagnoser, Finding, restorations, warnings_of
from qconv.analysis.explain import Explanation
from qconv.analysis.gaps import Gap, differs
from qconv.analysis.layers import Layer, Opaque, SharedRuns, Values, layers_of
from qconv.analysis.observed import agrees, read_observed
from qconv.analysis.reuse import reuse_of
from qconv.analysis.steps import at_step, graph_inputs, sample_or_sequence, traces
from qconv.analysis.subject import (
    AnyModel,
    Match,
    as_model,
    labels_of,
    named_graphs,
    pair_of,
    profiles_of,
    remarks_of,
    under,
)
from qconv.analysis.working import STEP_ORDER, Working, working
from qconv.api.feeds import Feeds
from qconv.api.model import session_of
from qconv.api.session import Session
from qconv.arithmetic.profile import Profile
from qconv.arithmetic.types import Array
from qconv.errors import InvalidValueError
from qconv.graph.lowered import Graph
from qconv.io.dumps import Dump, Observed
from qconv.io.inputs import AnyInput

OBSERVED = "observed"


@dataclass(frozen=True)
class LayerDiff:
    tensor: str
    position: int
    """The N of `#N`."""
    operator: str
    shape: tuple[int, ...]
    total: Gap
    """Between the two sides' tensors."""
    own: Gap
    """What remains when both sides are fed the second side's input."""
    inherited: Gap
    """What the first side's arithmetic makes of the difference in the layer's input."""
    causes: tuple[Cause, ...]
    """Of the own difference, largest first."""
    origin: str
    """The tensor in which the causes arise: this one, or an earlier one that a dump leaves out."""
    profiles: tuple[str, ...]
    """For a dump, the profiles that give this tensor from the same input, if the chosen one does not."""
    alternatives: tuple[str, ...]
    """For a dump, other explanations that fit as well."""
    values: int = field(default=0, kw_only=True)
    """How many were compared: fewer than the shape has, if a dump lacks some."""
    own_mask: Array = field(repr=False, compare=False)
    inherited_mask: Array = field(repr=False, compare=False)


@dataclass(frozen=True)
class Diff:
    sides: tuple[str, str]
    """Two profiles' names, or one and "observed"."""
    first_difference: str | None
    outputs: Gap | None
    """Over the model's outputs, or None if a dump holds none."""
    output_values: int
    layers: tuple[LayerDiff, ...]
    example: Explanation | None
    """One differing value of the first difference, worked on both sides."""
    remarks: tuple[str, ...]
    step: int | None = None
    """For a stateful model, the step that all the above is about: the first that differs, or else the last."""


class _Compared(NamedTuple):
    name: str
    operator: str
    recomputed: Array
    """By the first side, from the second side's input."""
    theirs: Array
    finding: Finding | None
    has_unknown_input: bool = False


def diff(
    model: AnyModel, x: AnyInput, *, match: Match = None, observed: Observed | None = None, tensor: str | None = None
) -> Diff:
    """Compare the two profiles in `match` layer by layer, or one profile with the tensors `observed` on a device.

    A profile that is left out is the model's. `tensor` says which tensor an unlabelled dump holds. For a stateful
    model, `x` and the observed tensors may be stacks of steps.
    """
    model = as_model(model)
    session, feeds = session_of(model), sample_or_sequence(model, x)
    if observed is None:
        if tensor is not None:
            raise InvalidValueError("tensor: it says what a dump holds, so expected observed tensors too")
        return _of_profiles(session, feeds, pair_of(model, match))
    if len(chosen := profiles_of(match) or [model.profile]) != 1:
        raise InvalidValueError(f"match: expected one profile to compare the observed tensors with, got {len(chosen)}")
    return _of_dump(under(session, chosen[0]), feeds, observed, tensor)


def _first_step(session: Session, feeds: Feeds, differing: Iterator[bool]) -> int | None:
    if not session.edges.variables:
        return None
    last = (feeds.samples or 1) - 1
    return next((step for step, found in zip(range(last), differing, strict=False) if found), last)


def _of_profiles(session: Session, feeds: Feeds, pair: tuple[Profile, Profile]) -> Diff:
    (first, second), sides = labels_of(pair), [under(session, each) for each in pair]
    both = zip(*(traces(side, feeds) for side in sides), strict=True)
    step = _first_step(session, feeds, (any(differs(a[n], b[n]).any() for n in a.keys() & b.keys()) for a, b in both))
    feeds = at_step(sides[0], feeds, step)  # no tensor has differed so far, so the sides have one state
    runs, (graph, other) = SharedRuns(graph_inputs(sides[0], feeds), session.limits), (s.graph(feeds) for s in sides)
    ours = runs.trace(graph)
    compared = _between_profiles(graph, other, ours, runs.trace(other))
    remarks = [*graph.caveats(first, graph.outputs), *other.caveats(second, other.outputs), *remarks_of([graph, other])]
    return _assembled((first, second), graph, ours, compared, Dump(), remarks + session.unseen_layers, step)


def _of_dump(session: Session, feeds: Feeds, observed: Observed, tensor: str | None) -> Diff:
    graph, name = session.graph(feeds), session.profile.name
    whole = read_observed(observed, session, feeds, tensor)
    step = _first_step(session, feeds, (_departs(whole.sample(at), x) for at, x in enumerate(traces(session, feeds))))
    dump, feeds = whole.sample(step) if step is not None and feeds.samples else whole, at_step(session, feeds, step)
    ours = SharedRuns(graph_inputs(session, feeds), session.limits).trace(graph)
    diagnoser = Diagnoser(dump, lambda: named_graphs(session, feeds)[0], session.source.family == "tflite")
    compared = list(_against_dump(graph, ours, dump, diagnoser))
    remarks = [*graph.caveats(name, dump.tensors), *dump.remarks, *graph.remarks, *session.unseen_layers]
    if step and _departs(dump, ours) and any(part.name not in dump.tensors for part in graph.state):
        remarks.append("The dump does not hold all of the state, so the difference may have begun at an earlier step.")
    if unsure := [each.name for each in compared if each.has_unknown_input]:
        remarks.append(
            f"From #{graph.traced.index(unsure[0])} on, the dump lacks values of a layer's input, which differs. "
            "Such a layer's difference is counted as inherited: dump whole tensors to check it."
        )
    result = _assembled((name, OBSERVED), graph, ours, compared, dump, remarks, step)
    layers = layers_of(graph, dump.tensors)
    faults = (
        f"#{each.position} differs where the runtime has a known fault. {warning}"
        for each in result.layers
        if each.own.count and each.tensor in layers and each.causes[0].kind != "known-fault"
        for warning in warnings_of(layers[each.tensor])
    )
    return replace(result, remarks=(*faults, *result.remarks))


def _departs(dump: Dump, ours: Values) -> bool:
    return not all(agrees(dump, name, ours[name]) for name in dump.tensors)


def _rerun(layer: Layer, known: Values, ours: Values) -> Array:
    same_input = not any(differs(known[name], ours[name]).any() for name in layer.inputs)
    return ours[layer.output] if same_input else layer.run(known)


def _between_profiles(graph: Graph, other: Graph, ours: Values, theirs: Values) -> Iterator[_Compared]:
    shared = {name for name in ours.keys() & theirs.keys() if ours[name].dtype == theirs[name].dtype}
    their_layers = layers_of(other, shared)
    for name, layer in layers_of(graph, shared).items():
        rival, finding = their_layers[name], None
        recomputed = theirs[name] if layer.fingerprint() == rival.fingerprint() else _rerun(layer, theirs, ours)
        if differs(recomputed, theirs[name]).any():
            finding = Finding(causes_between(layer, rival, theirs, recomputed, theirs[name]), layer, rival, theirs)
        yield _Compared(name, layer.operator, recomputed, theirs[name], finding)


def _against_dump(graph: Graph, ours: Values, dump: Dump, diagnoser: Diagnoser) -> Iterator[_Compared]:
    known = {name: ours[name] for name in graph.inputs}
    agreeing = {name for name in dump.tensors if agrees(dump, name, ours[name])}
    restored: dict[str, Array] = {}
    guessed: set[str] = set()  # the dump lacks some of these tensors' values, and they may not be ours
    for name in (name for name in graph.inputs if name in dump.tensors):
        known[name] = dump.against(name, ours[name])
        restored[name] = _restored(known[name], ours[name])
        guessed |= {name} if name in dump.partial and name not in agreeing else set()
        yield _Compared(name, "input", ours[name], known[name], _input_finding(graph, ours[name], known[name]))
    for name, layer in layers_of(graph, dump.tensors).items():
        seen, recomputed = known, _rerun(layer, known, ours)
        if any(restored.get(each, known[each]) is not known[each] for each in layer.inputs):
            # An input was stored wrongly, which may be the device's doing or only that of the code that dumped it.
            second = layer.run(known | restored)
            if _distance(dump.against(name, second), second) < _distance(dump.against(name, recomputed), recomputed):
                seen, recomputed = known | restored, second
        if name in agreeing:
            # The layer is right whatever the dump shows of its input, which may have been spoilt after it was read.
            recomputed = ours[name]
        observed = dump.against(name, recomputed)
        is_unsure, finding = not guessed.isdisjoint(layer.inputs), None
        if is_unsure:
            recomputed = observed
        elif differs(recomputed, observed).any():
            finding = diagnoser.diagnose(layer, dict(seen), reuse_of(name, graph, ours, dump, agreeing))
        guessed |= {name} if name in dump.partial and (finding or is_unsure) else set()
        known[name], restored[name] = observed, _restored(observed, recomputed) if finding else observed
        if finding and finding.causes[0][0].kind == "reused-buffer":
            known[name] = restored[name] = ours[name]
            guessed.discard(name)
        yield _Compared(name, layer.operator, recomputed, observed, finding, is_unsure and name not in agreeing)


def _restored(observed: Array, expected: Array) -> Array:
    """`observed` with a wrong layout or signedness undone, if that brings it far closer to `expected`."""
    best = min(
        (each for _, _, each in restorations(observed)), key=lambda x: differs(x, expected).sum(), default=observed
    )
    return best if 2 * differs(best, expected).sum() < differs(observed, expected).sum() else observed


def _distance(observed: Array, expected: Array) -> int:
    return int(differs(_restored(observed, expected), expected).sum())


def _input_finding(graph: Graph, given: Array, observed: Array) -> Finding | None:
    if not (where := differs(given, observed)).any():
        return None
    cause = Cause("different-input", "the device was not fed this input: check its preprocessing", int(where.sum()))
    for kind, detail, restored in restorations(observed):
        if not differs(given, restored).any():
            cause = Cause(kind, detail, cause.values)
    return Finding([(cause, where)], Layer(graph, (), ()), {"output": observed}, {})


def _assembled(
    sides: tuple[str, str],
    graph: Graph,
    ours: Values,
    compared: Iterable[_Compared],
    dump: Dump,
    remarks: list[str],
    step: int | None,
) -> Diff:
    positions = {name: position for position, name in enumerate(graph.traced)}
    layers: list[LayerDiff] = []
    example = None
    for name, operator, recomputed, theirs, finding, _ in compared:
        if finding and finding.ours.nodes and not any(layer.causes for layer in layers):
            example = replace(_example(sides, finding), step=step)
        layer = LayerDiff(
            tensor=name,
            position=positions[name],
            operator=operator,
            shape=theirs.shape,
            total=Gap.between(ours[name], dump.against(name, ours[name]) if name in dump.tensors else theirs),
            own=Gap.between(recomputed, theirs),
            inherited=Gap.between(ours[name], recomputed),
            causes=tuple(cause for cause, _ in finding.causes) if finding else (),
            origin=finding.ours.output if finding and finding.ours.nodes else name,
            profiles=finding.profiles if finding else (),
            alternatives=finding.alternatives if finding else (),
            values=int(dump.held(name).sum()) if name in dump.tensors else theirs.size,
            own_mask=differs(recomputed, theirs),
            inherited_mask=differs(ours[name], recomputed),
        )
        layers.append(layer)
    first = next((layer.tensor for layer in layers if layer.own.count), None)
    final = [layer for layer in layers if layer.tensor in graph.outputs]
    outputs = sum((layer.total for layer in final), Gap()) if final else None
    values = sum(layer.values for layer in final)
    return Diff(sides, first, outputs, values, tuple(layers), example, tuple(remarks), step)


def _example(sides: tuple[str, str], finding: Finding) -> Explanation:
    where, theirs = finding.causes[0][1], finding.theirs
    index = tuple(map(int, np.unravel_index(where.argmax(), where.shape)))
    if isinstance(theirs, Layer) and not any(isinstance(node.op, Opaque) for node in theirs.nodes):
        second = working(sides[1], theirs, finding.known, index)
    else:
        numbers = {"output": theirs.run(finding.known)} if isinstance(theirs, Layer) else theirs
        second = Working(
            sides[1], "", (), {name: numbers[name][index].item() for name in STEP_ORDER if name in numbers}
        )
    workings = working(sides[0], finding.ours, finding.known, index), second
    layer = finding.ours
    return Explanation(layer.output, layer.graph.traced.index(layer.output), index, layer.operator, workings)
