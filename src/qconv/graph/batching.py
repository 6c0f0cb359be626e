"""Whether a graph treats the samples of a batch separately."""

import numpy as np

from qconv.graph.lowered import Graph


def is_batch_of(batch: Graph, single: Graph) -> bool:
    """Whether `batch` does nothing but what `single` does, for each index of its first axis."""
    count = batch.tensors[batch.inputs[0]].shape[:1]
    if batch.tensors.keys() != single.tensors.keys() or any(batch.tensors[n].data is not None for n in batch.outputs):
        return False
    for name, many in batch.tensors.items():
        one = single.tensors[name]
        if many.data is not None:
            if one.data is None or not np.array_equal(many.data, one.data):
                return False
        elif many.shape[:1] != count or one.shape != (1, *many.shape[1:]):
            return False
    return all(
        node.op.keeps_samples_apart(*(graph.tensors[name] for name in node.inputs))
        for graph in (batch, single)
        for node in graph.nodes
    ) and all(a.inputs == b.inputs for a, b in zip(batch.nodes, single.nodes, strict=True))
