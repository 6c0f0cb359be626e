"""Threads, forks, signals and exits."""

import gc
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import qconv
from tests.cli.support import EXAMPLES
from tests.support.processes import chain, finish, run, start

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals or /proc")


@pytest.fixture(scope="module")
def case():
    content, x = chain(2, size=48, channels=48), np.random.default_rng(0).integers(-128, 128, (11, 48, 48, 48), np.int8)
    return content, x, qconv.load(content, engine="reference").run(x)[0]


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_results_do_not_depend_on_the_thread_count(case, threads):
    content, x, expected = case
    model = qconv.load(content, threads=threads)
    for count in (0, 1, 2, 11):
        np.testing.assert_array_equal(model.run(x[:count])[0], expected[:count], strict=True)


def test_eight_threads_on_one_model(case):
    content, x, expected = case
    model = qconv.load(content, threads=3)
    parts = [slice(index % 11, index % 11 + 1 + index % 4) for index in range(200)]
    with ThreadPoolExecutor(8) as pool:
        for part, (y,) in zip(parts, pool.map(lambda part: model.run(x[part]), parts), strict=True):
            np.testing.assert_array_equal(y, expected[part])


@pytest.mark.parametrize("engine", ["native", "reference"])
def test_returned_arrays_belong_to_the_caller(case, engine):
    content, x, expected = case
    model, first = qconv.load(content, engine=engine), x[:1].copy()
    (y,), traced = model.run(first), model.trace(first)
    for array in traced.values():
        array[...] = 0
    model.run(x[1:2])
    del model
    gc.collect()
    np.testing.assert_array_equal(y, expected[:1])
    np.testing.assert_array_equal(first, x[:1])


def test_spawn(case):
    content, x, expected = case
    model = qconv.load(content)
    model.run(x[:1])
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        np.testing.assert_array_equal(pool.submit(model.run, x).result()[0], expected)


@linux_only
def test_the_default_thread_count_respects_affinity():
    run("""
        import threading
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        check(qconv.load(content))
        assert threading.active_count() == 1
    """)


@linux_only
def test_fork_after_load_and_during_a_compilation(tmp_path):
    script = """
        import threading, warnings
        from qconv.codegen import llvm
        warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, about forking with threads
        model = qconv.load(content, threads=2)
        check(model)
        compiling, emit = threading.Event(), llvm._target_machine
        llvm._target_machine = lambda machine: compiling.set() or emit(machine)
        thread = threading.Thread(target=lambda: check(qconv.load(content, "litert-reference", threads=1)))
        thread.start()
        assert compiling.wait(60)
        if (child := os.fork()) == 0:
            check(model)
            assert threading.active_count() == 2
            check(qconv.load(content, threads=5))
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        thread.join()
        check(model)
    """
    run(script, QCONV_CACHE_DIR=str(tmp_path))


@linux_only
@pytest.mark.parametrize("moments", [4, pytest.param(24, marks=pytest.mark.tools)])
def test_fork_at_many_moments_of_a_first_load_and_run(moments, tmp_path):
    """Each trial is a process that has imported and compiled nothing yet."""
    script = f"""
import os, signal, sys, threading, time, numpy as np
from pathlib import Path
def trial(delay):
    os.environ["QCONV_CACHE_DIR"] = {str(tmp_path)!r} + f"/{{delay}}"
    import qconv
    def first_run():
        return qconv.load({str(EXAMPLES / "digits.onnx")!r}, threads=2).run(np.ones((1, 8, 8), np.float32))[0]
    thread = threading.Thread(target=first_run)
    thread.start()
    time.sleep(delay)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(not first_run().size)
    return os.waitpid(child, 0)[1]
for moment in range({moments}):
    if (process := os.fork()) == 0:
        os._exit(bool(trial(0.003 * 400 ** (moment / {moments}))))
    assert os.waitpid(process, 0)[1] == 0, moment
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True)


@linux_only
def test_ctrl_c_stops_a_long_batch_and_leaves_the_model_usable():
    process = start("""
        import signal
        from qconv.runtime.workspace import Launch
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
        model, done, run = qconv.load(content, threads=2), [], Launch.run
        def counted(self, arrays, first=0, samples=1):
            if first == 0 and samples > 1:
                print("running", flush=True)
            done.append(samples)
            run(self, arrays, first, samples)
        Launch.run = counted
        try:
            model.run(np.zeros((8000, 48, 48, 48), np.int8))
        except KeyboardInterrupt:
            print("interrupted" if sum(done) < 8000 else "too late")
        check(model)
    """)
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert finish(process) == "interrupted\n"


def test_exit_with_workers_and_a_caller_still_running():
    run("""
        import threading
        model = qconv.load(content, threads=4)
        check(model)
        def forever():
            while True:
                model.run(x)
        threading.Thread(target=forever, daemon=True).start()
        check(model)
    """)


@linux_only
def test_idle_workers_sleep():
    run("""
        import threading, time
        check(qconv.load(content, threads=3))
        def states():
            stats = (open(f"/proc/self/task/{t.native_id}/stat").read() for t in threading.enumerate()[1:])
            return [stat.rpartition(")")[2].split()[0] for stat in stats]
        while states() != ["S", "S"]:
            time.sleep(0.01)
    """)


def test_code_that_is_dropped_during_a_preparation_is_freed_by_the_next():
    run("""
        from threading import Thread
        from qconv.codegen import llvm
        from qconv.forking import PREPARING
        from qconv.runtime import workspace
        models = [qconv.load(content, threads=1)]
        check(models[0])
        workspace.load_library.cache_clear()
        with PREPARING:
            (other := Thread(target=models.clear)).start()
            other.join()
        assert llvm._unclosed
        check(kept := qconv.load(content, threads=1))
        assert not llvm._unclosed
    """)


@linux_only
@pytest.mark.parametrize("entries", [0, 16], ids=["cold", "warm"])
def test_a_thousand_loads_do_not_grow(entries, tmp_path):
    script = f"""
        from qconv.cache import MODELS
        from qconv.runtime import workspace
        MODELS.most_entries = {entries}
        small = chain(1)
        def sizes(loads):
            for _ in range(loads):
                workspace.load_library.cache_clear()
                qconv.load(small, threads=3).run(x[:, :4, :4, :8].repeat(3, axis=0))
            return int(open("/proc/self/statm").read().split()[1]) * 4096, len(os.listdir("/proc/self/task"))
        (memory, threads), (later_memory, later_threads) = sizes(100), sizes(1000)
        assert later_threads == threads and later_memory - memory < 2**22, (memory, later_memory)
    """
    run(script, QCONV_CACHE_DIR=str(tmp_path))
