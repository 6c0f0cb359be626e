"""The cache of kernels may cost time, but never a result."""

import errno
import os
import shutil

import numpy as np
import pytest

import qconv
from qconv import cache
from qconv.codegen import llvm
from qconv.compiler import routines
from tests.support.processes import chain, finish, run, start

CONTENT, X = chain(1), np.arange(128, dtype=np.int8).reshape(1, 4, 4, 8)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("QCONV_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(folder, monkeypatch):
    """Runs the model as a new process would for a new shape, checks it, and says how many kernels it compiled."""
    compiled, emit = [], llvm._emit
    monkeypatch.setattr(llvm, "_emit", lambda *arguments, **named: compiled.append(1) or emit(*arguments, **named))

    def count():
        routines._object_of.cache_clear()
        compiled.clear()
        shutil.rmtree(folder / "models", ignore_errors=True)
        model = qconv.load(CONTENT)
        np.testing.assert_array_equal(model.run(X)[0], model.run(X, engine="reference")[0])
        return len(compiled)

    return count


def test_a_warm_start_compiles_nothing(compilations, folder):
    assert (compilations(), compilations()) == (2, 0)
    assert folder.stat().st_mode & 0o077 == 0


def flip_a_byte(path, _):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "flipped": flip_a_byte,
    "truncated": lambda path, _: path.write_bytes(path.read_bytes()[:-9]),
    "empty": lambda path, _: path.write_bytes(b""),
    "another kernel's": lambda path, other: path.write_bytes(other.read_bytes()),
    "writable by others": lambda path, _: path.chmod(0o666),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(compilations, folder, damage):
    compilations()
    DAMAGE[damage](*folder.glob("*.kernel"))
    assert (compilations(), compilations()) == (1, 0)


def test_a_folder_that_cannot_be_made(compilations, folder):
    folder.write_text("a file")
    assert (compilations(), compilations()) == (2, 2)


@pytest.mark.parametrize(("call", "code"), [("open", errno.EROFS), ("replace", errno.ENOSPC)])
def test_read_only_or_full(compilations, folder, monkeypatch, call, code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, call, fail)
        assert (compilations(), compilations()) == (2, 2)
    assert not [path for path in folder.rglob("*") if path.is_file()]


def test_the_size_is_capped_and_other_files_are_left(compilations, folder, monkeypatch):
    folder.mkdir()
    for name in ("old.kernel", "notes.txt"):
        (folder / name).write_bytes(bytes(2**20))
        os.utime(folder / name, (0, 0))
    monkeypatch.setattr(cache.KERNELS, "most_bytes", 2**20)
    assert (compilations(), compilations()) == (2, 0)
    assert [(folder / name).exists() for name in ("old.kernel", "notes.txt")] == [False, True]


def test_two_processes_at_once(folder):
    script = """
        from qconv.cache import KERNELS
        check(qconv.load(content))
        for turn in range(300):
            KERNELS.put("contested", [bytes([turn % 2]) * 50_000])
            assert KERNELS.get("contested")[0].tobytes() in (bytes(50_000), b"\\1" * 50_000)
    """
    for process in [start(script), start(script)]:
        finish(process)


def test_without_executable_memory_the_reference_runs_after_one_warning():
    run("""
        import warnings
        from llvmlite import binding
        def refuse():
            raise PermissionError("no executable memory")
        binding.check_jit_execution, binding.create_mcjit_compiler = refuse, None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            check(qconv.load(content))
            check(qconv.load(content))
        assert ["reference engine" in str(warning.message) for warning in caught] == [True]
    """)
