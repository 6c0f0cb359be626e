"""The operators with weights: convolutions, fully connected layers and matrix products."""

import math
from dataclasses import replace

import numpy as np

from qconv.arithmetic.elementwise import convert, multiply
from qconv.arithmetic.expr import Term, cast, expect
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, INT8, INT16, INT32, INT64, UINT8, Array, DType
from qconv.errors import InvalidValueError, UnsupportedError
from qconv.formats.tflite_packing import Int32Vector, PackedTensor
from qconv.frontend.compositions.products import quantized_matmul
from qconv.frontend.conv import integer_conv, quantized_conv
from qconv.frontend.node import expect_rank
from qconv.frontend.tflite.float_products import Filters, float_product, is_exact
from qconv.frontend.tflite.hybrid import blockwise_product, hybrid_product
from qconv.frontend.tflite.node import TfliteNode, body_and_tail, lowers, quantization_of
from qconv.graph.ops.conv import Conv, TransposedConv
from qconv.graph.ops.map import Map
from qconv.graph.ops.matmul import MatMul
from qconv.graph.ops.movement import Reshape, Transpose
from qconv.graph.quantized import requantize_with_tail
from qconv.graph.tensor import Quantization, Tensor
from qconv.graph.window import Window


@lowers("CONV_2D", inputs=2, constants=(1, 2))
def _conv(node: TfliteNode) -> None:
    x, weights = node.x, _weights(node, rank=4)
    expect_rank(x, 4)
    groups = max(x.shape[3] // weights.shape[3], 1)
    window = node.window(weights.shape[1:3], x.shape[1:3])
    _finish(node, x, Filters("conv" if groups == 1 else "grouped", weights, window, groups))


@lowers("DEPTHWISE_CONV_2D", inputs=2, constants=(1, 2))
def _depthwise(node: TfliteNode) -> None:
    x, weights = node.x, _weights(node, rank=4)
    expect_rank(x, 4)
    if len(weights) != 1:
        raise InvalidValueError(f"filter: expected shape (1, height, width, channels), got {weights.shape}")
    if (stated := node.option("depth_multiplier")) * x.shape[3] != weights.shape[3]:
        node.fidelity = "borrowed"
        node.builder.remarks.append(
            f"The depth_multiplier {stated} of {node.origin.name!r} disagrees with its shapes. qconv follows the "
            "shapes, as LiteRT's own kernels do. TFLite Micro follows the option."
        )
    window = node.window(weights.shape[1:3], x.shape[1:3])
    _finish(node, x, Filters("depthwise", weights.transpose(3, 1, 2, 0), window, x.shape[3]))


@lowers("TRANSPOSE_CONV", inputs=3, constants=(0, 1, 3))
def _transposed(node: TfliteNode) -> None:
    x, weights = node.input(2), _weights(node, rank=4)
    expect_rank(x, 4)
    batch, height, width, channels = wanted = node.integers(0, 4)
    if (batch, channels) != (x.shape[0], len(weights)) or min(height, width) < 1:
        raise InvalidValueError(f"output shape: expected ({x.shape[0]}, height, width, {len(weights)}), got {wanted}")
    window = node.window(weights.shape[1:3], (height, width))
    filters = Filters.transposed(weights, window, x.shape[1:3], (height, width))
    if x.dtype == UINT8 and (rule := node.rules.transposed_uint8):
        _finish_over_flat_output(node, _quantized_layer(node, x, filters), x, rule, math.prod(wanted))
    else:
        _finish(node, x, filters)


def _finish_over_flat_output(node: TfliteNode, layer: Conv, x: Tensor, rule: Rescale, size: int) -> None:
    assert layer.requantizer is not None
    body, tail = body_and_tail(replace(layer.requantizer, rule=rule))
    if size % rule.vector_width:
        sums = node.inner(replace(layer, requantizer=None), x)
        node.finish(Map(requantize_with_tail, body=body, tail=tail, vector_width=rule.vector_width), sums)
    else:
        node.finish(replace(layer, requantizer=body), x)


@lowers("FULLY_CONNECTED", inputs=2, constants=(2,))
def _fully_connected(node: TfliteNode) -> None:
    x, weights = node.x, _weights(node, rank=2)
    if node.option("weights_format"):
        raise UnsupportedError("shuffled weights are not supported")
    depth = weights.shape[1]
    if not node.option("keep_num_dims") and x.shape[1:] != (depth,):
        x = node.inner(Reshape((x.size // depth, depth)), x)
    finish = _finish_with_computed_weights if node.input(1).data is None else _finish
    finish(node, x, Filters("fully_connected", weights))


def _finish_with_computed_weights(node: TfliteNode, x: Tensor, filters: Filters) -> None:
    """Converters write the products of attention so. `filters` gives only the weights' shape and type."""
    emit, kernels, right = node.inner, node.rules.floats, _swapped(node, node.input(1), True)
    if x.dtype != FLOAT32:
        layer = _quantized_layer(node, x, filters)
        zero_points = np.array(layer.input_zero_point, x.dtype), layer.weight_zero_points.astype(right.dtype)
        if layer.bias.any() or layer.wide != (x.dtype == INT16):
            sums = emit(*quantized_matmul(emit, MatMul(), x, right, zero_points))
            start = layer.bias.astype(INT64 if layer.wide else INT32)
            node.finish(Map(_rescaled_with_bias, bias=start, requantizer=layer.requantizer), sums)
        else:
            node.finish(*quantized_matmul(emit, MatMul(requantizer=layer.requantizer), x, right, zero_points))
    elif right.dtype == FLOAT32:
        node.fidelity = None if is_exact(kernels, filters.kind) else "inexact"
        node.finish_plain(*float_product(emit, kernels, x, right, _bias(node, filters, (FLOAT32,))))
    else:
        node.uses("hybrid")
        expect(right, (INT8,))
        scales, bias = _weight_quantization(node, 0).scales, _bias(node, filters, (FLOAT32,))
        symmetric = not node.option("asymmetric_quantize_inputs")
        node.finish_plain(*hybrid_product(emit, kernels, x, right, scales, bias, symmetric))


def _rescaled_with_bias(sums: Term, *, bias: Array, requantizer: Requantizer) -> Term:
    return requantizer.apply(cast(sums, bias.dtype) + bias)


@lowers("BATCH_MATMUL", inputs=2)
def _batch_matmul(node: TfliteNode) -> None:
    a, b = (_swapped(node, node.input(index), node.option(flag)) for index, flag in enumerate(("adj_x", "adj_y")))
    if a.dtype == FLOAT32:
        _finish_float_matmul(node, a, b)
        return
    first, second = quantization_of(a), quantization_of(b)
    rule = node.profile.conv_int64 if a.dtype == INT16 else node.rules.batch_matmul
    requantizer = node.requantizer(
        rule, rule.real_multipliers(first.scale, second.scale, quantization_of(node.y).scale)
    )
    if b.data is None or b.dtype not in BYTE_TYPES or not _is_one_matrix(a, b):
        zero_points = np.array(first.zero_point, a.dtype), np.array(second.zero_point, b.dtype)
        node.finish(*quantized_matmul(node.inner, MatMul(requantizer=requantizer), a, b, zero_points))
        return
    layer = Conv(
        weights=b.data.reshape(b.shape[-2:]).T,
        weight_zero_points=np.full(b.shape[-1], second.zero_point),
        bias=np.zeros(b.shape[-1], INT64),
        input_zero_point=first.zero_point,
        window=Window(),
        channels_last=True,
        requantizer=requantizer,
        wide=a.dtype == INT16,
    )
    node.finish(integer_conv(replace(node.profile, clips_pairs=False), layer, a.dtype), a)


def _is_one_matrix(a: Tensor, b: Tensor) -> bool:
    return b.size == b.shape[-2] * b.shape[-1] > 0 and len(b.shape) <= len(a.shape)


def _finish_float_matmul(node: TfliteNode, a: Tensor, b: Tensor) -> None:
    expect(b, (FLOAT32, INT8))
    kernels = node.rules.floats
    right: Tensor | Filters = b
    if b.data is not None and _is_one_matrix(a, b):
        right = Filters("fully_connected", node.builder.value(b).reshape(b.shape[-2:]).T)
    if kernels == "xnnpack" and (codes := _codes_behind(node, node.input(1))):
        right = _swapped(node, node.inner(Map(convert, dtype=FLOAT32), codes), node.option("adj_y"))
        sums = node.inner(*float_product(node.inner, kernels, a, right))
        node.finish(Map(multiply), sums, node.constant(quantization_of(codes).scale, FLOAT32))
        return
    if b.dtype == FLOAT32:
        node.fidelity = None if is_exact(kernels, "fully_connected") else "inexact"
        node.finish(*float_product(node.inner, kernels, a, right))
        return
    node.uses("hybrid")
    scales = _weight_quantization(node, len(b.shape) - 1 - bool(node.option("adj_y"))).scales
    symmetric = not node.option("asymmetric_quantize_inputs")
    node.finish(*hybrid_product(node.inner, kernels, a, right, scales, symmetric=symmetric))


def _codes_behind(node: TfliteNode, b: Tensor) -> Tensor | None:
    """The input of a DEQUANTIZE that XNNPACK merges into the product, which then takes its scale last."""
    if not (node.rules.merges_nodes and (writer := node.writer(b)) and writer.kind == "DEQUANTIZE"):
        return None
    codes = node.tensor(writer.inputs[0])
    if codes.dtype != INT8 or codes.data is not None or not codes.quantization or not codes.quantization.per_tensor:
        return None
    readers = sum(other.inputs.count(b.name) for other in node.source.nodes) + (b.name in node.source.outputs)
    return codes if readers == 1 and codes.quantization.zero_point == 0 else None


def _swapped(node: TfliteNode, matrices: Tensor, swap: bool) -> Tensor:
    expect_rank(matrices, 2, 3, 4, 5)
    rank = len(matrices.shape)
    return node.inner(Transpose((*range(rank - 2), rank - 1, rank - 2)), matrices) if swap else matrices


def _weights(node: TfliteNode, rank: int) -> Array:
    tensor = node.input(1)
    expect_rank(tensor, rank)
    expect(tensor, (FLOAT32, *BYTE_TYPES) if node.data.dtype == FLOAT32 else (*BYTE_TYPES, INT16))
    if tensor.size == 0:
        raise InvalidValueError(f"{tensor.name!r}: expected weights, got shape {tensor.shape}")
    is_computed = tensor.data is None and node.kind == "FULLY_CONNECTED"
    return np.broadcast_to(np.zeros((), tensor.dtype), tensor.shape) if is_computed else node.array(1)


def _finish(node: TfliteNode, x: Tensor, filters: Filters) -> None:
    packed = node.packed(node.input(1))
    node.uses("few bits", packed and packed.bits < 8)
    if packed and packed.is_sparse:  # LiteRT has kernels of its own for some patterns, and refuses the others
        node.fidelity = "borrowed"
    if x.dtype != FLOAT32:
        node.finish(_quantized_layer(node, x, filters), x)
        return
    kernels, bias = node.rules.floats, _bias(node, filters, (FLOAT32,))
    if filters.weights.dtype == FLOAT32:
        node.fidelity = node.fidelity if is_exact(kernels, filters.kind) else "inexact"
        node.finish_plain(*float_product(node.inner, kernels, x, filters, bias))
        return
    node.uses("hybrid")
    if packed and packed.block_scales is not None:
        # XNNPACK's order depends on the CPU, and LiteRT has only the one optimized kernel.
        has_kernel = kernels == "optimized" and _has_4_bit_kernel(packed)
        node.fidelity = "inexact" if kernels == "xnnpack" else node.fidelity if has_kernel else "borrowed"
        node.finish_plain(*blockwise_product(node.inner, kernels, x, filters.weights, packed.block_scales, bias))
    else:
        _finish_hybrid(node, x, filters, bias)


def _has_4_bit_kernel(weights: PackedTensor | None) -> bool:
    """Whether LiteRT's optimized kernels give a hybrid layer to their one for 4-bit matrices."""
    if not weights or weights.data is None or weights.bits != 4 or weights.data.ndim != 2:
        return False
    return len(weights.data) >= 4 and weights.data.shape[1] in range(32, 2**31, 2)


def _finish_hybrid(node: TfliteNode, x: Tensor, filters: Filters, bias: Array | None) -> None:
    kernels, kind = node.rules.floats, filters.kind
    scales = (quantization := _weight_quantization(node, 3 if kind == "depthwise" else 0)).scales
    if quantization.zero_points.any():  # no hybrid kernel has a place for them
        node.fidelity = "borrowed"
    # The first hybrid files call their signed weights uint8.
    filters = filters._replace(weights=filters.weights.view(INT8))
    if kernels == "optimized" and _has_4_bit_kernel(node.packed(node.input(1))):
        symmetric, node.fidelity = True, "inexact"  # it takes an offset out of the sums in floats
    elif kind == "fully_connected":
        symmetric = not node.option("asymmetric_quantize_inputs")
    else:
        symmetric = kind == "conv" and not np.ptp(scales)
    if kernels != "xnnpack":
        # LiteRT wants a scale for each filter of a group, and its vector loops mistake the sign of a weight of -128.
        lacks_scales = kind in ("grouped", "depthwise") and len(scales) < len(filters.weights)
        if lacks_scales or ((symmetric or kind == "fully_connected") and filters.weights.min() == -128):
            node.fidelity = "borrowed"
        if kind == "transposed":  # it scales every product on its own
            node.fidelity = node.fidelity or "inexact"
    node.finish_plain(*hybrid_product(node.inner, kernels, x, filters, scales, bias, symmetric))


def _bias(node: TfliteNode, filters: Filters, types: tuple[DType, ...]) -> Array | None:
    if (bias := node.optional(filters.bias_index)) is None:
        return None
    expect(bias, types)
    if bias.size != len(filters.weights):
        raise InvalidValueError(f"bias: expected shape ({len(filters.weights)},), got {bias.shape}")
    return node.array(filters.bias_index).reshape(-1)


def _bias_as_int64(node: TfliteNode, filters: Filters, bias: Array | None) -> Array | None:
    if bias is None or bias.dtype != INT32:
        return bias
    stored = node.source.tensors.get(node.input(filters.bias_index).name)
    if not isinstance(stored, Int32Vector) or node.profile.family != "tflite":
        node.fidelity = "borrowed"
        return bias
    node.builder.remarks.append(
        f"TFLite Micro reads the int32 bias {stored.name!r} as int64, and so reads past its end. qconv does the same, "
        "and the results are meaningless. Convert the model with 64-bit biases, or match a LiteRT profile."
    )
    return stored.as_int64


def _weight_quantization(node: TfliteNode, channel_axis: int) -> Quantization:
    """`channel_axis` is the output channel's axis in the file."""
    stored = node.input(1)
    if (found := stored.quantization) is None:
        raise InvalidValueError(f"{stored.name!r}: expected the weights to have a scale, got none")
    if not found.per_tensor and found.axis != channel_axis:
        raise InvalidValueError(f"{stored.name!r}: expected scales along axis {channel_axis}, got axis {found.axis}")
    return found


def _quantized_layer(node: TfliteNode, x: Tensor, layer: Filters) -> Conv:
    kind, weights, window, groups = layer
    channels, stored, filters = len(weights), node.input(1), _weight_quantization(node, 3 if kind == "depthwise" else 0)
    bias = _bias(node, layer, (INT16, INT32, INT64) if x.dtype == INT16 else (INT32,))
    zero_points = filters.zero_points
    if zero_points.any() and weights.dtype == INT8 and (kind != "fully_connected" or not filters.per_tensor):
        node.fidelity = "borrowed"  # TFLite's kernels refuse or ignore them, and Circle's format allows them
        if node.source.format == "tflite" and node.profile.family == "tflite":
            node.builder.remarks.append(f"Like the runtime, qconv ignores the zero points of int8 {stored.name!r}.")
            zero_points = np.zeros(1, INT64)
    elif weights.dtype != (UINT8 if x.dtype == UINT8 else INT8) or (x.dtype == UINT8 and not filters.per_tensor):
        node.fidelity = "borrowed"
    narrow = bias.dtype == INT32 if bias is not None else node.option("quantized_bias_type") == "int32"
    if bias is None and kind == "fully_connected" and node.option("quantized_bias_type") != "int64":
        narrow |= node.rules.unbiased_int16_sums == 32
    if weights.dtype == INT16:
        narrow = False
    elif x.dtype == INT16 and kind in ("transposed", "depthwise") and node.rules.int16_bias == "always-int64":
        bias, narrow = _bias_as_int64(node, layer, bias), False
    node.uses("int16 with int32 sums", x.dtype == INT16 and narrow)
    node.uses("per-channel", not filters.per_tensor)
    node.uses("few bits per channel", node.packed(stored) and not filters.per_tensor)
    node.uses("unequal dilations", len(set(window.dilations)) > 1)
    op = (TransposedConv if kind == "transposed" else Conv)(
        weights=weights,
        weight_zero_points=np.broadcast_to(zero_points, channels),
        bias=np.zeros(channels, INT64) if bias is None else bias.astype(INT64),
        input_zero_point=quantization_of(x).zero_point,
        window=window,
        groups=groups,
        channels_last=True,
        requantizer=None,
        wide=x.dtype == INT16 and not narrow,
    )
    node.learn({"bias": "none" if bias is None else bias.dtype.name})
    node.learn_layer(op, x, filters.scales * np.float64(quantization_of(x).scale / quantization_of(node.y).scale), kind)
    return quantized_conv(
        node.profile,
        op,
        input_dtype=x.dtype,
        input_scale=quantization_of(x).scale,
        weight_scales=filters.scales,
        output=quantization_of(node.y),
        output_dtype=node.y.dtype,
        activation=node.activation,
        kind=kind,
    )
