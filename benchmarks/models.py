"""Whole models beside the fastest peers, after checking qconv's bytes against the runtime that it imitates."""

from dataclasses import dataclass
from functools import partial

import numpy as np

import qconv
from benchmarks.micro import micro_outputs
from benchmarks.networks import TITLES, quantized_network, sample_images
from benchmarks.peak import peak_loop
from qconv.analysis import peers
from qconv.analysis.inspection import inspect_model
from qconv.analysis.race import Race, race
from qconv.api.feeds import fit
from qconv.api.model import session_of


@dataclass(frozen=True)
class NetworkResult:
    name: str
    size: int
    threads: int
    race: Race
    share_of_peak: float

    @property
    def title(self):
        return TITLES[self.name] + ("" if self.size == 224 else f" at {self.size}")

    @property
    def ratio(self):
        return self.race.times_as_fast("qconv", "ONNX Runtime", "OpenVINO")


@dataclass(frozen=True)
class TfliteResult:
    name: str
    race: Race
    checked: bool

    @property
    def ratio(self):
        return self.race.times_as_fast("qconv", "LiteRT")


def quickest_exact(default, exact, x):
    """With VNNI, ONNX Runtime's default is exact already, and the option for exact sums only slows it."""
    return default if np.array_equal(default([x])[0], exact([x])[0]) else exact


def measure_network(name, size, threads, folder, rounds):
    path, x = quantized_network(name, folder, size=size), sample_images(1, size, seed=1)
    model, (peak, peak_macs) = qconv.load(path, threads=threads), peak_loop()
    runners = {peer.name: peer.prepare(path, threads) for peer in peers.PEERS if peer.format == "onnx"}
    runners["ONNX Runtime, exact"] = quickest_exact(runners["ONNX Runtime"], runners["ONNX Runtime, exact"], x)
    np.testing.assert_array_equal(model.run(x)[0], runners["ONNX Runtime, exact"]([x])[0])
    contenders = {"qconv": partial(model.run, x)} | {peer: partial(run, [x]) for peer, run in runners.items()}
    timed = race(contenders | {"peak": peak}, rounds, settle=threads > 1)
    share = inspect_model(model).macs / (threads * peak_macs) * timed.times_as_fast("qconv", "peak")
    return NetworkResult(name, size, threads, timed, share)


def measure_tflite(path, rounds):
    """None if LiteRT refuses the file."""
    model = qconv.load(path, match="tflite-micro", threads=1)
    info = np.iinfo(model.inputs[0].dtype)
    x = np.random.default_rng(0).integers(info.min, info.max, model.inputs[0].shape, info.dtype, endpoint=True)
    try:
        peer = peers.litert_default(path, 1)
    except ValueError:
        return None
    expected = micro_outputs(path, [x], len(model.outputs))
    for found, wanted in zip(model.run(x), expected or model.run(x, engine="reference"), strict=True):
        np.testing.assert_array_equal(found, wanted)
    timed = race({"qconv": partial(model.run, x), "LiteRT": partial(peer, [x])}, rounds)
    return TfliteResult(path.stem, timed, expected is not None)


def arena_overhead(name, folder):
    """The arena's size over the most bytes that are alive at once."""
    session = session_of(qconv.load(quantized_network(name, folder)))
    artifact = session.executable(fit(session.source, sample_images(1, 224)), "native").artifact
    return artifact.arena_bytes / artifact.live_bytes


def scaling(name, folder, rounds):
    """How many times as long ten times the batch takes, and ten times the pixels."""
    batch = qconv.load(quantized_network(name, folder, symbolic_batch=True), threads=1)
    large = qconv.load(quantized_network(name, folder, size=708), threads=1)
    runs = {"one": (batch, 1, 224), "batch": (batch, 10, 224), "pixels": (large, 1, 708)}
    timed = race({key: partial(model.run, sample_images(*shape)) for key, (model, *shape) in runs.items()}, rounds)
    return timed.times_as_fast("one", "batch"), timed.times_as_fast("one", "pixels")
