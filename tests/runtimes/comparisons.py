"""Every kind of drawn model that can be compared with a runtime, by name."""

import functools

import qconv
from tests.runtimes import onnx_comparison, onnx_operators, tflite_comparison
from tests.support import tflite_cases, tflite_oracles

RUNTIMES = ("onnxruntime", "onnx", *tflite_oracles.RUNTIMES)
FAULTS = ("wrong", "fused otherwise")


@functools.cache
def comparisons(runtime):
    """Functions from a seed, and optionally an engine, to a verdict."""
    if runtime in tflite_oracles.RUNTIMES:
        types = ("int8",) if runtime == "tflite-micro" else ("int8", "uint8")
        chains = {f"chain {t}": functools.partial(tflite_comparison.chain_verdict, t, runtime) for t in types}
        nodes = {
            f"{kind} {dtype}": functools.partial(tflite_comparison.node_verdict, kind, dtype, runtime)
            for kind, dtype in tflite_cases.CASES
            if qconv.profile(runtime).tflite.runs(kind, dtype)
        }
        return nodes | chains
    sessions = [(codes, runtime) for codes in ("uint8", "int8", "int16")]
    sessions += [("int8", "onnxruntime-default")] * (runtime == "onnxruntime")
    chains = {f"chain {' '.join(each)}": functools.partial(onnx_comparison.chain_verdict, *each) for each in sessions}
    kinds = [kind for kind in onnx_operators.RECIPES if runtime != "onnx" or not kind.startswith("ms.")]
    return {kind: functools.partial(onnx_comparison.node_verdict, kind, runtime) for kind in kinds} | chains
