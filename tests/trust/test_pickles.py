"""Pickles of every format still load, and new ones do not depend on the layout of the package."""

import copy
import io
import pickle
import pickletools
import subprocess
import sys
import zipfile
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import qconv
from qconv import stored
from tests.support import onnx_oracles, tflite_oracles
from tests.trust.pickles import write

RUNNABLES = ("tflite model", "custom model", "onnx model", "qlinear conv", "custom layer", "conv integer")
WRITERS = [(0, 2), (0, 5), (1, 2), (2, 2), (3, 2), (4, 2)]
"""Format and protocol."""
NAMED_BY_FORMAT_0 = {
    "api.model": {"Model", "TensorInfo"},
    "api.onnx_operators": {"ConvInteger", "LayerInfo", "QLinearConv"},
    "api.recent": {"Recent"},
    "api.session": {"Session"},
    "api.tflite_operators": {"ConvParams"},
    "arithmetic.onnx_rules": {"OnnxRules"},
    "arithmetic.profile": {"Profile"},
    "arithmetic.rescale": {"Rescale"},
    "arithmetic.tflite_rules": {"Fallback", "TfliteRules"},
    "graph.limits": {"Limits"},
    "graph.ops.conv": {"Conv"},
    "graph.source": {"SourceGraph", "SourceNode", "SourceTensor"},
    "graph.tensor": {"Quantization"},
    "graph.window": {"Window"},
}


@cache
def archive(version):
    with zipfile.ZipFile(Path(write.__file__).with_name(f"format-{version}.zip")) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def kept(name, version=0, protocol=2):
    return pickle.loads(archive(version)[f"{name}.{protocol}.pickle"])


def released_result(name):
    return np.load(io.BytesIO(archive(0)[f"{name}.npy"]))


def globals_in(pickled):
    """(module, name) of each, in a pickle of protocol 3 or lower."""
    return {tuple(argument.split()) for op, argument, _ in pickletools.genops(pickled) if op.name == "GLOBAL"}


def test_there_is_an_archive_of_the_present_format():
    assert max(WRITERS)[0] == stored.FORMAT


def test_every_name_in_the_first_releases_pickles_resolves():
    listed = {(f"qconv.{module}", name) for module, names in NAMED_BY_FORMAT_0.items() for name in names}
    found = set().union(*(globals_in(content) for name, content in archive(0).items() if name.endswith(".2.pickle")))
    assert {each for each in found if each[0].startswith("qconv")} == listed
    assert all(isinstance(getattr(import_module(module), name), type) for module, name in listed)


@pytest.mark.parametrize(("version", "protocol"), WRITERS)
@pytest.mark.parametrize("name", RUNNABLES)
def test_a_kept_model_or_layer_gives_the_bytes_that_it_gave(name, version, protocol):
    thing = kept(name, version, protocol)
    for each in (thing, pickle.loads(pickle.dumps(thing))):
        np.testing.assert_array_equal(write.result(each), released_result(name), strict=True)


def test_a_layer_that_had_not_run_loads_too():
    np.testing.assert_array_equal(kept("unused layer")(write.X), released_result("qlinear conv"), strict=True)


def test_kept_models_equal_the_runtimes():
    model = kept("tflite model")
    observed = tflite_oracles.run("tflite-micro", (write.EXAMPLES / "digits.tflite").read_bytes(), [write.image(model)])
    onnx_oracles.assert_same(model.run(write.image(model)), observed.outputs)
    onnx_oracles.skip_unless_x86()
    model, content = kept("onnx model"), (write.EXAMPLES / "digits.onnx").read_bytes()
    expected = onnx_oracles.run_runtime(content, write.image(model), onnx_oracles.EXACT_UINT8)
    onnx_oracles.assert_same(model.run(write.image(model)), expected)


def test_a_kept_stream_goes_on_where_it_was():
    steps = [[x] for x in np.load(io.BytesIO(archive(3)["stream inputs.npy"]))]
    expected, stream = tflite_oracles.run_steps("tflite-micro", archive(3)["stream.tflite"], steps), kept("stream", 3)
    for x, observed in zip(steps[1:], expected[1:], strict=True):
        onnx_oracles.assert_same(stream.run(x), observed.outputs)


def test_a_kept_chip_keeps_its_overrides():
    assert kept("chip", 4) == write.chip() and kept("chip", 4).overrides and kept("chip", 4).tflite.fallback.overrides


def test_a_kept_part_still_ends_at_its_tensor():
    part, content = kept("part", 3), (write.EXAMPLES / "digits.tflite").read_bytes()
    tensors = tflite_oracles.run("tflite-micro", content, [write.image(part)], trace=True).tensors
    assert part.outputs[0].name != kept("tflite model").outputs[0].name
    onnx_oracles.assert_same(part.run(write.image(part)), [tensors[part.outputs[0].name]])


def test_a_kept_layer_gives_the_sums_of_its_definition():
    x = np.pad(write.X[0].astype(int) - 120, ((0, 0), (1, 0), (0, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))[:, ::2]
    filters = write.W.astype(int).reshape(2, 3, 2, 3, 3) - 3
    sums = np.einsum("gchwij,gocij->gohw", windows.reshape(2, 2, 3, 5, 3, 3), filters)
    np.testing.assert_array_equal(kept("conv integer")(write.X), sums.reshape(1, 6, 3, 5))


@pytest.mark.parametrize(("version", "protocol"), WRITERS)
def test_kept_values_equal_new_ones(version, protocol):
    values, expected = kept("values", version, protocol), write.values()
    assert values == expected and list(map(hash, values.values())) == list(map(hash, expected.values()))
    assert not values["derived params"].multipliers.flags.writeable
    profiles = kept("profiles", version, protocol)
    assert len(profiles) == 11 and profiles == {name: qconv.profile(name) for name in profiles}


def test_new_pickles_name_only_public_classes_numpy_and_the_standard_library():
    things = [write.values(), write.runnables(), qconv.profile("xnnpack"), [kept(name) for name in RUNNABLES]]
    things += [write.newer_things(), write.chip()]
    for thing in things[1].values():
        write.result(thing)
    found = globals_in(pickle.dumps(things, 3))
    ours = {name for module, name in found if module == "qconv"}
    assert len(ours) == 10 and ours <= set(qconv.__all__)
    assert {module.partition(".")[0] for module, _ in found if module != "qconv"} <= {"numpy", *sys.stdlib_module_names}


def test_a_pickle_loads_in_a_process_that_has_imported_nothing():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).profile.name, end='')"
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(kept("custom model")), capture_output=True)
    assert done.stdout == b"xnnpack+custom", done.stderr


@pytest.mark.parametrize("name", [*RUNNABLES, *write.values()])
def test_a_newer_format_is_refused(name, monkeypatch):
    thing, newer = kept(name) if name in RUNNABLES else write.values()[name], stored.FORMAT + 1
    with monkeypatch.context() as patch:
        patch.setattr(type(thing), "__getstate__", lambda self: (newer, {}))
        pickled = pickle.dumps(thing)
    with pytest.raises(qconv.QConvError, match=f"pickled {type(thing).__name__}: .* got {newer}: upgrade qconv"):
        pickle.loads(pickled)


class Tagged(qconv.ConvInteger):
    pass


def test_a_users_own_attributes_and_subclasses_survive():
    for thing in (kept("tflite model"), Tagged(write.W)):
        thing.tag = "mine"
        twin = copy.deepcopy(thing)
        assert (type(twin), twin.tag) == (type(thing), "mine")
