"""Makes a graph ready to run: from the cache if it is there, and otherwise through the compiler.

The compiler and the reference engine are imported only when needed, because that takes longer than a warm start.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from qconv.arithmetic.types import Array
from qconv.cache import MODELS
from qconv.codegen import llvm
from qconv.codegen.isa import chosen_isa, host
from qconv.compiler.artifact import Artifact, Sizes
from qconv.forking import PREPARING
from qconv.graph.limits import Limits
from qconv.runtime.executable import Executable, native_is_available
from qconv.runtime.native_executable import NativeExecutable

if TYPE_CHECKING:
    from qconv.graph.lowered import Graph

Lowered = Callable[[], tuple["Graph", Sequence[str]]]
"""Gives a graph and the tensors that are wanted of it."""


def prepare(
    lowered: Lowered,
    engine: str,
    threads: int,
    limits: Limits,
    identity: object = None,
    expects_sizes: bool = False,
    earlier: Executable | None = None,
) -> Executable:
    """With an `identity`, which must cover all that decides what `lowered` gives, the cache is used.

    `expects_sizes` says that other input sizes will follow, and `earlier` is the same model at another one.
    """
    reference = partial(_reference, lowered, limits)
    if engine != "native" or not native_is_available():
        return reference()
    isa = chosen_isa().name
    sibling = earlier if isinstance(earlier, NativeExecutable) else None
    key = ("artifact", identity, threads, limits, isa, llvm.host_triple(), host.features())
    known = {sibling.artifact.weights_digest: sibling.artifact.weights} if sibling else {}
    if identity is not None and (artifact := _recalled(key, known)):
        return NativeExecutable(artifact, reference, sibling)

    from qconv.compiler.assembly import compile_graph
    from qconv.kernels.base import Target

    sizes = Sizes(expects_sizes or bool(sibling), sibling.artifact if sibling else None)
    graph, wanted = lowered()
    limits.check("arena_bytes", sum(graph.tensors[name].nbytes for name in wanted), "bytes of the results")
    artifact = compile_graph(graph, wanted, Target(isa), threads, limits, sizes)
    artifact = artifact._replace(weights=known.get(artifact.weights_digest, artifact.weights))
    if identity is not None:
        if artifact.weights_digest not in known:
            MODELS.put(artifact.weights_digest, [artifact.weights.data])
        MODELS.put(key, [artifact.weights_digest.encode(), *artifact.to_parts()])
        MODELS.trim()
    return NativeExecutable(artifact, reference, sibling)


def _recalled(key: object, known: dict[str, Array]) -> Artifact | None:
    """The weights are an entry of their own, which the model's input sizes share on disk as they do in memory."""
    if not (parts := MODELS.get(key)):
        return None
    name = parts[0].tobytes().decode()
    weights = [known[name]] if name in known else MODELS.get(name)
    return Artifact.from_parts(weights[0], parts[1:]) if weights else None


def _reference(lowered: Lowered, limits: Limits) -> Executable:
    with PREPARING:
        from qconv.runtime.reference_executable import ReferenceExecutable

        return ReferenceExecutable(*lowered(), limits)
