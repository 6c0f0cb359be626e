"""TFLite Micro's outputs. It aborts on some files, so it runs in a child process."""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context


def micro_outputs(path, inputs, count):
    """The model's `count` outputs, or None if TFLite Micro cannot run it."""
    with ProcessPoolExecutor(1, get_context("spawn")) as child:
        try:
            return child.submit(_run, path, inputs, count).result()
        except (RuntimeError, ValueError):  # a child that aborts is a RuntimeError too
            return None


def _run(path, inputs, count):
    from tflite_micro import runtime

    os.dup2(2, 1)  # it prints, and standard output is the report
    interpreter = runtime.Interpreter.from_file(str(path), arena_size=2**28)
    for index, x in enumerate(inputs):
        interpreter.set_input(x, index)
    interpreter.invoke()
    return [interpreter.get_output(index) for index in range(count)]
