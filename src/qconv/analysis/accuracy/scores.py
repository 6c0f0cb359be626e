"""Accuracy and the error of each output, which are taken over every input."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qconv.analysis.accuracy.grid import Grid
from qconv.analysis.accuracy.result import OutputError
from qconv.analysis.accuracy.tally import relative, squares
from qconv.analysis.accuracy.twin import Twin, aligned, real
from qconv.api.model import Model, session_of
from qconv.arithmetic.types import Array
from qconv.errors import InvalidValueError
from qconv.io.labels import check_label, is_scores
from qconv.io.samples import Sample

_TOP = 5


class _Gap(NamedTuple):
    error: float = 0
    signal: float = 0
    largest: float = 0
    agreeing: int = 0
    choices: int = 0

    def merged(self, other: "_Gap") -> "_Gap":
        total = _Gap._make(a + b for a, b in zip(self, other, strict=True))
        return total._replace(largest=max(self.largest, other.largest))


class Outcome(NamedTuple):
    class_count: int | None
    top: list[list[int]]
    """The best classes of the quantized model, and then of the float one."""
    gaps: list[_Gap]


@dataclass(frozen=True)
class Contest:
    model: Model
    grids: Mapping[str, Grid]
    twin: Twin | None = None

    def outcome(self, sample: Sample) -> Outcome:
        for name, x in sample.arrays.items():
            if not np.isfinite(x).all():
                raise InvalidValueError(f"input {name!r} holds NaN or infinity")
        results = zip(self.model.outputs, self.model.run(sample.arrays), strict=True)
        ours = {info.name: real(y, self.grids.get(info.name)) for info, y in results}
        sides, gaps = {name: [y] for name, y in ours.items()}, []
        steps = session_of(self.model).fit(sample.arrays).samples if self.model.stateful else None
        if twin := self.twin:
            theirs, channels_last = twin.run(sample.arrays), session_of(twin.model).edges.family == "tflite"
            for name, float_name, order in twin.outputs:
                y, z = aligned(ours[name], theirs[float_name], order)
                if np.isnan(z).any():
                    raise InvalidValueError(f"the float model gives NaN in {float_name!r}")
                sides[name] = [y, z]
                gaps.append(_gap(y, z, steps, channels_last))
        last = ([y.reshape(steps, -1)[-1] if steps else y for y in side] for side in sides.values())
        scores = next((side for side in last if side[0].dtype.kind != "b" and is_scores(side[0])), [])
        top = [np.argsort(-y.ravel().astype(np.float64), kind="stable")[:_TOP].tolist() for y in scores]
        return Outcome(scores[0].size if scores else None, top, gaps)


@np.errstate(invalid="ignore")
def _gap(y: Array, z: Array, steps: int | None, channels_last: bool) -> _Gap:
    difference = np.subtract(y, z, dtype=np.float64)
    if z.dtype.kind != "f":
        same = y == z
    elif is_scores(z.reshape(steps, -1)[0] if steps else z):
        same = y.reshape(steps or 1, -1).argmax(axis=1) == z.reshape(steps or 1, -1).argmax(axis=1)
    elif z.ndim == 4 and z.shape[axis := 3 if channels_last else 1] > 1:
        same = y.argmax(axis) == z.argmax(axis)
    else:
        same = np.zeros(0, bool)
    largest = float(np.nanmax(np.abs(difference), initial=0))
    return _Gap(squares(difference), squares(z), largest, int(same.sum()), same.size)


class Scoreboard:
    def __init__(self, twin: Twin | None) -> None:
        self._links = twin.outputs if twin else ()
        self._gaps = [_Gap()] * len(self._links)
        self._right: dict[tuple[int, int], int] = {}
        self.inputs = self.labelled = 0

    def add(self, name: str, outcome: Outcome, label: int | None) -> None:
        self.inputs += 1
        self._gaps = [a.merged(b) for a, b in zip(self._gaps, outcome.gaps, strict=True)]
        if label is not None:
            check_label(label, name, outcome.class_count)
            self.labelled += 1
            for side, classes in enumerate(outcome.top):
                for top in (1, _TOP):
                    self._right[side, top] = self._right.get((side, top), 0) + (label in classes[:top])

    def shares_right(self) -> list[float | None]:
        """Top-1 and top-5 of the quantized model, and then of the float one."""
        counts = (self._right.get((side, top)) for side in (0, 1) for top in (1, _TOP))
        return [None if count is None else count / self.labelled for count in counts]

    def outputs(self) -> tuple[OutputError, ...]:
        return tuple(
            OutputError(
                link.name,
                link.float_name,
                relative(gap.error, gap.signal),
                gap.largest,
                gap.agreeing / gap.choices if gap.choices else None,
            )
            for link, gap in zip(self._links, self._gaps, strict=True)
        )
