"""Fuzzes the TFLite and Circle reader, validation and lowering. Run it from the repository's root:

python -m fuzz.tflite_files -max_total_time=300 -timeout=10
"""

import sys
import tempfile
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["qconv"]):
    import qconv.formats.tflite
    import qconv.frontend.tflite  # noqa: F401

from tests.support import tflite_cases
from tests.support.tflite_damage import damaged, runs_or_is_refused, seed_files


def mutate(content, most_bytes, seed):
    """Inserting bytes breaks every offset after them, so most mutations only overwrite."""
    if seed % 4 and len(content) > 16:
        return damaged(content, np.random.default_rng(seed))
    return atheris.Mutate(content, most_bytes)


def check(content):
    if content[4:8] in (b"TFL3", b"CIR0"):
        runs_or_is_refused(content)


def main():
    files = seed_files() + [tflite_cases.make(kind, dtype, seed=1)[0] for kind, dtype in tflite_cases.CASES]
    with tempfile.TemporaryDirectory() as corpus:
        for index, content in enumerate(files):
            Path(corpus, str(index)).write_bytes(content)
        atheris.Setup([*sys.argv, corpus], check, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
