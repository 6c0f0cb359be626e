"""From process start to the first result, and the most memory that the process held."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

_INPUT = "import sys, numpy; x = numpy.zeros((1, 3, 224, 224), 'float32'); "
_QCONV = "import qconv; qconv.load(sys.argv[1]).run(x); "
_PEER = "import onnxruntime; onnxruntime.InferenceSession(sys.argv[1]).run(None, {'image': x}); "
# A child's ru_maxrss starts from its parent's size, so the child reads its own high-water mark.
_REPORT = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def _run(command, **environment):
    start = time.perf_counter()
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, result.stdout


def measure_startup(path, folder, rounds):
    """Median (seconds, bytes) by name."""
    cache, samples = folder / "startup-cache", {}
    for _ in range(rounds):
        shutil.rmtree(cache, ignore_errors=True)
        for name, script in (("ONNX Runtime", _PEER), ("cold", _QCONV), ("warm", _QCONV)):
            command = [sys.executable, "-c", _INPUT + script + _REPORT, path]
            seconds, kilobytes = _run(command, QCONV_CACHE_DIR=str(cache), ORT_DISABLE_TELEMETRY="1")
            samples.setdefault(name, []).append((seconds, 1024 * int(kilobytes)))
    return {name: tuple(map(statistics.median, zip(*runs, strict=True))) for name, runs in samples.items()}


def measure_help(rounds):
    return statistics.median(_run([Path(sys.executable).with_name("qconv"), "--help"])[0] for _ in range(rounds))
