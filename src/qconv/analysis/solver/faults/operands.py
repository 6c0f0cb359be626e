"""Faults in reading an input or the weights, and in storing the output: addresses, signs, zero points and widths."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from qconv.analysis.causes import CauseKind
from qconv.analysis.solver.addressing import Slip, image_axes, slips
from qconv.analysis.solver.clues import Clues
from qconv.analysis.solver.faults.fault import A_NUMBER, PLAUSIBLE, RARE, USUAL, Fault
from qconv.analysis.solver.parts import Operand
from qconv.analysis.solver.replica import Replica
from qconv.analysis.solver.summing import Pooling, Products
from qconv.arithmetic.register import Register
from qconv.arithmetic.types import Array, type_range

_ALTERATIONS: dict[str, Callable[[Array], Array]] = {
    "without the lowest bit": lambda x: x & ~1,
    "without the lowest 2 bits": lambda x: x & ~3,
    "without the lowest 4 bits": lambda x: x & ~15,
    "with only the lowest 4 bits": lambda x: (x & 15 ^ 8) - 8,
    "with the sign bit cleared": lambda x: x & 127,
    "with the sign bit flipped": lambda x: x ^ 128,
    "as sign and magnitude": lambda x: np.where(x < 0, -(x & 127), x),
    "as absolute values": np.abs,
    "with negative values as 0": lambda x: np.maximum(x, 0),
    "with -128 as -127": lambda x: np.maximum(x, -127),
}


def operand_faults(clues: Clues) -> Iterator[Fault]:
    replica = clues.replica
    yield from _flattenings(replica.a)
    if replica.is_opaque:
        return
    for part, operand in _operands(replica).items():
        is_weights = part == "b" and isinstance(replica.summing, Products)
        subject = f"{operand.name} {'are' if is_weights else 'is'}"
        shape = operand.values.shape if replica.reach else replica.shape
        for slip in slips(operand.addressing, shape, operand.axes, "read", _sizes(replica)):
            kind, detail = _kind(slip), f"{subject} {slip.words}"
            if slip.is_reversal and "kernel" in slip.words:
                kind, detail = "flipped-kernel", f"the kernel is flipped: {detail}"
            yield Fault(kind, detail, _bits(slip) + (not is_weights), {f"{part}.addressing": slip.addressing})
        yield from _rotations(part, operand, subject)
        if operand.dtype.kind != "f":
            yield from _byte_orders(part, operand, subject)
            yield from _alterations(part, subject)
            yield from _types({part: operand}, subject)
            yield from _zero_points(clues, part, operand, is_weights)
    if isinstance(replica.summing, Pooling) and not replica.a.zero_point:
        # A pool's result has its input's type, so one wrong declaration changes both.
        usual = next(_types({"a": replica.a}, "the input and the output are"))
        low, high = type_range(usual.changes["a.dtype"])
        yield replace(usual, changes={**usual.changes, "finish.low": low, "finish.high": high})
    if replica.b and replica.a.dtype.kind != "f":
        both = "the input and the weights are" if replica.reach else "both inputs are"
        yield from _types(_operands(replica), both)
        if not replica.reach:
            yield from _both_zero_points(replica.a, replica.b)


def store_faults(clues: Clues) -> Iterator[Fault]:
    replica = clues.replica
    for slip in slips(replica.store, replica.shape, image_axes(len(replica.shape)), "stored", _sizes(replica)):
        yield Fault(_kind(slip), f"the values are {slip.words}", _bits(slip), {"store": slip.addressing})


def _operands(replica: Replica) -> dict[str, Operand]:
    return {"a": replica.a} | ({"b": replica.b} if replica.b else {})


def _sizes(replica: Replica) -> set[int]:
    return {*replica.shape, *replica.a.values.shape}


def _kind(slip: Slip) -> CauseKind:
    return "swapped-layout" if slip.is_reordering else "addressing"


def _bits(slip: Slip) -> float:
    return USUAL if slip.is_common else PLAUSIBLE + 1 if slip.is_reordering or slip.is_reversal else RARE


def _rotations(part: str, operand: Operand, subject: str) -> Iterator[Fault]:
    for (axis, size), (step, words) in product(enumerate(operand.values.shape), ((-1, "too far on"), (1, "too early"))):
        if size > 2:
            detail = f"{subject} read one {operand.axes[axis].name} {words}, wrapping around"
            yield Fault("addressing", detail, RARE + 2, {f"{part}.values": np.roll(operand.values, step, axis)})


def _flattenings(x: Operand) -> Iterator[Fault]:
    """A converter orders a fully connected layer's weights for its own layout."""
    for source, goal, words in ((-1, 1, "last axis first"), (1, -1, "first axis last")) if x.image else ():
        values = np.moveaxis(x.values.reshape(x.image or ()), source, goal).reshape(x.values.shape)
        detail = f"each sample of {list(x.image or ())} is flattened with its {words}, as between NHWC and NCHW"
        yield Fault("swapped-layout", detail, USUAL + 1, {"a.values": values})


def _byte_orders(part: str, operand: Operand, subject: str) -> Iterator[Fault]:
    order = operand.addressing.order
    stored = operand.values.transpose(order)
    for width in (2, 4, 8) if operand.dtype.itemsize == 1 else ():
        swapped = np.pad(stored.ravel(), (0, width))[np.arange(stored.size) ^ width - 1]
        values = swapped.reshape(stored.shape).transpose(np.argsort(order))
        detail = f"{subject} read with the bytes of each {8 * width}-bit word in reverse order"
        yield Fault("addressing", detail, PLAUSIBLE + (width != 4), {f"{part}.values": values})


