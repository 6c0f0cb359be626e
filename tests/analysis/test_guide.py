import re
import shlex
import shutil
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

from qconv.cli.main import app

ROOT = Path(__file__).parents[2]


def test_the_guide_shows_what_the_commands_print(tmp_path, monkeypatch):
    guide = (ROOT / "docs" / "debugging.md").read_text("utf-8")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1], {})
    sessions = re.findall(r"```console\n\$ qconv (.*?)\n(.*?)```", guide, re.DOTALL)
    assert len(sessions) == 3
    for command, shown in sessions:
        assert CliRunner().invoke(app, shlex.split(command)).output == shown


def test_each_command_of_the_guide_to_a_chip_runs_as_written(tmp_path, monkeypatch):
    guide = (ROOT / "docs" / "your-chip.md").read_text("utf-8")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for language, block in re.findall(r"```(\w+)\n(.*?)```", guide, re.DOTALL):
        if language == "python":
            exec(block, {})
        for command in re.findall(r"^(?:\$ )?qconv (.*)", block, re.MULTILINE):
            result = CliRunner().invoke(app, shlex.split(command))
            assert result.exit_code == command.startswith("diff"), result.output
            assert language != "console" or result.output == block.partition("\n")[2]
    np.testing.assert_array_equal(np.load("predicted.npz")["logits"], np.load("both.npz")["logits"])
