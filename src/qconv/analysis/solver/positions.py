"""The output positions at which a replica is computed, and the work that this takes."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from qconv.analysis.solver.parts import Operand, Reach
from qconv.arithmetic.types import Array
from qconv.forking import cached_property
from qconv.graph.tensor import Shape

_T = TypeVar("_T")
_MOST_REMEMBERED = 6
_WORK_OF_A_CALL = 3000


@dataclass
class Work:
    """Counted in values that are rescaled, not in seconds, so that a search ends alike on every machine."""

    done: int = 0

    def add(self, values: float) -> None:
        self.done += _WORK_OF_A_CALL + int(values)


class Positions:
    """Some of a layer's output positions. It keeps the latest results for them, since one trial changes one part."""

    def __init__(self, shape: Shape, work: Work, chosen: Array | None = None) -> None:
        self.shape, self.work, self.is_all = shape, work, chosen is None
        self.chosen = np.arange(np.prod(shape[:-1], dtype=int)) if chosen is None else chosen
        self.indices = np.unravel_index(self.chosen, shape[:-1]) if shape[:-1] else ()
        self._results: OrderedDict[tuple[object, ...], Any] = OrderedDict()

    @cached_property
    def whole(self) -> "Positions":
        return self if self.is_all else self.other()

    def other(self, chosen: Array | None = None) -> "Positions":
        return Positions(self.shape, self.work, chosen)

    def remembered(self, compute: Callable[[], _T], *key: object) -> _T:
        if key not in self._results:
            self._results[key] = compute()
        self._results.move_to_end(key)
        if len(self._results) > _MOST_REMEMBERED:
            self._results.popitem(last=False)
        return self._results[key]

    def places(self, operand: Operand, spots: list[Array] | None = None) -> Array:
        """Of every channel of `operand` at these positions, or at the taps whose coordinates are `spots`."""
        batch = self.indices[: len(self.indices) - len(spots or ())]
        outer = operand.addressing.places(self.indices if spots is None else [*(at[:, None] for at in batch), *spots])
        channels = self.shape[-1] if spots is None else operand.shape[-1]
        outer = np.broadcast_to(outer, np.broadcast_shapes(outer.shape, (1,) if spots is None else (1, 1)))
        return outer[..., None] + np.arange(channels) * operand.addressing.steps[-1]

    def under_window(self, x: Operand, reach: Reach) -> tuple[Array, Array]:
        """The raw values as [position, tap, channel], and which taps count as [position, tap, 1]."""

        def gather() -> tuple[Array, Array]:
            place = self.indices[len(self.indices) - reach.window.rank :]
            spots, inside = reach.taps(place, x.values.shape[1:-1])
            raw, inside = x.at(self.places(x, spots)), inside[..., None]
            self.work.add(raw.size / 4)
            if isinstance(reach.padding, int):
                return np.where(inside, raw, np.int32(reach.padding)), np.ones_like(inside)
            return raw, inside

        return self.remembered(gather, "window", x, reach)
