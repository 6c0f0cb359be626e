"""An upper estimate of the memory that the reference engine takes, for the limits."""

import math
from collections.abc import Collection, Sequence

from qconv.graph.lowered import Graph
from qconv.graph.ops.base import Op
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from qconv.graph.tensor import Shape, Tensor

_BYTES_PER_VALUE = 48  # NumPy holds several steps of a formula at once, each in 64 bits


def working_bytes(op: Op, inputs: Sequence[Tensor], shape: Shape) -> int:
    """What an operator takes while it runs, beside its inputs and its output."""
    if isinstance(op, Concat | Pad | Reshape | Slice | Transpose):
        return 0
    nbytes = _BYTES_PER_VALUE * max(math.prod(shape), *(x.size for x in inputs))
    if isinstance(op, Conv):
        seen = math.prod(shape) // op.output_channels * op.input_channels
        copies = 2 * op.window.taps if op.order or op.clipped_pairs else 2
        nbytes += 8 * seen * copies
    return nbytes


def peak_bytes(graph: Graph, wanted: Collection[str]) -> int:
    """The most that is in use at once when the nodes run in order. The results are copied at the end."""
    last_readers, kept, live, most = graph.last_readers(), set(wanted), 0, 0
    for node in graph.nodes:
        inputs, output = [graph.tensors[name] for name in node.inputs], graph.tensors[node.output]
        live += output.nbytes
        most = max(most, live + working_bytes(node.op, inputs, output.shape))
        done = {x.name for x in inputs if last_readers[x.name] is node and x.data is None}
        live -= sum(graph.tensors[name].nbytes for name in done - kept if name not in graph.inputs)
    return max(most, live + sum(graph.tensors[name].nbytes for name in kept))
