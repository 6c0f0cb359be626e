"""Turns an image file into a model's input, and says how."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from qconv.api.feeds import fit
from qconv.api.model import Model, TensorInfo, session_of
from qconv.arithmetic.types import Array, type_range
from qconv.errors import InvalidValueError, LimitError
from qconv.graph.calibration import calibrated_range
from qconv.graph.limits import Limits
from qconv.graph.tensor import Shape, Tensor

# Pillow's other formats either have no signature, so that raw bytes pass for them, or start outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm", ".heic")
_BYTES_PER_PIXEL = _BYTES_PER_VALUE = 32  # each step of the conversion makes a copy, some of them in float64
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}

Normalization = tuple[Sequence[float], Sequence[float]]
"""(mean, std), on pixels of 0 to 255."""
_UNIT: Normalization = ((0,), (255,))
_IMAGENET: Normalization = ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
_CUSTOMARY: tuple[Normalization, ...] = (_UNIT, ((127.5,), (127.5,)), ((0,), (1,)), ((128,), (1,)), _IMAGENET)


def is_image(content: bytes, suffix: str) -> bool:
    if suffix in _SUFFIXES:
        return True
    try:
        _open(content)
    except Exception:  # whatever Pillow's parsers raise, these bytes are not an image
        return False
    return True


def image_input(
    content: bytes, model: Model, mean: Sequence[float] | None, std: Sequence[float] | None, keeps_floats: bool
) -> tuple[Array, str]:
    """The array for the model's only input, and the steps that made it."""
    info = model.inputs[0]
    channels, size, channels_first = _geometry(info)
    pixels, steps = _pixels(content, channels, size, session_of(model).limits)
    if mean is not None or std is not None:
        normalization: Normalization | None = _stated(mean, std, channels)
    else:
        normalization = _default(model, channels, _laid_out(pixels, info, channels_first).shape)
    if normalization is None:
        low, high = type_range(info.dtype) if info.dtype.itemsize <= 2 else (0, 255)
        values = (np.rint(pixels.astype(np.float64) * ((high - low) / 255)) + low).astype(info.dtype)
        steps.append(f"pixels 0..255 as {info.dtype} {low}..{high}")
    else:
        values = ((pixels - np.array(normalization[0])) / np.array(normalization[1])).astype(np.float32)
        steps.append(_formula(normalization))
        if info.dtype.kind != "f":
            steps.append(f"quantized to {info.dtype}")
    values = np.ascontiguousarray(_laid_out(values, info, channels_first))
    (array,) = fit(session_of(model).edges, values).arrays
    return values.reshape(array.shape) if keeps_floats else array, ", ".join(steps)


def _laid_out(image: Array, info: TensorInfo, channels_first: bool) -> Array:
    values, rank = np.moveaxis(image, -1, 0) if channels_first else image, len(info.shape or ())
    if rank == 4:
        return values[None]
    return values[0] if channels_first and len(values) == 1 and rank == 2 else values


def _open(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content), formats=_FORMATS)


def _geometry(info: TensorInfo) -> tuple[int, tuple[int | None, int | None], bool]:
    """(channels, (height, width), whether channels come first). None stands for a size that the image decides."""
    shape = [size if isinstance(size, int) else None for size in info.shape or ()]
    if len(shape) == 3 and shape[0] is None and shape[2] not in _MODES:
        shape[0] = 1  # a batch of grey images
    if len(shape) == 2 and all(size and size > 1 for size in shape):
        shape = [1, *shape]
    if 0 not in shape and (len(shape) == 3 or (len(shape) == 4 and shape[0] in (1, None))):
        first, middle, last = shape[-3:]
        if last in _MODES and not (last == 4 and first in (1, 3)):
            return last, (first, middle), False
        if first in _MODES:
            return first, (middle, last), True
    raise InvalidValueError(
        f"input {info.name!r} has shape {info.shape}, which is not one image of 1, 3 or 4 channels: "
        "give .npy, .npz or raw bytes"
    )


