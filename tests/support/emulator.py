"""Runs the real Arm machine code, driver and threads included, under qemu-user.

Both processes map one file at the same address and everything is allocated from it, so the runtime's tables work
unchanged. Only the call into the driver crosses over, through a pipe.
"""

import ctypes
import mmap
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from qconv.compiler import routines
from qconv.compiler.artifact import Job
from qconv.memory import aligned
from qconv.runtime import native_executable, workers

CPUS = {"generic": "cortex-a53", "neon": "cortex-a53", "neon-dot": "neoverse-n1", "neon-i8mm": "max"}
"""The oldest CPU that has each instruction set, so that a stray newer instruction fails."""
_ADDRESS, _SIZE, _MAP_FIXED = 0x20_0000_0000, 2**28, 0x10
_COMPILER, _QEMU = "aarch64-linux-gnu-gcc", "qemu-aarch64"


@contextmanager
def emulated(folder, cpu):
    """Gives the allocator to run with."""
    if not all(map(shutil.which, (_COMPILER, _QEMU))):
        pytest.skip(f"needs {_QEMU} and {_COMPILER}")
    shared = folder / "memory"
    with ExitStack() as stack:
        allocate = _shared_memory(shared)
        stack.callback(shared.unlink)

        class EmulatedFunctions:
            def __init__(self, artifact):
                command = [_QEMU, "-cpu", cpu, _link(artifact, folder), shared]
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": folder}
                self.process = stack.enter_context(subprocess.Popen(command, **pipes))
                self.addresses = list(map(int, self.process.stdout.readline().split()))

            def driver_call(self, job, worker):
                return partial(self.drive, job)

            def drive(self, job):
                _copy_array_headers(job, allocate)
                print(job, offered.pop() if offered else 0, file=self.process.stdin, flush=True)
                if self.process.stdout.readline() != "done\n":
                    raise ChildProcessError(f"the emulator ended with status {self.process.wait()}")

        offered = []
        stack.enter_context(mock.patch.object(routines, "host_machine", _arm_machine))
        stack.enter_context(mock.patch.object(native_executable, "Functions", EmulatedFunctions))
        stack.enter_context(mock.patch.object(workers, "offer", lambda job, count: offered.append(count)))
        yield allocate


def _copy_array_headers(job, allocate):
    """The driver reads each array's address from the array object, which lies outside the shared memory."""
    fields = (ctypes.c_int64 * Job.SIZE).from_address(job)
    arrays = (ctypes.py_object * fields[Job.PORTS]).from_address(fields[Job.ARRAYS])
    headers, addresses = allocate(16 * len(arrays)).view(np.int64).reshape(2, -1)
    addresses[:] = [array.ctypes.data for array in arrays]
    headers[:] = addresses.ctypes.data + 8 * np.arange(len(arrays)) - fields[Job.DATA_OFFSET]
    fields[Job.ARRAYS] = headers.ctypes.data


def _shared_memory(path):
    """The mapping stays until the next one replaces it, because a failure's report prints arrays in it."""
    libc, size, pointer = ctypes.CDLL(None), ctypes.c_size_t(_SIZE), ctypes.c_void_p(_ADDRESS)
    libc.mmap.restype = ctypes.c_void_p
    with path.open("w+b") as file:
        os.ftruncate(file.fileno(), _SIZE)
        flags = mmap.MAP_SHARED | _MAP_FIXED
        mapped = libc.mmap(pointer, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, file.fileno(), ctypes.c_long(0))
    assert mapped == _ADDRESS
    free = [np.ctypeslib.as_array((ctypes.c_uint8 * _SIZE).from_address(_ADDRESS))]

    def allocate(nbytes):
        taken, free[0] = free[0][:nbytes], free[0][aligned(nbytes) :]
        taken[:] = 0xA5
        return taken

    return allocate


def _arm_machine(target):
    return target.isa.machine("aarch64-unknown-linux-gnu")


def _link(artifact, folder):
    names = artifact.symbols
    for name, code in zip(names, artifact.objects, strict=True):
        (folder / f"{name}.o").write_bytes(code)
    settings = {"ROUTINES": ",".join(names), "ADDRESS": _ADDRESS, "SIZE": _SIZE, "YIELD": int(Job.YIELD)}
    command = [_COMPILER, "-static", "-pthread", *(f"-D{name}={value}" for name, value in settings.items())]
    sources = [Path(__file__).with_name("emulator_main.c"), *(f"{name}.o" for name in names)]
    subprocess.run([*command, *sources, "-o", "main"], cwd=folder, check=True)
    return folder / "main"
