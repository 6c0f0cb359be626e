"""A model as its file states it, before any profile gives it a meaning. Every reader produces this."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from qconv.arithmetic.profile import Family
from qconv.arithmetic.types import Array, DType
from qconv.errors import InvalidValueError
from qconv.graph.limits import Limits
from qconv.graph.tensor import Quantization

Format: TypeAlias = Literal["onnx", "tflite", "circle"]


@dataclass(frozen=True, eq=False)
class SourceTensor:
    name: str
    shape: tuple[int | str | None, ...] | None
    """A string or None stands for a size that the input decides; no shape at all, for any rank."""
    dtype: DType
    quantization: Quantization | None = None
    data: Array | None = None


@dataclass(frozen=True, eq=False)
class SourceNode:
    kind: str
    name: str
    inputs: tuple[str, ...]
    """An empty name stands for an optional input that is left out."""
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class SourceGraph:
    format: Format
    tensors: dict[str, SourceTensor]
    """Inputs, outputs and constants at least. Names are unique."""
    nodes: tuple[SourceNode, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    opset: int = 0

    @property
    def family(self) -> Family:
        return "onnx" if self.format == "onnx" else "tflite"

    def validate(self, limits: Limits) -> None:
        """Check what holds for every format: sizes, one writer for each tensor, and writers before readers."""
        limits.check("nodes", len(self.nodes), "number of nodes")
        for tensor in self.tensors.values():
            sizes = tuple(size if isinstance(size, int) else 1 for size in tensor.shape or ())
            limits.check_tensor(tensor.name, sizes, tensor.dtype.itemsize)
        for name in (*self.tensors, *(name for node in self.nodes for name in node.outputs)):
            if name.startswith("\0"):
                raise InvalidValueError(f"tensor {name!r}: expected a name that does not start with NUL")
        if len(set(self.inputs)) != len(self.inputs):
            raise InvalidValueError(f"expected distinct inputs, found {list(self.inputs)}")
        written = {name for name, tensor in self.tensors.items() if tensor.data is not None} | set(self.inputs)
        for index, node in enumerate(self.nodes):
            where = f"node {index} ({node.kind!r}, {node.name!r})"
            for name in filter(None, node.inputs):
                if name not in written:
                    raise InvalidValueError(
                        f"{where} reads tensor {name!r} before anything writes it: a cycle or a missing tensor"
                    )
            for name in filter(None, node.outputs):
                if name in written:
                    raise InvalidValueError(f"{where} writes tensor {name!r}, which already has a value")
                written.add(name)
        if not self.outputs:
            raise InvalidValueError("the model has no outputs")
        if missing := [name for name in self.outputs if name not in written]:
            raise InvalidValueError(f"nothing writes the outputs {missing}")

    @property
    def has_open_sizes(self) -> bool:
        """Whether an input has an axis of no fixed size, apart from the batch."""
        shapes = (self.tensors[name].shape for name in self.inputs)
        return any(shape is None or not all(isinstance(size, int) for size in shape[1:]) for shape in shapes)
