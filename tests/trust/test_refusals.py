"""A kernel that meets bad data sets a flag, and the reference engine then says what was wrong."""

import numpy as np
import pytest

from qconv.arithmetic import elementwise
from qconv.arithmetic.types import INT64
from qconv.errors import InvalidValueError
from qconv.graph.limits import Limits
from qconv.graph.ops.indexing import Gather
from qconv.graph.ops.map import Map
from qconv.runtime.prepare import prepare
from tests.support.random_graphs import RandomGraph


def executable(op, threads):
    """The operator on the constants 10, 20, 30 and on three given integers."""
    g = RandomGraph(0)
    graph, _ = g.finish([g.emit(op, np.int64([10, 20, 30]), *g.start(((3,), INT64)))])
    return prepare(lambda: (graph, graph.outputs), "native", threads, Limits())


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("op", "expected", "bad", "message"),
    [
        (Gather(0), [20, 30, 10], 3, "indices into 3 entries, got 3"),
        (Gather(0), [20, 30, 10], -(2**62), f"indices into 3 entries, got {-(2**62)}"),
        (Map(elementwise.divide), [10, 10, -10], 0, "divisors other than 0"),
    ],
)
def test_a_refusal_raises_and_leaves_the_model_usable(op, expected, bad, message, threads):
    model, good, faulty = executable(op, threads), np.int64([1, 2, -3]), np.int64([1, bad, -3])
    with pytest.raises(InvalidValueError, match=message):
        model.run([faulty])
    assert model.run([good])[0].tolist() == expected
    with pytest.raises(InvalidValueError, match=message):
        model.run_stack([np.stack([good, good, faulty, good])])
    assert model.run_stack([np.stack([good] * 4)])[0].tolist() == [expected] * 4
