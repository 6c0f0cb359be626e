"""Images of every kind become the array that a viewer would show."""

import numpy as np
import pytest
from PIL import ExifTags, Image

import qconv
from qconv.io.inputs import read_input
from tests.cli.support import json_of, onnx_quantizer, reshaping_model, saved
from tests.support.real_models import real_file

GREY = np.array([[0, 17, 34, 51, 68], [85, 102, 119, 136, 255]], np.uint8)
RGB = np.stack([GREY, 255 - GREY, GREY // 2], axis=-1)
IMAGENET = (RGB / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]


@pytest.fixture
def read(tmp_path):
    def read(content, image, name="x.png", mean=None, std=None, **options):
        (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(tmp_path / name, **options)
        arrays, said = read_input(tmp_path / name, qconv.load(content), mean=mean, std=std)
        return arrays["x"], said

    return read


def uint8_model(*shape):
    return reshaping_model(shape, np.uint8, 1 / 128, 128)


SAME_PICTURE = {
    "grey.png": Image.fromarray(GREY),
    "grey.bmp": Image.fromarray(GREY),
    "grey.pgm": Image.fromarray(GREY),
    "palette.gif": Image.fromarray(GREY).convert("RGB").quantize(),
    "palette.png": Image.fromarray(GREY).convert("RGB").quantize(),
    "opaque.png": Image.fromarray(GREY).convert("LA"),
    "sixteen.png": Image.fromarray(GREY.astype(np.uint16) * 257),
    "sixteen.pgm": Image.fromarray(GREY.astype(np.uint16) * 257),
    "big-endian.tiff": Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")),
    "float.tiff": Image.fromarray(GREY / np.float32(255)),
    "cmyk.tiff": Image.fromarray(GREY).convert("CMYK"),
}


@pytest.mark.parametrize("name", SAME_PICTURE)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_mode_gives_the_same_pixels(name, channels, read):
    x, _ = read(uint8_model(1, 2, 5, channels), SAME_PICTURE[name], name)
    np.testing.assert_array_equal(x, np.repeat(GREY[None, ..., None], channels, -1), strict=True)


def test_one_bit_images_are_black_and_white(read):
    assert read(uint8_model(1, 2, 5, 1), GREY > 100)[0].ravel().tolist() == [0] * 6 + [255] * 4


def test_transparency_is_laid_on_white_unless_the_model_takes_it(read):
    rgba = np.dstack([np.zeros_like(RGB), GREY])
    x, said = read(uint8_model(1, 2, 5, 1), rgba)
    assert (x[0, ..., 0] == 255 - GREY).all() and "laid on white" in said
    assert (read(uint8_model(1, 2, 5, 4), rgba)[0] == rgba).all()
    assert read(uint8_model(1, 2, 5, 1), GREY, transparency=17)[0].ravel()[:3].tolist() == [0, 255, 34]


@pytest.mark.parametrize("name", ["x.png", "x.tiff"])
def test_exif_rotation_is_undone(name, read):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # show it turned clockwise
    x, said = read(uint8_model(1, 2, 5, 3), np.rot90(RGB), name, exif=exif)
    assert (x == RGB).all() and "turned upright" in said


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((1, 3, 2, 5), RGB.transpose(2, 0, 1)), ((2, 5, 3), RGB), ((1, 1, 2, 5), GREY), ((1, 2, 5), GREY), ((2, 5), GREY)],
)
def test_the_layout_follows_the_model(shape, expected, read):
    x, _ = read(uint8_model(*shape), RGB if expected.ndim == 3 else GREY)
    np.testing.assert_array_equal(x, expected.reshape(shape), strict=True)


def test_images_are_resized_to_the_sizes_that_the_model_fixes(read):
    x, said = read(uint8_model(1, 2, 5, 3), np.full((30, 20, 3), (1, 2, 3), np.uint8))
    assert (x == (1, 2, 3)).all() and said.startswith("20x30 RGB image, resized to 5x2")
    assert read(onnx_quantizer(["N", 3, "H", "W"], 1, np.uint8(0)), RGB)[0].shape == (1, 3, 2, 5)


def test_int8_inputs_take_pixels_less_128(read):
    assert (read(reshaping_model((1, 2, 5, 3), np.int8, 1 / 127.5, -1), RGB)[0] == RGB.astype(int) - 128).all()


def test_an_int8_input_calibrated_on_imagenet_is_normalized_for_it(read):
    x, _ = read(reshaping_model((1, 2, 5, 3), np.int8, 0.01866, -14), RGB)
    assert (x == np.clip(np.rint(IMAGENET / 0.01866) - 14, -128, 127)).all()


@pytest.mark.parametrize(
    ("scale", "zero_point", "expected"),
    [
        (1 / 255, np.uint8(0), RGB / 255),
        (1 / 127, np.int8(0), RGB / 127.5 - 1),
        (1, np.uint8(0), RGB),
        (0.01866, np.uint8(114), IMAGENET),
        (2.64 / 127, np.int8(0), IMAGENET),
        (0.1, np.uint8(50), (RGB - 50.0) * 0.1),
    ],
)
def test_a_float_input_takes_the_range_it_was_calibrated_on(scale, zero_point, expected, read):
    x, _ = read(onnx_quantizer([1, 2, 5, 3], scale, zero_point), RGB)
    np.testing.assert_allclose(x[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("mean", "std", "expected"),
    [
        ([127.5], [127.5], RGB / 127.5 - 1),
        ([0.5], [0.5], RGB / 127.5 - 1),
        ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], IMAGENET),
        (None, [255], RGB / 255),
        ([0], [1], RGB),
    ],
)
def test_mean_and_std_may_be_in_pixels_or_fractions(mean, std, expected, read):
    x, _ = read(onnx_quantizer([1, 2, 5, 3], 0.1, np.uint8(3)), RGB, mean=mean, std=std)
    np.testing.assert_allclose(x[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ((1, 49), {}, "not one image"),
        ((1, 2, 5, 3), {"mean": [1, 2]}, "mean: expected one finite number or 3"),
        ((1, 2, 5, 3), {"mean": [np.nan]}, "mean: expected one finite number"),
        ((1, 2, 5, 3), {"std": [0]}, "std: expected positive"),
    ],
)
def test_what_cannot_be_done_is_refused(shape, options, cause, read):
    with pytest.raises(qconv.QConvError, match=cause):
        read(uint8_model(*shape), RGB, **options)


def test_a_truncated_image_is_refused(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)).save(tmp_path / "x.png")
    path = saved(tmp_path / "cut.png", (tmp_path / "x.png").read_bytes()[:500])
    with pytest.raises(qconv.QConvError, match=r"cut\.png.*truncated"):
        read_input(path, qconv.load(uint8_model(1, 2, 5, 3)))


@pytest.mark.parametrize(
    ("name", "background"),
    [("mobilenet_v1_025_uint8.tflite", 1), ("mobilenet_v2_torch_int8.tflite", 0), ("shufflenet_v2_qop.onnx", 0)],
)
@pytest.mark.parametrize(("photo", "imagenet_class"), [("bird", 19), ("parrot", 88)])  # chickadee, macaw
def test_published_classifiers_need_no_flags(name, background, photo, imagenet_class):
    report = json_of("run", real_file(name), real_file(f"photo_{photo}.png"), "--engine", "reference")
    assert report["outputs"][0]["top"][0][0]["index"] == imagenet_class + background
