"""TFLite Micro and LiteRT as oracles. They run in a child process, and the Arm builds under an emulator.

    run("xnnpack", content, [x]).outputs                      # a list, in the file's order
    run("tflite-micro", content, [x], trace=True).tensors     # every computed tensor, by its name in the file

A test that calls `run` is skipped where that runtime is not installed.
"""

import importlib.util
import sys
from typing import NamedTuple

import numpy as np

from tests.support import children
from tests.support.children import RefusedError as RefusedError

RUNTIMES = ("tflite-micro", "litert-reference", "litert-builtin", "xnnpack")
"""Each is named after the profile that imitates it."""
ARM_RUNTIMES = {
    "litert-builtin-arm": ("litert-builtin", "cortex-a76"),
    "xnnpack-arm": ("xnnpack", "cortex-a76"),
    "xnnpack-arm-a53": ("xnnpack", "cortex-a53"),
}
HAS_AVX512 = np._core._multiarray_umath.__cpu_features__.get("AVX512F", False)
_RESOURCE = 13  # the type of a variable's handle


class Observed(NamedTuple):
    outputs: list
    tensors: dict
    delegated: bool
    """Whether XNNPACK took any node."""


def require(runtime):
    import pytest

    from tests.support import arm

    if runtime in ARM_RUNTIMES:
        return arm.require()
    package = "tflite_micro" if runtime == "tflite-micro" else "ai_edge_litert"
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")
    if runtime in ("litert-builtin", "xnnpack") and not np._core._multiarray_umath.__cpu_features__.get("AVX2"):
        pytest.skip(f"the {runtime} profile stands for x86-64 with AVX2")


def profile_here(runtime):
    """The profile that gives the runtime's floats on this CPU."""
    return "xnnpack-avx512" if runtime == "xnnpack" and HAS_AVX512 else runtime


def run(runtime, content, inputs, trace=False, core=None):
    return run_steps(runtime, content, [inputs], trace, core)[0]


def run_steps(runtime, content, steps, trace=False, core=None):
    """One interpreter on each list of inputs in turn, so that its state carries over."""
    from tests.support import arm

    require(runtime)
    kernels, usual_core = ARM_RUNTIMES.get(runtime, (runtime, None))
    python = arm.python(core or usual_core) if usual_core else [sys.executable]
    steps = [[np.array(x, order="C") for x in xs] for xs in steps]
    return [Observed(*step) for step in children.ask(python, __name__, kernels, bytes(content), steps, trace)]


def _run_micro(content, steps, indices):
    from tflite_micro.python.tflite_micro.runtime import Interpreter, InterpreterConfig

    graph = _graph(content)
    arena = 2**20 + len(content) + sum(8 * int(np.prod(graph.Tensors(i).ShapeAsNumpy())) for i in _computed(graph))
    interpreter = Interpreter.from_bytes(content, None, arena, InterpreterConfig.kPreserveAllTensors)
    for inputs in steps:
        for index, x in enumerate(inputs):
            interpreter.set_input(x, index)
        interpreter.invoke()
        outputs = [np.array(interpreter.get_output(index)) for index in range(graph.OutputsLength())]
        yield outputs, [np.array(interpreter.GetTensor(index, 0)["tensor_data"]) for index in indices], False


def _run_litert(runtime, content, steps, indices):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = {
        "litert-reference": OpResolverType.BUILTIN_REF,
        "litert-builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        "xnnpack": OpResolverType.AUTO,
    }[runtime]
    interpreter = Interpreter(
        model_content=content,
        num_threads=1,
        experimental_op_resolver_type=resolver,
        experimental_preserve_all_tensors=bool(indices),
    )
    for details, x in zip(interpreter.get_input_details(), steps[0], strict=True):
        if tuple(details["shape"]) != x.shape:
            interpreter.resize_tensor_input(details["index"], x.shape)
    interpreter.allocate_tensors()
    delegated = any(details["op_name"] == "DELEGATE" for details in interpreter._get_ops_details())
    for inputs in steps:
        for details, x in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], x)
        interpreter.invoke()
        outputs = [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]
        yield outputs, [interpreter.get_tensor(index) for index in indices], delegated


def _graph(content):
    import tflite

    return tflite.Model.GetRootAs(content, 0).Subgraphs(0)


def _computed(graph):
    written = (graph.Operators(index).OutputsAsNumpy() for index in range(graph.OperatorsLength()))
    indices = np.concatenate([graph.InputsAsNumpy(), *(v for v in written if np.ndim(v))]).astype(int).tolist()
    return [index for index in indices if graph.Tensors(index).Type() != _RESOURCE]


def _with_biases_on_axis_zero(content):
    """LiteRT refuses the files that give a bias its filter's axis. Mending that changes no arithmetic."""
    mended = bytearray(content)
    graph = _graph(mended)
    for tensor in map(graph.Tensors, range(graph.TensorsLength())):
        if tensor.ShapeLength() == 1 and (quantization := tensor.Quantization()) and quantization.QuantizedDimension():
            mended[quantization._tab.Pos + quantization._tab.Offset(16)] = 0
    return bytes(mended)


def _answer(runtime, content, steps, trace):
    graph = _graph(content)
    indices = _computed(graph) if trace else []
    if runtime == "tflite-micro":
        found = _run_micro(content, steps, indices)
    else:
        found = _run_litert(runtime, _with_biases_on_axis_zero(content), steps, indices)
    names = [(graph.Tensors(index).Name() or b"").decode() for index in indices]
    # As in qconv, a name that several tensors share stands for the first.
    return [
        (outputs, {name: tensors[names.index(name)] for name in names}, delegated)
        for outputs, tensors, delegated in found
    ]


if __name__ == "__main__":
    children.serve(_answer, (RuntimeError, ValueError))
