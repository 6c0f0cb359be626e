"""The steps so far, and the choice of a kernel for each: the families make offers, and the cheapest wins."""

from collections.abc import Callable
from dataclasses import replace

from qconv.arithmetic.expr import variable
from qconv.codegen.isa import Isa
from qconv.compiler.artifact import Artifact
from qconv.compiler.storage import Storage
from qconv.graph.lowered import Graph
from qconv.kernels.convolution import Convolution
from qconv.kernels.dense import Dense
from qconv.kernels.depthwise import Depthwise
from qconv.kernels.family import KernelFamily, Request, Resources, Step
from qconv.kernels.floats import FloatDense, FloatDepthwise
from qconv.kernels.mapping import Mapping, Straight, Transposing
from qconv.kernels.matmul import MatrixProduct, Multiplying
from qconv.kernels.operands import Operand
from qconv.kernels.paired import Paired
from qconv.kernels.pooling import Pooling, Sliding
from qconv.kernels.program import Recipe
from qconv.kernels.ranking import Ranking, Tournament
from qconv.kernels.reducing import Across, Along, Reducing
from qconv.kernels.tiling import elapsed
from qconv.kernels.views import Order, View
from qconv.kernels.winograd import Winograd

FAMILIES: dict[type[Request], tuple[type[KernelFamily], ...]] = {
    Convolution: (Dense, Paired, Winograd, Depthwise, FloatDense, FloatDepthwise),
    Multiplying: (MatrixProduct,),
    Mapping: (Straight, Transposing),
    Reducing: (Along, Across),
    Pooling: (Sliding,),
    Ranking: (Tournament,),
}
# Transformed inputs take room, which must stay in proportion to the graph's largest tensor.
_SCRATCH_PER_TENSOR_BYTE = 6
_FREE_SCRATCH_BYTES = 2**17
# Another input size keeps a step's code unless new code is this much quicker, and saves this share of the whole.
_WORTH_NEW_CODE, _NEGLIGIBLE_SHARE = 1.3, 0.02

Suits = Callable[[View], bool]


def has_pixels(view: View) -> bool:
    return view.is_contiguous_along(-1)


def _choice(step: Step) -> tuple[str, tuple[int, ...]]:
    return step.kernel.describe(), step.kernel.tile_shape


class Schedule:
    def __init__(self, graph: Graph, storage: Storage, isa: Isa, threads: int, earlier: Artifact | None) -> None:
        self.tensors, self.storage, self.steps = graph.tensors, storage, list[Step]()
        self.covered: tuple[str, ...] = ()
        """The nodes that new steps are put down to."""
        largest = max((tensor.nbytes for tensor in graph.tensors.values() if tensor.data is None), default=0)
        self.resources = Resources(isa, threads, max(_SCRATCH_PER_TENSOR_BYTE * largest, _FREE_SCRATCH_BYTES))
        self.copies: dict[View, View] = {}
        """Transposed copies, which several reductions may share."""
        self._earlier: dict[tuple[str, ...], dict[tuple[str, tuple[int, ...]], None]] = {}
        self._negligible_cost = _NEGLIGIBLE_SHARE * earlier.work / threads if earlier else 0
        for step in earlier.steps if earlier else ():
            self._earlier.setdefault(tuple(step.nodes), {})[step.kernel, tuple(step.tile_shape)] = None

    def add(self, request: Request) -> None:
        best, earlier = min(self._offers(request, ()), key=self._cost), self._earlier.get(self.covered, {})
        if earlier and _choice(best) not in earlier:
            known = (step for _, tile in earlier for step in self._offers(request, tile) if _choice(step) in earlier)
            limit = _WORTH_NEW_CODE * self._cost(best) + self._negligible_cost
            best = next((step for step in known if self._cost(step) <= limit), best)
        self.steps.append(replace(best, nodes=self.covered))

    def _offers(self, request: Request, tile: tuple[int, ...]) -> list[Step]:
        resources = self.resources._replace(tile=tile)
        return [step for family in FAMILIES[type(request)] for step in family.offers(request, resources)]

    def _cost(self, step: Step) -> float:
        return elapsed(step.work, step.tasks, self.resources.threads)

    def copy(self, source: View, target: View) -> None:
        if target.size and not source.same_places(target):
            self.add(Mapping(Recipe(variable(0, source.dtype)), (Operand.of(source.broadcast(target.shape)),), target))

    def arranged(self, view: View, order: Order, suits: Suits = has_pixels) -> View:
        """The view, or a copy of it in this order if it does not suit the kernel with its axes in that order."""
        if suits(view.transposed(order)):
            return view
        self.copy(view, target := self.storage.temporary(view, order))
        return target

    def read(self, name: str, order: Order, suits: Suits = has_pixels) -> View:
        return self.arranged(self.storage.view(name), order, suits).transposed(order)

    def write(self, name: str, order: Order, suits: Suits = has_pixels) -> View:
        return self.storage.allocate(name, order, lambda view: suits(view.transposed(order))).transposed(order)
