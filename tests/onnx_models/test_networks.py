"""Whole classifiers from ONNX Runtime's quantizer, on small images."""

import numpy as np
import pytest

import qconv
from benchmarks.networks import quantized_network, sample_images
from qconv.api.model import session_of
from tests.support.onnx_oracles import (
    EXACT_UINT8,
    FUSE_INT8,
    assert_same,
    run_runtime,
    runtime_profile,
    skip_unless_runtime_clips,
)

pytest.importorskip("onnxruntime", reason="the networks are quantized by onnxruntime, which is not installed")

SIZE = 40
IMAGES = sample_images(2, SIZE, seed=1)
OPTIONS = {
    ("qdq", "uint8"): [EXACT_UINT8],
    ("qdq", "int8"): [FUSE_INT8],
    ("qoperator", "uint8"): [EXACT_UINT8],
    ("qoperator", "int8"): [],
    ("dynamic", "uint8"): [EXACT_UINT8],
}
CASES = [
    *(("mobilenet_v2", *form) for form in OPTIONS),
    ("resnet18", "qdq", "int8"),
    ("resnet50", "qoperator", "uint8"),
    ("squeezenet", "qdq", "uint8"),
    ("squeezenet", "qoperator", "int8"),
    ("regnet", "qdq", "uint8"),
    ("mnasnet_odd", "qoperator", "uint8"),
]


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    return lambda name, form, activations: quantized_network(name, folder, form, activations, SIZE, symbolic_batch=True)


@pytest.mark.parametrize(("name", "form", "activations"), CASES)
def test_logits_equal_the_runtime(network, name, form, activations):
    path = network(name, form, activations)
    (found,) = qconv.load(path, runtime_profile(), engine="reference").run(IMAGES)
    (expected,) = run_runtime(path, IMAGES, *OPTIONS[form, activations])
    assert len(np.unique(expected)) > 50 and (expected[0] != expected[1]).mean() > 0.3  # the activations are alive
    if form == "dynamic":
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * abs(expected).max())
    else:
        assert_same([found], [expected])


@pytest.mark.parametrize(("name", "form"), [("mobilenet_v2", "qdq"), ("mnasnet_odd", "qoperator")])
def test_the_avx2_profile_equals_the_runtime_at_its_defaults(network, name, form):
    skip_unless_runtime_clips()
    path = network(name, form, "uint8")
    expected = run_runtime(path, IMAGES)
    assert (expected[0] != run_runtime(path, IMAGES, EXACT_UINT8)[0]).any()
    assert_same(qconv.load(path, "onnxruntime-avx2", engine="reference").run(IMAGES), expected)


@pytest.mark.parametrize("name", ["mobilenet_v2", "squeezenet"])
def test_a_qdq_classifier_lowers_to_integer_operators_under_the_files_names(network, name):
    model = qconv.load(network(name, "qdq", "uint8"), engine="reference")
    graph = session_of(model).declared_graph()
    assert [name for name, x in model.trace(IMAGES[:1]).items() if x.dtype.kind == "f"] == ["image", "logits"]
    assert not {type(node.op).__module__.rpartition(".")[2] for node in graph.nodes} & {"general", "onnx_only"}
    assert {node.fidelity for node in graph.nodes} == {"verified"}
    assert {node.kind for node in graph.nodes if type(node.op).__name__ == "Conv"} <= {"Conv", "Gemm"}
    assert not graph.remarks


def test_int8_groups_get_a_remark_that_names_the_session_option(network):
    path = network("mobilenet_v2", "qdq", "int8")
    (remark,) = session_of(qconv.load(path)).declared_graph().remarks
    assert FUSE_INT8 in remark
    assert not session_of(qconv.load(path, "onnxruntime-arm")).declared_graph().remarks
