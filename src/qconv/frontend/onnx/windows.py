"""The window that the attributes of a convolution or a pool describe."""

from collections.abc import Sequence
from dataclasses import replace

from qconv.errors import InvalidValueError
from qconv.frontend.conv import crop, same_padded
from qconv.frontend.onnx.node import OnnxNode
from qconv.graph.tensor import Shape, Tensor
from qconv.graph.window import Window


def _stated(node: OnnxNode, kernel: Sequence[int], image: Shape) -> tuple[Window, str]:
    if (stated := node.attribute_list("kernel_shape")) not in (None, list(kernel)):
        raise InvalidValueError(f"kernel_shape: expected the weights' {list(kernel)}, got {stated}")
    if not 1 <= len(kernel) <= 3:
        raise InvalidValueError(f"kernel: expected one to three spatial axes, got {list(kernel)}")
    auto_pad = node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = node.attribute_list("pads") if auto_pad == "NOTSET" else None
    window = Window.of(
        kernel, node.attribute_list("strides") or None, node.attribute_list("dilations") or None, pads or None
    )
    window.check_rank(image)
    return window, auto_pad


def sliding_window(node: OnnxNode, kernel: Sequence[int], image: Shape) -> Window:
    window, auto_pad = _stated(node, kernel, image)
    if not auto_pad.startswith("SAME"):
        return window
    if node.is_onnxruntime and "Pool" in node.kind:  # it pads a pool as if it were not dilated
        totals = Window.of(kernel, window.strides).same_padding(image)
        return window.padded_by(totals, extra_first=auto_pad == "SAME_LOWER")
    if node.is_onnxruntime and max(window.dilations) > 1:
        node.builder.lower_mark("borrowed")
    return same_padded(node.profile, window, image, auto_pad)


def cropped(node: OnnxNode, x: Tensor, window: Window, channels_last: bool) -> Tensor:
    op = crop(x.shape, window, channels_last)
    return node.inner(op, x, quantization=x.quantization) if op else x


def with_ceiling(window: Window, image: Shape) -> Window:
    """Padded at the end for a last, partial window, unless that one would start beyond the image."""
    after = []
    for size, span, stride, lead, trail in zip(
        image, window.spans, window.strides, window.before, window.after, strict=True
    ):
        last_start = -((span - lead - size - trail) // stride) * stride
        after.append(last_start + span - lead - size if 0 <= last_start < lead + size else trail)
    return replace(window, after=tuple(after))


def transposed_window(node: OnnxNode, kernel: Sequence[int], image: Shape) -> Window:
    window, auto_pad = _stated(node, kernel, image)
    extra = Window.of(
        kernel, pads=[0] * window.rank + (node.attribute_list("output_padding") or [0] * window.rank)
    ).after
    before, after = window.before, window.after
    wanted = (node.attribute_list("output_shape") or [])[-window.rank :]
    if not wanted and auto_pad.startswith("SAME"):
        wanted = [size * stride for size, stride in zip(image, window.strides, strict=True)]
        may_extend = node.rules.floats == "numpy"  # ONNX Runtime gives less than the standard's size
    else:
        may_extend = True
    if wanted:
        window.check_rank(tuple(wanted))
        full = Window.of(kernel, window.strides, window.dilations).transposed_size(image)
        totals = [size + more - goal for size, more, goal in zip(full, extra, wanted, strict=True)]
        before = tuple(max(total + (auto_pad != "SAME_UPPER"), 0) // 2 for total in totals)
        after = tuple((t if may_extend else max(t, 0)) - lead for t, lead in zip(totals, before, strict=True))
    return replace(window, before=before, after=tuple(pad - more for pad, more in zip(after, extra, strict=True)))
