"""Reads a device's dump with the model's own results at hand, and compares the two."""

from functools import cache

from qconv.analysis.gaps import differs
from qconv.api.feeds import Feeds
from qconv.api.session import Session
from qconv.arithmetic.types import Array
from qconv.io.dumps import Dump, Observed, read_dump


def read_observed(observed: Observed, session: Session, feeds: Feeds, tensor: str | None) -> Dump:
    """The model is run only if the dump is incomplete, or its form allows two readings."""
    trace = cache(lambda: session.run(feeds, "reference", traced=True))
    return read_dump(observed, session.graph(feeds), tensor, feeds.samples, session.limits, lambda name: trace()[name])


def agrees(dump: Dump, name: str, result: Array) -> bool:
    return not differs(result, dump.against(name, result)).any()
