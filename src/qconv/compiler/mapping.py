"""Steps for copies and elementwise formulas."""

import math
from collections.abc import Sequence

from qconv.codegen.vector import Element, element_of
from qconv.compiler.steps import KernelStep
from qconv.compiler.tiling import task_count
from qconv.compiler.views import View, merged_axes
from qconv.kernels.base import Constants, ceil_div
from qconv.kernels.formulas import Copy, Formula
from qconv.kernels.mapping import Map, Strided, TransposingMap

_LONGEST_RUN = 2048
_LONGEST_SIDE = 128


def copy_step(source: View, target: View, threads: int) -> KernelStep:
    return map_step(Copy(), {}, [source], target, threads)


def map_step(formula: Formula, constants: Constants, inputs: Sequence[View], output: View, threads: int) -> KernelStep:
    views = [view.broadcast(output.shape).transposed(output.order) for view in (*inputs, output)]
    axes = merged_axes(views[-1].shape, [view.strides for view in views]) or [(1, (1,) * len(views))]
    across = [axis for axis in axes[:-1] if len(inputs) == 1 and axis[1][0] == 1 and axes[-1][1][1] == 1]
    if across:
        axes.remove(across[0])
        axes.insert(-1, across[0])
    shape = tuple(size for size, _ in axes)
    piece = tuple(_even_piece(size, _LONGEST_SIDE if across else _LONGEST_RUN) for size in shape[-1 - bool(across) :])
    *sources, target = (
        Strided(Element("u", 8 * view.dtype.itemsize) if isinstance(formula, Copy) else element_of(view.dtype), strides)
        for view, strides in zip(views, zip(*(strides for _, strides in axes), strict=True), strict=True)
    )
    units = math.prod(shape[: -len(piece)]) * math.prod(map(ceil_div, shape[-len(piece) :], piece))
    work = output.size * (0.3 if isinstance(formula, Copy) else 1.5)
    per_task = ceil_div(units, task_count(work, threads))
    kernel = (TransposingMap if across else Map)(shape, tuple(sources), target, formula, piece, per_task)
    named = {f"input{index}": view for index, view in enumerate(inputs)} | {"output": output}
    return KernelStep(kernel, ceil_div(units, per_task), named, lambda: constants, work)


def _even_piece(size: int, longest: int) -> int:
    """A piece of whole cache lines that divides `size` with little overlap."""
    return size if size < 8 * longest else ceil_div(size, ceil_div(size, longest) * 64) * 64
