"""Makes a graph ready to run: from the cache if it is there, and otherwise through the compiler.

The compiler and the reference engine are imported only when needed, because that takes longer than a warm start.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from qconv.cache import MODELS
from qconv.codegen import llvm
from qconv.codegen.isa import chosen_isa, host
from qconv.compiler.artifact import Artifact
from qconv.graph.limits import Limits
from qconv.runtime.executable import Executable, native_is_available
from qconv.runtime.native_executable import NativeExecutable

if TYPE_CHECKING:
    from qconv.graph.lowered import Graph

Lowered = Callable[[], tuple["Graph", Sequence[str]]]
"""Gives a graph and the tensors that are wanted of it."""


def prepare(lowered: Lowered, engine: str, threads: int, limits: Limits, identity: object = None) -> Executable:
    """With an `identity`, which must cover all that decides what `lowered` gives, the cache is used."""
    reference = partial(_reference, lowered, limits)
    if engine != "native" or not native_is_available():
        return reference()
    isa = chosen_isa().name
    key = ("artifact", identity, threads, limits, isa, llvm.host_triple(), host.features())
    if identity is not None and (parts := MODELS.get(key)):
        return NativeExecutable(Artifact.from_parts(parts), reference)

    from qconv.compiler.assembly import compile_graph
    from qconv.kernels.base import Target

    artifact = compile_graph(*lowered(), Target(isa), threads, limits)
    if identity is not None:
        MODELS.put(key, artifact.to_parts())
        MODELS.trim()
    return NativeExecutable(artifact, reference)


def _reference(lowered: Lowered, limits: Limits) -> Executable:
    from qconv.runtime.reference_executable import ReferenceExecutable

    return ReferenceExecutable(*lowered(), limits)
