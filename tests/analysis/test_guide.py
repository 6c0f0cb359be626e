import re
import shlex
import shutil
from pathlib import Path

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
