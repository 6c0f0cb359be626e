"""Small cases that other implementations have got wrong. Each value is derived by hand."""

from itertools import product

import numpy as np
import pytest

import qconv

u8, s8 = np.uint8, np.int8
pytestmark = pytest.mark.parametrize("engine", ["native", "reference"])


def row(values, dtype, rank=4):
    return np.array(values, dtype).reshape((1,) * (rank - 1) + (-1,))


def test_weight_zero_point_per_channel(engine):
    x, w = np.full((1, 1, 3, 3), 130, u8), np.full((2, 1, 2, 2), 100, u8)
    y = qconv.qlinear_conv(x, 0.05, 128, w, [0.02, 0.02], u8([5, 90]), 0.1, 128, engine=engine)
    assert y.reshape(2, 4).tolist() == [[136] * 4, [129] * 4]


def test_that_zero_point_runs_along_the_output_channels(engine):
    x, w = u8([3, 5, 7, 9]).reshape(1, 1, 2, 2), np.full((2, 1, 2, 2), 10, u8)
    assert qconv.conv_integer(x, w, 1, u8([4, 12]), engine=engine).ravel().tolist() == [120, -40]


def test_padding_holds_the_zero_point(engine):
    x, w = np.full((1, 1, 2, 2), -127, s8), np.ones((1, 1, 3, 3), s8)
    assert qconv.qlinear_conv(x, 1, -128, w, 1, 0, 1, 0, pads=[1] * 4, engine=engine).ravel().tolist() == [4] * 4


@pytest.mark.parametrize(("match", "expected"), [("onnx", 127), ("onnxruntime", 127), ("onnxruntime-avx2", 66)])
def test_pairs_clip_only_where_asked(engine, match, expected):
    x, w = np.full((1, 2, 1, 1), 250, u8), np.full((2, 2, 1, 1), 127, s8)
    assert qconv.qlinear_conv(x, 1, 0, w, 1, 0, 500, 0, match=match, engine=engine).ravel().tolist() == [expected] * 2


def test_sums_beyond_float32(engine):
    ones = np.full((1, 259, 1, 1), 255, u8)
    assert qconv.conv_integer(ones, ones, engine=engine).item() == 16841475


def test_bias_is_on_the_scale_of_the_sum(engine):
    w, bias = np.full((2, 1, 1, 1), 2, s8), np.int32([100, -8])
    y = qconv.qlinear_conv(row([10], u8), 0.5, 0, w, [0.5, 0.25], 0, 1, 0, bias, engine=engine)
    assert y.ravel().tolist() == [30, 2]


@pytest.mark.parametrize("rank", [3, 5])
def test_scale_per_channel_outside_two_dimensions(engine, rank):
    w = np.ones((2,) + (1,) * (rank - 1), s8)
    y = qconv.qlinear_conv(row([8, 16], u8, rank), 1, 0, w, [1, 0.5], 0, 1, 0, [2, 2], engine=engine)
    assert y.ravel().tolist() == [10, 18, 5, 9]


def test_same_padding_with_dilation(engine):
    x, w, options = row([1, 2, 3, 4, 5], s8), row([1, 1, 1], s8), {"dilations": (1, 2), "engine": engine}
    assert qconv.conv_integer(x, w, auto_pad="SAME_UPPER", **options).ravel().tolist() == [4, 6, 9, 6, 8]
    y = qconv.conv2d(x.mT, w.mT, None, qconv.conv_params(1, 0, 1, 0, 1, 0), padding="same", **options)
    assert y.ravel().tolist() == [4, 6, 9, 6, 8]


@pytest.mark.parametrize(("x", "w", "y"), list(product((u8, s8), repeat=3)))
def test_mixed_signedness(engine, x, w, y):
    result = qconv.qlinear_conv(row([3, 5], x), 1, x(1), row([2, 7], w), 1, w(4), 1, y(0), engine=engine)
    assert (result.item(), result.dtype) == (8, y)


@pytest.mark.parametrize(
    ("match", "expected"),
    [
        ("tflite-micro", [-3, -2, -1, 1, 2, 3]),
        ("litert-builtin", [-2, -1, 0, 1, 2, 3]),
        ("xnnpack", [-2, -2, 0, 0, 1, 2]),
        ("cmsis-nn-single", [-2, -1, 0, 1, 1, 3]),
        (qconv.profile("cmsis-nn-single").replace(rounding="truncate"), [-2, -1, 0, 0, 1, 2]),
    ],
)
def test_ties(engine, match, expected):
    p = qconv.conv_params(1, 0, 1, 0, 4, 0, match=match)
    assert (
        qconv.conv2d(row([-10, -6, -2, 2, 5, 10], s8).mT, row([1], s8), None, p, engine=engine).ravel().tolist()
        == expected
    )


@pytest.mark.parametrize(("match", "expected"), [("onnx", [2, 2, 4]), ("onnxruntime", [1, 3, 3])])
def test_where_the_zero_point_is_added(engine, match, expected):
    y = qconv.qlinear_conv(row([1, 3, 5], u8), 1, 0, row([1], s8), 0.5, 0, 1, 1, match=match, engine=engine)
    assert y.ravel().tolist() == expected


@pytest.mark.parametrize(("match", "expected"), [("tflite-micro", -119), ("litert-builtin", -119), ("xnnpack", -120)])
def test_a_near_tie_in_float32(engine, match, expected):
    p = qconv.conv_params(0.05296124517917633, 0, 0.024093778803944588, 0, 0.11484327912330627, -126, match=match)
    assert p.multipliers is None if match == "xnnpack" else (*p.multipliers, *p.shifts) == (1527099593, -6)
    assert qconv.conv2d(row([117], s8), row([5], s8), None, p, engine=engine).item() == expected


@pytest.mark.parametrize("bias", [None, np.zeros(1, np.int64)])
def test_sums_beyond_32_bits(engine, bias):
    p = qconv.conv_params(1, 0, 1, 0, 2**18, 0, dtype=np.int16)
    assert qconv.conv2d(row([32767] * 1024, np.int16), row([127] * 1024, s8), bias, p, engine=engine).item() == 16256


@pytest.mark.parametrize("match", ["onnx", "onnxruntime", "tflite-micro"])
def test_a_dead_channel_gives_the_zero_point(engine, match):
    y = qconv.qlinear_conv(row([9], u8), 1, 0, np.ones((2, 1, 1, 1), s8), [0, 1], 0, 1, 7, match=match, engine=engine)
    assert y.ravel().tolist() == [7, 16]


def test_xnnpack_leaves_int16_to_the_optimized_kernels(engine):
    p = qconv.conv_params(1, 0, 1, 0, 4, 0, dtype=np.int16, match="xnnpack")
    y = qconv.conv2d(row([-10, -6, 2, 5], np.int16).mT, row([1], s8), np.zeros(1, np.int32), p, engine=engine)
    assert y.ravel().tolist() == [-2, -1, 1, 2]
