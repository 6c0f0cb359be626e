"""Turns a draft into a source graph again, with the file's names, layouts and types for the tensors that remain."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qconv.arithmetic.types import INT8, INT64, UINT8
from qconv.frontend.onnx.optimizer.draft import OUTPUT, Draft, DraftNode, Layout
from qconv.frontend.onnx.optimizer.transposes import chained, inverse, order_of
from qconv.frontend.onnx.passes.graph import DEQUANTIZE, MICROSOFT, OTHER_SIGN, Annotated, is_hidden
from qconv.graph.source import SourceGraph, SourceTensor, writers_first

# Where the codes and the zero points of each operand stand among an integer operator's inputs, and the zero point of
# its output. The sign of the codes changes the rounding of the first ones, and whether pairs of products clip.
_SIGN_ROUNDS = {
    **dict.fromkeys((MICROSOFT + "QLinearAdd", MICROSOFT + "QLinearMul"), ({0: 2, 3: 5}, 7)),
    MICROSOFT + "QLinearAveragePool": ({0: 2}, 4),
}
_SIGN_CLIPS = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), ({0: 2, 3: 5}, 7)),
    MICROSOFT + "QGemm": ({0: 2, 3: 5}, 8),
    MICROSOFT + "MatMulIntegerToFloat": ({0: 4, 1: 5}, None),
}


def exported(draft: Draft, source: SourceGraph) -> SourceGraph:
    signed = (each for node in draft.ordered() for each in _in_file_types(draft, node))
    nodes = _named(draft, source, list(_InFileLayouts(draft).of(signed)))
    marks = dict.fromkeys(nodes) | _still_checked(draft, source, nodes)
    added = {n: SourceTensor(n, x.shape, x.dtype, data=x) for n, x in draft.stored.items()}
    wanted = {*source.outputs, *(name for node in marks for name in node.inputs)}
    annotated = (
        Annotated(
            node.kind,
            node.written.name,
            node.inputs,
            node.outputs,
            node.attributes,
            written=node.written,
            drafted_as=node.drafted_as or node.output,
            retired=marks[node],
        )
        for node in writers_first(sorted(marks, key=lambda node: node.place))
    )
    tensors = source.tensors | {name: x for name, x in added.items() if name in wanted}
    return replace(source, tensors=tensors, nodes=tuple(annotated))


def _in_file_types(draft: Draft, node: DraftNode) -> Iterator[DraftNode]:
    """Codes stay int8 everywhere but inside an operator whose result shows that the runtime has made them uint8."""
    node = replace(node, drafted_as=next(iter(node.outputs), ""))
    places = _SIGN_ROUNDS.get(node.kind) or (draft.profile.clips_pairs and _SIGN_CLIPS.get(node.kind))
    if not places or draft.unsigned.isdisjoint((*node.inputs, *node.outputs)):
        yield node
        return

    def flipped(x: str, y: str) -> DraftNode:
        layout = draft.held.get(x)
        return DraftNode(OTHER_SIGN, (x,), (y,), {}, node.written, node.place, layout, (0,), layout)

    def unsigned_zero_point(index: int) -> None:
        inputs[index] = draft.constant(np.asarray(draft.stored[inputs[index]].view(UINT8) ^ np.uint8(128)))

    inputs, output = list(node.inputs), node.output
    for codes, zero_point in places[0].items():
        if inputs[codes] in draft.unsigned:
            yield flipped(inputs[codes], held := draft.new_tensor(inputs[codes], UINT8))
            inputs[codes] = held
            unsigned_zero_point(zero_point)
    if output in draft.unsigned and places[1] is not None:
        unsigned_zero_point(places[1])
        yield replace(node, inputs=tuple(inputs), outputs=(held := draft.new_tensor(output, INT8),))
        yield flipped(held, output)
    else:
        yield replace(node, inputs=tuple(inputs))


class _InFileLayouts:
    """Every operator works in the file's layout again, and the transpositions go where that needs them."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._views: dict[str, tuple[str, Layout | None]] = {}
        """For what the runtime's transpositions write: a tensor, and the transposition of it that they give."""
        self._made: dict[tuple[str, Layout], str] = {}

    def of(self, nodes: Iterator[DraftNode]) -> Iterator[DraftNode]:
        held = self._draft.held
        for node in nodes:
            if order := order_of(node):
                x, layout = self._view(node.inputs[0])
                if len(layout or order) == len(order) and (held or self._views):
                    self._views[node.output] = x, (layout := chained(layout, order))
                    if not is_hidden(node.output):
                        yield from self._named_view(node, x, _without(layout, held.get(node.output)))
                    continue
            inputs = []
            for index, name in enumerate(node.inputs):
                x, layout = self._view(name)
                if order := _without(layout, node.layout if index in node.transposed else None):
                    if (x, order) not in self._made:
                        self._made[x, order] = self._draft.new_tensor(x)
                        yield _transposition(node, x, order, self._made[x, order])
                    x = self._made[x, order]
                inputs.append(x)
            yield from self._with_outputs(replace(node, inputs=tuple(inputs)))

    def _view(self, name: str) -> tuple[str, Layout | None]:
        return self._views.get(name) or (name, self._draft.held.get(name))

    def _named_view(self, node: DraftNode, x: str, order: Layout | None) -> Iterator[DraftNode]:
        if order:
            self._made.setdefault((x, order), node.output)
            yield _transposition(node, x, order, node.output)

    def _with_outputs(self, node: DraftNode) -> Iterator[DraftNode]:
        """A fused group writes the tensor of its quantization, which may have had another layout."""
        order = _without(node.result_layout, self._draft.held.get(node.output)) if node.outputs else None
        if order:
            yield replace(node, outputs=(own := self._draft.new_tensor(node.output),))
            yield _transposition(node, own, order, node.output)
        else:
            yield node


