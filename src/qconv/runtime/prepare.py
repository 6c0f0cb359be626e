"""Makes a graph ready to run: from the cache if it is there, and otherwise through the compiler.

The compiler and the reference engine are imported only when needed, because that takes longer than a warm start.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from qconv.cache import MODELS
from qconv.codegen import llvm
from qconv.codegen.isa import chosen_isa, host
from qconv.compiler.artifact import Artifact, Sizes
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
    if identity is not None and (parts := MODELS.get(key)):
        return NativeExecutable(Artifact.from_parts(parts), reference, sibling)

    from qconv.compiler.assembly import compile_graph
    from qconv.kernels.base import Target

    sizes = Sizes(expects_sizes or bool(sibling), sibling.artifact if sibling else None)
    artifact = compile_graph(*lowered(), Target(isa), threads, limits, sizes)
    if identity is not None:
        MODELS.put(key, artifact.to_parts())
        MODELS.trim()
    return NativeExecutable(artifact, reference, sibling)


def _reference(lowered: Lowered, limits: Limits) -> Executable:
    from qconv.runtime.reference_executable import ReferenceExecutable

    return ReferenceExecutable(*lowered(), limits)
