"""Works backward from a device's output to its cause, given the layer's input.

A `Replica` computes the layer from parts that can each be set wrong. `faults` proposes settings, from the layer's
shapes and by fitting the dump. `Search` combines them until the replica gives every observed value.
"""

from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from qconv.analysis.causes import Cause, CauseKind
from qconv.analysis.solver.building import replica_of
from qconv.analysis.solver.evidence import Account, Evidence
from qconv.analysis.solver.faults.fault import PLAUSIBLE, Fault
from qconv.analysis.solver.faults.rounding import rule_of_profile
from qconv.analysis.solver.partial import partial_finding
from qconv.analysis.solver.search import AGAINST_CHANCE, CLOSE, Search
from qconv.analysis.solver.site import Site
from qconv.arithmetic.types import Array

SOLVER_BUDGET = 100_000_000
"""A few seconds' worth, for all the layers of one dump. One layer may take two thirds of what is left."""
_LEAST_WORK, _PASSES = 3_000_000, 40
"""Each layer also gets this much, and so many passes over its values, so that no late or large one goes unsearched."""
_MOST_FAULTS = 3
_A_TIE, _SHARE_IN_DOUBT = 0.1, 0.1
_MOST_GUESSES, _FEWEST_FOR_A_GUESS = 3, 3


class Solution(NamedTuple):
    causes: list[tuple[Cause, Array]]
    """Each with the values that it accounts for. There are none for noise."""
    alternatives: tuple[str, ...] = ()
    stages: dict[str, Array] | None = None
    """If the causes are established, the device's own numbers, by their names in a working."""
    is_complete: bool = True
    is_opaque: bool = False
    """Whether the solver could not look inside the operator."""


@dataclass
class Solver:
    """For the layers of one dump, in order."""

    budget: int = SOLVER_BUDGET
    familiar: set[Hashable] = field(default_factory=set)

    def solve(self, site: Site, observed: Array, held: Array, rivals: Mapping[str, Site], is_brief: bool) -> Solution:
        """`rivals` are the same node under other profiles, by name."""
        # Thousands of small products: on a busy machine, BLAS's threads would wait for each other most of the time.
        with np.errstate(all="ignore"), threadpool_limits(1, "blas"):
            evidence = Evidence(right := replica_of(site), observed.ravel(), held.ravel())
            rules = [fault for name, each in rivals.items() for fault in rule_of_profile(name, replica_of(each), right)]
            allowed = 2 * self.budget // 3 + _LEAST_WORK + _PASSES * observed.size
            search = Search(evidence, allowed, rules, self.familiar)
            search.run(1 if is_brief else _MOST_FAULTS if site.has_known_input and not right.is_opaque else 2)
            self.budget = max(self.budget - evidence.work.done, 0)
            return self._judged(search, observed.shape, site.has_known_input)._replace(is_opaque=right.is_opaque)

    def _judged(self, search: Search, shape: tuple[int, ...], has_known_input: bool) -> Solution:
        right = search.start
        wrong = right.in_memory(right.wrong, search.evidence.held).reshape(shape)
        fitting = sorted(search.solutions, key=lambda each: each.bits)
        if fitting and (sure := _established(best := fitting[0], fitting, right)):
            fitting = [each for each in fitting if _is_an_alternative(each, best)]
            self.familiar.update(fault.family for fault in sure)
            stated = {fault.words for fault in best.faults}
            others = dict.fromkeys(filter(None, (_words(each, stated) for each in fitting)))
            return Solution(_causes(best, sure, wrong), tuple(others), _stages(best, shape))
        found = partial_finding(right, search.leads, has_known_input)
        if fitting and has_known_input and _is_worth_naming(fitting[0], right):
            kind, guess = _guess(fitting)
            kind = "near-tie" if found and found[0] == "near-tie" else kind
            found = kind, f"{found[1]}; {guess}" if found else guess
        causes = [(Cause(*found, int(wrong.sum()), established=False), wrong)] if found else []
        return Solution(causes, is_complete=search.is_complete)


