"""What only shows in a process of its own, and how writes and commands end."""

import os
import subprocess
import sys

import numpy as np
import pytest

import qconv
from qconv.analysis.peers import PEERS
from qconv.io.files import generated_folder
from tests.cli.support import DIGIT, TFLITE, error_of, invoke, onnx_quantizer, saved, text_of


def python(*arguments, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run([sys.executable, *map(str, arguments)], text=True, **streams | options)


def test_version():
    assert text_of("--version") == f"qconv {qconv.__version__}\n"


def test_help_imports_nothing_heavy():
    result = python("-X", "importtime", "-m", "qconv", "--help")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "typer" in imported
    assert not imported & {"numpy", "rich", "llvmlite", "onnx", "PIL", "jinja2"}


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_ends_quietly(options):
    reader, writer = os.pipe()
    os.close(reader)
    result = python("-m", "qconv", "profiles", *options, stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["profiles"], ["profiles", "--json"], ["--help"], ["--version"]])
def test_a_full_disk_is_one_line_and_no_verdict(arguments):
    with open("/dev/full", "w") as full:
        result = python("-m", "qconv", *arguments, stdout=full)
    assert result.returncode == 2
    assert result.stderr == "qconv: error: cannot write the output: No space left on device\n"


def test_an_unforeseen_failure_is_one_line_and_no_verdict(monkeypatch):
    monkeypatch.setattr("qconv.analysis.inspection_outputs.summarize", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in error_of("run", TFLITE, DIGIT)


def test_ctrl_c_ends_quietly_and_leaves_no_half_written_folder(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("qconv.analysis.vectors.write_testbenches", interrupt)
    assert invoke("vectors", TFLITE, DIGIT, "-o", tmp_path / "out", status=130).output == ""
    assert not list(tmp_path.iterdir())


def test_an_empty_folder_is_filled_in_place(tmp_path):
    identity = tmp_path.stat().st_ino
    with generated_folder(tmp_path) as draft:
        (draft / "a").write_text("a")
    assert tmp_path.stat().st_ino == identity and list(tmp_path.glob("[!.]*")) == [tmp_path / "a"]


def test_openvino_runs_without_its_telemetry_package(tmp_path):
    if not any(peer.package == "openvino" and peer.installed_version() for peer in PEERS):
        pytest.skip("openvino is not installed")
    script = (
        "import sys; from qconv.analysis.peers import openvino_default; import numpy as np;"
        "print(openvino_default(sys.argv[1], 1)([np.float32([[1, 2]])])[0]);"
        "print([name for name, module in sys.modules.items() if module and name.startswith('openvino_telemetry')])"
    )
    path = saved(tmp_path / "m.onnx", onnx_quantizer([1, 2], 0.5, np.uint8(3)))
    assert python("-c", script, path).stdout == "[[5 7]]\n[]\n"
