"""What this CPU can run."""

import ctypes
import sys
from functools import cache

from qconv.codegen import llvm

_AT_HWCAP, _AT_HWCAP2 = 16, 26
_LINUX_BITS = {"dotprod": (_AT_HWCAP, 20), "i8mm": (_AT_HWCAP2, 13)}
_ARCH_PRCTL, _REQUEST_PERMISSION, _MATRIX_STATE = 158, 0x1023, 18
_MACOS_NAMES = {"dotprod": b"hw.optional.arm.FEAT_DotProd", "i8mm": b"hw.optional.arm.FEAT_I8MM"}


@cache
def architecture() -> str:
    return llvm.host_triple().split("-")[0].replace("arm64", "aarch64")


@cache
def features() -> frozenset[str]:
    if architecture() == "x86_64":
        return llvm.host_features()
    if architecture() != "aarch64":
        return frozenset()
    # LLVM's own answer is sparse on Arm, so ask the system.
    return frozenset({"neon", *filter(_system_reports, _LINUX_BITS)})


@cache
def grants_matrix_registers() -> bool:
    """Linux kills a process that uses AMX without asking. The grant covers all its threads and its forks."""
    system: str = sys.platform
    request = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _MATRIX_STATE))
    return system == "linux" and ctypes.CDLL(None).syscall(*request) == 0


def _system_reports(feature: str) -> bool:
    system: str = sys.platform
    if system == "linux":
        getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
        entry, bit = _LINUX_BITS[feature]
        return bool(getauxval(entry) >> bit & 1)
    if system == "darwin":
        value, size = ctypes.c_int(0), ctypes.c_size_t(4)
        ctypes.CDLL(None).sysctlbyname(_MACOS_NAMES[feature], ctypes.byref(value), ctypes.byref(size), None, None)
        return bool(value.value)
    return False