def _pixels(
    content: bytes, channels: int, size: tuple[int | None, int | None], limits: Limits
) -> tuple[Array, list[str]]:
    """[height, width, channel] from 0 to 255, and the steps taken."""
    try:
        with warnings.catch_warnings(action="ignore"):
            stored = _open(content)
            values = channels * (size[0] or stored.height) * (size[1] or stored.width)
            needed = _BYTES_PER_PIXEL * stored.width * stored.height + _BYTES_PER_VALUE * values
            limits.check("arena_bytes", needed, f"bytes to convert an image of {stored.width}x{stored.height}")
            rotated = stored.getexif().get(ExifTags.Base.Orientation, 1) != 1
            image = ImageOps.exif_transpose(stored)
    except LimitError:
        raise
    except UnidentifiedImageError:
        raise InvalidValueError(f"expected an image in one of the formats {', '.join(_FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise many types on a damaged file
        raise InvalidValueError(f"cannot read this image: {error}") from None
    steps = [f"{stored.width}x{stored.height} {stored.mode} image"] + ["turned upright"] * rotated
    if image.mode.startswith(("I", "F")):
        image = _eight_bit(image)
        steps.append("reduced to 8 bits")
    if image.has_transparency_data and channels != 4:
        rgba = image.convert("RGBA")
        if rgba.getchannel("A").getextrema() != (255, 255):
            steps.append("laid on white")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), rgba)
    if stored.mode != _MODES[channels]:
        steps.append(f"converted to {'grey' if channels == 1 else _MODES[channels]}")
    image = (image.convert("RGB") if image.mode == "LAB" else image).convert(_MODES[channels])
    width, height = size[1] or image.width, size[0] or image.height
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR)
        steps.append(f"resized to {width}x{height} (bilinear)")
    return np.asarray(image).reshape(height, width, channels), steps


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips these modes at 255 where it should scale them."""
    values = np.asarray(image, np.float64)
    white = 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise InvalidValueError(
            f"expected pixels from 0 to {white} in an image of mode {image.mode}, "
            f"found {values.min():g} to {values.max():g}: give the values as .npy"
        )
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def _stated(mean: Sequence[float] | None, std: Sequence[float] | None, channels: int) -> Normalization:
    means, stds = np.ravel(0.0 if mean is None else mean), np.ravel(1.0 if std is None else std)
    for name, values in (("mean", means), ("std", stds)):
        if len(values) not in (1, channels) or not np.isfinite(values).all():
            counts = "one finite number" + (f" or {channels}" if channels > 1 else "")
            raise InvalidValueError(f"{name}: expected {counts}, got {values.tolist()}")
    if stds.min() <= 0:
        raise InvalidValueError(f"std: expected positive numbers, got {stds.tolist()}")
    both = np.abs(np.concatenate([means, stds]))
    # Fractions such as torchvision's 0.485 and 0.229 only make sense on pixels of 0 to 1.
    unit = 255 if both.max() <= 1 and (both % 1).any() else 1
    return (means * unit).tolist(), (stds * unit).tolist()


def _default(model: Model, channels: int, shape: Shape) -> Normalization | None:
    """The customary normalization that the model was calibrated on. None spreads pixels over an integer type."""
    session = session_of(model)
    x = session.source.tensors[model.inputs[0].name]
    is_float = x.dtype.kind == "f"
    if is_float:  # the image settles any open sizes
        calibrated = session.variant(session.fit(np.zeros(shape, x.dtype))).calibrated.get(x.name)
    else:
        calibrated = calibrated_range(Tensor(x.name, (), x.dtype, x.quantization), None)
    if calibrated is None:
        return (_IMAGENET if channels == 3 else _UNIT) if is_float else None
    low, high = calibrated

    def fits(normalization: Normalization) -> bool:
        ends = (np.array([[0], [255]]) - normalization[0]) / normalization[1]
        # Calibration may have missed the extremes, and a symmetric range overshoots one of them.
        near = [np.allclose(found, calibrated, atol=0.04 * (high - low)) for found in _ranges(ends)]
        return len(normalization[0]) in (1, channels) and any(near)

    chosen = next(filter(fits, _CUSTOMARY), None)
    if not is_float:
        return chosen if chosen is _IMAGENET else None
    return chosen or ((-255 * low / (high - low),), (255 / (high - low),))


def _ranges(values: Array) -> tuple[tuple[float, float], tuple[float, float]]:
    """The ranges that an asymmetric and a symmetric quantizer would give these values."""
    largest = np.abs(values).max()
    return (values.min(), values.max()), (-largest, largest) if values.min() < 0 else (0, largest)


def _formula(normalization: Normalization) -> str:
    mean, std = map(_numbers, normalization)
    if mean == "0":
        return "pixels 0..255 as they are" if std == "1" else f"pixel / {std}"
    return f"(pixel - {mean}) / {std}"


def _numbers(values: Sequence[float]) -> str:
    text = ", ".join(f"{value + 0:.6g}" for value in values)
    return text if len(values) == 1 else f"[{text}]"
