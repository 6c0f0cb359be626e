"""What can be said of a difference for which no cause is established: where it is, and in which stage."""

from collections.abc import Iterator, Sequence

import numpy as np

from qconv.analysis.causes import CauseKind
from qconv.analysis.solver.clues import FEWEST_FOR_A_CHANNEL, Clues, falls
from qconv.analysis.solver.evidence import Account
from qconv.analysis.solver.regions import choosing_bits, regions_around
from qconv.analysis.solver.summing import Products
from qconv.arithmetic.types import Array

_NEAR_A_TIE = 0.05
_FEWEST_FOR_A_PATTERN, _FEWEST_FOR_AN_ORDER = 8, 100


def partial_finding(account: Account, leads: Sequence[Account], is_whole_layer: bool) -> tuple[CauseKind, str] | None:
    """None for noise. Unless the layer's own input is known, the stage cannot be told."""
    if is_whole_layer and (words := _near_ties(account)):
        return "near-tie", f"only the rounding differs: {words}"
    clauses = list(_where(account))
    if near := _nearly_right(account, leads):
        rest = _near_ties(near) or ", ".join(_where(near))
        found = " and ".join(fault.words for fault in near.faults)
        count = f"{near.misses:,} value{'s' * (near.misses > 1)}"
        clauses.append(f"all but {count} would follow if {found}" + f" (of the rest, {rest})" * bool(rest))
    elif is_whole_layer and account.misses >= _FEWEST_FOR_A_PATTERN:
        clauses += _stage(account, bool(clauses))
    return ("partial", "; ".join(clauses)) if clauses else None


def _near_ties(account: Account) -> str:
    if account.replica.is_opaque or not account.wrong.any():
        return ""
    seen, ours = (values[account.wrong] for values in (account.seen.values, account.result.output))
    exact = account.replica.exact(account.result.totals)[account.wrong]
    distance = np.abs(exact - (seen + ours) / 2).max()
    # A first rounding can make a tie of a value that is far from one. The device then has the nearer integer.
    if (
        (np.abs(seen - ours) > 1).any()
        or (np.abs(exact - seen) > 0.5 + _NEAR_A_TIE).any()
        or distance > 0.25 + _NEAR_A_TIE
    ):
        return ""
    place = f"lies within {distance:.2g} of a step from a tie" if distance else "is a tie"
    return f"each is one step off, and its exact value {place}"


def _where(account: Account) -> Iterator[str]:
    """Only what chance would not give."""
    wrong, held, shape = account.wrong, account.seen.held, account.replica.shape
    count, named = int(wrong.sum()), []
    for region in regions_around(wrong, shape, account.replica.store.order) if count > 1 else ():
        narrower = held & region.mask
        saved = choosing_bits(int(held.sum()), count) - choosing_bits(int(narrower.sum()), count)
        if saved > region.bits + 6 and 4 * narrower.sum() <= (3 if region.is_plain else 2) * held.sum():
            named.append(region.words)
            held = narrower
    if named:
        channels = wrong.any(axis=0)
        everywhere = "channel" not in "".join(named) and channels.size > 1 and channels.all()
        yield f"only {' of '.join(named)}{', in every channel' * bool(everywhere)}"
    if count < _FEWEST_FOR_A_PATTERN:
        return
    right = account.result.output
    least, most = int(right[wrong].min()), int(right[wrong].max())
    within = held & (right >= least) & (right <= most)
    if 2 * within.sum() < held.sum() and 2 * count > within.sum():
        yield f"only where the right value is {least}" + f" to {most}" * (least < most)
    numbers, counts = np.unique(seen := account.seen.values[wrong], return_counts=True)
    if counts.max() > 0.99 * count:
        is_constant = np.ptp(account.seen.values[account.seen.held]) == 0
        which = "value" if is_constant or count == account.seen.held.sum() else "wrong value"
        yield f"{'nearly ' * (len(counts) > 1)}every {which} is {numbers[counts.argmax()]}"
    elif np.ptp(errors := seen - right[wrong]) == 0:
        yield f"every wrong value is off by {errors[0]:+}"
    elif (flipped := np.bitwise_or.reduce((seen ^ right[wrong]) & (256**right.itemsize - 1))).bit_count() == 1:
        yield f"only bit {int(flipped).bit_length() - 1} is wrong"


def _nearly_right(account: Account, leads: Sequence[Account]) -> Account | None:
    """Faults that mend most values that are wrong, where chance would mend few, and that each do their share."""
    good = [
        lead
        for lead in leads
        if 0 < 2 * lead.misses <= account.misses
        and account.unexplained_bits - lead.unexplained_bits > 3 * lead.bits
        and _all_count(lead)
    ]
    return min(good, key=lambda lead: lead.misses * 2 ** (lead.bits / 8), default=None)


def _all_count(lead: Account) -> bool:
    """Each fault must mend far more than it spoils."""
    for fault in lead.faults:
        without = lead.without(fault)
        ends = np.isin(lead.seen.values, (lead.replica.finish.low, lead.replica.finish.high))
        mended, spoilt = (without.wrong & ~lead.wrong & ~ends).sum(), (lead.wrong & ~without.wrong).sum()
        if mended < max(10 * spoilt, 2 * fault.bits, (lead.wrong & ~ends).sum()):
            return False
    return True


