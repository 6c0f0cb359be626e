"""Which machine the results are from."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from benchmarks.peak import peak_loop
from qconv.analysis.race import race
from qconv.codegen.isa import chosen_isa


def cpu_name():
    text = Path("/proc/cpuinfo").read_text()
    found = [re.search(rf"^{key}\s*: (.*)", text, re.MULTILINE) for key in ("model name", "cpu family", "model")]
    name = "{} (family {}, model {})".format(*(match[1] for match in found)) if all(found) else platform.machine()
    return name.replace("(R)", "")


def page_name():
    """Each CPU and instruction set has a page of its own."""
    return "-".join(re.findall(r"[a-z0-9]+", f"{cpu_name()} {chosen_isa().name}".lower()))


def describe(rounds):
    peak, macs = peak_loop()
    rate = macs / race({"peak": peak}, rounds).seconds["peak"] / 1e9
    packages = ("qconv", "llvmlite", "numpy", "onnxruntime", "openvino", "ai-edge-litert")
    return (
        f"# {cpu_name()} with `{chosen_isa().name}`\n\n"
        f"{os.cpu_count()} CPUs, peak {rate:.0f} GMAC/s a core, {rounds} rounds.\n"
        "[Benchmarks](../benchmarks.md) has the method.\n\n"
        f"Python {platform.python_version()}, {', '.join(f'{name} {version(name)}' for name in packages)}."
    )
