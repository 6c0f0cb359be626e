"""The package as pip installs it, with no extras, used from outside the checkout."""

import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.tools
def test_a_wheel_runs_the_examples(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    venv.create(tmp_path / "env", with_pip=True)
    python, qconv = tmp_path / "env/bin/python", tmp_path / "env/bin/qconv"
    run(python, "-m", "pip", "wheel", "--no-deps", ROOT)
    run(python, "-m", "pip", "install", *tmp_path.glob("*.whl"))
    for model in ("digits.tflite", "digits.onnx"):
        files = (ROOT / "examples" / model, ROOT / "examples/digit.png")
        assert run(qconv, "run", *files) == run(sys.executable, "-m", "qconv", "run", *files)
    run(qconv, "vectors", *files, "-o", "vectors")
    run(qconv, "diff", *files, "--match", "onnxruntime", "--match", "onnxruntime", "--html", "page.html")
    assert (tmp_path / "vectors/Makefile").exists() and (tmp_path / "page.html").exists()
