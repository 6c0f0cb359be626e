"""Looks for an input on which profiles that agreed so far give different values."""

import io
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import numpy as np

from qconv.analysis.layers import Layer, SharedRuns, Values, fingerprint, work
from qconv.arithmetic.types import Array, type_range
from qconv.errors import InvalidValueError, QConvError
from qconv.graph.lowered import Graph
from qconv.io.files import save_npz, write_file

_BUDGET = 60_000_000
_MOST_TRIES = 200


@dataclass(frozen=True)
class Probe:
    """An input that tells some of the matching profiles apart."""

    inputs: dict[str, Array] = field(repr=False, compare=False)
    tensors: tuple[str, ...]
    """What to dump from the device after running it."""
    groups: tuple[tuple[str, ...], ...]
    """Profiles in different groups give different values there."""


def save_probe(probe: Probe, path: Path) -> None:
    content, suffix = io.BytesIO(), path.suffix.lower()
    if suffix == ".npz":
        save_npz(content, probe.inputs)
    elif suffix == ".npy" and len(probe.inputs) == 1:
        np.save(content, next(iter(probe.inputs.values())))
    elif suffix == ".bin" and len(probe.inputs) == 1:
        content.writelines(x.astype(x.dtype.newbyteorder("<")).tobytes() for x in probe.inputs.values())
    else:
        raise InvalidValueError(f"probe: expected an .npz file or, for one input, .npy or .bin; got {str(path)!r}")
    write_file(path, content.getvalue())


def grouped(keys: Mapping[str, Hashable]) -> tuple[tuple[str, ...], ...]:
    groups: dict[Hashable, list[str]] = {}
    for name, key in keys.items():
        groups.setdefault(key, []).append(name)
    return tuple(map(tuple, groups.values()))


def identical_groups(graphs: Mapping[str, Graph]) -> tuple[tuple[str, ...], ...]:
    """The profiles, grouped so that within a group the arithmetic for this model is the same."""
    return grouped({name: Layer(graph, graph.nodes, graph.inputs).fingerprint() for name, graph in graphs.items()})


def find_probe(graphs: Mapping[str, Graph], given: SharedRuns, observed: Sequence[str]) -> Probe | None:
    """The best of a seeded series of inputs. It asks for one more tensor only if that splits the profiles further."""
    identical = identical_groups(graphs)
    if len(identical) < 2:
        return None
    leader = {name: group[0] for group in identical for name in group}
    cost = sum(work(graphs[group[0]], graphs[group[0]].nodes) for group in identical)
    best, best_score = None, (1, True)
    for runs in islice(
        chain([given], map(SharedRuns, trials(given.inputs))), min(max(_BUDGET // cost, 2), _MOST_TRIES)
    ):
        try:
            traces = {group[0]: runs.trace(graphs[group[0]]) for group in identical}
        except QConvError:
            continue  # noise can be an index out of range
        prints = {name: {tensor: fingerprint(x) for tensor, x in trace.items()} for name, trace in traces.items()}
        others = [name for name in graphs[identical[0][0]].traced if all(name in each for each in prints.values())]
        for tensors in (tuple(observed), *((*observed, other) for other in others if other not in observed)):
            groups = grouped({name: tuple(prints[leader[name]][tensor] for tensor in tensors) for name in graphs})
            if (score := (len(groups), len(tensors) == len(observed))) > best_score:
                best, best_score = Probe(dict(runs.inputs), tensors, groups), score
        if best_score == (len(identical), True):
            break
    return best


def trials(inputs: Values) -> Iterator[dict[str, Array]]:
    """The input with more and more noise. Near real data, fewer values sit at a clamp."""
    rng = np.random.default_rng(0)
    while True:
        for strength in (0.02, 0.1, 0.3, 1.0):
            yield {name: _disturbed(x, strength, rng) for name, x in inputs.items()}


def _disturbed(x: Array, strength: float, rng: np.random.Generator) -> Array:
    if x.dtype.kind == "f":
        spread = float(np.abs(x[np.isfinite(x)]).max(initial=0)) or 1.0
        return np.asarray(x + rng.uniform(-spread, spread, x.shape) * strength, x.dtype)
    if x.dtype.kind not in "iu" or x.dtype.itemsize > 2:
        return x  # shapes and indices
    low, high = type_range(x.dtype)
    return np.asarray(np.clip(np.rint(x + rng.uniform(-1, 1, x.shape) * (high - low) * strength), low, high), x.dtype)
