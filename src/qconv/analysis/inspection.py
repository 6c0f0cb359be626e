"""What a model is made of, how it will run, and where its arithmetic can go wrong."""

from dataclasses import dataclass

import numpy as np

from qconv.analysis.inspection_hazards import clipping_pairs, wrapping_channels
from qconv.api.feeds import Feeds, Inputs, fit
from qconv.api.model import Model, TensorInfo, session_of
from qconv.arithmetic.profile import Fidelity
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rounding import Array, DType, type_range
from qconv.errors import InvalidValueError, QConvError
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.conv import Conv
from qconv.graph.tensor import Shape

_ASSUMED_SIZE = 224


@dataclass(frozen=True)
class Hazard:
    kind: str
    """ "int32-wrap" counts channels; "avx2-clip" counts pairs of weights."""
    count: int
    total: int


@dataclass(frozen=True)
class LayerReport:
    """One node of the lowered graph. Nodes that the file has no tensor for share the next one's index and tensor."""

    index: int
    tensor: str
    operator: str
    shape: Shape
    dtype: DType
    macs: int
    rule: str | None
    multiplier_range: tuple[float, float] | None
    kernel: str
    native: bool
    fidelity: Fidelity
    hazards: tuple[Hazard, ...]


@dataclass(frozen=True)
class Inspection:
    format: str
    profile: str
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    isa: str
    macs: int
    arena_bytes: int
    constant_bytes: int
    stretches: int
    remarks: tuple[str, ...]
    layers: tuple[LayerReport, ...]


def inspect_model(model: Model, x: Inputs | None = None) -> Inspection:
    """`x` settles the sizes that the file leaves open."""
    session = session_of(model)
    feeds, assumptions = one_sample(model, x)
    graph, summary = session.graph(feeds), session.executable(feeds, session.engine).summary()
    steps = {name: step for step in summary.steps for name in step.nodes}
    traced, layers = graph.traced, []
    for index, node in zip(positions(graph), graph.nodes, strict=True):
        op, output, step = node.op, graph.tensors[node.output], steps.get(node.output)
        rescale: Requantizer | None = getattr(op, "requantizer", None)
        reals = rescale.real_multipliers if rescale else None
        layers.append(
            LayerReport(
                index=index,
                tensor=traced[index],
                operator=node.kind,
                shape=output.shape,
                dtype=output.dtype,
                macs=op.macs(graph.tensors[node.inputs[0]].shape) if isinstance(op, Conv) else 0,
                rule=rescale.rule.describe() if rescale else None,
                multiplier_range=None if reals is None else (float(reals.min()), float(reals.max())),
                kernel=step.kernel if step else "none",
                native=step.native if step else session.engine == "native",
                fidelity=node.fidelity,
                hazards=_hazards(graph, node),
            )
        )
    return Inspection(
        format=session.source.format,
        profile=model.profile.name,
        inputs=model.inputs,
        outputs=model.outputs,
        isa=summary.isa,
        macs=sum(layer.macs for layer in layers),
        arena_bytes=summary.arena_bytes,
        constant_bytes=summary.constant_bytes,
        stretches=summary.stretches,
        remarks=assumptions + graph.remarks,
        layers=tuple(layers),
    )


def positions(graph: Graph) -> list[int]:
    """For each node, the `#N` of its output or, if the file has no name for that, of the first tensor it leads to."""
    found = {name: position for position, name in enumerate(graph.traced)}
    for node in reversed(graph.nodes):
        found |= {name: found[node.output] for name in node.inputs if graph.tensors[name].internal}
    return [found[node.output] for node in graph.nodes]


def one_sample(model: Model, x: Inputs | None) -> tuple[Feeds, tuple[str, ...]]:
    """The first sample of `x`, or seeded noise; and a remark for each shape that had to be assumed."""
    session = session_of(model)
    if x is not None:
        feeds = fit(session.source, x)
        if feeds.samples == 0:
            raise InvalidValueError("input: expected a sample, got an empty stack")
        return feeds.sample(0), ()
    for first_axis in (1, _ASSUMED_SIZE):  # an open first axis is usually a batch, but may be time
        feeds = Feeds(tuple(_noise(info, first_axis) for info in model.inputs))
        try:
            graph = session.graph(feeds)
        except QConvError:
            continue
        if graph.inputs == session.source.inputs:  # otherwise noise has stood in for weights, scales or shapes
            return feeds, tuple(
                f"Input {info.name!r} has open sizes, taken here as {list(shape)}. Give an input to choose others."
                for info, shape in zip(model.inputs, feeds.shapes, strict=True)
                if shape != info.shape
            )
    raise InvalidValueError("this model's shapes or weights depend on its input: give an input file as well")


def _noise(info: TensorInfo, first_axis: int) -> Array:
    shape = [
        size if isinstance(size, int) else _ASSUMED_SIZE if axis else first_axis
        for axis, size in enumerate(info.shape or ())
    ]
    rng = np.random.default_rng(0)
    if info.dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape, np.float32), info.dtype)
    if info.dtype.kind in "iu" and info.dtype.itemsize <= 2:
        return np.asarray(rng.integers(*type_range(info.dtype), shape, info.dtype, endpoint=True))
    return np.zeros(shape, info.dtype)


def _hazards(graph: Graph, node: Node) -> tuple[Hazard, ...]:
    op = node.op
    if not isinstance(op, Conv):
        return ()
    dtype, channels = graph.tensors[node.inputs[0]].dtype, op.output_channels
    found = (
        Hazard("int32-wrap", wrapping_channels(op, dtype, any_zero_point=len(node.inputs) > 1), channels),
        Hazard("avx2-clip", clipping_pairs(op, dtype), channels * (op.weights[0].size // 2)),
    )
    return tuple(hazard for hazard in found if hazard.count)
