"""TFLite_Detection_PostProcess, which ends SSD and EfficientDet: it decodes boxes and picks the best."""

from typing import NamedTuple

import numpy as np

from qconv.arithmetic import elementwise, functions
from qconv.arithmetic.expr import Term, cast, equal, expect, require, where
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, FLOAT64, UINT8, every_value
from qconv.errors import InvalidValueError
from qconv.frontend.compositions import ranking
from qconv.frontend.node import expect_rank
from qconv.frontend.tflite.detection_options import DetectionOptions
from qconv.frontend.tflite.node import TfliteNode, lowers, quantization_of
from qconv.frontend.tflite.ranking import expect_outputs, is_present
from qconv.graph.ops.base import Op
from qconv.graph.ops.indexing import Gather, Suppress
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from qconv.graph.ops.reduction import Reduce
from qconv.graph.quantized import dequantize
from qconv.graph.tensor import Tensor
from qconv.reference import run_op

_SCORE_VECTOR_WIDTH = 8  # of LiteRT's conversion of scores, whichever kernels run the rest of the model


class _Scores(NamedTuple):
    """Values of shape (anchors, classes) that rank as the scores do, and the formula that gives a score from one."""

    ranks: Tensor
    to_real: Map


class _Detections(NamedTuple):
    """For each detection its anchor, which may be ABSENT, and a row of classes with their scores."""

    anchors: Tensor
    classes: Tensor
    scores: Tensor


@lowers("CUSTOM TFLite_Detection_PostProcess", inputs=3)
def _post_process(node: TfliteNode) -> None:
    options, emit = DetectionOptions.read(node.option("custom_options", b"")), node.inner
    _check_tensors(node, options)
    boxes = _decoded_boxes(node, options)
    found = (_by_class if options.use_regular_nms else _by_best_class)(node, options, boxes, _scores(node, options))
    count, classes = found.classes.shape
    rows = options.max_detections * options.max_classes_per_detection
    slots = 1 if options.use_regular_nms else options.max_classes_per_detection
    anchors = emit(Reshape((count, 1, 1)), found.anchors)
    corners = emit(Gather(0), emit(Reshape(boxes.shape[1:]), boxes), emit(Reshape((count, 1)), found.anchors))
    parts = [emit(Map(elementwise.expand, shape=(count, classes, 4)), corners)]
    parts += [emit(Reshape((count, classes, 1)), part) for part in (found.classes, found.scores)]
    for output, part in enumerate(parts):
        part, width = emit(Map(ranking.unless_absent, filler=0), part, anchors), part.shape[2]
        part = emit(Reshape((count * slots, width)), _padded(node, part, 1, slots))
        _finish(node, output, Reshape((1, rows, 4) if output == 0 else (1, rows)), _padded(node, part, 0, rows))
    total = Reduce("sum", (0,), terms=Map(is_present), finish=Map(elementwise.convert, dtype=FLOAT32))
    _finish(node, 3, total, found.anchors)


def _check_tensors(node: TfliteNode, options: DetectionOptions) -> None:
    expect_outputs(node, 4)
    encodings, scores, anchors = map(node.input, range(3))
    for x in (encodings, scores):
        expect(x, (FLOAT32, UINT8))
        expect_rank(x, 3)
    expect(anchors, (encodings.dtype,))
    count, classes = encodings.shape[1], options.num_classes
    if encodings.shape[0] != 1 or not count or encodings.shape[2] < 4:
        raise InvalidValueError(f"{encodings.name!r}: expected shape (1, anchors, 4 or more), got {encodings.shape}")
    if scores.shape not in ((1, count, classes), (1, count, classes + 1)):
        raise InvalidValueError(
            f"{scores.name!r}: expected shape {(1, count, classes)} by option num_classes, or one more class for the "
            f"background, got {scores.shape}"
        )
    if anchors.shape[1:] != (4,) or anchors.shape[0] < count:
        raise InvalidValueError(f"{anchors.name!r}: expected shape {(count, 4)}, got {anchors.shape}")
    node.uses("several classes", options.max_classes_per_detection > 1 and not options.use_regular_nms)
    has_types = all(node.rules.runs(node.kind, x.dtype.name) for x in (encodings, scores))
    node.builder.lower_mark(node.fidelity if has_types else "borrowed")


def _padded(node: TfliteNode, x: Tensor, axis: int, size: int) -> Tensor:
    after = tuple((size - x.shape[axis]) * (each == axis) for each in range(len(x.shape)))
    return node.inner(Pad((0,) * len(after), after, 0), x) if any(after) else x


def _finish(node: TfliteNode, output: int, op: Op, x: Tensor) -> None:
    """Converters do not know this operator's shapes, so what the file declares is not checked."""
    node.builder.emit(op, [x], node.origin.outputs[output])


def _real(node: TfliteNode, x: Tensor, vector_width: int = 1) -> Tensor:
    if x.dtype == FLOAT32:
        return x
    op = Map(dequantize, quantization=quantization_of(x), vector_width=vector_width, fused=node.rules.fuses_floats)
    return node.inner(op, x)


