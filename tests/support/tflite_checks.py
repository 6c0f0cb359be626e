"""Comparisons that the TFLite tests share."""

import numpy as np

from qconv.api.model import session_of
from tests.support import tflite_oracles

FLOAT_TOLERANCE = {"rtol": 1e-5, "atol": 1e-4}
"""For nodes marked inexact."""


def lowered_nodes(model):
    return session_of(model).declared_graph().nodes


def fidelities(model):
    return {node.fidelity for node in lowered_nodes(model)}


def assert_every_tensor_equals_the_runtime(model, content, inputs):
    """Integers exactly. Floats too, unless some node is marked inexact."""
    ours = model.trace(inputs)
    theirs = tflite_oracles.run(model.profile.name, content, inputs, trace=True).tensors
    assert {output.name for output in model.outputs} <= ours.keys()
    for name, tensor in ours.items():
        if tensor.dtype.kind == "f" and "inexact" in fidelities(model):
            np.testing.assert_allclose(tensor, theirs[name], **FLOAT_TOLERANCE, err_msg=name)
        else:
            np.testing.assert_array_equal(tensor, theirs[name], err_msg=name, strict=True)
