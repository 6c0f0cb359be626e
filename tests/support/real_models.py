"""Published models and photos, which are too large or not ours to ship. Tests that need them skip without them."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

FOLDER = Path(os.environ.get("QCONV_TEST_MODELS", Path(__file__).parents[3] / "shared" / "models"))


def real_file(name):
    if not (FOLDER / name).exists():
        pytest.skip(f"{name} is not available: set QCONV_TEST_MODELS to a folder that holds it")
    return FOLDER / name


def photo_input(info, photo="cat"):
    """A photo in the shape and type of a model's input, or seeded noise if that input is no image."""
    shape = tuple(size if isinstance(size, int) else 1 for size in info.shape)
    channels_first = len(shape) == 4 and shape[1] in (1, 3)
    if len(shape) != 4 or not (channels_first or shape[3] in (1, 3)):
        return noise_input(info)
    channels, height, width = shape[1:] if channels_first else (shape[3], *shape[1:3])
    image = Image.open(real_file(f"photo_{photo}.png")).convert("RGB" if channels == 3 else "L")
    pixels = np.asarray(image.resize((width, height))).reshape(1, height, width, channels)
    pixels = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2) if channels_first else pixels)
    if info.dtype.kind == "f":
        return ((pixels / 255 - 0.45) / 0.225).astype(info.dtype)
    limits = np.iinfo(info.dtype)
    return (pixels.astype(np.int64) * ((limits.max - limits.min) // 255) + limits.min).astype(info.dtype)


def noise_input(info, seed=0):
    shape = tuple(size if isinstance(size, int) else 1 for size in info.shape)
    rng = np.random.default_rng(seed)
    if info.dtype.kind == "f":
        return rng.standard_normal(shape).astype(info.dtype)
    limits = np.iinfo(info.dtype)
    return rng.integers(limits.min, limits.max, shape, info.dtype, endpoint=True)
