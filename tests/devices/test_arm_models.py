"""Whole models under the Arm wheels, tensor by tensor."""

import pytest

from tests.cli.support import ONNX, TFLITE
from tests.devices.arm import compare, runs_of
from tests.support import arm
from tests.support.children import RefusedError
from tests.support.real_models import FOLDER, real_file

PUBLISHED = sorted(path.name for path in FOLDER.glob("*") if path.suffix in (".tflite", ".onnx"))
QUICK = ("mobilenet_v1_025_uint8.tflite", "resnet8_cifar_int8.tflite", "micro_kws_qdq.onnx")


@pytest.mark.tools
@pytest.mark.parametrize(("path", "profile", "core"), [(x, *run) for x in (TFLITE, ONNX) for run in runs_of(x)])
def test_the_examples(path, profile, core):
    arm.require()
    result = compare(path, profile, core)
    assert result.tensors > 3 and not result.wrong + result.marked


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.tools if name in QUICK else pytest.mark.sweep) for name in PUBLISHED]
)
def test_published_models(name):
    arm.require()
    for profile, core in runs_of(name):
        try:
            result = compare(real_file(name), profile, core)
        except RefusedError as error:
            pytest.skip(f"the runtime does not load it: {error}")
        assert not result.wrong + (result.marked if name.endswith(".tflite") else []), (profile, core)
