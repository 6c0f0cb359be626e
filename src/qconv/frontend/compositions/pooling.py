"""Means and pools of quantized values, each one reduction with a formula on either side."""

from qconv.arithmetic import elementwise
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rounding import Rounding
from qconv.arithmetic.types import INT32, INT64, DType
from qconv.graph.ops.map import Map
from qconv.graph.ops.reduction import Pool, Reduce
from qconv.graph.quantized import average, centred, requantize
from qconv.graph.window import Window


def rescaled_sum(axes: tuple[int, ...], keep_axes: bool, input_zero_point: int, requantizer: Requantizer) -> Reduce:
    """requantize(sum(x - input zero point)). A mean has its count in the multiplier."""
    terms = Map(centred, input_zero_point=input_zero_point)
    return Reduce("sum", axes, keep_axes, terms=terms, finish=Map(requantize, requantizer=requantizer))


def average_pool(
    window: Window,
    channels_last: bool,
    dtype: DType,
    bounds: tuple[int, int] | None = None,
    rounding: Rounding = "half-away",
    centre: int = 0,
) -> Pool:
    """The mean of the raw values inside the image."""
    fits = window.taps << (8 * dtype.itemsize) < 2**31
    return Pool(
        function="sum",
        window=window,
        channels_last=channels_last,
        terms=None if dtype.kind == "f" else Map(elementwise.convert, dtype=INT32 if fits else INT64),
        finish=Map(average, dtype=dtype, rounding=rounding, centre=centre),
        bounds=bounds,
    )