def _without(layout: Layout | None, last: Layout | None) -> Layout | None:
    """What `last` must follow to give `layout`."""
    return chained(layout, last and inverse(last))


def _transposition(beside: DraftNode, x: str, order: Layout, output: str) -> DraftNode:
    return DraftNode("Transpose", (x,), (output,), {"perm": np.array(order, INT64)}, beside.written, beside.place)


def _named(draft: Draft, source: SourceGraph, nodes: list[DraftNode]) -> list[DraftNode]:
    """With equal dequantizations joined again, and the file's names on what stands for its tensors."""
    names: dict[str, str] = {}
    kept, firsts = [], dict[object, str]()
    for node in sorted(nodes, key=lambda node: node.kind in DEQUANTIZE and is_hidden(node.output)):
        if node.kind in DEQUANTIZE:
            key = node.inputs, draft.stands_for.get(node.output, node.output)
            if (first := firsts.setdefault(key, node.output)) != node.output:
                names[node.output] = first
                continue
        kept.append(node)
    written = {name for node in kept for name in node.outputs}
    renamed: dict[str, str] = {}
    for name, original in draft.stands_for.items():
        if name in written and not (original in written or original in draft.stored or is_hidden(original)):
            renamed[name] = original
            written.add(original)
    final = {old: renamed.get(new, new) for old, new in names.items()} | renamed
    kept = [_with_names(node, final) for node in kept]
    return _with_outputs_named(draft, source, kept)


def _with_names(node: DraftNode, names: dict[str, str]) -> DraftNode:
    if names.keys().isdisjoint((*node.inputs, *node.outputs)):
        return node
    inputs, outputs = (tuple(names.get(name, name) for name in side) for side in (node.inputs, node.outputs))
    return replace(node, inputs=inputs, outputs=outputs)


def _with_outputs_named(draft: Draft, source: SourceGraph, nodes: list[DraftNode]) -> list[DraftNode]:
    """An output's name goes to the tensor that the user now gets in its place."""
    ends = {node.written.name: node for node in nodes if node.kind == OUTPUT and node.inputs[0] != node.written.name}
    nodes = [node for node in nodes if node.kind != OUTPUT]
    if not ends:
        return nodes
    writers = {name: node for node in nodes for name in node.outputs}
    names = {name: draft.new_tensor(()) for name in ends if name in writers}
    copies = []
    for name, end in ends.items():
        if is_hidden(x := end.inputs[0]) and x in writers and x not in names:
            names[x] = name
        else:
            written = writers.get(x, end).written
            copies.append(DraftNode("Identity", (x,), (own := draft.new_tensor(()),), {}, written, end.place))
            names[own] = name
    return [_with_names(node, names) for node in nodes + copies]


def _still_checked(draft: Draft, source: SourceGraph, nodes: list[DraftNode]) -> dict[DraftNode, bool | None]:
    """The retired nodes whose inputs remain, and whose outputs nothing else has taken over."""
    known = {"", *source.inputs, *draft.stored, *source.defaults, *(name for node in nodes for name in node.outputs)}
    kept: dict[DraftNode, bool | None] = {}
    for node in sorted(draft.retired, key=lambda node: node.place):
        if known.issuperset(node.inputs) and known.isdisjoint(filter(None, node.outputs)):
            known.update(node.outputs)
            kept[node] = draft.retired[node]
    return kept
