"""The adjustable parts of a replica. Each field is something that a device can get wrong."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from qconv.analysis.solver.addressing import Addressing, Axis
from qconv.arithmetic.register import Register
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.types import INT32, INT64, Array, DType
from qconv.forking import cached_property
from qconv.graph.tensor import Shape
from qconv.graph.window import Window


@dataclass(frozen=True, eq=False)
class Operand:
    """An input or the weights, with channels last. Memory outside it holds 0."""

    name: str
    values: Array
    axes: tuple[Axis, ...]
    addressing: Addressing
    dtype: DType
    """What its bytes are read as."""
    zero_point: int | Array
    scale: float = 1.0
    register: Register | None = None
    """What holds a value less its zero point."""
    altered: Callable[[Array], Array] | None = None
    """What becomes of each value as it is read."""
    extent: Shape | None = None
    """How far the loops over it run, if not over its shape."""
    image: Shape | None = None
    """Its shape in memory before it was flattened."""

    @property
    def shape(self) -> Shape:
        return self.extent or self.values.shape

    @cached_property
    def _memory(self) -> Array:
        flat = np.ravel(self.values.transpose(self.addressing.order)).view(self.dtype)
        flat = self.altered(flat.astype(INT32)).astype(self.dtype) if self.altered else flat
        return np.concatenate([zero := np.zeros(1, self.dtype), flat, zero])

    def at(self, places: Array) -> Array:
        return self._memory.take(places + 1, mode="clip")

    def centred(self, raw: Array) -> Array:
        if raw.dtype.kind == "f":
            return raw
        values = raw.astype(INT32) - np.asarray(self.zero_point, INT32)
        return self.register.held(values) if self.register else values


@dataclass(frozen=True, eq=False)
class Reach:
    """Which inputs a window takes in."""

    window: Window
    first: Shape
    end: Shape
    """Along each spatial axis, what lies before `first` or from `end` on counts as padding."""
    is_transposed: bool = False
    padding: int | Literal["edge", "reflect", "wrap"] | None = None
    """What padding holds. None leaves it out."""
    at_padding: Literal["goes on", "ends the row", "ends the window", "keeps the weight"] = "goes on"

    def taps(self, place: tuple[Array, ...], size: Shape) -> tuple[list[Array], Array]:
        """For outputs at `place`, each tap's coordinates as [output, tap], and whether it is inside the image."""
        window, spots = self.window, []
        inside = np.ones((len(place[0]) if place else 1, window.taps), bool)
        for axis, tap in enumerate(np.indices(window.kernel).reshape(window.rank, window.taps)):
            offset, stride = tap * window.dilations[axis] - window.before[axis], window.strides[axis]
            if self.is_transposed:
                spot, between = np.divmod(place[axis][:, None] - offset, stride)
                inside &= between == 0
            else:
                spot = place[axis][:, None] * stride + offset
            if isinstance(self.padding, str):
                spot = np.pad(np.arange(size[axis]), size[axis], self.padding).take(spot + size[axis], mode="clip")
            inside &= (spot >= self.first[axis]) & (spot < self.end[axis])
            spots.append(spot)
        if self.at_padding == "keeps the weight":
            order = np.argsort(~inside, axis=1, kind="stable")
            *spots, inside = (np.take_along_axis(each, order, 1) for each in (*spots, inside))
        elif self.at_padding != "goes on":
            run = window.kernel[-1] if self.at_padding == "ends the row" else window.taps
            inside = np.logical_and.accumulate(inside.reshape(-1, run), axis=1).reshape(inside.shape)
        return spots, inside


@dataclass(frozen=True, eq=False)
class Accumulator:
    bias: Array
    register: Register | None = None
    bias_joins: Literal["first", "last", "after the rescale"] = "first"
    """Whether the bias passes through the register, and is carried."""
    carried: tuple[int, ...] = ()
    """The axes of the output along which the sum runs on without being reset."""
    bias_index: Array | None = None
    """As [position, channel], if a value does not take its own channel's."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """A rescale, as it departs from `requantizer`."""

    requantizer: Requantizer
    rule: Rescale | None = None
    gains: float | Array = 1.0
    """Factors of the real multipliers."""
    doublings: int | Array = 0
    """What is added to the shifts."""
    product_doublings: int = 0
    """The same for the shift that takes the product's high word, which comes before the first of two roundings."""
    index: Array | None = None
    """As [position, channel], if a value does not take its own channel's multiplier."""

    @classmethod
    def of(cls, rule: Rescale, multiplier: float = 1.0) -> Self:
        return cls(Requantizer.of(rule, multiplier, 0, INT64))

    @cached_property
    def actual(self) -> Requantizer:
        now = self.requantizer
        if self.rule or np.any(self.gains != 1):
            rule, real = self.rule or now.rule, now.real_multipliers * self.gains
            now = replace(Requantizer.of(rule, real, 0, now.dtype), real_bias=now.real_bias)
        if np.any(self.doublings):
            real, shifts = np.ldexp(now.real_multipliers, self.doublings), np.clip(now.shifts + self.doublings, -31, 30)
            now = replace(now, real_multipliers=real, shifts=shifts)
        if self.product_doublings:
            real, held = (np.ldexp(x, self.product_doublings) for x in (now.real_multipliers, 1.0 * now.multipliers))
            now = replace(now, real_multipliers=real, multipliers=held.astype(INT64))
        return now

    def at(self, positions: Array) -> "Scaling":
        """With the `index` applied."""
        if self.index is None:
            return self
        vectors = {name: getattr(self.actual, name) for name in ("real_multipliers", "multipliers", "shifts")}
        return Scaling(replace(self.actual, **{name: x[self.index[positions]] for name, x in vectors.items()}))

    def stages(self, sums: Array, zero_point: int = 0) -> dict[str, Array]:
        return replace(self.actual, zero_point=zero_point).stages(sums)

    def before_rounding(self, sums: Array, is_rounded_once: bool = False) -> Array:
        """In steps of the output. `is_rounded_once` takes it after the first of two roundings."""
        if is_rounded_once and "first rounding" in (stages := self.stages(sums)):
            return np.ldexp(stages["first rounding"].astype(np.float64), -self.actual.fixed_point()[2].astype(INT32))
        bias = np.prod(self.actual.real_bias or 0, axis=0, dtype=np.float64)
        return (sums + bias) * self.actual.held_multipliers


class Nudge(NamedTuple):
    """Any rounding: add `amount` and drop the fraction."""

    amount: float
    is_just_under: bool

    def rounded(self, values: Array) -> Array:
        return np.ceil(values + self.amount) - 1 if self.is_just_under else np.floor(values + self.amount)


class Nudges(NamedTuple):
    """A rounding that may differ on the two sides of `split`."""

    below: Nudge
    above: Nudge
    split: float
    is_second: bool
    """Whether the first of two roundings remains."""

    def rounded(self, values: Array) -> Array:
        return np.where(values < self.split, self.below.rounded(values), self.above.rounded(values))


@dataclass(frozen=True, eq=False)
class Finish:
    """From the rescale's result to the stored value, which wraps in `dtype` if the clamp lets it."""

    dtype: DType
    zero_point: int
    low: int
    high: int
    nudges: Nudges | None = None
    """In place of the last rounding."""
    before_clamp: Callable[[Array], Array] | None = None
    flips_sign_bit: bool = False
    constant: int | None = None
