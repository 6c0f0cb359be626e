"""A model of ONNX Runtime's graph optimizer, as far as it changes results.

Each pass stands for one of the runtime's and has its conditions, and they run in its order. Nothing has checked the
nodes yet, so a pass leaves odd ones alone, for lowering to refuse.
"""
