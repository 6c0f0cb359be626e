"""Operators that only ONNX files have."""
