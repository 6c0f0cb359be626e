"""For each stage of a replica, the faults that its shapes allow and those that the dump suggests."""

from collections.abc import Iterator

from qconv.analysis.solver.clues import Clues
from qconv.analysis.solver.faults.fault import Fault
from qconv.analysis.solver.faults.finish import finish_faults
from qconv.analysis.solver.faults.formulas import formula_faults
from qconv.analysis.solver.faults.operands import operand_faults, store_faults
from qconv.analysis.solver.faults.rescale import fitted_rescale_faults, rescale_faults
from qconv.analysis.solver.faults.rounding import rounding_faults
from qconv.analysis.solver.faults.terms import fitted_term_faults, term_faults
from qconv.analysis.solver.faults.windows import window_faults


def suspects(clues: Clues) -> Iterator[Fault]:
    stages = finish_faults, rounding_faults, rescale_faults, formula_faults, term_faults, window_faults
    for faults in (*stages, operand_faults, store_faults):
        yield from faults(clues)


def fitted_suspects(clues: Clues) -> Iterator[Fault]:
    """Those with many numbers to solve for. They take longer, and a plainer fault that fits makes them needless."""
    yield from fitted_term_faults(clues)
    yield from fitted_rescale_faults(clues)