def _stage(account: Account, has_pattern: bool) -> Iterator[str]:
    replica, everywhere = account.replica, account.evidence.everywhere
    clues = Clues(replica, everywhere, account.seen, account.result)
    subject = (
        "right result" if replica.is_opaque else "true sum" if replica.summing.terms(replica) > 1 else "true value"
    )
    if np.unique(account.seen.values[account.seen.held]).size < 3:
        return
    seen, right = (values[account.wrong].astype(float) for values in (account.seen.values, account.result.output))
    largest = np.abs(seen - right).max()
    # Small errors in a few values would leave their order as it is, whatever their cause.
    is_telling = largest > 2 or account.seen.held.sum() >= _FEWEST_FOR_AN_ORDER
    if is_telling and not falls(replica, account.result.totals, account.seen).any():
        stages = "what follows it" if replica.is_opaque else "the bias, the rescale or the clamp"
        yield f"the output rises with the {subject}, so that is right and the fault is in {stages}{_line(clues)}"
        return
    if largest <= 2:
        ties = ", and mostly near a tie, so precision is lost on the way" * _favours_ties(account)
        yield f"no value is off by more than {largest:.0f} ({np.mean(seen - right):+.2f} on average){ties}"
    elif 4 * account.misses < clues.unclamped.sum() and not has_pattern:
        if not _is_noise(account):
            errors = f"{(seen - right).min():+.0f} to {(seen - right).max():+.0f}"
            yield f"most values are right, and the others are off by {errors}, so only certain inputs set the fault off"
    elif isinstance(replica.summing, Products) and _is_linear(clues, replica.summing):
        yield "each channel is a weighted sum of the right inputs, so the fault is in the weights or their addresses"
    elif not has_pattern and not replica.is_opaque and not _is_noise(account):
        yield f"the output does not rise with the {subject}, so the fault is in how that is formed, or in an index"


def _favours_ties(account: Account) -> bool:
    exact = account.replica.exact(account.result.totals)[account.wrong]
    # Evenly spread, the distance from a tie has a mean of 0.25 and a deviation of 0.144.
    return bool(np.abs(exact % 1 - 0.5).mean() < 0.25 - 4 * 0.144 / np.sqrt(exact.size))


def _is_noise(account: Account) -> bool:
    """Whether the wrong values follow neither the right ones nor their neighbours, and favour no number."""
    values, wrong = account.seen.values, account.wrong
    both = wrong[1:] & wrong[:-1]
    if _is_related(values[wrong], account.result.output[wrong]) or _is_related(values[1:][both], values[:-1][both]):
        return False
    counts = np.bincount(values[wrong] & 255)
    return bool(counts.max() < max(8, counts.sum() / 16))


def _line(clues: Clues) -> str:
    """How each channel's slope and offset relate to the true ones."""
    own, free = clues.exact - clues.replica.finish.zero_point, clues.unclamped
    columns = [(own[free[:, at], at], clues.seen.values[free[:, at], at]) for at in range(own.shape[1])]
    if len(own) < FEWEST_FOR_A_CHANNEL:
        columns = [(own[free], clues.seen.values[free])]
    lines = np.array([np.polyfit(x, y, 1) for x, y in columns if len(x) > 3 and np.ptp(x) > 4])
    if not len(lines):
        return ""

    def span(numbers: Array, form: str) -> str:
        return " to ".join(dict.fromkeys(format(each, form) for each in np.quantile(numbers, (0.05, 0.95))))

    offsets = lines[:, 1] - clues.replica.finish.zero_point
    return f": its slope is {span(lines[:, 0], '.2f')} times the right one, and it is offset by {span(offsets, '+.1f')}"


def _is_linear(clues: Clues, summing: Products) -> bool:
    free = clues.unclamped & clues.wrong.any(axis=0)
    channel = int((free & clues.wrong).sum(axis=0).argmax())
    if 4 * (free & clues.wrong)[:, channel].sum() < free[:, channel].sum():
        return False  # the right weights would fit
    rows = np.flatnonzero(free[:, channel])[: 8 * summing.terms(clues.replica)]
    if len(rows) < 1.5 * summing.terms(clues.replica) + FEWEST_FOR_A_CHANNEL or summing.terms(clues.replica) > 1024:
        return False
    inputs = summing.inputs(clues.replica, clues.positions.other(rows))[:, :, summing.groups[channel]]
    design = np.column_stack([inputs.reshape(len(rows), -1), np.ones(len(rows))])
    seen = clues.seen.values[rows, channel]
    return bool(np.abs(design @ np.linalg.lstsq(design, seen)[0] - seen).max() < 1 < np.std(seen) / 2)


def _is_related(a: Array, b: Array) -> bool:
    return bool(
        a.size > _FEWEST_FOR_A_PATTERN
        and np.ptp(a)
        and np.ptp(b)
        and abs(np.corrcoef(a, b)[0, 1]) > max(5 / np.sqrt(a.size), 0.1)
    )
