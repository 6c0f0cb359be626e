"""Runs a script in a new interpreter, with a model that is large enough to use its threads."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from tests.support.tflite_builder import ModelBuilder

PRELUDE = """
import os, sys, numpy as np, qconv
from tests.support.processes import chain
content = chain(2, size=48, channels=48)
x = np.random.default_rng(0).integers(-128, 128, (1, 48, 48, 48), np.int8)
expected = qconv.load(content, engine="reference").run(x)[0]
def check(model):
    assert np.array_equal(model.run(x)[0], expected)
"""


def chain(layers, size=4, channels=8):
    """A TFLite model of equal 3 x 3 convolutions."""
    builder, shape, rng = ModelBuilder(), (1, size, size, channels), np.random.default_rng(0)
    x = builder.input(shape, np.int8, 1.0)
    for _ in range(layers):
        scale = 1 / (220 * channels**0.5)
        w = builder.constant(rng.integers(-127, 128, (channels, 3, 3, channels), np.int8), scale)
        bias = builder.constant(np.zeros(channels, np.int32), scale)
        x = builder.op("CONV_2D", [x, w, bias], shape, np.int8, 1.0, padding="same")
    return builder.build()


def start(script, **environment):
    command = [sys.executable, "-X", "faulthandler", "-c", PRELUDE + textwrap.dedent(script)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], env=os.environ | environment, **pipes)


def finish(process):
    """The output of a process that must end well, and in silence."""
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, ""), errors
    return output


def run(script, **environment):
    return finish(start(script, **environment))
