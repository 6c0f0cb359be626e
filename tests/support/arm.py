"""Python for Arm64 under QEMU, with the Arm wheels of the runtimes. `install` sets it up, on Debian 12."""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import platformdirs

HOME = Path(os.environ.get("QCONV_ARM_HOME", platformdirs.user_cache_path("qconv-arm")))
CORES = {"cortex-a76": 0xD0B, "cortex-a53": 0xD03}
"""With the part number by which the runtimes know each."""
_PACKAGES = ("python3.11", "libstdc++6", "libgomp1")
_FEATURES = {"cortex-a76": " atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp", "cortex-a53": " cpuid"}


def is_installed():
    return (HOME / "complete").exists() and shutil.which("qemu-aarch64") is not None


def require():
    import pytest

    if not is_installed():
        pytest.skip("the Arm runtimes are not installed: run `python -m tests.devices.arm install`")


def python(core):
    """The command, to which a script's path can be added."""
    root = HOME / core
    settings = ("-E", f"PYTHONPATH={HOME / 'site'}", "-E", "OPENBLAS_NUM_THREADS=1")
    return ["qemu-aarch64", "-cpu", core, *settings, "-L", str(root), str(root / "usr/bin/python3.11")]


def install():
    """Changes nothing outside `HOME`, and needs no root."""
    for folder in ("root", "site", *CORES):
        shutil.rmtree(HOME / folder, ignore_errors=True)
    HOME.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for package in _download_packages(Path(scratch)):
            subprocess.run(["dpkg", "-x", package, HOME / "root"], check=True)
    for core in CORES:
        shutil.copytree(HOME / "root", HOME / core, symlinks=True, copy_function=os.link)
        (HOME / core / "proc").mkdir()
        (HOME / core / "proc/cpuinfo").write_text(_cpuinfo(core))
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    wheels = [pin.partition(";")[0] for pin in project["optional-dependencies"]["peers"] if "x86_64" not in pin]
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 37)]
    options = ["--quiet", "--only-binary=:all:", "--python-version=3.11", f"--target={HOME / 'site'}"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *platforms, *wheels, "tflite"], check=True)
    (HOME / "complete").touch()


def _download_packages(scratch):
    for folder in ("lists/partial", "archives/partial"):
        (scratch / folder).mkdir(parents=True)
    (scratch / "status").touch()
    settings = {"APT::Architecture": "arm64", "APT::Architectures": "arm64", "APT::Sandbox::User": "root"}
    settings |= {"Dir::State": scratch, "Dir::Cache": scratch, "Dir::State::status": scratch / "status"}
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    subprocess.run([*apt, "update"], check=False)  # an unrelated source may be out of reach
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *_PACKAGES], check=True)
    return sorted(scratch.glob("archives/*.deb"))


def _cpuinfo(core):
    """The runtimes choose their kernels by this file, and would otherwise read the host's."""
    return "".join(
        f"processor\t: {number}\nFeatures\t: fp asimd evtstrm aes pmull sha1 sha2 crc32{_FEATURES[core]}\n"
        f"CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: {CORES[core]:#x}\n"
        "CPU revision\t: 0\n\n"
        for number in range(os.cpu_count())
    )
