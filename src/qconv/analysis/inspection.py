"""What a model is made of, how it will run, and where its arithmetic can go wrong."""

from collections.abc import Iterator
from dataclasses import dataclass

from qconv.analysis.accuracy.activations import activations_of
from qconv.analysis.accuracy.findings import of_scales
from qconv.analysis.accuracy.result import Reason
from qconv.analysis.accuracy.scales import misfits
from qconv.analysis.inspection_hazards import (
    channels_beyond,
    clipping_pairs,
    overflowing_channels,
    refused_channels,
    wrapping_channels,
)
from qconv.analysis.stand_in import sample_or_noise
from qconv.api.feeds import Inputs
from qconv.api.model import Model, TensorInfo, session_of
from qconv.arithmetic.profile import Fidelity, Profile
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.types import DType
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.scan import Scan
from qconv.graph.source import SourceGraph
from qconv.graph.tensor import Shape


@dataclass(frozen=True)
class Hazard:
    kind: str
    """The kind "avx2-clip" counts pairs of weights, and the others count channels."""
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
    warnings: tuple[str, ...]
    """What the runtime's own kernel is known to get wrong in such a layer."""


@dataclass(frozen=True)
class BadRange:
    """A range that is wrong for any input, as the scales alone reveal."""

    index: int
    tensor: str
    reason: Reason
    detail: str
    advice: str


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
    state_bytes: int
    metadata: dict[str, str]
    bad_ranges: tuple[BadRange, ...]


def inspect_model(model: Model, x: Inputs | None = None) -> Inspection:
    """`x` settles the sizes that the file leaves open."""
    session = session_of(model)
    feeds, assumptions = sample_or_noise(model, x)
    graph, summary = session.graph(feeds), session.executable(feeds, session.engine).summary()
    steps = {name: step for step in summary.steps for name in step.nodes}
    traced, layers = graph.traced, []
    for index, node in zip(graph.positions(), graph.nodes, strict=True):
        op, output, step = node.op, graph.tensors[node.output], steps.get(node.output)
        rescale: Requantizer | None = op.settings.get("requantizer")
        reals = rescale.real_multipliers if rescale else None
        layers.append(
            LayerReport(
                index=index,
                tensor=traced[index],
                operator=node.kind,
                shape=output.shape,
                dtype=output.dtype,
                macs=macs_of(graph, node),
                rule=rescale.rule.describe() if rescale else None,
                multiplier_range=None if reals is None else (float(reals.min()), float(reals.max())),
                kernel="loop" if step and step.native and isinstance(op, Scan) else step.kernel if step else "none",
                native=step.native if step else session.engine == "native",
                fidelity=node.fidelity,
                hazards=_hazards(graph, node, model.profile),
                warnings=node.warnings,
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
        remarks=(*assumptions, *graph.remarks, *session.unseen_layers),
        layers=tuple(layers),
        state_bytes=sum(part.initial.nbytes for part in graph.state),
        metadata=model.metadata,
        bad_ranges=tuple(_bad_ranges(session.source, graph)),
    )


def _bad_ranges(source: SourceGraph, graph: Graph) -> Iterator[BadRange]:
    activations = activations_of(source, graph)
    for misfit in misfits(activations, graph):
        x = activations[misfit.tensor]
        yield BadRange(x.position, x.name, *of_scales(x, misfit))


def macs_of(graph: Graph, node: Node) -> int:
    if isinstance(op := node.op, Scan):
        return graph.tensors[node.output].shape[0] * sum(macs_of(op.body, inner) for inner in op.body.nodes)
    return op.macs(graph.tensors[node.inputs[0]].shape) if isinstance(op, Conv) else 0


def _hazards(graph: Graph, node: Node, profile: Profile) -> tuple[Hazard, ...]:
    op = node.op
    if not isinstance(op, Conv) or op.order:
        return ()
    dtype, channels = graph.tensors[node.inputs[0]].dtype, op.output_channels
    found = (
        Hazard("narrow-sum", channels_beyond(op, dtype, op.accumulator.bits) if op.accumulator else 0, channels),
        Hazard("int32-wrap", wrapping_channels(op, dtype, any_zero_point=len(node.inputs) > 1), channels),
        Hazard("float-overflow", overflowing_channels(op, dtype), channels),
        Hazard("multiplier-too-large", refused_channels(op, dtype, profile), channels),
        Hazard("avx2-clip", clipping_pairs(op, dtype), channels * (op.weights[0].size // 2)),
    )
    return tuple(hazard for hazard in found if hazard.count)
