"""Fills the template of the page that `accuracy --html` writes."""

import math
from typing import NamedTuple

from qconv.analysis.accuracy.result import Accuracy, Histogram
from qconv.cli import accuracy_words
from qconv.cli.pages import rendered

_WIDTH, _HEIGHT, _MOST_PLOTS = 440, 110, 12


class _Plot(NamedTuple):
    bars: list[tuple[float, float, bool]]
    """Each one's left edge and height, and whether it is outside the range."""
    bar_width: float
    left: float
    right: float
    """Of the range."""


def page(result: Accuracy, model_name: str, data_name: str, float_name: str | None) -> str:
    return rendered(
        "accuracy_page.html.j2",
        model=model_name,
        data=data_name,
        float_model=float_name,
        result=result,
        rows=accuracy_words.rows_by_name(result),
        plots=[(finding, _plot(finding.histogram)) for finding in result.findings[:_MOST_PLOTS]],
        faults={finding.tensor: finding for finding in result.findings if finding.reason != "rounding"},
        most_harm=max((row.harm or 0 for row in result.tensors), default=0),
        width=_WIDTH,
        height=_HEIGHT,
        words=accuracy_words,
    )


def _plot(histogram: Histogram) -> _Plot:
    """Heights are logarithmic, so that a few clipped values show beside the many others."""
    (low, high), counts = histogram.span, histogram.counts
    left, right = (round(_WIDTH * (end - low) / (high - low), 1) for end in histogram.range)
    step, tallest = _WIDTH / len(counts), math.log1p(max(counts)) or 1
    bars = [
        (round(at * step, 1), round(_HEIGHT * math.log1p(count) / tallest, 1), not left - step < at * step < right)
        for at, count in enumerate(counts)
        if count
    ]
    return _Plot(bars, round(step, 1), left, right)
