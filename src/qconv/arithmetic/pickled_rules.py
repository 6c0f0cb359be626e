"""Gives the rules in a pickle before format 3 what they lack: those for floats, for state and for newer operators."""

from dataclasses import replace

from qconv.arithmetic.tflite_rules import TfliteRules

_LITERT_LACKS = (
    "LSTM int16", "QUANTIZE int8 to int32", "QUANTIZE uint8 to int32", "UNIDIRECTIONAL_SEQUENCE_LSTM int16",
)  # fmt: skip
_MICRO_LACKS = (
    "ADD_N int32", "BATCH_MATMUL hybrid", "CONV_2D hybrid", "CUMSUM int32", "CUMSUM int64",
    "CUSTOM Convolution2DTransposeBias", "CUSTOM TFLite_Detection_PostProcess several classes", "DENSIFY",
    "DEPTHWISE_CONV_2D hybrid", "DEQUANTIZE float16", "DEQUANTIZE per-channel", "DIV int16",
    "EMBEDDING_LOOKUP few bits", "EMBEDDING_LOOKUP per-channel", "FULLY_CONNECTED few bits per channel",
    "FULLY_CONNECTED hybrid", "LSTM", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "ONE_HOT", "POW",
    "QUANTIZE uint8 to int32", "RANGE", "RANK", "REDUCE_ANY", "SELECT", "SELECT_V2 bool", "SELECT_V2 int32",
    "SELECT_V2 int64", "SIGN", "TOPK_V2", "TRANSPOSE_CONV few bits", "TRANSPOSE_CONV hybrid",
    "COMPLEX_ABS", "IMAG", "REAL", "RFFT2D",
)  # fmt: skip
_CMSIS_LACKS = ("SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM")
_MISREAD_BIAS = ("DEPTHWISE_CONV_2D int16 with int32 sums", "TRANSPOSE_CONV int16 with int32 sums")


def completed(rules: TfliteRules, runtime: str) -> TfliteRules:
    """With the newer rules of the built-in profile that `rules` come from, which the older ones tell."""
    if rules.relu6_rescales:  # only LiteRT's does
        fallback = rules.fallback and replace(rules.fallback, tflite=completed(rules.fallback.tflite, runtime))
        return replace(
            rules,
            floats="xnnpack" if fallback else "optimized" if rules.bilinear == "optimized" else "reference",
            lstm="fused",
            svdf_method="lanes",
            lacks=rules.lacks + _LITERT_LACKS,
            fallback=fallback,
        )
    if "all" in rules.lacks:  # onert-micro's are the defaults
        return rules
    kept = tuple(phrase for phrase in rules.lacks if phrase not in _MISREAD_BIAS)
    return replace(rules, int16_bias="always-int64", lacks=kept + _MICRO_LACKS + _CMSIS_LACKS * ("CMSIS" in runtime))
