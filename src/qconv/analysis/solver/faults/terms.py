"""Faults in which terms make up a sum, and in how wide it is."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from qconv.analysis.solver.addressing import image_axes, weight_axes
from qconv.analysis.solver.clues import Clues
from qconv.analysis.solver.faults.fault import A_NUMBER, PLAUSIBLE, RARE, USUAL, Fault
from qconv.analysis.solver.regions import choice_words, listed
from qconv.analysis.solver.replica import Replica
from qconv.analysis.solver.summing import Pooling, Products
from qconv.arithmetic.register import Register
from qconv.arithmetic.types import Array
from qconv.graph.tensor import Shape

_MOST_EFFECTS = 160
_MOST_WRONG_WEIGHTS = 4
_COUNTED = {0: "the device leaves out {}", 2: "the sum counts {} twice", -1: "the sum subtracts {}"}


def term_faults(clues: Clues) -> Iterator[Fault]:
    replica, summing = clues.replica, clues.replica.summing
    if isinstance(summing, Pooling):
        yield from _ends((*replica.window_reach.window.kernel, 1))
    elif isinstance(summing, Products):
        yield from _ends(replica.second.shape[1:])
        yield from _groups(summing)
    if not replica.is_opaque and replica.sums(clues.positions).dtype.kind == "i":
        yield from _widths(clues)
    if replica.reach:
        yield from _overruns(replica)
        yield from _not_reset(replica)


def fitted_term_faults(clues: Clues) -> Iterator[Fault]:
    replica, summing = clues.replica, clues.replica.summing
    if not isinstance(summing, Products):
        return
    shape = replica.second.shape[1:]
    inputs, weights = summing.inputs(replica, clues.positions), summing.weights(replica, clues.positions)
    if summing.counts is None:
        yield from _fitted_counts(clues, summing, shape, inputs, weights)
    yield from _fitted_pairing(clues, summing, shape, inputs, weights)
    yield from _fitted_weights(clues, summing, shape, inputs)


def _counted(shape: Shape, counts: Array, bits: float) -> Fault:
    """`counts` is flat, or has the `shape` of one filter."""
    counts, clauses = np.broadcast_to(counts.reshape(shape) if counts.size == math.prod(shape) else counts, shape), []
    for count in np.unique(counts[counts != 1]):
        words, more = _terms_words(counts == count)
        clauses.append(_COUNTED.get(int(count), f"the sum counts {{}} {count:.0f} times").format(words))
        bits += more + 3 * bool(count)
    return Fault("terms", "; ".join(clauses), bits, {"summing.counts": counts.reshape(-1, shape[-1]).astype(float)})


def _terms_words(chosen: Array) -> tuple[str, float]:
    names = [axis.name for axis in weight_axes(chosen.ndim + 1)[1:]]
    others = [tuple(other for other in range(chosen.ndim) if other != axis) for axis in range(chosen.ndim)]
    slices = [(axis, chosen.all(axis=others[axis])) for axis in range(chosen.ndim)]
    slices = [(axis, whole) for axis, whole in slices if whole.any() and not whole.all()]
    covered = np.zeros_like(chosen)
    for axis, whole in slices:
        covered |= np.expand_dims(whole, others[axis])
    if chosen.all():
        return "all terms", 4
    if np.array_equal(covered, chosen):
        parts = [choice_words(np.asarray(whole), names[axis]) for axis, whole in slices]
        return " and ".join(words for words, _ in parts), max(bits for _, bits in parts) + len(parts) - 1
    if np.array_equal(chosen.all(axis=-1), chosen.any(axis=-1)):
        return choice_words(chosen[..., 0].ravel(), "tap")
    words, bits = choice_words(chosen.ravel(), "term")
    return words, bits + 1


def _ends(shape: Shape) -> Iterator[Fault]:
    """A loop over one axis, or over all at once, that starts late, stops early or skips."""
    indices, seen = np.indices(shape), set()
    loops = [(indices[axis], size) for axis, size in enumerate(shape)]
    loops += [(np.ravel_multi_index(tuple(indices[:-1]), shape[:-1]), math.prod(shape[:-1]))] if len(shape) > 2 else []
    loops += [(np.arange(math.prod(shape)).reshape(shape), math.prod(shape))]
    options = []
    for index, size in loops:
        ends = [size - 1, *(size // width * width for width in (2, 4, 8, 16, 32)), size // 2, size - 2, size - 4, 1]
        options += [index < end for end in ends] + [index > 0, index == size - 1, index % 2 == 0]
        options += [(index < size % 256), 1 + (index == size - 1), 1 + (index == 0)]
    spatial, sizes = indices[:-1], np.reshape(shape[:-1], (-1, *[1] * len(shape)))
    options += [
        (spatial < sizes - 1).all(axis=0),
        (spatial > 0).all(axis=0),
        (spatial < sizes.min(initial=9)).all(axis=0),
    ]
    for counts in (option.astype(np.int8) for option in options):
        if (counts != 1).any() and counts.tobytes() not in seen:
            seen.add(counts.tobytes())
            yield _counted(shape, counts, USUAL - 1)


def _overruns(replica: Replica) -> Iterator[Fault]:
    """A loop that runs once too often, as with <= for <."""
    window, summing = replica.window_reach.window, replica.summing
    shape = replica.second.shape if replica.b else (1, *window.kernel, 1)
    names, spatial = weight_axes(len(shape)), tuple(range(1, len(shape) - 1))
    is_dense = isinstance(summing, Products) and not summing.groups.any()
    for axes in filter(None, dict.fromkeys([*((axis,) for axis in spatial), spatial, (len(shape) - 1,) * is_dense])):
        extent = tuple(size + (axis in axes) for axis, size in enumerate(shape))
        # Naming the parts that have the filter's shape keeps this fault from being combined with theirs.
        changes: dict[str, object] = {"summing.counts": None}
        if axes[0] in spatial:
            after = tuple(
                pad + (axis in axes) * step
                for axis, pad, step in zip(spatial, window.after, window.dilations, strict=True)
            )
            changes["reach.window"] = replace(window, kernel=extent[1:-1], after=after)
        if replica.b:
            changes |= dict.fromkeys(("summing.tap_weights", "summing.weight_errors")) | {"b.extent": extent}
            changes |= {"a.extent": (*replica.a.shape[:-1], extent[-1])} if extent[-1] != shape[-1] else {}
        loops = " and the ".join(f"{names[axis].name}s" for axis in axes)
        yield Fault("terms", f"the loop over the {loops} runs once too often", PLAUSIBLE, changes)
    for width in (4, 8, 16, 32) if is_dense else ():
        if (depth := -(-shape[-1] // width) * width) > shape[-1] + 1:
            changes = dict.fromkeys(("summing.counts", "summing.tap_weights", "summing.weight_errors"))
            changes |= {"a.extent": (*replica.a.shape[:-1], depth), "b.extent": (*shape[:-1], depth)}
            detail = f"the loop over the input channels runs on to {depth}, as a whole number of vectors would"
            yield Fault("terms", detail, PLAUSIBLE + 1, changes)


def _not_reset(replica: Replica) -> Iterator[Fault]:
    names, last = [axis.name for axis in image_axes(len(replica.shape))], len(replica.shape) - 1
    subject = "the sum" if replica.summing.combine is np.add else "the extreme"
    loops = [tuple(range(first, end)) for end in (last + 1, last) for first in range(end - 1, -1, -1)]
    for axes in dict.fromkeys(tuple(axis for axis in loop if replica.shape[axis] > 1) for loop in loops):
        for joins in ("first", "last")[: 1 + bool(replica.accumulator.bias.any())] if axes else ():
            detail = f"{subject} is not reset from one {' or '.join(names[axis] for axis in axes)} to the next"
            changes = {"accumulator.carried": axes, "accumulator.bias_joins": joins}
            yield Fault("not-reset", detail, PLAUSIBLE - (axes == (last,)), changes)


def _groups(summing: Products) -> Iterator[Fault]:
    groups, channels = summing.groups.max() + 1, np.arange(len(summing.groups))
    if 1 < groups < len(channels):
        for wrong, words in ((channels % groups, f"c % {groups}"), (np.minimum(channels, groups - 1), "c")):
            detail = f"output channel c reads input group {words}, not c / {len(channels) // groups}"
            yield Fault("addressing", detail, PLAUSIBLE - 1, {"summing.groups": wrong})


def _whole_numbers(clues: Clues, effects: list[Array], right: Array) -> Array | None:
    """How often the device has each effect, in place of `right`, if all come out whole."""
    target = clues.exact - sum(amount * effect for amount, effect in zip(right.ravel(), effects, strict=True) if amount)
    spare = [clues.in_steps(clues.replica.accumulator.bias), np.ones(1)]
    if clues.unclamped.sum() < 2 * len(effects) or (amounts := clues.regression([*effects, *spare], target)) is None:
        return None
    amounts = np.where([effect[clues.unclamped].any() for effect in effects], amounts[:-2], np.nan)
    largest = np.sort(np.abs(np.nan_to_num(amounts)))[-max(int(right.sum()) // 2, 1) :]
    for unit in (1.0, float(np.median(largest)) or 1.0):  # the rescale may be wrong too
        scaled = np.where(np.isnan(amounts), right.ravel(), amounts / unit)
        whole = np.rint(scaled)
        if np.mean(np.abs(scaled - whole) < 0.25) > 0.9 and np.abs(whole).max() <= 4 and whole.any():
            return None if np.array_equal(whole, right.ravel()) else whole.reshape(right.shape)
    return None


def _fitted_counts(clues: Clues, summing: Products, shape: Shape, inputs: Array, weights: Array) -> Iterator[Fault]:
    def effect(taps: slice, channels: slice) -> Array:
        return clues.in_steps(summing.contracted(inputs[:, taps, :, channels], weights[:, taps, channels]))

    taps, depth = (list(map(slice, range(size), range(1, size + 1))) for size in weights.shape[1:])
    everything = [slice(None)]
    for rows, columns in ((taps, everything), (everything, depth), (taps, depth)):
        if 1 < len(rows) * len(columns) <= _MOST_EFFECTS and (
            rows is everything or columns is everything or min(weights.shape[1:]) > 1
        ):
            effects = [effect(*each) for each in product(rows, columns)]
            if (counts := _whole_numbers(clues, effects, np.ones((len(rows), len(columns))))) is not None:
                yield _counted(shape, np.broadcast_to(counts, weights.shape[1:]), USUAL + 1)


def _fitted_pairing(clues: Clues, summing: Products, shape: Shape, inputs: Array, weights: Array) -> Iterator[Fault]:
    """Which weights each tap meets, or each channel within a vector."""
    taps, depth = weights.shape[1:]
    if 1 < taps**2 <= _MOST_EFFECTS and summing.tap_weights is None:
        sums = (summing.contracted(inputs[:, [u]], weights[:, [t]]) for u, t in np.ndindex(taps, taps))
        if (matrix := _whole_numbers(clues, list(map(clues.in_steps, sums)), np.eye(taps))) is not None:
            yield from _pairing(matrix, "tap", "", "summing.tap_weights")
    for block in dict.fromkeys(min(width, depth) for width in (4, 8) if depth > 1 and summing.channel_weights is None):
        lanes = [slice(lane, depth // block * block, block) for lane in range(block)]
        sums = (summing.contracted(inputs[..., u], weights[..., t]) for u, t in product(lanes, repeat=2))
        if (matrix := _whole_numbers(clues, list(map(clues.in_steps, sums)), np.eye(block))) is not None:
            yield from _pairing(
                matrix, "input channel", f"of every {block}, " * (block < depth), "summing.channel_weights"
            )


def _pairing(matrix: Array, name: str, scope: str, field: str) -> Iterator[Fault]:
    if np.isin(matrix, (0, 1)).all() and (matrix - np.diag(np.diag(matrix))).any():
        rows, columns = np.nonzero(matrix)
        changed = np.isin(rows, np.flatnonzero((matrix != np.eye(len(matrix))).any(axis=1)))
        rows, columns = rows[changed], columns[changed]
        subject = f"{name}s {listed(rows, 9)} meet" if len(rows) > 1 else f"{name} {rows[0]} meets"
        detail = f"{scope}{subject} the weights of {listed(columns, 9)}"
        yield Fault("addressing", detail, PLAUSIBLE + len(rows) * np.log2(len(matrix)) / 2 + 1, {field: matrix})


def _fitted_weights(clues: Clues, summing: Products, shape: Shape, inputs: Array) -> Iterator[Fault]:
    """A few weights that have other values, one in each channel that is wrong."""
    channels = np.flatnonzero(clues.wrong.any(axis=0))
    if len(channels) > _MOST_WRONG_WEIGHTS or summing.weight_errors is not None or clues.replica.second.extent:
        return
    errors, clauses = np.zeros((len(summing.groups), math.prod(shape))), []
    left = (clues.seen.values - clues.exact) / clues.in_steps(np.ones(1))
    for channel in channels:
        free = clues.unclamped[:, channel]
        terms = inputs[free, :, summing.groups[channel]].reshape(-1, errors.shape[1])
        overlaps, norms = left[free, channel] @ terms, np.maximum((terms**2).sum(axis=0), 1)
        term = int(np.argmax(overlaps**2 / norms))
        errors[channel, term] = error = np.clip(np.nan_to_num(np.rint(overlaps[term] / norms[term])), -(2**16), 2**16)
        index = (int(channel), *map(int, np.unravel_index(term, shape)))
        right = int(clues.replica.second.values[index])
        clauses.append(f"the weight at {list(index)} is {right + error:.0f}, not {right}")
    bits = RARE + len(channels) * (np.log2(errors.size) + A_NUMBER)
    yield Fault(
        "weights", "; ".join(clauses), bits, {"summing.weight_errors": errors.reshape(len(errors), -1, shape[-1])}
    )


def _widths(clues: Clues) -> Iterator[Fault]:
    replica, sums = clues.replica, clues.replica.sums(clues.positions)
    bias, subject = replica.accumulator.bias, "the sum" if replica.summing.terms(replica) > 1 else "the product"
    needed = int(max(np.abs(sums).max(), np.abs(sums + bias).max(), 2**15)).bit_length() + 1
    for bits, overflow in product(range(8, min(needed, 31) + 1), ("wrap", "saturate")):
        register, detail = Register(bits, overflow), f"{subject} has {bits} bits, and {overflow}s"  # type: ignore[arg-type]
        cost = (USUAL if bits == 16 else PLAUSIBLE if bits % 4 == 0 else RARE) + (overflow == "saturate")
        yield Fault("sum-width", detail, cost, {"accumulator.register": register})
        if bias.any():
            changes = {"accumulator.register": register, "accumulator.bias_joins": "last"}
            yield Fault("sum-width", f"{detail} before the bias is added", cost + 1, changes)
    if isinstance(replica.summing, Products):
        width = 16 * replica.a.dtype.itemsize
        for start, words in ((bias, ", starting from the bias"), (0 * bias, "")):
            changes = {"summing.running_register": (Register(width, "saturate"), start)}
            yield Fault("sum-width", f"the sum has {width} bits, and saturates at each term{words}", PLAUSIBLE, changes)
        for overflow in ("wrap", "saturate"):
            changes = {"summing.product_register": Register(width // 2, overflow)}  # type: ignore[arg-type]
            yield Fault("operand-width", f"each product has {width // 2} bits, and {overflow}s", PLAUSIBLE, changes)
        terms, depth = replica.summing.terms(replica), replica.second.shape[-1]
        for run in dict.fromkeys((terms, depth if depth % 2 else terms)) if width == 16 else ():
            detail = "pairs of products clip at 16 bits, as in pmaddubsw"
            yield Fault("16-bit-clipping", detail, PLAUSIBLE - 1, {"summing.paired_run": run})
