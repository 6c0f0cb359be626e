"""Fills the template of the page that `diff --html` writes."""

import base64
import io
import math

import numpy as np
from PIL import Image

from qconv.analysis.dataset import DataSetDiff
from qconv.analysis.diff import Diff, LayerDiff
from qconv.api.model import Model, session_of
from qconv.arithmetic.types import Array
from qconv.cli import diff_words, explain_text
from qconv.cli.pages import rendered

_MOST_MAPS, _MOST_PIXELS = 24, 128
_BLANK, _OWN, _INHERITED = (241, 243, 245), (213, 94, 0), (0, 114, 178)


def page(result: Diff | DataSetDiff, model: Model, model_name: str, input_name: str) -> str:
    single = result if isinstance(result, Diff) else result.example
    differing = [layer for layer in single.layers if layer.own.count or layer.inherited.count]
    mapped = sorted(differing, key=lambda layer: not layer.own.count)[:_MOST_MAPS]
    channels_last = session_of(model).source.family == "tflite"
    return rendered(
        "diff_page.html.j2",
        model=model_name,
        input=input_name,
        diff=single,
        dataset=None if result is single else result,
        maps=[(layer, *_maps(layer, channels_last)) for layer in sorted(mapped, key=lambda layer: layer.position)],
        unmapped=len(differing) - len(mapped),
        colours={"own": _OWN, "inherited": _INHERITED},
        bar=_bar,
        size=math.prod,
        words=diff_words,
        working=explain_text,
    )


def _bar(share: float) -> float:
    """A bar's length from 0 to 1. The scale is logarithmic, from one value in 100,000 to all."""
    return round(max(1 + math.log10(share) / 5, 0.01), 4) if share else 0


def _maps(layer: LayerDiff, channels_last: bool) -> tuple[str, str]:
    own, inherited = (_plane(mask, channels_last) for mask in (layer.own_mask, layer.inherited_mask))
    return _png(own, _OWN), _png(inherited, _INHERITED)


def _plane(mask: Array, channels_last: bool) -> Array:
    """The share of channels that differ at each place in an image. Any other tensor is folded into a square."""
    if mask.ndim == 4 and min((plane := mask.mean(axis=(0, 3 if channels_last else 1))).shape) > 1:
        return plane
    width = math.ceil(math.sqrt(mask.size))
    return np.pad(mask.reshape(-1).astype(float), (0, -mask.size % width), constant_values=np.nan).reshape(-1, width)


def _png(plane: Array, colour: tuple[int, int, int]) -> str:
    for axis in (0, 1):  # shrinking by the maximum keeps a single differing value visible
        plane = np.fmax.reduceat(plane, np.arange(0, plane.shape[axis], -(-plane.shape[axis] // _MOST_PIXELS)), axis)
    strength = np.where(plane > 0, 0.3 + 0.7 * plane / (np.nanmax(plane) or 1), 0)[..., None]
    pixels = np.where(np.isnan(plane)[..., None], 255, np.add(_BLANK, strength * np.subtract(colour, _BLANK)))
    Image.fromarray(pixels.astype(np.uint8)).save(buffer := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
