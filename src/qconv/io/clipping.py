"""Notices floats that were not scaled as the model expects."""

from collections.abc import Iterator, Mapping

import numpy as np

from qconv.api.model import Model, session_of
from qconv.arithmetic.types import Array
from qconv.errors import QConvError

# Calibration often cuts off a few outliers on purpose.
_TOLERATED_SHARE, _TOLERATED_EXCESS = 0.05, 0.01


def clipping_warnings(model: Model, arrays: Mapping[str, Array]) -> Iterator[str]:
    floats = {name: x for name, x in arrays.items() if x.dtype.kind == "f" and x.size}
    session = session_of(model)
    try:
        calibrated = session.variant(session.fit(arrays)).calibrated if floats else {}
    except QConvError:  # running the model will report it
        return
    for name, x in floats.items():
        if not (ends := calibrated.get(name)):
            continue
        low, high = ends
        margin = _TOLERATED_EXCESS * (high - low)
        share = np.count_nonzero((x < low - margin) | (x > high + margin)) / x.size
        if share > _TOLERATED_SHARE:
            yield (
                f"{share:.0%} of the values of input {name!r} are clipped: they run from {np.nanmin(x):.4g} to "
                f"{np.nanmax(x):.4g}, and the model was calibrated from {low:.4g} to {high:.4g}"
            )
