"""What a new input size costs, in a new process with an empty cache."""

import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import qconv
from benchmarks.corpus import noise
from qconv.analysis.race import race

SIZES = range(72, 301, 12)
_REPEATS = 5


def measure_sizes(path, folder, rounds):
    """The medians of: the first call's seconds, a new size's share of that, and going round over repeating."""
    samples = []
    for seed in range(rounds):
        with ProcessPoolExecutor(1, get_context("spawn")) as child:
            samples.append(child.submit(_measure, path, folder / f"sizes-cache-{seed}", seed).result())
    return tuple(map(statistics.median, zip(*samples, strict=True)))


def _measure(path, cache, seed):
    os.environ["QCONV_CACHE_DIR"] = str(cache)
    model, seconds = qconv.load(path, threads=1), []
    inputs = [[noise(info, size) for info in model.inputs] for size in np.random.default_rng(seed).permutation(SIZES)]
    for x in inputs:
        start = time.perf_counter()
        model.run(x)
        seconds.append(time.perf_counter() - start)
    orders = {"round": inputs * _REPEATS, "repeated": [x for x in inputs for _ in range(_REPEATS)]}
    timed = race({name: lambda order=order: [*map(model.run, order)] for name, order in orders.items()}, [1] * 7)
    return seconds[0], statistics.fmean(seconds[1:]) / seconds[0], timed.times_as_fast("repeated", "round")
