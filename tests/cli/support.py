"""Runs the command line in this process, and builds the small models that its tests share."""

import json
from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper
from typer.testing import CliRunner

from qconv.cli.main import app
from tests.support.tflite_builder import ModelBuilder

EXAMPLES = Path(__file__).parents[2] / "examples"
TFLITE, ONNX, DIGIT, LABELS = (EXAMPLES / name for name in ("digits.tflite", "digits.onnx", "digit.png", "labels.txt"))
HOSTILE = "../../x\"'*/ ??/\n#error \\ `finish $(shell false) %s%n {{7*7}} </script>[red]:smile:\x1b[2J\x9b\u202eé"


def invoke(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def text_of(*arguments):
    return invoke(*arguments).stdout


def json_of(*arguments):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text_of(*arguments, "--json"), parse_constant=refuse)


def error_of(*arguments):
    result = invoke(*arguments, status=2)
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    assert line.startswith("qconv: error: ")
    return line


def saved(path, content):
    if isinstance(content, np.ndarray):
        np.save(path, content)
    else:
        path.write_bytes(content)
    return path


def reshaping_model(shape, dtype=np.int8, scale=None, zero_point=0):
    """A TFLite model that hands its input back, flattened."""
    model, size = ModelBuilder(), int(np.prod(shape))
    x = model.input(shape, dtype, scale, zero_point, "x")
    model.op("RESHAPE", [x, model.constant([1, size])], (1, size), None, scale, zero_point, "y")
    return model.build()


def onnx_model(nodes, inputs, constants, output_dtype=np.uint8):
    """`inputs` maps names to (dtype, shape). The output is "y"."""
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in inputs.items()
    ]
    initializers = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    results = [helper.make_tensor_value_info("y", helper.np_dtype_to_tensor_dtype(np.dtype(output_dtype)), None)]
    graph = helper.make_graph(nodes, "test", ports, results, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7).SerializeToString()


def onnx_conv(shape, weights, bias=None, zero_point=0, output_scale=64, **attributes):
    """One QLinearConv from uint8 to uint8."""
    constants = {
        "x_scale": np.float32(0.5),
        "x_zero": np.uint8(zero_point),
        "w": weights,
        "w_scale": np.float32(0.13),
        "w_zero": weights.dtype.type(0),
        "y_scale": np.float32(output_scale),
        "y_zero": np.uint8(120),
        "bias": np.zeros(len(weights), np.int32) if bias is None else np.array(bias, np.int32),
    }
    node = helper.make_node("QLinearConv", ["x", *constants], ["y"], **attributes)
    return onnx_model([node], {"x": (np.uint8, shape)}, constants)


def onnx_quantizer(shape, scale, zero_point):
    """One QuantizeLinear from float32 to the zero point's type."""
    node = helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["y"])
    constants = {"scale": np.float32(scale), "zero": zero_point}
    return onnx_model([node], {"x": (np.float32, shape)}, constants, zero_point.dtype)
