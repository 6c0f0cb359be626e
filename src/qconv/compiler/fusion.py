"""Gathers a graph's nodes into clusters, each of which one kernel computes without storing what lies between."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from qconv.arithmetic.expr import Expr, constant, variable
from qconv.arithmetic.types import BYTE_TYPES
from qconv.codegen.isa import Isa
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.base import split_layout
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.indexing import Gather
from qconv.graph.ops.map import Map
from qconv.graph.ops.matmul import MatMul
from qconv.graph.ops.movement import Pad
from qconv.graph.ops.reduction import Reduce
from qconv.graph.tensor import Shape, Tensor

_MOST_PARTS = 400
_MOST_READS = 12
_CHEAP_PARTS = 4
_CHEAP_LOOKUP = 32


class Read(NamedTuple):
    """One input of a cluster's expression: a tensor, after these gathers."""

    tensor: Tensor
    gathers: tuple[Node, ...] = ()


@dataclass(frozen=True, eq=False)
class Cluster:
    """Maps fuse with each other, and with a gather before them, a reduction after them or a product before them."""

    output: str
    node: Node | None
    """The one node that is neither a map nor a gather."""
    expr: Expr | None
    reads: tuple[Read, ...]
    """The expression's inputs. Behind a product, the first is the product itself."""
    covers: tuple[str, ...]


@dataclass(eq=False)
class _Members:
    shape: Shape
    nodes: list[Node] = field(default_factory=list)
    """From the last to the first."""
    parts: int = 0
    reads: int = 0
    is_open: bool = True


def fuse(graph: Graph, wanted: Collection[str], isa: Isa) -> list[Cluster]:
    """In an order that can run, and without what nothing wanted depends on."""
    tensors, readers = graph.tensors, defaultdict[str, list[Node]](list)
    owners: dict[Node, _Members] = {}
    expressions: dict[Node, Expr] = {}
    for node in reversed(graph.nodes):
        if node.output not in wanted and not readers[node.output]:
            continue
        inputs, output = [tensors[name] for name in node.inputs], tensors[node.output]
        if isinstance(node.op, Map):
            expressions[node] = node.op.expression(*inputs).rewritten(_with_channels_spelled_out)
        parts = expressions[node].parts() if node in expressions else []
        # Where a table is slow, it is slower still with a tile's sums in the registers.
        solitary = isa.lookup_cost > _CHEAP_LOOKUP and any(
            p.primitive == "lookup" and p.dtype in BYTE_TYPES for p in parts
        )
        solitary |= not all(tensor.size for tensor in (*inputs, output))
        candidates = {owners[reader] for reader in readers[node.output]}
        members = candidates.pop() if len(candidates) == 1 and node.output not in wanted and not solitary else None
        if not members or not _joins(graph, node, len(parts), members, readers[node.output]):
            shape = inputs[0].shape if isinstance(node.op, Reduce) else output.shape
            members = _Members(shape, is_open=isinstance(node.op, Map | Gather | Reduce) and not solitary)
        members.nodes.append(node)
        members.parts += len(parts)
        members.reads += sum(tensor.size > 1 or tensor.data is None for tensor in inputs[1:] if node in expressions)
        owners[node] = members
        for name in node.inputs:
            readers[name].append(node)
    clusters: dict[str, Cluster] = {}
    places = {node.output: place for place, node in enumerate(graph.nodes)}
    private = {node.output for node in owners if len({owners[reader] for reader in readers[node.output]}) == 1}
    private.difference_update(wanted)
    for members in reversed(dict.fromkeys(owners.values())):
        cluster = _cluster(graph, members.nodes[::-1], expressions)
        earlier = [clusters[name] for name in dict.fromkeys(_inputs(cluster)) if name in private and name in clusters]
        for before in sorted(earlier, key=lambda other: -places[other.output]):
            if merged := _with_padding(before, cluster) or (members.is_open and _with_product(graph, before, cluster)):
                del clusters[before.output]
                cluster = merged
                break
        clusters[cluster.output] = cluster
    return list(clusters.values())


def _with_channels_spelled_out(part: Expr) -> Expr:
    """A rescale that differs by channel becomes plain arithmetic on constants, while its shape still says which."""
    if part.primitive == "requantize" and part.detail.depends_on_channel:
        return part.detail.stages(part.operands[0])["output"]
    return part


