"""Where in a tensor something holds, in the shapes that loops leave: ends, borders, tails and every nth."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qconv.analysis.solver.addressing import image_axes
from qconv.arithmetic.types import Array
from qconv.graph.tensor import Shape

_VECTOR_WIDTHS = (64, 32, 16, 8, 4, 2)


@dataclass(frozen=True, eq=False)
class Region:
    mask: Array
    """As [position, channel]."""
    words: str
    bits: float
    """To single it out among the regions."""
    is_plain: bool = True
    """Whether a loop could have left it, as against a mere list of indices."""


def listed(numbers: Array, most: int = 6) -> str:
    words = [str(number) for number in numbers[:most]] + [f"{len(numbers) - most:,} more"] * (len(numbers) > most)
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]


def choice_words(chosen: Array, name: str) -> tuple[str, float]:
    """Some indices of an axis in words, and the bits that they take."""
    size, at = len(chosen), np.flatnonzero(chosen)
    count, spare = len(at), math.log2(size)
    if at[-1] - at[0] == count - 1 and (at[0] == 0 or at[-1] == size - 1):
        end = "last" if at[0] else "first"
        if count == 1:
            return f"the {end} {name}", 1
        width = next((width for width in _VECTOR_WIDTHS[::-1] if at[0] and size % width == count), None)
        tail = f", which are left over from groups of {width}" if width else ""
        return f"the {end} {count:,} {name}s{tail}", 2 if width or 2 * count == size else 1 + spare
    if count == 1:
        return f"{name} {at[0]}", spare
    if count == 2 and chosen[0] and chosen[-1]:
        return f"the first and the last {name}", 2
    if (period := _period(chosen)) == 2:
        return f"the {('even', 'odd')[at[0]]} {name}s", 3
    if period:
        first = at[at < period]
        return f"{name}{'s' * (len(first) > 1)} {listed(first)} of every {period}", 2 + min(
            period, len(first) * math.log2(period)
        )
    if at[-1] - at[0] == count - 1:
        return f"{name}s {at[0]} to {at[-1]}", 2 * spare
    return f"{name}s {listed(at)}", min(count * spare, size)


def _period(chosen: Array) -> int | None:
    periods = (period for period in (2, 3, 4, 8, 16) if 2 * period <= len(chosen))
    return next((period for period in periods if np.array_equal(chosen[period:], chosen[:-period])), None)


def _is_plain(chosen: Array) -> bool:
    return int(np.count_nonzero(np.diff(chosen))) <= 2 or _period(chosen) is not None


def _covers(found: Array) -> Iterator[Array]:
    """Sets of indices that hold those `found`, some of which a loop would give although a few happen to be right."""
    at, indices = np.flatnonzero(found), np.arange(len(found))
    tails = dict.fromkeys(len(found) // width * width for width in _VECTOR_WIDTHS)
    yield from (found, indices >= at[0], indices <= at[-1])
    yield from (indices >= tail for tail in tails if tail <= at[0])
    for period in (period for period in (2, 4) if 2 * period <= len(found)):
        yield np.tile([found[first::period].any() for first in range(period)], len(found) // period + 1)[: len(found)]


def _slices(shape: Shape, axis: int, chosen: Array) -> Region:
    words, bits = choice_words(chosen, image_axes(len(shape))[axis].name)
    mask = np.broadcast_to(chosen.reshape(-1, *[1] * (len(shape) - 1 - axis)), shape)
    return Region(mask.reshape(-1, shape[-1]), words, bits + 1, _is_plain(chosen))


def _views(mask: Array, shape: Shape, order: Shape) -> Iterator[tuple[int | None, Array]]:
    """As [index, everything else], for each axis and then for the places in memory."""
    for axis in (axis for axis, size in enumerate(shape) if size > 1):
        yield axis, np.moveaxis(mask.reshape(shape), axis, 0).reshape(shape[axis], -1)
    if sum(size > 1 for size in shape) > 1:
        yield None, mask.reshape(shape).transpose(order).reshape(-1, 1)


def _region(shape: Shape, order: Shape, axis: int | None, chosen: Array) -> Region:
    if axis is not None:
        return _slices(shape, axis, chosen)
    words, bits = choice_words(chosen, "value")
    mask = chosen.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
    return Region(mask.reshape(-1, shape[-1]), words, bits + 2, _is_plain(chosen))


def regions_around(wrong: Array, shape: Shape, order: Shape) -> list[Region]:
    """Regions that hold every wrong value, the one that describes them best first."""
    found: list[Region] = []
    for axis, view in _views(wrong, shape, order):
        covers = {cover.tobytes(): cover for cover in _covers(np.max(view, axis=1)) if not cover.all()}
        found += [_region(shape, order, axis, cover) for cover in covers.values()]
    if len(shape) > 3:
        found += _borders(shape)
    count = int(wrong.sum())
    found = [region for region in found if not region.mask.all() and not (wrong & ~region.mask).any()]
    return sorted(found, key=lambda region: region.bits + choosing_bits(int(region.mask.sum()), count))


def _borders(shape: Shape) -> Iterator[Region]:
    indices = list(zip(np.indices(shape, sparse=True), shape, strict=True))[1:-1]
    names = " and ".join(axis.name for axis in image_axes(len(shape))[1:-1])
    for before, after, words in (
        (0, 1, f"the last {names}"),
        (1, 0, f"the first {names}"),
        (1, 1, "the border"),
        (2, 2, "a border two values wide"),
    ):
        mask = np.zeros(shape, bool)
        for index, size in indices:
            mask |= (index < before) | (index >= size - after)
        yield Region(mask.reshape(-1, shape[-1]), words, 3)


def regions_within(allowed: Array, needed: Array, shape: Shape, order: Shape) -> Iterator[Region]:
    """Regions that lie wholly in `allowed`, and that take in some of what is `needed`."""
    for (axis, view), (_, needs) in zip(_views(allowed, shape, order), _views(needed, shape, order), strict=True):
        whole = np.min(view, axis=1)
        head, tail = np.logical_and.accumulate(whole), np.logical_and.accumulate(whole[::-1])[::-1]
        choices = [head, tail]
        if (wanted := whole & np.max(needs, axis=1)).any():
            choices += [cover for cover in _covers(wanted) if not (cover & ~whole).any()]
        distinct = {each.tobytes(): each for each in choices if (each & wanted).any() and not each.all()}
        yield from (_region(shape, order, axis, chosen) for chosen in distinct.values() if _is_plain(chosen))
    if len(shape) > 3:
        yield from (region for region in _borders(shape) if not (region.mask & ~allowed).any())


def choosing_bits(total: int, chosen: int) -> float:
    """To say which of `total` things are the `chosen` ones."""
    return (math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)) / math.log(2)
