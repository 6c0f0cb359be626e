"""Everything that touches llvmlite: IR text to object code, and object code to addresses.

All use of LLVM holds one lock.
"""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from qconv.codegen.parallel import parallel_map
from qconv.forking import PREPARING


@dataclass(frozen=True)
class Machine:
    """What to compile for. The CPU is always a baseline, because a CPU's name would switch on features."""

    triple: str
    features: tuple[str, ...]

    @property
    def cpu(self) -> str:
        return "x86-64" if self.triple.startswith("x86_64") else "generic"


@cache
def _binding() -> Any:
    with PREPARING:
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        return binding


def host_triple() -> str:
    with PREPARING:
        triple: str = _binding().get_process_triple()
    return f"{triple}-elf" if os.name == "nt" else triple  # the loader reads no COFF


def host_features() -> frozenset[str]:
    with PREPARING:
        return frozenset(name for name, present in _binding().get_host_cpu_features().items() if present)


@cache
def can_execute() -> bool:
    """Whether this process may have executable memory."""
    with PREPARING:
        try:
            _binding().check_jit_execution()
        except OSError:
            return False
    return True


def _initialize(triple: str) -> None:
    if triple != host_triple():  # the other architectures would take memory for nothing
        _binding().initialize_all_targets()
        _binding().initialize_all_asmprinters()


def _target_machine(machine: Machine) -> Any:
    target = _binding().Target.from_triple(machine.triple)
    features = ",".join(f"+{feature}" for feature in machine.features)
    return target.create_target_machine(machine.cpu, features, opt=2, reloc="pic", codemodel="small")


def _emit(text: str, target: Any, as_object: bool) -> bytes:
    """The caller, or the thread that waits for it, holds the lock."""
    binding = _binding()
    with (
        binding.create_context() as context,
        binding.parse_assembly(text, context) as module,
        binding.ffi.OutputString() as error,
    ):
        module.triple, module.data_layout = target.triple, str(target.target_data)
        module.verify()
        # This is `emit_object` without llvmlite's global lock. LLVM needs none for separate contexts and machines.
        library = binding.ffi.lib
        if not (buffer := library.LLVMPY_TargetMachineEmitToMemory._cfn(target, module, as_object, error)):
            raise RuntimeError(str(error))
        emitted = ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
        library.LLVMPY_DisposeMemoryBuffer(buffer)
        return emitted


def compile_objects(texts: Iterable[str], machine: Machine, threads: int = 1) -> list[bytes]:
    """No optimization pipeline runs: kernels are written as they should run."""
    with PREPARING, ExitStack() as targets:
        _initialize(machine.triple)
        # A target machine builds its tables on first use, so each thread keeps its own for all its routines.
        target_of = cache(lambda _thread: targets.enter_context(_target_machine(machine)))
        return parallel_map(lambda text: _emit(text, target_of(threading.get_ident()), as_object=True), texts, threads)


def compile_assembly(text: str, machine: Machine) -> str:
    with PREPARING:
        _initialize(machine.triple)
        with _target_machine(machine) as target:
            return _emit(text, target, as_object=False).decode()


class Library:
    """Loaded objects. Their code is unmapped with this, so whoever may call it must hold it."""

    def __init__(self, objects: Sequence[bytes], names: Sequence[str], machine: Machine) -> None:
        with PREPARING:
            _close()  # what other threads dropped while this lock was held
            binding = _binding()
            self._context = binding.create_context()
            empty = binding.parse_assembly("", self._context)
            empty.triple = machine.triple
            # The engine takes over the target machine, so each engine gets its own.
            self._engine = binding.create_mcjit_compiler(empty, _target_machine(machine), use_lmm=True)
            self._engine.remove_module(empty)  # or it would be compiled, which pages in much of LLVM
            # At exit the code stays mapped: a daemon thread may still be in it.
            weakref.finalize(self, _close, self._engine, empty, self._context).atexit = False
            for code in objects:
                self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self.addresses: dict[str, int] = {name: self._engine.get_function_address(name) for name in names}
        if not all(self.addresses.values()):
            raise RuntimeError(f"functions are missing from their objects: {self.addresses}")


def load_function(text_named: Callable[[str], str], machine: Machine, *argument_types: Any) -> Callable[..., None]:
    """Compile one function, without the cache. The result keeps its own code mapped."""
    library = Library(compile_objects([text_named("function")], machine), ["function"], machine)
    function: Any = ctypes.CFUNCTYPE(None, *argument_types)(library.addresses["function"])
    function.library = library
    return cast("Callable[..., None]", function)


_unclosed: list[Any] = []


def _close(*handles: Any) -> None:
    """It must not wait: the garbage collector may call it in a thread for which the lock's holder waits."""
    _unclosed.extend(reversed(handles))
    if PREPARING.acquire(blocking=False):
        try:
            while _unclosed:
                _unclosed.pop().close()
        finally:
            PREPARING.release()
