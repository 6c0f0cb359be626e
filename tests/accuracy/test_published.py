import numpy as np
import onnx
import pytest
from PIL import Image

import qconv
from tests.accuracy.onnx_pairs import first, rescaled
from tests.support.real_models import corpus_file, real_file
from tests.support.sweeps import case

CONVOLUTIONS = 47


@pytest.mark.parametrize("size", [160, 224])  # it was calibrated at 160, and 224 overruns many ranges
@pytest.mark.parametrize("index", [case(at, in_ci=at == 3) for at in range(CONVOLUTIONS)])
def test_a_widened_convolution_of_mobilenet_v3_comes_first(index, size):
    content = corpus_file("mobilenetv3_int8.onnx").read_bytes()
    names = [node.output[0] for node in onnx.load_from_string(content).graph.node if node.op_type == "Conv"]
    assert len(names) == CONVOLUTIONS
    photos = [
        Image.open(real_file(f"photo_{x}.png")).resize((size, size)) for x in ("bird", "cat", "dragonfly", "hot_dog")
    ]
    x = np.float32(photos).transpose(0, 3, 1, 2) / 255
    result = qconv.accuracy(rescaled(content, **{names[index]: 30}), x, None, corpus_file("mobilenetv3_float.onnx"))
    assert (first(result), result.unpaired) == ((names[index], "range-too-wide"), ())
