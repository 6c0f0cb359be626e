"""What a comparison with a runtime can show."""

from typing import NamedTuple

import numpy as np

import qconv
from qconv.api.model import session_of


class Verdict(NamedTuple):
    outcome: str
    """equal, close (inexact floats), marked (differs, and is not verified), wrong, or who refused the model."""
    detail: str = ""
    features: tuple = ()
    """Those of the model's nodes that this comparison is evidence for."""


def judged(content, inputs, match, expected, engine="reference"):
    """A model may differ only if qconv says so. Being untested is no excuse, or no test could earn a mark."""
    try:
        model = qconv.load(content, match, threads=1, engine=engine)
        found = model.run(inputs)
    except qconv.QConvError as error:
        return Verdict("refused by qconv", str(error))
    session = session_of(model)
    graph = session.graph(session.fit(inputs))
    marks = {node.fidelity for node in graph.nodes}
    pairs = list(zip(found, map(np.asarray, expected), strict=True))
    if odd := [(a.shape, a.dtype, b.shape, b.dtype) for a, b in pairs if (a.shape, a.dtype) != (b.shape, b.dtype)]:
        return Verdict("marked" if "borrowed" in marks else "wrong", f"shapes and types: {odd[0]}")
    if all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
        # TFLite Micro pads one borrowed operator with whatever its memory held, so it can agree by chance.
        by_chance = match == "tflite-micro" and "borrowed" in marks
        return Verdict("equal", features=() if by_chance else graph.features)
    if "inexact" in marks and all(_is_close(a, b) for a, b in pairs):
        return Verdict("close", features=graph.features)
    differing = sum(int((a != b).sum()) for a, b in pairs), sum(a.size for a, _ in pairs)
    return Verdict("marked" if marks & {"borrowed", "inexact"} else "wrong", "{} of {} values".format(*differing))


def _is_close(ours, theirs):
    """Within 1e-5 of the largest value, or a few of float16's last bits."""
    if ours.dtype.kind != "f":
        return np.array_equal(ours, theirs)
    largest = float(abs(theirs[np.isfinite(theirs)]).max(initial=0))
    bound = largest * (4e-3 if ours.dtype == np.float16 else 1e-5)
    return np.allclose(ours.astype(float), theirs.astype(float), rtol=0, atol=bound, equal_nan=True)
