"""Every published model on the native engine, and in the checked build of every instruction set."""

from itertools import cycle

import pytest

import qconv
from qconv.api.feeds import fit
from qconv.api.model import session_of
from qconv.codegen.isa import ISAS
from qconv.compiler.planner import make_plan
from tests.support.engines import assert_engines_agree, guarded_allocator, target
from tests.support.real_models import FOLDER, real_file, sample_inputs
from tests.support.sweeps import case

MODELS = sorted(path.name for suffix in ("tflite", "onnx") for path in FOLDER.glob(f"*.{suffix}"))
CLASSIFIERS = [
    "mobilenet_v2_torch_int8.tflite",
    "resnet8_cifar_int8.tflite",
    "shufflenet_v2_qop.onnx",
    "mnist_qop.onnx",
]
SMALL = [
    *("kws_dscnn_int16.tflite", "micro_kws_qdq.onnx", "resnet8_cifar_int8.tflite", "person_detect_int8.tflite"),
    *("seanet_tconv3_int16.tflite", "mnist_qop.onnx", "wakeword_1d_int8.tflite"),
]
CHECKED_IN_CI = list(zip(cycle(SMALL), ISAS))


def lowered(name):
    model = qconv.load(path := real_file(name))
    session = session_of(model)
    feeds = fit(session.source, sample_inputs(path, model))
    graph, by_name = session.graph(feeds), dict(zip(session.source.inputs, feeds.arrays, strict=True))
    return graph, [by_name[name] for name in graph.inputs]


@pytest.mark.parametrize(
    ("name", "isa"),
    [case(name, isa, in_ci=(name, isa) in CHECKED_IN_CI) for name in MODELS or ["none.onnx"] for isa in ISAS],
)
def test_checked_build(name, isa):
    assert_engines_agree(*lowered(name), target(isa, checked=True), 2, [guarded_allocator(True, 0xA5)])


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_has_a_tight_arena(name):
    graph, _ = lowered(name)
    plan = make_plan(graph, graph.outputs, ISAS["avx2"], 1)
    assert plan.arena_bytes <= 1.3 * plan.live_bytes
