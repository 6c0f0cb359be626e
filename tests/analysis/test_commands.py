import json
import re
from html import escape

import numpy as np
import pytest
from typer.testing import CliRunner

from qconv.cli.main import app
from tests.analysis.device import IMAGE, MODEL, build, make_layers, one_layer, run_device
from tests.support.browser import opened

PAIR = ("--match", "tflite-micro", "--match", "cmsis-nn-single")
HOSTILE = "</title></script><img src=x onerror=\"document.title='run'\">[bold red]{{ 6 * 7 }}\x1b[2J../*/"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.tflite").write_bytes(MODEL)
    (tmp_path / "<b>.tflite").write_bytes(build(make_layers((HOSTILE, "second", "third"))))
    np.save("x.npy", IMAGE)


def qconv(*arguments, status):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_diff_leads_with_the_verdict_and_fits_a_terminal():
    lines = qconv("diff", "model.tflite", "x.npy", *PAIR, status=1).splitlines()
    assert lines[0] == "tflite-micro and cmsis-nn-single part at #1 CONV_2D: double rounding."
    assert max(map(len, lines)) <= 80


def test_diff_json_and_exit_status():
    found = json.loads(qconv("diff", "model.tflite", "x.npy", *PAIR, "--json", status=1))
    assert found["first_difference"] == "first"
    assert found["layers"][0]["own"]["count"] == (run_device()["first"] != run_device(rounding="once")["first"]).sum()
    assert "own_mask" not in found["layers"][0]
    assert (
        json.loads(qconv("diff", "model.tflite", "x.npy", "--match", "cmsis-nn", "--json", status=0))[
            "first_difference"
        ]
        is None
    )


def test_diff_of_a_dump():
    np.savez("dump.npz", **run_device(mistakes={"second": "padding"}))
    output = qconv("diff", "model.tflite", "x.npy", "--observed", "dump.npz", "--html", "page.html", status=1)
    assert output.startswith("tflite-micro and the device part at #2 CONV_2D: padding with 0.")


def test_diff_of_a_data_set(tmp_path):
    (tmp_path / "scores.tflite").write_bytes(one_layer([0, 1], 0.25, "FULLY_CONNECTED")[0])
    np.save("stack.npy", np.array([[0], [3]], np.int8))
    np.save("labels.npy", [1, 0])
    command = ("diff", "scores.tflite", "stack.npy", "--match", "xnnpack", "--labels", "labels.npy")
    assert "tflite-micro 100.00%, xnnpack 50.00%" in qconv(*command, "--html", "page.html", status=1)
    assert "give different outputs on 1 of 2 inputs" in (tmp_path / "page.html").read_text()
    assert json.loads(qconv(*command, "--json", status=1))["flips"] == [{"name": "0", "classes": [1, 0], "label": 1}]


def test_identify_and_its_probe(tmp_path):
    (tmp_path / "ties.tflite").write_bytes(one_layer([0, 4, -4, -200], 0.25)[0])
    np.save("zero.npy", np.zeros((1, 1, 1, 1), np.int8))
    (tmp_path / "log.txt").write_text("0, 1, -1, -50")
    command = ("identify", "ties.tflite", "zero.npy", "--observed", "log.txt")
    assert {"tflite-micro", "xnnpack"} <= set(json.loads(qconv(*command, "--json", status=0))["matches"])
    assert "saved in probe.npy" in qconv(*command, "--probe", "probe.npy", status=0)
    qconv("diff", "ties.tflite", "probe.npy", "--match", "xnnpack", status=1)
    (tmp_path / "log.txt").write_text("0, 1, -1, -53")
    assert "by up to 3 steps" in qconv(*command, status=1)


def test_explain():
    values = [run_device(rounding=each)["third"][0, 1, 2, 3] for each in ("twice", "once")]
    command = ("explain", "model.tflite", "x.npy", "--at", "third[0,1,2,3]", *PAIR)
    assert re.search(rf"^output +{values[0]} +{values[1]}$", qconv(*command, status=0), re.MULTILINE)
    assert [each["steps"]["output"] for each in json.loads(qconv(*command, "--json", status=0))["workings"]] == values


@pytest.mark.parametrize(
    "command",
    [
        "diff model.tflite x.npy",
        "diff model.tflite x.npy --match xnnpack --tensor first",
        "diff model.tflite . --observed x.npy",
        "diff model.tflite x.npy --match xnnpack --html .",
        "diff model.tflite x.npy --match xnnpack --scheduler nonesuch://",
        "identify model.tflite x.npy --observed missing.txt",
        "explain model.tflite x.npy --at first[9]",
    ],
)
def test_bad_input_gets_one_line(command):
    assert re.fullmatch(r"qconv: error: .*\n", qconv(*command.split(), status=2))


def test_hostile_names_stay_text(tmp_path):
    shown = HOSTILE.replace("\x1b", "\\x1b")
    output = qconv("diff", "<b>.tflite", "x.npy", *PAIR, "--html", "page.html", status=1)
    assert "\x1b" not in output
    assert shown in " ".join(output.split())
    assert shown in qconv("explain", "<b>.tflite", "x.npy", "--at", f"{HOSTILE}[0,0,0,0]", status=0)
    assert json.loads(qconv("diff", "<b>.tflite", "x.npy", *PAIR, "--json", status=1))["first_difference"] == HOSTILE
    page = (tmp_path / "page.html").read_text()
    assert not any(text in page for text in ("<img src=x", "</script>", "<b>.tflite", "\x1b"))
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))


@pytest.mark.tools
def test_the_page_in_a_browser(tmp_path):
    qconv("diff", "<b>.tflite", "x.npy", *PAIR, "--html", "page.html", status=1)
    dom, pixels = opened(tmp_path / "page.html")
    assert re.search("<body>\\s*<h1>tflite-micro and cmsis-nn-single part at #1", dom)
    assert f"<dd>{escape(HOSTILE, quote=False)}</dd>".replace("\x1b", "\\x1b") in dom
    for colour in ((213, 94, 0), (0, 114, 178)):  # the bars and maps of own and inherited differences
        assert (pixels == colour).all(axis=-1).sum() > 2000
