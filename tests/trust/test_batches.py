"""A batch runs one sample at a time only where that gives the batch's own result."""

import numpy as np
import pytest
from onnx import TensorProto

import qconv
from qconv.api.feeds import Feeds
from qconv.api.model import session_of
from qconv.graph.batching import one_sample_of
from tests.support.onnx_models import Model


def size(model, x):
    return model.node("Cast", model.node("Slice", model.node("Shape", x), [0], [1]), to=TensorProto.INT32)


CASES = {
    "flatten": (lambda m, x: m.node("Flatten", x), lambda x: x.reshape(len(x), 6), True),
    "slice": (lambda m, x: m.node("Slice", x, [1], [3], [2]), lambda x: x[..., 1:], True),
    "times the batch size": (lambda m, x: m.node("Mul", x, size(m, x)), lambda x: x * len(x), True),
    "merged": (lambda m, x: m.node("Reshape", x, [-1, 3]), lambda x: x.reshape(-1, 3), False),
    "transposed": (lambda m, x: m.node("Transpose", x, perm=[1, 0, 2]), lambda x: x.swapaxes(0, 1), False),
    "reversed": (lambda m, x: m.node("Slice", x, [-1], [-9], [0], [-1]), lambda x: x[::-1], False),
    "largest": (lambda m, x: m.node("Sub", x, m.node("ReduceMax", x, [0])), lambda x: x - x.max(0), False),
}


@pytest.mark.parametrize("engine", ["native", "reference"])
@pytest.mark.parametrize("case", CASES)
def test_each_batch_size_gives_its_own_result(case, engine):
    (write, compute, is_separate), builder = CASES[case], Model()
    widened = builder.node("Cast", builder.input("x", np.uint8, ("n", 2, 3)), to=TensorProto.INT32)
    proto = builder.build(write(builder, widened))
    model = qconv.load(proto.SerializeToString(), engine=engine)
    for count in (2, 1, 3):
        x = np.arange(count * 6, dtype=np.uint8).reshape(count, 2, 3)
        np.testing.assert_array_equal(model.run(x)[0], compute(x.astype(np.int32)), strict=True)
        assert count == 1 or bool(one_sample_of(session_of(model).graph(Feeds((x,))))) == is_separate