def _established(account: Account, fitting: list[Account], right: Account) -> list[Fault]:
    """Each fault must explain more than it takes to state, and so must all together. No other kind may be as likely.

    One may stay in doubt if all that it changes is the rounding.
    """
    if account.bits + AGAINST_CHANCE > right.unexplained_bits:
        return []
    kinds = set.intersection(*(_kinds(each) for each in fitting if each.bits < account.bits + _A_TIE))
    sure = [
        fault
        for fault in account.faults
        if fault.kind in kinds and fault.bits + AGAINST_CHANCE <= account.without(fault).unexplained_bits
    ]
    if len(sure) < len(account.faults):
        rest = Account.of(account.evidence, sure)
        is_rounding = (np.abs(rest.seen.values - rest.result.output)[rest.wrong] <= 1).all()
        return sure if is_rounding and rest.misses < _SHARE_IN_DOUBT * right.misses else []
    return sure


def _is_an_alternative(account: Account, best: Account) -> bool:
    return account.bits < best.bits + CLOSE or (account.bits < PLAUSIBLE and _kinds(account) != _kinds(best))


def _guess(fitting: list[Account]) -> tuple[CauseKind, str]:
    """The plainest account of each kind, and that kind if there is only one."""
    plainest: dict[frozenset[CauseKind], Account] = {}
    for each in fitting:
        plainest.setdefault(frozenset(_kinds(each)), each)
    close = [each for each in plainest.values() if each.bits < max(fitting[0].bits, PLAUSIBLE) + CLOSE]
    guesses, kinds = ", or if ".join(map(_words, close[:_MOST_GUESSES])), set().union(*map(_kinds, close))
    words = f"the values follow if {guesses}. They tell too little to rule out other causes, so try another input"
    return kinds.pop() if len(kinds) == 1 else "partial", words


def _kinds(account: Account) -> set[CauseKind]:
    return {fault.kind for fault in account.faults}


def _is_worth_naming(account: Account, right: Account) -> bool:
    is_plain = account.bits <= PLAUSIBLE and right.misses >= _FEWEST_FOR_A_GUESS
    return is_plain or (
        len(account.faults) == 1 and account.bits + CLOSE <= right.unexplained_bits and right.misses > 1
    )


def _words(account: Account, stated: Container[str] = ()) -> str:
    return " and ".join(sorted(fault.words for fault in account.faults if fault.words not in stated))


def _causes(account: Account, sure: list[Fault], wrong: Array) -> list[tuple[Cause, Array]]:
    """A fault accounts for the wrong values that would be different without it."""
    evidence, causes = account.evidence, []
    for fault in account.faults:
        without = account.without(fault)
        differing = without.in_memory(without.result.output, evidence.observed) != evidence.observed
        where = differing.reshape(wrong.shape) & wrong
        where = where if where.any() else wrong
        causes.append((Cause(fault.kind, fault.words, int(where.sum()), established=fault in sure), where))
    return sorted(causes, key=lambda pair: (not pair[0].established, -pair[0].values))


def _stages(account: Account, shape: tuple[int, ...]) -> dict[str, Array]:
    replica, result, observed = account.replica, account.result, account.evidence.observed
    stages = {"output": result.output}
    right, is_local = account.evidence.right, any(fault.region for fault in account.faults)
    if not (right.is_opaque or right.scaling.actual.rule.zero_point_first or is_local or replica.store != right.store):
        zero_point = np.full(result.output.shape, replica.finish.zero_point)
        stages |= {"zero point": zero_point, "rounded": result.unclamped - zero_point}
        stages |= {"lowest": 0 * zero_point + replica.finish.low, "highest": 0 * zero_point + replica.finish.high}
        if result.totals.dtype.kind == "i":
            stages |= {"sum": result.totals, "exact": replica.exact(result.totals) - zero_point}
    return {name: account.in_memory(values, observed).reshape(shape) for name, values in stages.items()}
