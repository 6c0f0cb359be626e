"""Everything that touches llvmlite: IR text to object code, and object code to addresses."""

import os
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

# LLVM runs one call at a time anyway. Holding this over a fork keeps the child from inheriting LLVM's own lock.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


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
    with _lock:
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        return binding


def host_triple() -> str:
    with _lock:
        triple: str = _binding().get_process_triple()
    return f"{triple}-elf" if os.name == "nt" else triple  # the loader reads no COFF


def host_features() -> frozenset[str]:
    with _lock:
        return frozenset(name for name, present in _binding().get_host_cpu_features().items() if present)


@cache
def can_execute() -> bool:
    """Whether this process may have executable memory."""
    with _lock:
        try:
            _binding().check_jit_execution()
        except OSError:
            return False
    return True


def _target_machine(machine: Machine) -> Any:
    if machine.triple != host_triple():  # the other architectures would take memory for nothing
        _binding().initialize_all_targets()
        _binding().initialize_all_asmprinters()
    target = _binding().Target.from_triple(machine.triple)
    features = ",".join(f"+{feature}" for feature in machine.features)
    return target.create_target_machine(machine.cpu, features, opt=2, reloc="pic", codemodel="small")


def _emit(text: str, machine: Machine, method: str) -> Any:
    with (
        _lock,
        _binding().create_context() as context,
        _binding().parse_assembly(text, context) as module,
        _target_machine(machine) as target,
    ):
        module.triple, module.data_layout = machine.triple, str(target.target_data)
        module.verify()
        return getattr(target, method)(module)


def compile_object(text: str, machine: Machine) -> bytes:
    """No optimization pipeline runs: kernels are written as they should be scheduled."""
    return _emit(text, machine, "emit_object")


def compile_assembly(text: str, machine: Machine) -> str:
    return _emit(text, machine, "emit_assembly")


class Library:
    """Loaded objects. Their code is unmapped with this, so whoever may call it must hold it."""

    def __init__(self, objects: Sequence[bytes], names: Sequence[str], machine: Machine) -> None:
        with _lock:
            binding = _binding()
            self._context = binding.create_context()
            empty = binding.parse_assembly("", self._context)
            empty.triple = machine.triple
            # The engine takes over the target machine, so each engine gets its own.
            self._engine = binding.create_mcjit_compiler(empty, _target_machine(machine), use_lmm=True)
            # At exit the code stays mapped: a daemon thread may still be in it.
            weakref.finalize(self, _close, self._engine, self._context).atexit = False
            for code in objects:
                self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self.addresses: dict[str, int] = {name: self._engine.get_function_address(name) for name in names}
        if not all(self.addresses.values()):
            raise RuntimeError(f"functions are missing from their objects: {self.addresses}")


def _close(*handles: Any) -> None:
    with _lock:
        for handle in handles:
            handle.close()
