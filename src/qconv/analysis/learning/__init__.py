"""Finds the rules that give a device's dump, and writes them as a profile file. docs/your-chip.md has the method."""

import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from qconv.analysis.layers import SharedRuns, work
from qconv.analysis.learning import layer_rules
from qconv.analysis.learning.evidence import Evidence
from qconv.analysis.learning.operator_rules import OperatorSearch, keys_of
from qconv.analysis.learning.result import Choice, Findings, Learned, UnexplainedError
from qconv.analysis.probe import Probe, find_probe
from qconv.api.match import AnyProfile, content_of, profile
from qconv.arithmetic.profile import Profile
from qconv.arithmetic.rescale import Rescale
from qconv.errors import InvalidValueError
from qconv.graph.lowered import Graph
from qconv.io.files import PathLike, write_file
from qconv.profiles import PROFILES, read_file
from qconv.profiles.building import build
from qconv.profiles.keys import Table, flat
from qconv.profiles.printing import file_text, spelled

_SEARCH_BUDGET = 100_000_000
LEARNED = "the learned file"


def learn_profile(
    evidence: Evidence, graphs: Mapping[str, Graph], bases: Mapping[str, AnyProfile], usual: str, path: PathLike
) -> tuple[Learned, Probe | None]:
    """`bases` are the profiles to start from, under the names of their `graphs`. `usual` is the model's own."""
    explained = {name: evidence.explained_by(graphs[name], profile(bases[name])) for name in graphs}
    nearest = max(graphs, key=lambda name: (explained[name], name == usual))
    # Rules that agree on a few more layers by luck make a worse start than the usual ones.
    starts = [nearest] if usual not in graphs or explained[nearest][1] == 1 else [usual, nearest]
    for name in dict.fromkeys(starts):
        draft = _Draft(bases[name])
        try:
            found = _findings(evidence, draft, graphs[name])
            break
        except UnexplainedError as error:
            unexplained = error.args[0]
    else:
        return Learned(None, nearest, unexplained=unexplained), None
    write_file(path, draft.text(found))
    graph = evidence.graph_under(draft.profile(found.overrides))
    rivals = {name: evidence.graph_under(draft.profile([*found.overrides, x])) for name, x in found.rivals.items()}
    probe = find_probe({LEARNED: graph} | rivals, SharedRuns(evidence.first_input), list(evidence.dump.tensors))
    settled, open_ = (
        tuple(each for each in found.choices if bool(each.others) == is_open) for is_open in (False, True)
    )
    return Learned(os.fspath(path), name, settled, open_), probe


class _Draft:
    """The file that is being written, which starts from a built-in profile or from another file."""

    def __init__(self, base: AnyProfile) -> None:
        self.base = profile(base)
        if PROFILES.get(self.base.name) == self.base:
            self._entries: Table = {"extends": self.base.name, "runtime": "Learned from a dump", "version": "unknown"}
        elif isinstance(base, Profile):
            raise InvalidValueError(f"learn: expected match to be a built-in profile or a file, got {base.name!r}")
        else:
            self._entries = flat(content_of(os.fspath(base)))
        self._overrides = [flat(each) for each in self._entries.pop("override", ())]
        # Only an override reaches what a delegate declines, and wins over the file's earlier ones.
        self._is_plain = not (self.base.tflite.fallback or self._overrides or any(map(_is_rule, self._entries)))

    def text(self, found: Findings) -> str:
        entries, overrides = dict(self._entries), list(self._overrides)
        for override in found.overrides:
            if self._is_plain and "layer" not in override.get("when", ()):
                entries |= {key: value for key, value in override.items() if key != "when"}
            else:
                overrides.append(override)
        doubts = [f"- {each.key}: {in_words(each.others)}" for each in found.choices if each.matters]
        heading = [
            "Learned by `qconv identify --learn`.",
            *["These fit the dump too, and may change a rare value:"] * bool(doubts),
        ]
        return file_text([*heading, *doubts], entries, overrides)

    def profile(self, overrides: Sequence[Table]) -> Profile:
        """As the file will read back."""
        return build(LEARNED, tomllib.loads(self.text(Findings(list(overrides)))), read_file)


def _is_rule(key: str) -> bool:
    return "." in key


def in_words(values: Sequence[Any]) -> str:
    """The values that a choice leaves open, short enough for a line."""
    if isinstance(values[0], dict):
        return f"{len(values)} other rule{'s' * (len(values) > 1)}"
    if len(values) > 2 and isinstance(values[0], int):
        return f"{min(values)} to {max(values)}"
    return ", ".join(map(as_word, values))


def as_word(value: Any) -> str:
    return value if isinstance(value, str) else spelled(value)


def _findings(evidence: Evidence, draft: _Draft, graph: Graph) -> Findings:
    """Where the dump skips tensors, the likeliest rule may fail on those, so the next ones are tried too."""
    layers = evidence.observations(draft.base)
    explained = {name for name, layer in evidence.layers(graph).items() if evidence.gives_dump(layer)}
    groups = layer_rules.grouped(layers, lambda each: each.tensor in explained)
    unseen = evidence.unseen(graph, {each.tensor for each in layers})
    keeps_base = explained.issuperset(name for name in evidence.with_weights(graph))
    candidates = layer_rules.likeliest(groups[0]) if groups else iter(())
    if groups and keeps_base:
        own = groups[0].layers[0].requantizer.rule if groups[0].layers else draft.base.conv
        candidates = iter(sorted(candidates, key=lambda each: each[1] != own))
    first = next(candidates, None)
    of_operators = list(_of_operators(evidence, draft.base, graph, first and first[1]))
    operator_overrides = [override for each in of_operators for override in each.overrides]

    tries = max(_SEARCH_BUDGET // (work(graph, graph.nodes) * evidence.samples + 2**18), 1) if unseen else 0
    failures: list[str] = []
    for candidate in (first, *islice(candidates, tries)):
        overrides = [] if keeps_base or not candidate else layer_rules.overrides(groups, candidate, layers)
        if not (failure := evidence.first_difference(draft.profile([*overrides, *operator_overrides]))):
            break
        failures.append(failure)
    else:
        raise UnexplainedError(failures[0])
    found = layer_rules.findings(groups, candidate, layers) if candidate else Findings()
    found.overrides = [*overrides, *operator_overrides]
    for each in of_operators:
        found.choices += each.choices
        found.rivals |= each.rivals
    if unseen:
        others = ("others: the dump skips their input or output",)
        found.choices.append(Choice("unseen layers", "the common rules", others, True, tuple(unseen)))
    return found


def _of_operators(evidence: Evidence, base: Profile, graph: Graph, layer_rule: Rescale | None) -> Iterator[Findings]:
    weighted = evidence.with_weights(graph)
    alone = [layer for name, layer in evidence.layers(graph).items() if name not in weighted]
    for operator in dict.fromkeys(layer.operator for layer in alone):
        if keys := keys_of(evidence.family, operator):
            layers = [layer for layer in alone if layer.operator == operator]
            search = OperatorSearch(
                layers, keys, base, lambda x, changes: evidence.relowered(x, base, changes), evidence.gives_dump
            )
            yield search.findings(layer_rule)
