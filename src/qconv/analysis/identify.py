"""Which profiles give the tensors that were observed on a device."""

from dataclasses import dataclass

from qconv.analysis.gaps import Gap
from qconv.analysis.layers import SharedRuns
from qconv.analysis.learning import learn_profile
from qconv.analysis.learning.evidence import Evidence
from qconv.analysis.learning.result import Learned
from qconv.analysis.observed import read_observed
from qconv.analysis.probe import Probe, find_probe, identical_groups
from qconv.analysis.subject import (
    AnyModel,
    Match,
    as_model,
    feeds_of,
    labels_of,
    listed,
    named_graphs,
    profiles_of,
    remarks_of,
    under,
)
from qconv.api.model import session_of
from qconv.arithmetic.types import Array
from qconv.errors import InvalidValueError
from qconv.io.dumps import Observed
from qconv.io.files import PathLike
from qconv.io.inputs import AnyInput, by_name

_CLIPPING = (
    "ONNX Runtime gives the bytes of onnxruntime-avx2 on a CPU without VNNI. There the session option "
    "session.x64quantprecision=1 stops the clipping that tells it from onnxruntime-default."
)


@dataclass(frozen=True)
class Candidate:
    profile: str
    gap: Gap
    """Between what the profile gives and all that was observed."""
    first_difference: str | None
    borrowed: bool
    """Whether the runtime cannot load this file format, so that the profile only lends its rules."""
    step: int | None = None
    """For a stateful model, the first step that differs."""


@dataclass(frozen=True)
class Identification:
    matches: tuple[str, ...]
    candidates: tuple[Candidate, ...]
    """Every profile tried, nearest first."""
    tensors: tuple[str, ...]
    """The observed tensors, less any input."""
    values: int
    """How many of their values the dump holds."""
    identical: tuple[tuple[str, ...], ...]
    """Groups of matches with the same arithmetic for this model, which no input can tell apart."""
    probe: Probe | None
    remarks: tuple[str, ...]
    learned: Learned | None = None


def identify(
    model: AnyModel,
    x: AnyInput,
    observed: Observed,
    *,
    match: Match = None,
    tensor: str | None = None,
    learn: PathLike | None = None,
) -> Identification:
    """Find the profiles, among `match` or else all, that give the `observed` tensors for `x`, which may be a stack.

    `tensor` says which tensor an unlabelled dump holds. A stateful model takes a stack as time. With `learn`, it also
    looks for rules of the device's own, and writes them to that path as a profile file.
    """
    model = as_model(model)
    session, feeds = session_of(model), feeds_of(model, x)
    chosen = dict(zip(labels_of(given := profiles_of(match)), given, strict=True))
    as_given = dict(zip(chosen, listed(match), strict=True))
    refusals: list[str] = []
    if chosen:
        graphs = {name: under(session, each).graph(feeds) for name, each in chosen.items()}
    else:
        graphs, refusals = named_graphs(session, feeds)
        chosen = dict(zip(graphs, profiles_of(graphs), strict=True))
    dump = read_observed(observed, session, feeds, tensor)
    for name, given_input in by_name(session, feeds).items():
        if name in dump.tensors and Gap.between(given_input, dump.against(name, given_input)).count:
            dump.remarks.append(f"the device's input {name!r} differs from the one given: check its preprocessing")
        dump.tensors.pop(name, None)
    for name, graph in list(graphs.items()):
        if missing := [each for each in dump.tensors if each not in graph.traced]:
            refusals.append(f"{name} was not tried: it does not compute {missing[0]!r}")
            del graphs[name]

    gaps = {name: dict.fromkeys(dump.tensors, Gap()) for name in graphs}
    states: dict[str, dict[str, Array]] = {}
    first_steps: dict[str, int] = {}
    first_runs = SharedRuns(by_name(session, feeds.sample(0)), session.limits)
    for index in range(feeds.samples or 1):
        sample, seen = feeds.sample(index), dump.sample(index) if feeds.samples else dump
        runs = SharedRuns(by_name(session, sample), session.limits) if index else first_runs
        for name, graph in graphs.items():
            # An input that sets weights or shapes is folded into the graph, so each sample may need its own.
            folds = index and len(graph.given) < len(sample.arrays)
            trace = runs.trace(under(session, chosen[name]).graph(sample) if folds else graph, states.get(name))
            states[name] = {part.name: trace[part.name] for part in graph.state}
            for each in dump.tensors:
                gaps[name][each] += Gap.between(trace[each], seen.against(each, trace[each]))
            if graph.state and any(gap.count for gap in gaps[name].values()):
                first_steps.setdefault(name, index)

    candidates = [
        Candidate(
            name,
            sum(by_tensor.values(), Gap()),
            next((each for each, gap in by_tensor.items() if gap.count), None),
            not chosen[name].reads(session.source.family),
            first_steps.get(name),
        )
        for name, by_tensor in gaps.items()
    ]
    candidates.sort(key=lambda each: (each.gap.count, each.gap.largest))
    matching = {each.profile: graphs[each.profile] for each in candidates if not each.gap.count}
    relevant = [*matching.values(), *(graphs[each.profile] for each in candidates if not each.borrowed)]
    # One verified match is enough to go on.
    doubts = [graphs[name].caveats(name, dump.tensors) for name in matching or [c.profile for c in candidates[:1]]]
    caveats = doubts[0] if doubts and all(doubts) else []
    by_profile = {each.profile: not each.gap.count for each in candidates}
    clips = {by_profile.get("onnxruntime-avx2"), by_profile.get("onnxruntime-default")} == {True, False}
    if learn is None:
        learned, probe = None, find_probe(matching, first_runs, list(dump.tensors))
    else:
        if not graphs:
            raise InvalidValueError(f"learn: expected a profile to start from: {'; '.join(refusals)}")
        learned, probe = learn_profile(
            Evidence(session, feeds, dump), graphs, chosen | as_given, model.profile.name, learn
        )
    return Identification(
        matches=tuple(matching),
        candidates=tuple(candidates),
        tensors=tuple(dump.tensors),
        values=sum(int(dump.held(name).sum()) for name in dump.tensors),
        identical=tuple(group for group in identical_groups(matching) if len(group) > 1),
        probe=probe,
        remarks=(*caveats, *dump.remarks, *remarks_of(relevant), *[_CLIPPING] * clips, *refusals),
        learned=learned,
    )