def _joins(graph: Graph, node: Node, parts: int, members: _Members, readers: list[Node]) -> bool:
    output = graph.tensors[node.output]
    gathers = [reader for reader in readers if isinstance(reader.op, Gather)]
    if not members.is_open:
        return False
    if isinstance(node.op, Map):
        fits = members.parts + parts <= _MOST_PARTS and members.reads + len(node.inputs) <= _MOST_READS
        return fits and not gathers and (output.shape == members.shape or (output.size == 1 and parts <= _CHEAP_PARTS))
    if not isinstance(node.op, Gather) or isinstance(members.nodes[0].op, Reduce):
        return False
    # Gathers along different axes only add to an element's place. A chain is kept to one direction, so axes differ.
    indices = [graph.tensors[each.inputs[1]] for each in (node, *gathers)]
    if gathers:
        chained = all(gather.inputs[0] == node.output and gather.op.axis > node.op.axis for gather in gathers)  # type: ignore[attr-defined]
        return (
            chained and len(gathers) == len(readers) and all(len(x.shape) == 1 and x.data is not None for x in indices)
        )
    return output.shape == members.shape and indices[0].data is not None


def _inputs(cluster: Cluster) -> list[str]:
    return [
        *(cluster.node.inputs if cluster.node and cluster.expr is None else ()),
        *(read.tensor.name for read in cluster.reads),
    ]


def _cluster(graph: Graph, nodes: list[Node], expressions: dict[Node, Expr]) -> Cluster:
    last, covers = nodes[-1], tuple(dict.fromkeys(node.name for node in nodes))
    if not isinstance(last.op, Map | Gather | Reduce):
        return Cluster(last.output, last, None, (), covers)
    inputs: dict[Read, Expr] = {}
    gathered: dict[str, Read] = {}
    computed: dict[str, Expr] = {}

    def input_for(read: Read, like: Tensor) -> Expr:
        if read.tensor.data is not None and read.tensor.size == 1 and not read.gathers:
            return constant(read.tensor.data)
        return inputs.setdefault(read, variable(len(inputs), like.dtype, like.shape))

    def value(name: str) -> Expr:
        return (
            computed[name]
            if name in computed
            else input_for(gathered.get(name, Read(graph.tensors[name])), graph.tensors[name])
        )

    def hoisted(part: Expr) -> Expr:
        if part.primitive != "constant" or part.detail.size == 1:
            return part
        return input_for(Read(tensor := Tensor("", part.shape, part.dtype, data=part.detail)), tensor)

    for node in nodes:
        if isinstance(node.op, Gather):
            source = gathered.get(node.inputs[0], Read(graph.tensors[node.inputs[0]]))
            gathered[node.output] = Read(source.tensor, (*source.gathers, node))
        elif isinstance(node.op, Map):
            computed[node.output] = expressions[node].applied_to([value(name) for name in node.inputs])
    reduces = isinstance(last.op, Reduce)
    expr = value(last.inputs[0] if reduces else last.output).rewritten(hoisted)
    return Cluster(last.output, last if reduces else None, expr, tuple(inputs), covers)


def _with_padding(before: Cluster, cluster: Cluster) -> Cluster | None:
    if not (
        before.node
        and isinstance(pad := before.node.op, Pad)
        and cluster.node
        and type(conv := cluster.node.op) is Conv
    ):
        return None
    if pad.value != conv.input_zero_point or len(cluster.node.inputs) > 1:
        return None
    sides = []
    for added, own in ((pad.before, conv.window.before), (pad.after, conv.window.after)):
        batch, spatial, channels = split_layout(added, conv.window.rank, conv.channels_last)
        if any(batch) or channels:
            return None
        sides.append(tuple(map(sum, zip(spatial, own, strict=True))))
    op = replace(conv, window=replace(conv.window, before=sides[0], after=sides[1]))
    return replace(
        cluster, node=replace(cluster.node, op=op, inputs=before.node.inputs), covers=before.covers + cluster.covers
    )


def _with_product(graph: Graph, before: Cluster, cluster: Cluster) -> Cluster | None:
    """The maps of `cluster` as the epilogue of a convolution or a matrix product."""
    if not before.node or not isinstance(before.node.op, Conv | MatMul) or before.expr is not None or cluster.node:
        return None
    assert cluster.expr is not None
    product, output = graph.tensors[before.output], graph.tensors[cluster.output]
    if product.shape != output.shape or not all(graph.tensors[name].size for name in before.node.inputs):
        return None
    # Bytes that are widened are better left narrow until they have been moved to where they are wanted.
    if product.dtype in BYTE_TYPES and output.dtype not in BYTE_TYPES:
        return None
    # A tile's spare lanes hold nothing that could be required of them.
    if any(read.gathers for read in cluster.reads) or any(part.primitive == "require" for part in cluster.expr.parts()):
        return None
    reads = sorted(cluster.reads, key=lambda read: read.tensor is not product)
    expr = cluster.expr.applied_to([variable(reads.index(read), read.tensor.dtype) for read in cluster.reads])
    return Cluster(cluster.output, before.node, expr, tuple(reads), before.covers + cluster.covers)
