"""Operators of the files that are several operators of a lowered graph. All formats share them.

A composition adds its inner nodes through `emit` and returns the last one, for its caller to name.
"""

from collections.abc import Callable
from typing import TypeAlias

from qconv.graph.ops.base import Op
from qconv.graph.tensor import Tensor

Emit: TypeAlias = Callable[..., Tensor]
"""Takes an operator and its inputs, of which any may be an array, and gives the output."""
Last: TypeAlias = tuple[Op, *tuple[Tensor, ...]]
