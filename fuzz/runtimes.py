"""Compares drawn models with the real runtimes for as long as it is asked to: python -m fuzz.runtimes --minutes 60"""

import argparse
import faulthandler
import itertools
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import numpy as np

from tests.runtimes.comparisons import FAULTS, RUNTIMES, comparisons
from tests.runtimes.verdicts import Verdict
from tests.support.tflite_cases import ANY_RANK, FAR_APART

_NATIVE_SHARE = 0.02  # compiling a model takes far longer than the rest


def _compare(runtime, name, seed, engine):
    try:
        return comparisons(runtime)[name](seed, engine)._replace(features=())
    except Exception as error:
        return Verdict("wrong", repr(error))


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz.runtimes", description=__doc__)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runtimes", nargs="+", choices=RUNTIMES, default=RUNTIMES)
    options = parser.parse_args()
    rng, deadline = np.random.default_rng(options.seed), time.monotonic() + 60 * options.minutes
    counts, worker = defaultdict(Counter), ProcessPoolExecutor(1, initializer=faulthandler.enable)
    # ONNX Runtime rewrites the most, so it gets a turn after each of the others.
    turns = [each for runtime in options.runtimes for each in (runtime, options.runtimes[0])]
    for runtime in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.cycle(turns)):
        is_chain = rng.random() < 0.5
        name = rng.choice([name for name in comparisons(runtime) if name.startswith("chain") == is_chain])
        seed = rng.integers(2**31) if is_chain or runtime.startswith("onnx") else rng.integers(ANY_RANK, FAR_APART)
        case = runtime, str(name), int(seed), "native" if rng.random() < _NATIVE_SHARE else "reference"
        try:
            verdict = worker.submit(_compare, *case).result()
        except BrokenProcessPool:  # ONNX Runtime crashes on a few models, and the stack shows whether it was that
            verdict, worker = Verdict("crashed"), ProcessPoolExecutor(1, initializer=faulthandler.enable)
        counts[f"{runtime}, {name if is_chain else 'single nodes'}"][verdict.outcome] += 1
        if verdict.outcome in (*FAULTS, "crashed") or (is_chain and verdict.outcome == "marked"):
            print(f"{runtime}, {name}, seed {seed}: {verdict.outcome}: {verdict.detail}", flush=True)
    for title, outcomes in sorted(counts.items()):
        print(f"{title}: {', '.join(f'{count:,} {outcome}' for outcome, count in outcomes.most_common())}")
    sys.exit(any(outcomes[fault] for outcomes in counts.values() for fault in FAULTS))


if __name__ == "__main__":
    main()
