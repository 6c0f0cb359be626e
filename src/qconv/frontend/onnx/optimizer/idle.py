"""Removes the nodes that need not run. That makes neighbours of others, which may then merge or fuse."""

from collections.abc import Hashable

import numpy as np

from qconv.arithmetic.types import INT64, Array, type_range
from qconv.frontend.onnx.optimizer.draft import OUTPUT, WIDE_TYPES, Draft, DraftNode
from qconv.frontend.onnx.passes.graph import DEQUANTIZE

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def drop_idle_nodes(draft: Draft) -> None:
    for node in draft.each("Identity", "Dropout", "Cast", "Expand", "Slice", *_NEUTRAL):
        if (kept := _unchanged_input(draft, node)) is None or any(map(draft.edges, filter(None, node.outputs[1:]))):
            continue
        x, computed = node.inputs[kept], [name for name in node.inputs if draft.writer(name)]
        if draft.is_output(node.output):
            if node.kind == "Identity" and computed and draft.only_reader(x) and draft.only_reader(node.output):
                draft.bypass(node)
        elif computed == [x] or len(node.inputs) == 1:
            draft.bypass(node, kept, traced=node.kind != "Identity")


def _unchanged_input(draft: Draft, node: DraftNode) -> int | None:
    """Which input the node hands on, if the runtime can tell that it does nothing else."""
    x = node.inputs[0]
    match node.kind:
        case "Identity" | "Dropout":
            return 0
        case "Cast":
            return 0 if isinstance(to := node.attributes.get("to"), np.dtype) and to == draft.dtype(x) else None
        case "Slice":
            starts, ends = draft.listed(node, 1, ""), draft.listed(node, 2, "")
            steps = draft.listed(node, 4, "") if node.input(4) else [1]
            whole = set(starts or ()) == {0} and set(ends or ()) == {type_range(INT64)[1]}
            return 0 if whole and set(steps or ()) == {1} else None
        case "Expand":
            sizes, rank = draft.listed(node, 1, ""), draft.rank(x)
            if not sizes or rank is None or rank < len(sizes):
                return None
            same = all(new in (1, old) for new, old in zip(sizes, draft.known_sizes(x)[-len(sizes) :], strict=True))
            return 0 if same else None
    for kept in (0, 1) if node.kind in ("Add", "Mul") else (0,):
        other = draft.stored.get(node.inputs[1 - kept])
        if other is not None and other.size == 1 and other.dtype in WIDE_TYPES and other == _NEUTRAL[node.kind]:
            x = node.inputs[kept]
            rank = draft.rank(x) if x and x not in draft.stored else None
            return kept if rank is not None and other.ndim <= rank else None
    return None


def merge_relu_into_clip(draft: Draft) -> None:
    for relu in draft.each("Relu"):
        if not (clip := draft.only_reader(relu.output, "Clip")) or clip.inputs[0] != relu.output or draft.opset < 11:
            continue
        low = draft.single(clip.input(1)) if clip.input(1) else np.zeros((), draft.dtype(relu.output))
        if low is not None:
            draft.bypass(relu)
            raised = draft.constant(np.asarray(np.maximum(low, np.zeros_like(low))))
            draft.change(clip, inputs=(clip.inputs[0], raised, *clip.inputs[2:]))


def merge_equal_nodes(draft: Draft) -> None:
    """Dequantizations stay apart."""
    firsts: dict[Hashable, DraftNode] = {}
    for node in draft.ordered():
        if node.kind in (*DEQUANTIZE, OUTPUT):
            continue
        attributes = frozenset((name, _content(value)) for name, value in node.attributes.items())
        key = node.kind, *map(draft.identity, node.inputs), attributes, *map(bool, node.outputs)
        first = firsts.setdefault(key, node)
        if first is not node and not any(map(draft.is_output, node.outputs)):
            for old, new in zip(node.outputs, first.outputs, strict=True):
                if old:
                    draft.redirect(old, new)
            draft.retire(node)


def _content(value: Array | Hashable) -> Hashable:
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value


def fold_constants(draft: Draft) -> None:
    for node in draft.ordered():
        names = [name for name in node.inputs if name]
        if node.kind == OUTPUT or node.layout or not draft.held.keys().isdisjoint((*names, *node.outputs)):
            continue
        if node.kind == "Shape" and names and (shape := draft.static_shape(names[0])) is not None:
            inputs = {names[0]: np.broadcast_to(False, shape)}
        elif all(name in draft.stored for name in names) and not _stays(draft, node):
            inputs = {name: draft.stored[name] for name in names}
        else:
            continue
        draft.stored |= draft.inference.fold(node, inputs)
        draft.remove(node)
        for writer in filter(None, map(draft.writer, names)):
            draft.retire_if_unread(writer)


def _stays(draft: Draft, node: DraftNode) -> bool:
    """A dequantization is folded only with a group of one input, so that weights stay integers."""
    if node.kind not in DEQUANTIZE:
        return False
    middle = draft.only_reader(node.output)
    return not (
        middle and len(middle.inputs) == len(middle.outputs) == 1 and draft.only_reader(middle.output, "QuantizeLinear")
    )
