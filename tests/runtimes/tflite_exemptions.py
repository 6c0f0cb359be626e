"""The drawn TFLite nodes that may be marked as borrowed, and then are not compared with the runtime.

The runtime refuses them or aborts, or it leaves part of their output to whatever the memory held.
"""

_MICRO_RUNS_UINT8 = "BROADCAST_TO DEQUANTIZE RESHAPE REVERSE_V2 SQUEEZE"
_MICRO = {
    "int8": "EXP GELU LOG RELU_0_TO_1 RELU_N1_TO_1 SPACE_TO_BATCH_ND TILE",
    "int16": "BATCH_TO_SPACE_ND DEPTH_TO_SPACE FILL GATHER GATHER_ND MIRROR_PAD REDUCE_MAX REDUCE_MIN RELU_N1_TO_1 "
    "RESIZE_BILINEAR SPACE_TO_BATCH_ND SPACE_TO_DEPTH STRIDED_SLICE TILE TRANSPOSE_CONV",
    "int32": "ADD FLOOR_DIV FLOOR_MOD REDUCE_PROD STRIDED_SLICE",
    "float32": "GELU REDUCE_PROD RELU_0_TO_1 RELU_N1_TO_1 SPACE_TO_BATCH_ND TILE",
}
_LITERT = {
    "uint8": "ABS ELU EXP SQUARED_DIFFERENCE",
    "int16": "ADD DEPTH_TO_SPACE RELU_N1_TO_1 SPACE_TO_DEPTH SQUARED_DIFFERENCE",
}


def is_exempt(runtime, kind, dtype):
    if runtime == "tflite-micro" and dtype == "uint8":
        return kind not in _MICRO_RUNS_UINT8.split()
    return kind in (_MICRO if runtime == "tflite-micro" else _LITERT).get(dtype, "").split()
