"""What a new input size costs, in a new process with an empty cache: python -m benchmarks.sizes MODEL SEED"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import qconv
from benchmarks.corpus import noise
from qconv.analysis.race import race

SIZES = range(72, 301, 12)
_REPEATS = 5


def measure_sizes(path, folder, rounds):
    """The medians of: the first call's seconds, a new size's share of that, and going round over repeating."""
    samples = []
    for seed in map(str, range(rounds)):
        command = [sys.executable, "-m", __name__, Path(path).resolve(), seed]
        environment = os.environ | {"QCONV_CACHE_DIR": str(folder / f"sizes-cache-{seed}")}
        samples.append(json.loads(subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[1])))
    return tuple(map(statistics.median, zip(*samples, strict=True)))


def _measure(path, seed):
    model, seconds = qconv.load(path), []
    inputs = [[noise(info, size) for info in model.inputs] for size in np.random.default_rng(seed).permutation(SIZES)]
    for x in inputs:
        start = time.perf_counter()
        model.run(x)
        seconds.append(time.perf_counter() - start)
    orders = {"round": inputs * _REPEATS, "repeated": [x for x in inputs for _ in range(_REPEATS)]}
    timed = race({name: lambda order=order: [*map(model.run, order)] for name, order in orders.items()}, [1] * 7)
    return seconds[0], statistics.fmean(seconds[1:]) / seconds[0], timed.times_as_fast("repeated", "round")


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1], int(sys.argv[2]))))
