"""Compares drawn models with the runtimes, and writes down what that shows: python -m tests.runtimes.evidence

The features that were compared go to the files from which qconv takes its marks. The seeds that first showed each
feature go to witnesses.json, so that the tests can repeat just those. Earlier seeds stay, since what a seed shows
can depend on the CPU.
"""

import json
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from qconv.frontend.evidence import FOLDER, RUNTIMES
from tests.runtimes.comparisons import FAULTS, RECORDED_RUNTIMES, comparisons
from tests.support.tflite_cases import ANY_RANK

WITNESSES = Path(__file__).with_name("witnesses.json")


def _seeds(runtime, name):
    if runtime in RECORDED_RUNTIMES:
        return [0]
    if runtime.startswith("onnx"):
        is_wide = any(
            word in name for word in ("Conv", "Pool", "Resize", "Quantize", "Cast", "Gemm", "Integer", "Shape")
        )
        return range(250 if name.startswith("chain") else 115 if is_wide else 46)
    return (
        range(20)
        if name.startswith("chain")
        else range(ANY_RANK, ANY_RANK + (30 if "STRIDED" in name else 10 if " int8" in name else 5))
    )


def search(runtime):
    """The features by operator, and the seeds by comparison."""
    found, witnesses = set(), defaultdict(list)
    for name, compare in comparisons(runtime).items():
        for seed in _seeds(runtime, name):
            verdict = compare(seed)
            if verdict.outcome in FAULTS:
                print(f"{runtime}, {name}, seed {seed}: {verdict.outcome}: {verdict.detail}", file=sys.stderr)
            elif not found.issuperset(verdict.features):
                found.update(verdict.features)
                witnesses[name].append(seed)
    features = defaultdict(list)
    for kind, feature in sorted(found):
        features[kind].append(feature)
    return features, witnesses


def main(runtimes):
    witnesses = json.loads(WITNESSES.read_text()) if WITNESSES.exists() else {}
    with ProcessPoolExecutor() as pool:
        for runtime, (features, seeds) in zip(runtimes, pool.map(search, runtimes), strict=True):
            lines = (f"{kind} {' '.join(each)}\n" for kind, each in features.items())
            (FOLDER / f"{runtime}.txt").write_text("".join(lines))
            for name, earlier in witnesses.get(runtime, {}).items():
                if name in comparisons(runtime):
                    seeds[name] = sorted({*seeds[name], *map(int, earlier.split())})
            witnesses[runtime] = {name: " ".join(map(str, each)) for name, each in seeds.items()}
    WITNESSES.write_text(json.dumps(witnesses, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:] or list(dict.fromkeys(RUNTIMES.values())))
