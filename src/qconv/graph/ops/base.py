"""What every operator has in common."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self, TypeAlias

from qconv.arithmetic.types import DType
from qconv.errors import InvalidValueError
from qconv.graph.tensor import Shape, Tensor

Result: TypeAlias = tuple[Shape, DType]


class Op(ABC):
    """An operator with one output."""

    @abstractmethod
    def result(self, *inputs: Tensor) -> Result:
        """The output's shape and type. Raises unless the operator can run on these inputs: kernels rely on it."""

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        """Whether each index of the output's first axis depends only on that index of the computed inputs."""
        return False

    @property
    def settings(self) -> dict[str, Any]:
        """Everything that decides the result, by name, with the settings of the formulas inside."""
        inner = {name: value for op in self._inner().values() for name, value in op.settings.items()}
        return inner | vars(self)

    def changed(self, **changes: Any) -> Self:
        """A copy with other values for some of its `settings`."""
        fields = {name: value for name, value in changes.items() if name in vars(self)}
        for field, op in self._inner().items():
            fields[field] = op.changed(
                **{name: changes[name] for name in op.settings.keys() & changes.keys() - fields.keys()}
            )
        return replace(self, **fields)  # type: ignore[type-var]

    def _inner(self) -> dict[str, "Op"]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Op)}


def expect_axes(tensor: Tensor, *axes: int) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < len(tensor.shape) for axis in axes):
        raise InvalidValueError(f"{tensor.name!r}: expected distinct axes of shape {tensor.shape}, got {list(axes)}")


def split_layout(shape: Shape, rank: int, channels_last: bool) -> tuple[Shape, Shape, int]:
    """(batch axes, `rank` spatial axes, channels). Only a fully connected layer has other than one batch axis."""
    if len(shape) != rank + 2 and not (rank == 0 and channels_last and shape):
        raise InvalidValueError(f"input: expected rank {rank + 2}, got shape {shape}")
    if channels_last:
        return shape[: -1 - rank], shape[-1 - rank : -1], shape[-1]
    return shape[:1], shape[2:], shape[1]


def join_layout(batch: Shape, spatial: Shape, channels: int, channels_last: bool) -> Shape:
    return (*batch, *spatial, channels) if channels_last else (*batch, channels, *spatial)
