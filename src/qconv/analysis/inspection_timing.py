"""Times a model, step by step and whole, and the installed peers on the same input."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from qconv.analysis.inspection import positions
from qconv.analysis.peers import PEERS, Peer
from qconv.analysis.stand_in import sample_or_noise
from qconv.api.feeds import Inputs
from qconv.api.model import Model, session_of
from qconv.api.options import thread_count
from qconv.arithmetic.types import Array
from qconv.graph.ops.conv import Conv
from qconv.io.files import PathLike

_SECONDS_EACH = 0.5
_FEWEST_RUNS, _MOST_RUNS = 3, 2000


@dataclass(frozen=True)
class StepTime:
    indices: tuple[int, ...]
    operators: tuple[str, ...]
    kernel: str
    macs: int
    seconds: float


@dataclass(frozen=True)
class PeerTime:
    name: str
    version: str
    best_seconds: float | None = None
    median_seconds: float | None = None
    same_bytes: bool | None = None
    error: str | None = None


@dataclass(frozen=True)
class Timing:
    profile: str
    isa: str
    threads: int
    runs: int
    best_seconds: float
    median_seconds: float
    remarks: tuple[str, ...]
    steps: tuple[StepTime, ...]
    peers: tuple[PeerTime, ...]


def time_model(model: Model, x: Inputs | None, runs: int | None, peers_open: PathLike | None) -> Timing:
    """Times one sample. `peers_open` is the model's file, if peers are wanted. By default, runs fill half a second."""
    session = session_of(model)
    feeds, remarks = sample_or_noise(model, x)
    graph, executable = session.graph(feeds), session.executable(feeds, session.engine)
    named = {name: np.array(a, order="C") for name, a in zip(session.source.inputs, feeds.arrays, strict=True)}
    arrays, threads = list(named.values()), thread_count(session.threads)
    whole = _times(partial(model.run, arrays[0] if len(arrays) == 1 else named), runs)
    summary = executable.summary()
    nodes = {node.output: (index, node) for index, node in zip(positions(graph), graph.nodes, strict=True)}
    steps = []
    step_seconds = executable.time_steps([named[name] for name in graph.inputs], len(whole))
    for step, seconds in zip(summary.steps, step_seconds, strict=True):
        members = [nodes[name] for name in step.nodes]
        macs = sum(n.op.macs(graph.tensors[n.inputs[0]].shape) for _, n in members if isinstance(n.op, Conv))
        indices, operators = dict.fromkeys(index for index, _ in members), dict.fromkeys(n.kind for _, n in members)
        steps.append(StepTime(tuple(indices), tuple(operators), step.kernel, macs, seconds))
    peers = [
        _time_peer(peer, version, peers_open, threads, arrays, model.run(named), runs)
        for peer in PEERS
        if peers_open is not None and peer.format == session.source.format and (version := peer.installed_version())
    ]
    best, median = min(whole), statistics.median(whole)
    return Timing(model.profile.name, summary.isa, threads, len(whole), best, median, remarks, (*steps,), (*peers,))


def _time_peer(
    peer: Peer,
    version: str,
    path: PathLike,
    threads: int,
    arrays: Sequence[Array],
    ours: Sequence[Array],
    runs: int | None,
) -> PeerTime:
    try:
        run = partial(peer.prepare(path, threads), arrays)
        same = [np.asarray(y).tobytes() for y in run()] == [y.tobytes() for y in ours]
        times = _times(run, runs)
    except Exception as error:  # a peer may refuse a model, in its own way, and the others are still worth timing
        return PeerTime(peer.name, version, error=" ".join(str(error).split()))
    return PeerTime(peer.name, version, min(times), statistics.median(times), same)


def _times(run: Callable[[], object], runs: int | None) -> list[float]:
    run()  # compiles, and warms the caches
    times: list[float] = []
    deadline = time.perf_counter() + _SECONDS_EACH
    while len(times) < (runs or (_MOST_RUNS if time.perf_counter() < deadline else _FEWEST_RUNS)):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times
