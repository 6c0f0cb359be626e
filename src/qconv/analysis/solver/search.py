"""Finds the fewest and plainest faults with which a replica gives every value that the device gave."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from qconv.analysis.solver.clues import Clues, Seen, falls
from qconv.analysis.solver.evidence import Account, Evidence, error_bits
from qconv.analysis.solver.faults import fitted_suspects, suspects
from qconv.analysis.solver.faults.fault import PLAUSIBLE, RARE, USUAL, Fault
from qconv.analysis.solver.positions import Positions
from qconv.analysis.solver.regions import Region, regions_around
from qconv.arithmetic.types import Array

_SAMPLED_VALUES, _FEWEST_SAMPLED = 3072, 24
_FOLLOWED = {1: 4, 2: 2}
"""For each number of faults, how many accounts are taken further by each of the two measures."""
_MOST_REGIONS, _MOST_KEPT = 2, 6
_IN_A_REGION = 4.0
CLOSE = 2.0
"""Accounts whose bits differ by less are equally good."""
AGAINST_CHANCE = 5.0
"""By how many bits the evidence must outweigh a cause."""
_WORK_OF_SUSPECTS, _WORK_OF_FITS = 200_000, 400_000
_WORK_FOR_RIVALS = 12_000_000
"""Once faults without fitted numbers give every value, the search only looks for others that do."""


class _Lead(NamedTuple):
    account: Account
    left: float
    """The share of the error that it leaves."""
    disorder: float
    """The same, if any rescale and clamp are allowed."""


@dataclass
class Search:
    evidence: Evidence
    budget: int
    """The `Work` after which it gives up."""
    given: Sequence[Fault] = ()
    """Faults to try besides the `suspects`."""
    familiar: Collection[Hashable] = ()
    """The families of the faults that earlier layers had."""

    def __post_init__(self) -> None:
        self.solutions: list[Account] = []
        self.leads: list[Account] = []
        self.is_complete, self.start = True, Account.of(self.evidence)

    @property
    def _bar(self) -> float:
        """The bits from which an account is of no interest."""
        best = min((each.bits for each in self.solutions), default=np.inf)
        # Any usual fault that fits is worth naming. Where the dump tells too little, so is any plausible one.
        return max(best + CLOSE, PLAUSIBLE + CLOSE * (self.start.unexplained_bits < best + AGAINST_CHANCE))

    def run(self, most_faults: int) -> None:
        if self.familiar:
            self._deepen(most_faults, lambda fault: fault.family in self.familiar, 1)
        if not self.solutions or self._bar > PLAUSIBLE + RARE:
            self._deepen(most_faults, lambda fault: True)

    def _deepen(self, most: int, wanted: Callable[[Fault], bool], width: int | None = None) -> None:
        frontier = [_Lead(self.start, 1.0, 1.0)]
        for depth in range(1, most + 1):
            leads = [lead for parent in frontier for lead in self._extended(parent, wanted)]
            self.leads += [lead.account for lead in sorted(leads, key=lambda lead: lead.left)[:2]]
            # One more fault would take more bits than what has been found.
            is_settled = depth > 1 and any(len(each.faults) < depth for each in self.solutions)
            if depth == most or is_settled or self._bar <= (depth + 1) * PLAUSIBLE:
                return
            frontier = _promising(leads, width or _FOLLOWED[depth])
            if depth == 2 and not width:
                # The first fault may have stood in for another, which only shows now that the second is known.
                seconds = {lead.account.faults[-1].words: lead.account for lead in frontier}.values()
                frontier = [_Lead(each.without(each.faults[0]), 1.0, 1.0) for each in seconds][:2] + frontier
            if depth == 1 and not width:
                # Two faults that each spoil every value give no lead, so the usual ones are also tried in pairs.
                usual = [lead for lead in leads if lead.account.bits <= USUAL + 1 and lead not in frontier]
                frontier += [lead._replace(disorder=np.nan) for lead in usual if lead.left > 0.5]

    def _extended(self, parent: _Lead, wanted: Callable[[Fault], bool]) -> Iterator[_Lead]:
        """Tries each further fault. One that leaves nothing wrong is kept as a solution."""
        account, is_blind = parent.account, np.isnan(parent.disorder)
        if account.bits + USUAL >= self._bar or (is_blind and self.solutions) or self._is_spent():
            return
        if not account.wrong.any():
            return
        positions = _sample(account)
        clues = Clues(account.replica, positions, _outside_regions(account), account.result)
        regions = [] if is_blind else _regions(account)
        inside = [region.mask[positions.chosen] for region in regions]
        before, seen = account.run(positions), account.seen.at(positions)
        error = max(_error(before.output, seen).sum(), 1)
        disorder = max(error_bits(falls(account.replica, before.totals, seen)).sum(), 1)
        taken = {name for fault in account.faults if not fault.region for name in fault.changes}
        for fault in map(self._priced, filter(wanted, self._suspects(clues, account, is_blind))):
            is_new = fault.region or taken.isdisjoint(fault.changes)
            if not is_new or account.bits + fault.bits >= self._bar or (is_blind and fault.bits > USUAL + 1):
                continue
            if self._is_spent():
                return
            child = account.plus(fault)
            result = child.run(positions)
            whole, strays = self.evidence.through(child.replica.store)
            errors = _error(result.output, whole.at(positions))
            self.evidence.work.add(errors.size)
            left = errors.sum() + error_bits(np.array(255)) * strays * len(positions.chosen) / len(whole.values)
            if not left:
                self._check(child)
                continue
            if (
                not is_blind and (result.output != before.output).any()
            ) or child.replica.store != account.replica.store:
                has_other_sums = not np.array_equal(result.totals, before.totals) or "store" in fault.changes
                falling = falls(child.replica, result.totals, whole.at(positions)) if has_other_sums else None
                # A store that loses values has fewer to get wrong.
                kept = max(whole.held.sum() / account.seen.held.sum(), 0.01) ** 2
                new_disorder = disorder if falling is None else error_bits(falling).sum() / kept
                yield _Lead(child, parent.left * left / error / kept, parent.disorder * new_disorder / disorder)
            for region, mask in zip(regions, inside, strict=True):
                if not fault.region and "store" not in fault.changes and not errors[mask].any():
                    self._check(
                        account.plus(replace(fault, region=region, bits=fault.bits + region.bits + _IN_A_REGION))
                    )

    def _suspects(self, clues: Clues, account: Account, is_blind: bool) -> Iterator[Fault]:
        if not clues.wrong.any():
            return
        self.evidence.work.add(_WORK_OF_SUSPECTS + 8 * clues.wrong.size)
        yield from sorted((*self.given, *suspects(clues)), key=lambda fault: fault.bits)
        if not is_blind and account.bits + PLAUSIBLE < self._bar:
            self.evidence.work.add(_WORK_OF_FITS + 4 * clues.wrong.size)
            yield from fitted_suspects(clues)

    def _priced(self, fault: Fault) -> Fault:
        """A device is likely to make its mistakes again."""
        if fault.family not in self.familiar:
            return fault
        return replace(fault, bits=max(fault.bits - PLAUSIBLE, 0) + fault.bits / 8)

    def _is_spent(self) -> bool:
        self.is_complete &= self.evidence.work.done < self.budget
        return not self.is_complete

    def _check(self, account: Account) -> None:
        if account.bits < self._bar:
            if account.misses:
                self.leads = sorted([*self.leads, account], key=lambda lead: lead.misses)[:_MOST_KEPT]
            else:
                self.solutions.append(_without_idle_faults(account))
                if account.bits <= (RARE + CLOSE) * len(account.faults):
                    self.budget = min(self.budget, self.evidence.work.done + _WORK_FOR_RIVALS)


def _error(output: Array, seen: Seen) -> Array:
    return error_bits(seen.values - output) * seen.held


def _outside_regions(account: Account) -> Seen:
    held = account.seen.held
    for fault in account.faults:
        held = held & ~fault.region.mask if fault.region else held
    return Seen(account.seen.values, held)


def _regions(account: Account) -> list[Region]:
    regions = regions_around(account.wrong, account.replica.shape, account.replica.store.order)
    return [region for region in regions if region.is_plain][:_MOST_REGIONS]


def _sample(account: Account) -> Positions:
    """Enough positions to judge by, half of them with wrong values. They are shuffled, so that order tells nothing."""
    everywhere, wrong = account.evidence.everywhere, np.max(account.wrong, axis=1)
    count = max(_SAMPLED_VALUES // everywhere.shape[-1], _FEWEST_SAMPLED)
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(account.seen.held.any(axis=1)))
    is_first = wrong[shuffled] & (np.cumsum(wrong[shuffled]) <= count // 2)
    return everywhere.other(np.concatenate([shuffled[is_first], shuffled[~is_first]])[:count])


def _promising(leads: list[_Lead], count: int) -> list[_Lead]:
    """The best by error and by disorder in turn, and under each measure no two that change the same parts."""
    chosen = []
    for measure in map(attrgetter, ("left", "disorder")):
        best: dict[Hashable, _Lead] = {}
        # Of leads that do about equally well, the plainest is the likeliest.
        for lead in sorted(leads, key=lambda lead: (measure(lead) + 1e-3) * (1 + lead.account.bits / 400)):
            if measure(lead) < 0.98:
                best.setdefault(frozenset(name for fault in lead.account.faults for name in fault.changes), lead)
        chosen.append(list(best.values())[:count])
    ranked = sorted((rank, which, lead) for which, each in enumerate(chosen) for rank, lead in enumerate(each))
    return list(dict.fromkeys(lead for _, _, lead in ranked))


def _without_idle_faults(account: Account) -> Account:
    for fault in account.faults[:-1]:
        if not (shorter := account.without(fault)).misses:
            return _without_idle_faults(shorter)
    return account
