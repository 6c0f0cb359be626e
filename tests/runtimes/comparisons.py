"""Every kind of drawn model that can be compared with a runtime, by name."""

import functools

import numpy as np

import qconv
from tests.devices.recordings import recordings
from tests.runtimes import onnx_comparison, onnx_operators, tflite_comparison
from tests.runtimes.verdicts import Verdict, judged
from tests.support import tflite_cases, tflite_oracles, tflite_stateful_cases

RUNTIMES = ("onnxruntime", "onnx", *tflite_oracles.RUNTIMES)
"""Those that run on this machine."""
ARM_RUNTIMES = ("onnxruntime-arm", *tflite_oracles.ARM_RUNTIMES)
RECORDED_RUNTIMES = ("cmsis-nn", "cmsis-nn-single", "esp-nn")
FAULTS = ("wrong", "fused otherwise")


def _stateful_verdict(kind, dtype, runtime, seed, engine="reference"):
    content, stacks = tflite_stateful_cases.make(kind, dtype, seed)
    try:
        steps = tflite_oracles.run_steps(runtime, content, list(zip(*stacks, strict=True)))
    except tflite_oracles.RefusedError as error:
        return Verdict("refused by the runtime", str(error))
    return judged(content, stacks, runtime, map(np.stack, zip(*(step.outputs for step in steps), strict=True)), engine)


def _recorded_verdict(recording, runtime, seed, engine="reference"):
    return judged(recording.content, recording.inputs, runtime, [recording.output], engine)


@functools.cache
def comparisons(runtime):
    """Functions from a seed, and optionally an engine, to a verdict."""
    if runtime in RECORDED_RUNTIMES:
        return {
            f"{each.case} {each.build}": functools.partial(_recorded_verdict, each, runtime)
            for each in recordings("microcontrollers", runtime)
        }
    if not runtime.startswith("onnx"):
        types = ("int8", "float32") if runtime == "tflite-micro" else ("int8", "uint8", "float32")
        chains = {f"chain {t}": functools.partial(tflite_comparison.chain_verdict, t, runtime) for t in types}
        nodes = {
            f"{kind} {dtype}": functools.partial(tflite_comparison.node_verdict, kind, dtype, runtime)
            for kind, dtype in tflite_cases.CASES
            if qconv.profile(runtime).tflite.runs(kind, dtype)
        }
        stateful = {
            f"{kind} {dtype}": functools.partial(_stateful_verdict, kind, dtype, runtime)
            for kind, dtype in tflite_stateful_cases.CASES
            if qconv.profile(runtime).tflite.runs(kind, dtype)
        }
        return nodes | stateful | chains
    sessions = [(codes, runtime) for codes in ("uint8", "int8", "int16")]
    sessions += [("int8", "onnxruntime-default"), ("float32", "onnxruntime")] * (runtime == "onnxruntime")
    chains = {f"chain {' '.join(each)}": functools.partial(onnx_comparison.chain_verdict, *each) for each in sessions}
    kinds = [kind for kind in onnx_operators.RECIPES if runtime != "onnx" or not kind.startswith("ms.")]
    return {kind: functools.partial(onnx_comparison.node_verdict, kind, runtime) for kind in kinds} | chains
