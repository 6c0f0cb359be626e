"""Both engines against the definition of a convolution, written as plain loops."""

import math

import numpy as np
import pytest

import qconv


def by_definition(x, w, x_zero_point, w_zero_points, group, strides, dilations, auto_pad, pads=None):
    size, kernel, rank = np.array(x.shape[2:]), np.array(w.shape[2:]), x.ndim - 2
    span = (kernel - 1) * dilations + 1
    before, total = (pads[:rank], pads[:rank] + pads[rank:]) if pads is not None else (0, 0)
    if auto_pad.startswith("SAME"):
        total = np.maximum((np.ceil(size / strides).astype(int) - 1) * strides + span - size, 0)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    sums = np.zeros((len(x), len(w), *((size + total - span) // strides + 1)), np.int32)
    for channel, *position in np.ndindex(sums.shape[1:]):
        first = channel // (len(w) // group) * w.shape[1]
        for tap in np.ndindex(*kernel):
            place = np.array(position) * strides + np.array(tap) * dilations - before
            if ((place >= 0) & (place < size)).all():
                values = x[:, first : first + w.shape[1], *place].astype(int) - x_zero_point
                sums[:, channel, *position] += values @ (w[channel, :, *tap].astype(int) - w_zero_points[channel])
    return sums


@pytest.mark.parametrize("seed", range(36))
def test_conv_integer(seed):
    rng, rank = np.random.default_rng(seed), 1 + seed % 3
    kernel, strides, dilations = rng.integers(1, [[4], [4], [3]], (3, rank))
    group, depth, multiplier = rng.integers(1, 4, 3).tolist()
    size = (kernel - 1) * dilations + rng.integers(1, 5, rank)
    x_type, w_type = rng.choice([np.int8, np.uint8], 2)
    x = rng.integers(0, 256, (seed % 4, group * depth, *size)).astype(x_type)
    w = rng.integers(0, 256, (group * multiplier, depth, *kernel)).astype(w_type)
    zero_points = rng.integers(0, 256, ()).astype(x_type), rng.integers(0, 256, len(w)).astype(w_type)
    auto_pad = str(rng.choice(["NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]))
    geometry = {"group": group, "strides": strides, "dilations": dilations, "auto_pad": auto_pad}
    geometry |= {"pads": rng.integers(0, 4, 2 * rank)} if auto_pad == "NOTSET" else {}
    expected = by_definition(x, w, *zero_points, **geometry)

    for engine in ("native", "reference"):
        found = qconv.conv_integer(x, w, *zero_points, **geometry, kernel_shape=kernel, engine=engine)
        np.testing.assert_array_equal(found, expected, strict=True)
    layer = qconv.ConvInteger(w, *zero_points, **geometry, layout="NHWC")
    np.testing.assert_array_equal(np.moveaxis(layer(np.moveaxis(x, 1, -1)), -1, 1), expected, strict=True)
    info = qconv.ConvInteger(w, *zero_points, **geometry).infer(x.shape)
    assert (info.shape, info.dtype, info.macs) == (expected.shape, np.int32, expected.size * depth * math.prod(kernel))


def test_an_empty_image_is_all_padding():
    y = qconv.qlinear_conv(
        np.zeros((1, 1, 0), np.uint8), 1, 3, np.ones((1, 1, 1), np.int8), 1, 0, 1, 0, [9], pads=[1, 1]
    )
    assert y.tolist() == [[[9, 9]]]


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    "strided": lambda array: array.repeat(2, axis=-1)[..., ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "Fortran": np.asfortranarray,
    "read-only and unaligned": unaligned,
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_memory_layout(form):
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 5, (2, 3, 5, 6), np.uint8), rng.integers(0, 3, (4, 3, 2, 2), np.int8)
    scales, bias = np.ones(4, np.float32), np.arange(4, dtype=np.int32)
    expected = by_definition(x, w, 0, [0] * 4, 1, 1, 1, "VALID") + bias[:, None, None]
    x, w, scales, bias = map(FORMS[form], (x, w, scales, bias))
    np.testing.assert_array_equal(qconv.qlinear_conv(x, 1, 0, w, scales, 0, 1, 0, bias), expected)


@pytest.mark.parametrize(
    ("channels", "size", "kernel", "options"),
    [
        (64, 224, 3, {}),
        (256, 56, 3, {}),
        (3, 512, 7, {}),
        (32, 128, 5, {"group": 32}),
        (64, 8, 3, {"dilations": [999] * 2}),
    ],
)
def test_scratch_is_a_small_multiple_of_input_and_output(channels, size, kernel, options):
    w = np.ones((channels, channels // options.get("group", 1), kernel, kernel), np.int8)
    info = qconv.QLinearConv(1, 0, w, 1, 0, 99, 0, auto_pad="SAME_UPPER", threads=1, **options).infer(
        (1, channels, size, size)
    )
    assert 0 < info.scratch_bytes <= 2.5 * 2 * channels * size * size
