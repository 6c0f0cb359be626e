"""The reference engine: plain NumPy, written to be read. It is the specification of every operator."""

from qconv.reference import conv, elementwise, general, movement, onnx_only, reduction, tflite_only  # noqa: F401
from qconv.reference.engine import run_graph, run_op

__all__ = ["run_graph", "run_op"]
