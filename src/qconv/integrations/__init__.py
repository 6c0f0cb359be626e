"""Adapters for ONNX's own interfaces."""
