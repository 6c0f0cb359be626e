"""The search may combine any faults that change different parts, so each such pair must be computable."""

import numpy as np
import pytest

import qconv
from qconv.analysis.solver.clues import Clues
from qconv.analysis.solver.evidence import Account
from qconv.analysis.solver.faults import fitted_suspects, suspects
from qconv.analysis.solver.search import Search
from tests.causes.network import network, sample
from tests.causes.rig import Device

RIGHT = Device(network()).run(sample())


def further(account, positions):
    """One fault for each set of parts."""
    clues = Clues(account.replica, positions, account.seen, account.result)
    taken = {name for fault in account.faults for name in fault.changes}
    faults = [*suspects(clues), *fitted_suspects(clues)]
    return {frozenset(each.changes): each for each in faults if taken.isdisjoint(each.changes)}.values()


@pytest.mark.tools
@pytest.mark.parametrize(
    "name", ["quantized", "down", "product", "sum", "max_pool", "doubled", "average_pool", "logits"]
)
def test_any_two_faults_go_together(name, monkeypatch):
    searches = []
    monkeypatch.setattr(Search, "run", lambda search, most_faults: searches.append(search))
    qconv.diff(network(), sample(), observed=RIGHT | {name: RIGHT[name] // 2})
    right = Account.of(searches[0].evidence)
    positions = right.evidence.everywhere.other(np.arange(len(right.wrong))[:20])
    with np.errstate(all="ignore"):
        for first in (right.plus(fault) for fault in further(right, positions) if not fault.region):
            for second in further(first, positions) if first.wrong.any() else ():
                assert first.plus(second).run(positions).output.shape == right.wrong[:20].shape
