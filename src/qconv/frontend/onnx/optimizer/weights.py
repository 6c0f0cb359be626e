"""Quantizes the float weights and biases of a layer that stands between a dequantization and a quantization."""

import numpy as np

from qconv.arithmetic.expr import saturate
from qconv.arithmetic.rounding import round_float
from qconv.arithmetic.types import FLOAT32, INT8, INT32, Array
from qconv.frontend.onnx.encoding import Encoding
from qconv.frontend.onnx.optimizer.draft import Draft, DraftNode
from qconv.frontend.onnx.passes.graph import DEQUANTIZE, QUANTIZE
from qconv.graph.tensor import Quantization


def quantize_float_weights(draft: Draft) -> None:
    for layer in draft.each("Conv", "ConvTranspose", "Gemm"):
        w, bias = (draft.floats(layer.input(index), or_default=True) for index in (1, 2))
        if (w is None and bias is None) or (layer.input(2) and (bias is None or bias.ndim != 1)):
            continue
        above = draft.writer(layer.inputs[0], *DEQUANTIZE)
        if (
            not above
            or (input_scale := draft.single(above.input(1), or_default=True)) is None
            or not _is_quantized_next(draft, layer)
        ):
            continue
        scales = _stated_scales(draft, layer, bias) if w is None else _quantize(draft, layer, w)
        if bias is not None and scales is not None and input_scale.dtype == FLOAT32:
            steps = saturate(round_float(bias / (scales := input_scale * scales), "half-even"), INT32)
            _dequantized_into(draft, layer, 2, steps, scales)


def _is_quantized_next(draft: Draft, layer: DraftNode) -> bool:
    reader = draft.only_node(layer.output)
    while reader and reader.kind in ("Relu", "Clip"):
        reader = draft.only_node(reader.output)
    return bool(reader and reader.kind in QUANTIZE)


def channel_axis(layer: DraftNode) -> int:
    """Of its weights, for the output channels."""
    return 0 if layer.kind == "Conv" or layer.integer("transB", 0) else 1


def _stated_scales(draft: Draft, layer: DraftNode, bias: Array | None) -> Array | None:
    """Of weights that are quantized already, if there is one scale, or one for each value of the bias."""
    above = draft.writer(layer.inputs[1], *DEQUANTIZE)
    if not above or bias is None or (scales := draft.floats(above.input(1), or_default=True)) is None:
        return None
    if scales.shape in ((), (1,)):
        return scales
    axis, rank = above.integer("axis", 1), draft.rank(above.inputs[0])
    return (
        scales
        if scales.shape == bias.shape and axis is not None and rank and axis % rank == channel_axis(layer)
        else None
    )


def _quantize(draft: Draft, layer: DraftNode, w: Array) -> Array:
    """To int8 over their own range. Returns the scale."""
    low, high = w.min(initial=0), w.max(initial=0)
    scale = np.asarray((high - low) / np.float32(255) if high > low else np.float32(1))
    zero_point = np.asarray(saturate(np.rint(np.float32(-128) - low / scale), INT8))
    codes = Encoding(Quantization.of(scale, zero_point), INT8).codes(w)
    _dequantized_into(draft, layer, 1, codes, scale, zero_point)
    return scale


def _dequantized_into(draft: Draft, layer: DraftNode, index: int, codes: Array, *parameters: Array) -> None:
    inputs = [draft.constant(np.asarray(x)) for x in (codes, *parameters)]
    draft.rewire(
        layer, index, draft.add("DequantizeLinear", inputs, draft.new_tensor(codes.shape), layer, axis=0).output
    )