def _alterations(part: str, subject: str) -> Iterator[Fault]:
    for words, altered in _ALTERATIONS.items():
        kind: CauseKind = "operand-width" if "bit" in words and "sign" not in words else "signedness"
        yield Fault(kind, f"{subject} read {words}", RARE, {f"{part}.altered": altered})


def _types(operands: dict[str, Operand], subject: str) -> Iterator[Fault]:
    others = {
        f"{part}.dtype": np.dtype(f"{'u' if x.dtype.kind == 'i' else 'i'}{x.dtype.itemsize}")
        for part, x in operands.items()
    }
    first, extra = next(iter(operands.values())), 2 * (len(operands) - 1)
    words = "unsigned" if first.dtype.kind == "i" else "signed"
    yield Fault("signedness", f"{subject} read as {words}, not as {first.dtype}", USUAL + extra, others)
    if any(np.any(x.zero_point) for x in operands.values()):
        for overflow, bits in (("wrap", USUAL + 1), ("saturate", PLAUSIBLE)):
            register = Register(8 * first.dtype.itemsize, overflow)  # type: ignore[arg-type]
            detail = f"{subject} kept in {register.bits} bits after the zero point is subtracted, and {overflow}s"
            yield Fault("operand-width", detail, bits + extra, {f"{part}.register": register for part in operands})


def wrong_zero_point(
    name: str, right: int | Array, wrong: int | Array, known: dict[int, str]
) -> tuple[CauseKind, str, float]:
    """`known` names the other numbers that the kernel has at hand."""
    stated = f"{name} {right}" if np.ndim(right) == 0 else name
    if np.all(wrong == -right):
        return "zero-point-sign", f"{stated} has the wrong sign", USUAL
    if np.all(wrong == 0):
        return "zero-point-missing", f"{stated} is left out", USUAL
    if np.all(wrong == 2 * right):
        return "zero-point", f"{stated} is applied twice", PLAUSIBLE
    if np.ndim(wrong) == 0 and int(wrong) in known:
        return "zero-point", f"{name} is {wrong}, which is {known[int(wrong)]}, not {right}", PLAUSIBLE - 1
    detail = f"{name} is {wrong}, not {right}" if np.ndim(right) == 0 else f"{name} is off by {np.max(wrong - right)}"
    return "zero-point", detail, PLAUSIBLE + (1 if np.all(np.isin(np.abs(wrong - right), (1, 128))) else A_NUMBER - 1)


def other_zero_points(replica: Replica) -> dict[int, str]:
    found = {replica.finish.zero_point: "that of the output"}
    found |= {int(x.zero_point): f"that of {x.name}" for x in _operands(replica).values() if np.ndim(x.zero_point) == 0}
    return found | {-number: f"{words} negated" for number, words in found.items() if -number not in found}


def _zero_points(clues: Clues, part: str, operand: Operand, is_weights: bool) -> Iterator[Fault]:
    replica, right, field = clues.replica, operand.zero_point, f"{part}.zero_point"
    if isinstance(replica.summing, Pooling) and replica.summing.function != "sum" and not replica.summing.output_scale:
        return  # its values are not centred, and a change would only be one of the output's zero point
    name = "the weight zero point" if is_weights else f"{operand.name} zero point".replace("t input", "t input's")
    name = name.replace("d input", "d input's")
    known = other_zero_points(replica)
    fitted = [right + round(amounts[0]) for amounts in clues.fits([clues.effect({field: right + 1})])]
    options = [-right, 0 * right, 2 * right, right + 128, right - 128, right + 1, right - 1, *known, *fitted]
    # The padding may hold the right zero point, which then no longer cancels.
    is_padded = not is_weights and replica.reach and any(replica.reach.window.before + replica.reach.window.after)
    for wrong in {np.asarray(each).tobytes(): each for each in options if np.any(each != right)}.values():
        if np.abs(wrong).max() < 2**17:
            kind, detail, bits = wrong_zero_point(name, right, wrong, known)
            yield Fault(kind, detail, bits + is_weights, {field: wrong})
            if is_padded and replica.window_reach.padding is None:
                yield Fault(kind, detail, bits + 1, {field: wrong, "reach.padding": right})
                if np.all(wrong == -right):
                    detail += ", and padding holds 0"
                    yield Fault(kind, detail, bits + USUAL + 1, {field: wrong, "reach.padding": 0})


def _both_zero_points(a: Operand, b: Operand) -> Iterator[Fault]:
    def both(first: int | Array, second: int | Array) -> dict[str, object]:
        return {"a.zero_point": first, "b.zero_point": second}

    if a.zero_point and b.zero_point:
        yield Fault(
            "zero-point-sign", "both inputs' zero points have the wrong sign", USUAL, both(-a.zero_point, -b.zero_point)
        )
        yield Fault("zero-point-missing", "both inputs' zero points are left out", USUAL, both(0, 0))
    if a.zero_point != b.zero_point:
        yield Fault("zero-point", "the inputs' zero points are swapped", USUAL + 1, both(b.zero_point, a.zero_point))
