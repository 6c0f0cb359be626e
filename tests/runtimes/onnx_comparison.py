"""Compares drawn ONNX models with ONNX Runtime and with onnx.reference."""

import dataclasses
import functools
import tempfile
import warnings
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import qconv
from tests.runtimes.onnx_chains import chain
from tests.runtimes.onnx_float_networks import float_network
from tests.runtimes.onnx_operators import single_node
from tests.runtimes.verdicts import Verdict, judged
from tests.support import onnx_arm_oracle, onnx_oracles

for _file in sorted(Path(__file__).parent.glob("onnx_draw_*.py")):  # each registers its drawings
    import_module(f"tests.runtimes.{_file.stem}")

_ON_ANY_CPU = ("onnx", "onnxruntime-arm")
# The operators whose presence in an optimized graph decides how the model rounds.
_ROUNDING = {
    **{kind: kind for kind in ("QLinearConv", "QLinearMatMul", "QGemm", "QLinearAdd", "QLinearMul", "QLinearSoftmax")},
    **{kind: kind for kind in ("QLinearAveragePool", "QLinearGlobalAveragePool", "MatMulIntegerToFloat")},
    **dict.fromkeys(("MatMulNBits", "QuantizedInBlocks"), "MatMulNBits"),
}


class _Node(NamedTuple):
    inputs: tuple
    attributes: dict
    constants: dict
    """By the index of the input."""
    opset: int
    x: np.ndarray
    """The model's first input."""


def _pads_a_pool_wrongly(node):
    """With strides it pads by negative amounts, and without them it mixes up the pads or the ceiling."""
    if max(node.attributes.get("strides", [1])) > 1:
        return b"SAME" in node.attributes.get("auto_pad", b"")
    return "pads" in node.attributes


def _ignores_a_recurrent_option(node):
    """Nor does it move the batch of an initial state."""
    ignored = any(node.attributes.get(name) for name in ("activations", "clip", "input_forget"))
    return ignored or any(node.inputs[4:5]) or (node.attributes.get("layout") and any(node.inputs[5:7]))


# Where onnx.reference departs from the standard, which the `onnx` profile follows. These cases are not compared.
REFERENCE_BUGS = {
    **dict.fromkeys(("Softmax", "LogSoftmax"), lambda node: node.opset < 13),  # it takes the newer rule
    **dict.fromkeys(("MaxPool", "AveragePool"), _pads_a_pool_wrongly),
    "BatchNormalization": lambda node: node.opset < 14,  # it trains
    "ConvTranspose": lambda node: node.attributes.get("group", 1) > 1,  # it mixes up the groups' biases
    "QLinearConv": lambda node: node.x.ndim != 4,  # it puts the weights' scales on another axis
    "QLinearMatMul": lambda node: node.x.ndim < node.constants[4].ndim,  # the scales' axes join the result
    "Range": lambda node: node.constants[2].dtype == np.float64,  # its step is the difference of the first two values
    "ReduceSumSquare": lambda node: node.x.dtype == np.int32,  # it returns int64
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _ignores_a_recurrent_option),
    "Slice": lambda node: np.any((node.constants[1] < -1) & (node.constants.get(4, 1) < 0)),  # it starts as Python does
    "Unsqueeze": lambda node: len(node.attributes.get("axes", ())) > 1,  # it adds one axis after another
}


@functools.cache
def as_on_this_cpu(name):
    """The profile, with the clipping and the vector width of the runtime here. It keeps its name and its marks."""
    profile, features = qconv.profile(name), np._core._multiarray_umath.__cpu_features__
    rules = dataclasses.replace(profile.onnx, float_lanes=16 if features["AVX512F"] else 8)
    return dataclasses.replace(profile, onnx=rules, clips_pairs=onnx_oracles.runtime_clips())


def _options(match):
    return [onnx_oracles.FUSE_INT8] if match == "onnxruntime" else []


def _verdict(model, feeds, match, engine, optimized_path=None):
    if match == "onnx" and _is_exempt(model, feeds):
        return Verdict("exempt")
    try:
        with warnings.catch_warnings(action="ignore"):
            if match == "onnx":
                expected = onnx_oracles.run_reference(model, feeds)
            elif match == "onnxruntime-arm":
                expected = onnx_arm_oracle.run(model.SerializeToString(), feeds)
            else:
                expected = onnx_oracles.session(model, *_options(match), optimized_path=optimized_path).run(None, feeds)
    except Exception as error:  # the runtimes raise many kinds
        return Verdict("refused by the runtime", str(error))
    return judged(
        model.SerializeToString(), feeds, match if match in _ON_ANY_CPU else as_on_this_cpu(match), expected, engine
    )


def _is_exempt(model, feeds):
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    for node in model.graph.node:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        constants = {index: stored[name] for index, name in enumerate(node.input) if name in stored}
        described = _Node(tuple(node.input), attributes, constants, model.opset_import[0].version, feeds["x0"])
        if node.op_type in REFERENCE_BUGS and REFERENCE_BUGS[node.op_type](described):
            return True
    return False


def node_verdict(kind, match, seed, engine="reference"):
    return _verdict(*single_node(kind, seed), match, engine)


def chain_verdict(codes, match, seed, engine="reference"):
    """Equal values are not enough: qconv must also have fused what the runtime's saved graph shows."""
    model, feeds = float_network(seed) if codes == "float32" else chain(seed, codes)
    with tempfile.TemporaryDirectory() as folder:
        verdict = _verdict(model, feeds, match, engine, saved := Path(folder, "optimized.onnx"))
        if match in _ON_ANY_CPU or not verdict.features:
            return verdict
        theirs = {_ROUNDING.get(node.op_type) for node in onnx.load(saved).graph.node} - {None}
    ours = {_ROUNDING.get(kind.removeprefix("com.microsoft.")) for kind, _ in verdict.features} - {None}
    return verdict if ours == theirs else Verdict("fused otherwise", f"{sorted(ours)} for {sorted(theirs)}")
