"""The graph that a session of the runtime would run. As there, it is made once for inputs of all sizes."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

from qconv.arithmetic.profile import Fidelity
from qconv.frontend.builder import Builder
from qconv.frontend.onnx.optimizer.draft import Draft
from qconv.frontend.onnx.optimizer.export import exported
from qconv.frontend.onnx.optimizer.inference import LoweringInference
from qconv.frontend.onnx.optimizer.pipeline import optimize
from qconv.frontend.onnx.optimizer.transposes import final_layouts
from qconv.frontend.onnx.tensors import Layouts
from qconv.graph.source import SourceGraph


class _Optimized(NamedTuple):
    draft: Draft
    graph: SourceGraph
    marks: dict[str, Fidelity]


_KEPT: WeakKeyDictionary[SourceGraph, dict[object, _Optimized]] = WeakKeyDictionary()
_INT8_REMARK = (
    "This is a QDQ model with int8 activations. The profile onnxruntime follows a session with the option "
    "session.qdqisint8allowed=1. With no options on x86, ONNX Runtime gives the bytes of onnxruntime-default."
)


def optimized(source: SourceGraph, builder: Builder) -> tuple[SourceGraph, Callable[[], Layouts]]:
    """Also a function for the runtime's layouts, which few models need."""
    inference, key = LoweringInference(source, builder), (builder.profile, builder.limits)
    if not (known := _KEPT.get(source, {}).get(key)):
        optimize(draft := Draft(source, builder.profile, inference))
        known = _Optimized(draft, exported(draft, source), inference.marks)
        del draft.inference  # it holds the source, which would then never be freed
        if source.has_open_sizes and not inference.depends_on_sizes:
            _KEPT.setdefault(source, {})[key] = known
    builder.marks |= known.marks
    if known.draft.needs_int8_option and builder.profile.family == "onnx":
        builder.remarks.append(_INT8_REMARK)
    return known.graph, cache(lambda: final_layouts(known.draft.copied(inference)))
