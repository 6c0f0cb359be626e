"""Published models and photos, which are too large or not ours to ship. Tests that need them skip without them."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

FOLDER = Path(os.environ.get("QCONV_TEST_MODELS", Path(__file__).parents[3] / "shared" / "models"))
CORPUS, CASES = FOLDER.parent / "corpus", FOLDER.parent / "cases"


def real_file(name):
    if not (FOLDER / name).exists():
        pytest.skip(f"{name} is not available: set QCONV_TEST_MODELS to a folder that holds it")
    return FOLDER / name


def corpus_file(name):
    if not (CORPUS / name).exists():
        pytest.skip(f"{name} is not available: it belongs in a folder named corpus, beside QCONV_TEST_MODELS")
    return CORPUS / name


def case_file(name):
    if not (CASES / name).exists():
        pytest.skip(f"{name} is not available: it belongs in a folder named cases, beside QCONV_TEST_MODELS")
    return CASES / name


def sample_inputs(path, model, open_size=1):
    """The inputs published with the model, or else photos. Open sizes but the first become `open_size`."""
    if (published := path.with_suffix(".io.npz")).exists():
        with np.load(published) as pair:
            return [pair[f"input{index}"] for index in range(len(model.inputs))]

    def settled(shape):
        return tuple(size if isinstance(size, int) else open_size if axis else 1 for axis, size in enumerate(shape))

    return [photo_input(replace(info, shape=settled(info.shape))) for info in model.inputs]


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
