"""Passes from source graph to source graph, which model ONNX Runtime's optimizer and keep values in integers.

They decide from the structure and the stored constants. What depends on computed shapes and types is left to the
lowering of each operator: a node that is marked `fused_with` stays in float if the runtime has no kernel for it.
"""