def _centre(shift: Term, middle: Term, size: Term, *, scale: float) -> Term:
    return cast(cast(shift, FLOAT64) / scale * cast(size, FLOAT64) + cast(middle, FLOAT64), FLOAT32)


def _half_size(growth: Term, size: Term, *, scale: float) -> Term:
    size = require(size, ~(size < 0), "anchors: expected heights and widths of 0 or more, got {}")
    return cast(0.5 * functions.exp(cast(growth, FLOAT64) / scale) * cast(size, FLOAT64), FLOAT32)


def _decoded_boxes(node: TfliteNode, options: DetectionOptions) -> Tensor:
    """The corners of each anchor's box. The coordinates come first while they are worked out, to give long vectors."""
    emit, count = node.inner, node.x.shape[1]

    def coordinates(x: Tensor) -> list[Tensor]:
        rows = emit(Transpose((1, 0)), emit(Reshape(x.shape[-2:]), x))
        return [_real(node, emit(Slice((range(row, row + 1), range(count))), rows)) for row in range(4)]

    encodings, anchors = coordinates(node.x), coordinates(node.input(2))
    lows, highs = [], []
    for axis, scales in enumerate(((options.y_scale, options.h_scale), (options.x_scale, options.w_scale))):
        centre = emit(Map(_centre, scale=scales[0]), encodings[axis], anchors[axis], anchors[axis + 2])
        half = emit(Map(_half_size, scale=scales[1]), encodings[axis + 2], anchors[axis + 2])
        lows.append(emit(Map(elementwise.subtract), centre, half))
        highs.append(emit(Map(elementwise.add), centre, half))
    return emit(Reshape((1, count, 4)), emit(Transpose((1, 0)), emit(Concat(0), *lows, *highs)))


def _scores(node: TfliteNode, options: DetectionOptions) -> _Scores:
    """Bytes stand for the scores where they can, so that only the few that are needed become floats."""
    scores = node.input(1)
    writer = next((each for each in node.source.nodes if scores.name in each.outputs), None)
    codes = node.tensor(writer.inputs[0]) if writer and writer.kind == "DEQUANTIZE" else scores
    if to_real := _increasing_conversion(codes, node.rules.fuses_floats):
        node.builder.observed.append(scores.name)
    else:
        codes, to_real = _real(node, scores, _SCORE_VECTOR_WIDTH), Map(elementwise.copy)
    rows = node.inner(Reshape(scores.shape[1:]), codes)
    return _Scores(ranking.columns(node.inner, rows, range(scores.shape[2])[-options.num_classes :]), to_real)


def _increasing_conversion(codes: Tensor, fused: bool) -> Map | None:
    """From bytes to floats, if the runtimes' formulas for that agree and keep all bytes apart and in order."""
    if codes.dtype not in BYTE_TYPES or not codes.quantization or not codes.quantization.per_tensor:
        return None
    plain = Map(dequantize, quantization=codes.quantization, fused=fused)
    table, other = (
        run_op(op, every_value(codes.dtype)) for op in (plain, plain.changed(vector_width=_SCORE_VECTOR_WIDTH))
    )
    return plain if np.array_equal(table, other) and (np.diff(table) > 0).all() else None


def _suppression(options: DetectionOptions, count: int, anchors: int) -> Suppress:
    return Suppress(min(count, options.max_detections, anchors), options.nms_score_threshold, options.nms_iou_threshold)


def _without_nan(x: Term) -> Term:
    return where(equal(x, x), x, -np.inf) if x.dtype.kind == "f" else x


def _by_best_class(node: TfliteNode, options: DetectionOptions, boxes: Tensor, scores: _Scores) -> _Detections:
    """One suppression by each anchor's best score. The classes are then ranked for the kept anchors alone."""
    emit, (count, known) = node.inner, scores.ranks.shape
    best = emit(Reduce("max", (1,), False, terms=Map(_without_nan), finish=scores.to_real), scores.ranks)
    kept = emit(_suppression(options, count, count), boxes, emit(Reshape((1, 1, count)), best))
    rows = emit(Gather(0), scores.ranks, anchors := ranking.flat(emit, kept))
    classes = ranking.largest(emit, rows, min(options.max_classes_per_detection, known), "partial-sort")
    return _Detections(anchors, classes, emit(scores.to_real, ranking.picked(emit, rows, classes)))


def _by_class(node: TfliteNode, options: DetectionOptions, boxes: Tensor, scores: _Scores) -> _Detections:
    """A suppression for each class, and then the best of all that they keep."""
    emit, (count, known) = node.inner, scores.ranks.shape
    real = emit(scores.to_real, emit(Transpose((0, 2, 1)), emit(Reshape((1, count, known)), scores.ranks)))
    kept = emit(_suppression(options, options.detections_per_class, count), boxes, real)
    values = ranking.flat(emit, emit(Map(ranking.unless_absent, filler=np.nan), ranking.picked(emit, real, kept), kept))
    places = ranking.largest(emit, values, min(options.max_detections, kept.size))
    column = emit(Reshape((places.size, 1)), places)
    classes = emit(Map(elementwise.divide), column, np.array(kept.shape[2], np.int64))
    return _Detections(emit(Gather(0), ranking.flat(emit, kept), places), classes, emit(Gather(0), values, column))
