"""Compares drawn models with the real runtimes for as long as it is asked to: python -m fuzz.runtimes --minutes 60"""

import argparse
import itertools
import sys
import time
from collections import Counter, defaultdict

import numpy as np

from tests.runtimes.comparisons import FAULTS, RUNTIMES, comparisons
from tests.runtimes.verdicts import Verdict
from tests.support.tflite_cases import ANY_RANK, FAR_APART

_NATIVE_SHARE = 0.02  # compiling a model takes far longer than the rest


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz.runtimes", description=__doc__)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runtimes", nargs="+", choices=RUNTIMES, default=RUNTIMES)
    options = parser.parse_args()
    rng, deadline = np.random.default_rng(options.seed), time.monotonic() + 60 * options.minutes
    counts = defaultdict(Counter)
    # ONNX Runtime rewrites the most, so it gets a turn after each of the others.
    turns = [each for runtime in options.runtimes for each in (runtime, options.runtimes[0])]
    for runtime in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.cycle(turns)):
        is_chain = rng.random() < 0.5
        name = rng.choice([name for name in comparisons(runtime) if name.startswith("chain") == is_chain])
        seed = rng.integers(2**31) if is_chain or runtime.startswith("onnx") else rng.integers(ANY_RANK, FAR_APART)
        try:
            verdict = comparisons(runtime)[name](int(seed), "native" if rng.random() < _NATIVE_SHARE else "reference")
        except Exception as error:  # one crash should not end a long run
            verdict = Verdict("wrong", repr(error))
        counts[f"{runtime}, {name if is_chain else 'single nodes'}"][verdict.outcome] += 1
        if verdict.outcome in FAULTS or (is_chain and verdict.outcome == "marked"):
            print(f"{runtime}, {name}, seed {seed}: {verdict.outcome}: {verdict.detail}", flush=True)
    for title, outcomes in sorted(counts.items()):
        print(f"{title}: {', '.join(f'{count:,} {outcome}' for outcome, count in outcomes.most_common())}")
    sys.exit(any(outcomes[fault] for outcomes in counts.values() for fault in FAULTS))


if __name__ == "__main__":
    main()
