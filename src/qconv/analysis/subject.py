"""The model, input and profiles that an analysis is asked about, in whichever form they were given."""

import os
from collections.abc import Hashable, Iterable
from typing import TypeAlias

from qconv.api.feeds import Feeds
from qconv.api.match import AnyProfile, profile
from qconv.api.model import Model, load, session_of
from qconv.api.session import Session
from qconv.arithmetic.profile import Profile
from qconv.errors import InvalidValueError, QConvError
from qconv.formats import ModelFile
from qconv.graph.lowered import Graph
from qconv.graph.source import SourceGraph
from qconv.io.inputs import AnyInput, read_input
from qconv.profiles import PROFILES

AnyModel: TypeAlias = Model | ModelFile
Match: TypeAlias = AnyProfile | Iterable[AnyProfile] | None


def as_model(model: AnyModel) -> Model:
    return model if isinstance(model, Model) else load(model)


def feeds_of(model: Model, x: AnyInput) -> Feeds:
    feeds = session_of(model).fit(read_input(x, model).arrays if isinstance(x, str | os.PathLike) else x)
    if feeds.samples == 0:
        raise InvalidValueError("input: expected a sample, got an empty stack")
    return feeds.sample(0) if feeds.samples == 1 else feeds


def one_sample(model: Model, x: AnyInput) -> Feeds:
    if (feeds := feeds_of(model, x)).samples is not None:
        raise InvalidValueError(f"input: expected one sample, got a stack of {feeds.samples}")
    return feeds


def listed(match: Match) -> list[AnyProfile]:
    if match is None:
        return []
    return list(match) if isinstance(match, Iterable) and not isinstance(match, str) else [match]


def profiles_of(match: Match) -> list[Profile]:
    return list(map(profile, listed(match)))


def literal_profile(source: SourceGraph) -> Profile:
    """One that merges no nodes, and does not rearrange float weights to follow a runtime's order of sums."""
    return PROFILES["onnx" if source.family == "onnx" else "litert-reference"]


def pair_of(model: Model, match: Match) -> tuple[Profile, Profile]:
    """Two profiles to compare. A single one is compared with the model's own."""
    chosen = profiles_of(match)
    if len(chosen) == 1 and chosen[0] != model.profile:
        return model.profile, chosen[0]
    if len(chosen) != 2:
        found = f"only {chosen[0].name}, which is the model's default" if len(chosen) == 1 else len(chosen)
        raise InvalidValueError(f"match: expected two profiles to compare, or observed tensors; got {found}")
    return chosen[0], chosen[1]


def labels_of(profiles: Iterable[Profile]) -> list[str]:
    """The profiles' names, made distinct: two custom profiles may share one."""
    labels: list[str] = []
    for place, each in enumerate(profiles, 1):
        labels.append(f"{each.name} ({place})" if each.name in labels else each.name)
    return labels


def under(session: Session, chosen: Profile) -> Session:
    return session if chosen == session.profile else session.under(chosen)


def named_graphs(session: Session, feeds: Feeds) -> tuple[dict[str, Graph], list[str]]:
    """The graph under each named profile, the model's own family first, and why any profile refuses the model."""
    graphs, refusals, family = {}, [], session.source.family
    by_rules: dict[Hashable, Graph] = {}
    for each in sorted(PROFILES.values(), key=lambda each: each.family != family):
        rules = each if each.family == family else _lent_rules(each)
        try:
            graphs[each.name] = by_rules[rules] = by_rules.get(rules) or session.graph_under(each, feeds)
        except QConvError as error:
            refusals.append(f"{each.name} cannot run this model: {error}")
    return graphs, refusals


def _lent_rules(lender: Profile) -> Hashable:
    """All that counts in a file of the other family."""
    unused = ("name", "runtime", "version", "cpu", "fidelity", "checked", "float_bias", "overrides", lender.family)
    overrides = [x for x in lender.overrides if any(not {*unused} & {record, field} for record, field, _ in x.changes)]
    return *(value for name, value in vars(lender).items() if name not in unused), *overrides


def remarks_of(graphs: Iterable[Graph]) -> list[str]:
    return list(dict.fromkeys(remark for graph in graphs for remark in graph.remarks))
