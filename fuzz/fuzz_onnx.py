"""Fuzzes the ONNX reader, validation and lowering: python -m fuzz.fuzz_onnx -max_total_time=300

Needs atheris. A finding is any exception but a QConvError, a hang, or a large allocation.
"""

import sys
import tempfile
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["qconv"]):
    from tests.support.onnx_mutations import rewired, runs, seed_models

SEEDS = list(seed_models())
PROFILES = ("onnxruntime", "onnxruntime-avx2", "onnxruntime-arm", "onnx", "tflite-micro")


def mutate(content, max_size, seed):
    """Changed bytes rarely get past the parser, so half of the mutations keep the file well-formed."""
    rng = np.random.default_rng(seed)
    return rewired(SEEDS[rng.integers(len(SEEDS))], rng) if seed % 2 else atheris.Mutate(content, max_size)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for index, content in enumerate(SEEDS):
            Path(corpus, str(index)).write_bytes(content)
        arguments = [sys.argv[0], "-timeout=10", "-max_len=16384", *sys.argv[1:], corpus]
        atheris.Setup(arguments, lambda data: runs(data, PROFILES[len(data) % len(PROFILES)]), custom_mutator=mutate)
        atheris.Fuzz()
