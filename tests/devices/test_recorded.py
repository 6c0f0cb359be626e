"""Every recorded output is equal, or its layer is marked and warned of, and it is listed here with its reason."""

import zlib

import numpy as np
import pytest

import qconv
from qconv.analysis.inspection import inspect_model
from tests.cli.support import saved, text_of
from tests.devices.recordings import BUILDS, arrays, recordings
from tests.support.real_models import real_file

DEPARTURES = {
    "CONV_2D-int16-4": "grouped int16",
    "CONV_2D-1xN-kernel5-stride2-same-width21": "Cortex-M55",
    "CONV_2D-1xN-kernel3-stride2-valid-width20": "Cortex-M55",
    "FULLY_CONNECTED-int16-7": "64-bit sums",
    "FULLY_CONNECTED-int16-19": "misreads an int32 bias",
    "FULLY_CONNECTED-int8-55": "90b983c2",
    "SUB-int8-1": "90b983c2",
    "TRANSPOSE_CONV-int8-9": "output of this size",
    **dict.fromkeys(
        ("TRANSPOSE_CONV-int8-17", "TRANSPOSE_CONV-int8-20", "TRANSPOSE_CONV-int16-8"), "ignores its fused"
    ),
    **{f"QLinearConv-{x}-weights-128": "-128" for x in ("uint8-groups1", "uint8-groups16", "int8-groups16")},
}
"""The cases in which some build differs, with words from the warning that says why."""
FILES = [(file, profile) for file, builds in BUILDS.items() for profile in dict.fromkeys(builds.values())]
FILES.remove(("cmsis_nn_departures", "esp-nn"))


def check(file, profile, engine, every=1):
    """The cases that differ."""
    differing, cases = set(), list(recordings(file, profile))
    assert cases
    for case, build, content, inputs, expected in cases[::every]:
        model = qconv.load(content, profile, threads=1, engine=engine)
        (found,) = model.run(inputs)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        if not np.array_equal(found, expected):
            differing.add(case)
            layer = inspect_model(model).layers[-1]
            assert case in DEPARTURES, (case, build)
            assert layer.fidelity != "verified" and DEPARTURES[case] in " ".join(layer.warnings)
    return differing


def test_the_reference_engine_differs_in_just_the_listed_cases():
    assert set().union(*(check(*each, "reference") for each in FILES)) == set(DEPARTURES)


@pytest.mark.parametrize("every", [11, pytest.param(1, marks=pytest.mark.sweep)])
@pytest.mark.parametrize(("file", "profile"), FILES)
def test_the_native_engine_gives_the_recorded_outputs(file, profile, every):
    assert check(file, profile, "native", every) <= set(DEPARTURES)


def test_one_row_convolutions_that_are_right_get_no_warning():
    controls = [
        x for x in recordings("cmsis_nn_departures", "cmsis-nn") if "1xN" in x.case and x.case not in DEPARTURES
    ]
    assert len({each.case for each in controls}) == 2
    assert not any(
        inspect_model(qconv.load(x.content, "cmsis-nn", engine="reference")).layers[0].warnings for x in controls
    )


@pytest.mark.parametrize(
    ("file", "profile", "case", "build"),
    [
        ("cmsis_nn_departures", "cmsis-nn", "CONV_2D-1xN-kernel5-stride2-same-width21", "m55"),
        ("cmsis_nn_departures", "cmsis-nn", "TRANSPOSE_CONV-int8-17", "m4"),
        ("onnxruntime_arm", "onnxruntime-arm", "QLinearConv-uint8-groups16-weights-128", "a76"),
    ],
)
def test_inspect_warns_of_a_fault_and_diff_names_it(file, profile, case, build, tmp_path):
    (recording,) = (each for each in recordings(file, profile) if (each.case, each.build) == (case, build))
    model = saved(tmp_path / "model", recording.content)
    assert DEPARTURES[case] in text_of("inspect", model, "--match", profile, "--engine", "reference")
    result = qconv.diff(model, recording.inputs, match=profile, observed=recording.output)
    assert DEPARTURES[case] in " ".join((result.layers[0].causes[0].detail, *result.remarks))
    right = qconv.load(model, profile, engine="reference").run(recording.inputs)
    assert DEPARTURES[case] not in " ".join(qconv.diff(model, recording.inputs, match=profile, observed=right).remarks)


