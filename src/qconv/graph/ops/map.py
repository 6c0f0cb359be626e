"""The one elementwise operator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from qconv.arithmetic.expr import Expr, Term, variable
from qconv.graph.ops.base import Op, Result
from qconv.graph.tensor import Tensor


@dataclass(frozen=True, eq=False, init=False)
class Map(Op):
    """`formula(*inputs, **settings)` for each element. The inputs broadcast."""

    formula: Callable[..., Term]
    """A function of its module, never a closure, so that a graph stays plain data."""
    keywords: dict[str, Any]

    def __init__(self, formula: Callable[..., Term], /, **settings: Any) -> None:
        object.__setattr__(self, "formula", formula)
        object.__setattr__(self, "keywords", settings)

    @property
    def settings(self) -> dict[str, Any]:
        return self.keywords

    def changed(self, **changes: Any) -> Self:
        return type(self)(self.formula, **self.keywords | changes)

    def of(self, *inputs: Expr) -> Expr:
        with np.errstate(all="ignore"):  # extreme settings overflow, as they do in the runtime
            return self.formula(*inputs, **self.settings)

    def expression(self, *inputs: Any) -> Expr:
        """For inputs with the shapes and types of these tensors or arrays."""
        signature, known = [(x.dtype, x.shape) for x in inputs], _LATEST.get(self)
        if not known or known[0] != signature:
            variables = (variable(n, x.dtype, x.shape, getattr(x, "name", "input")) for n, x in enumerate(inputs))
            known = _LATEST[self] = signature, self.of(*variables)
        return known[1]

    def result(self, *inputs: Tensor) -> Result:
        expression = self.expression(*inputs)
        return expression.shape, expression.dtype

    def is_uniform(self, *inputs: Any) -> bool:
        """Whether it gives a result for any values, and the same one at any position: a table can then stand for it."""
        return not any(
            part.primitive in ("broadcast", "require")
            or (part.primitive == "constant" and part.shape)
            or (part.primitive == "requantize" and part.detail.depends_on_channel)
            for part in self.expression(*inputs).parts()
        )

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        expression = self.expression(*inputs)
        shared = [x.shape for x in inputs if x.data is not None]
        shared += [part.shape for part in expression.parts() if part.primitive in ("constant", "broadcast")]
        rank, computed = len(expression.shape), [x.shape for x in inputs if x.data is None]
        return all(len(shape) == rank for shape in computed) and all(len(s) < rank or s[:1] == (1,) for s in shared)


_LATEST: WeakKeyDictionary[Map, tuple[object, Expr]] = WeakKeyDictionary()
"""Recording a long formula takes longer than running it on a small tensor, and each stage asks for it again."""
