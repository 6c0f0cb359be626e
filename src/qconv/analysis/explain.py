"""One value, from its inputs to its byte, under one profile or several."""

import re
from dataclasses import dataclass

from qconv.analysis.layers import SharedRuns, layers_of
from qconv.analysis.real_result import real_result
from qconv.analysis.rescale_tables import without_table
from qconv.analysis.steps import at_step, chosen_step, sample_or_sequence
from qconv.analysis.subject import AnyModel, Match, as_model, labels_of, profiles_of, under
from qconv.analysis.working import Working, is_rescaled_sum, with_real_result, working
from qconv.api.model import session_of
from qconv.errors import InvalidTypeError, InvalidValueError
from qconv.graph.lowered import Graph
from qconv.graph.names import find_tensor
from qconv.graph.tensor import Shape
from qconv.io.inputs import AnyInput, by_name


@dataclass(frozen=True)
class Explanation:
    tensor: str
    position: int
    """The N of `#N`."""
    index: tuple[int, ...]
    operator: str
    workings: tuple[Working, ...]
    """One for each profile."""
    step: int | None = None
    """Of a stateful model."""


def explain(model: AnyModel, x: AnyInput, at: str, *, match: Match = None, step: int | None = None) -> Explanation:
    """How each profile in `match`, by default the model's, computes `at`: "conv1[0,3,4,7]" or "#2[0,3,4,7]".

    Each profile works on the inputs that its own earlier layers give it, so its value is the one in its trace.
    For a stateful model, `x` may be a stack of steps, and `step` picks one. By default that is the last.
    """
    model = as_model(model)
    feeds, profiles = sample_or_sequence(model, x), profiles_of(match) or [model.profile]
    sessions, step = [under(session_of(model), each) for each in profiles], chosen_step(model, feeds, step)
    graphs = [session.graph(feeds) for session in sessions]
    name, index = _element(graphs[0], at)
    runs, workings = SharedRuns(by_name(sessions[0], feeds.sample(step or 0)), sessions[0].limits), []
    for label, session, graph in zip(labels_of(profiles), sessions, graphs, strict=True):
        if (layer := layers_of(graph, set(graph.traced)).get(name)) is None:
            raise InvalidValueError(f"at: expected a tensor that a layer computes under {label}, got {name!r}")
        known = runs.trace(graph, at_step(session, feeds, step).state)
        found = working(label, without_table(layer, session.profile, session.source.family), known, index)
        real = None if is_rescaled_sum(layer) else real_result(session.source, layer, known, session.limits)
        workings.append(with_real_result(found, real, layer, index) if real else found)
    return Explanation(name, graphs[0].traced.index(name), index, layer.operator, tuple(workings), step)  # type: ignore[union-attr]


def _element(graph: Graph, at: str) -> tuple[str, Shape]:
    if not isinstance(at, str):
        raise InvalidTypeError(f"at: expected text such as '#1[0,2,3,4]', got {type(at).__name__}")
    if not (found := re.fullmatch(r"(.*)\[([-0-9,\s]{0,200})\]\s*", at, re.DOTALL)):
        raise InvalidValueError(f"at: expected a tensor and an index, such as '#1[0,2,3,4]', got {at!r}")
    if found[1].endswith("]") and found[1] not in graph.traced:  # C's conv[0][2][3][4]
        return _element(graph, f"{found[1][:-1]},{found[2]}]")
    name = find_tensor(graph.traced, found[1] if found[1] in graph.traced else found[1].strip())
    shape, words = graph.tensors[name].shape, found[2].replace(",", " ").split()
    if len(words) == len(shape) - 1 and shape[0] == 1:
        words.insert(0, "0")
    if len(words) != len(shape) or not all(
        re.fullmatch(r"-?[0-9]+", word) and -size <= int(word) < size for word, size in zip(words, shape, strict=True)
    ):
        raise InvalidValueError(f"at: expected an index into {name!r} of shape {list(shape)}, got [{found[2]}]")
    return name, tuple(int(word) % size for word, size in zip(words, shape, strict=True))