WHOLE_MODELS = [
    (file, name)
    for file in ("microcontrollers", "onnxruntime_arm")
    for name in dict.fromkeys(key.partition("/")[0] for key in arrays(file) if "/seed" in key)
]


def seeded_input(info, seed, shape=None):
    rng, shape = np.random.RandomState(seed), shape or [size if isinstance(size, int) else 1 for size in info.shape]
    if info.dtype.kind == "f":
        return rng.random_sample(shape).astype(np.float32)
    return rng.randint(np.iinfo(info.dtype).min, np.iinfo(info.dtype).max + 1, shape).astype(info.dtype)


@pytest.mark.parametrize(("file", "name"), WHOLE_MODELS)
def test_published_models_give_the_recorded_outputs(file, name):
    path, results = real_file(name), {}
    for key, expected in ((key, x) for key, x in arrays(file).items() if key.startswith(f"{name}/")):
        _, seed, build, output = [*key.split("/"), "output0"][:4]
        if (run := (BUILDS[file][build], int(seed.removeprefix("seed")))) not in results:
            model = qconv.load(path, run[0], engine="reference")
            results[run] = model.run(seeded_input(model.inputs[0], run[1], (37, 10) if "tdnn" in name else None))
        found = results[run][int(output.removeprefix("output").removesuffix("_crc32"))]
        np.testing.assert_array_equal(zlib.crc32(found.tobytes()) if output.endswith("crc32") else found, expected, key)


@pytest.mark.parametrize(("engine", "cases"), [("reference", range(32)), ("native", range(0, 32, 3))])
@pytest.mark.parametrize("kernels", ["qnnpack", "fbgemm"])
def test_pytorchs_convolutions(kernels, engine, cases):
    for case in cases:
        x = {key.partition("/")[2]: y for key, y in arrays("pytorch_conv2d").items() if key.startswith(f"{case}/")}
        operands = (x["x"], x["x_scale"], np.uint8(x["x_zero_point"]), x["w"], x["w_scale"], None, x["y_scale"])
        options = {"group": int(x["groups"]), "pads": [1] * 4, "match": f"pytorch-{kernels}", "engine": engine}
        found = qconv.qlinear_conv(*operands, np.uint8(x["y_zero_point"]), x["bias"], **options)
        np.testing.assert_array_equal(found, x[kernels], str(case), strict=True)


def test_only_pytorchs_profiles_take_a_float_bias():
    x, w = np.uint8([0, 1, 2, 3]).reshape(1, 1, 1, 4), np.ones((1, 1, 1, 1), np.int8)

    def layer(match, bias=0.5):
        return qconv.qlinear_conv(x, 1, None, w, 1, None, 1, np.uint8(1), [bias], match=match).ravel().tolist()

    assert layer("pytorch-fbgemm") == [1, 3, 3, 5]  # each half goes to even, and then the zero point is added
    assert layer("pytorch-qnnpack") == [1, 2, 3, 4]  # the bias is first rounded to 0
    with pytest.raises(qconv.QConvError, match="bias: expected"):
        layer("onnxruntime")
    with pytest.raises(qconv.QConvError, match="bias: expected finite"):
        layer("pytorch-fbgemm", np.nan)


@pytest.mark.parametrize("engine", ["reference", "native"])
@pytest.mark.parametrize(
    ("key", "match"),
    [
        ("double_round", "tosa"),
        ("single_round", "tosa-single"),
        ("scale16", qconv.profile("tosa").replace(depthwise=qconv.profile("tosa").conv_int64)),
    ],
)
def test_tosas_rescale(key, match, engine):
    """Each sum is the bias of a channel of its own."""
    found = arrays("tosa_rescale")
    sums, (rows, channels) = found["sums"], found["sums"].shape
    multipliers, shifts = np.tile(found["multipliers"], rows), np.tile(31 - found["shifts"].astype(int), rows)
    p = qconv.ConvParams(0, 0, int(found["zero_point"]), -128, 127, multipliers, shifts, match=match)
    zeros = np.zeros((1, 1, 1, rows * channels), np.int8)
    y = qconv.depthwise_conv2d(zeros, zeros, sums.ravel(), p, engine=engine)
    np.testing.assert_array_equal(y.reshape(rows, channels), found[key], strict=True)
