"""Dumps made by the real xxd, hexdump, od, GDB and OpenOCD."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import qconv
from tests.analysis.memory_forms import ADDRESS, FORMS, printed
from tests.support.jtag_target import serving
from tests.support.tflite_builder import ModelBuilder

pytestmark = pytest.mark.tools

# With a run that the tools fold, text that looks like values, and a short last row.
X = np.frombuffer(np.random.default_rng(0).bytes(48) + bytes(64) + b"12 34  56 |y: 1 2 /* ab cd *\x80\x7f\x01", np.int8)
WRONG = 21
CONTENT = X[:WRONG].tobytes() + bytes([X.view(np.uint8)[WRONG] ^ 4]) + X[WRONG + 1 :].tobytes()
PADDED = CONTENT + b"\xa5" * 16
FILE_TOOLS = [form for form in FORMS if form.startswith(("xxd", "hexdump", "od"))]
FILE_TOOLS += ["xxd -g0", "xxd -d", "xxd -e -g2", "xxd -e -g8", "xxd -c32", "xxd -c1", "hexdump -x", "hexdump -Cv"]
FILE_TOOLS += ["hexdump -b", "hexdump -d", "od -Ax -tx1z", "od -Ad -tx4", "od -tx1", "od -tu1", "od -td2", "od -td4"]


def output_of(*command, folder=None):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    result = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=60)
    assert result.returncode == 0, result.stdout
    return result.stdout.decode()


def assert_only_the_wrong_value_is_found(log, folder, compared=X.size):
    model = ModelBuilder()
    x = model.input((1, X.size), np.int8, 1.0, 0, "x")
    model.op("RESHAPE", [x, model.constant(np.int32([X.size]))], (X.size,), None, 1.0, 0, "y")
    (folder / "board.log").write_text(log)
    result = qconv.identify(model.build(), X[None], folder / "board.log", match="tflite-micro")
    assert (result.values, result.candidates[0].gap.count, result.candidates[0].gap.largest) == (compared, 1, 4)
    (layer,) = qconv.diff(model.build(), X[None], observed=folder / "board.log").layers
    assert np.flatnonzero(layer.own_mask).tolist() == [WRONG]


@pytest.mark.parametrize("command", FILE_TOOLS)
def test_tools_that_print_a_file(command, tmp_path):
    (tmp_path / "y.bin").write_bytes(CONTENT)
    log = output_of(*command.split(), "y.bin", folder=tmp_path)
    if command in FORMS:  # releases differ in their spaces
        assert log.split() == printed(command, CONTENT).split()
    assert_only_the_wrong_value_is_found(log, tmp_path)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gdb")
    (folder / "main.c").write_text(f"signed char arena[] = {{{str(list(PADDED))[1:-1]}}};\nint main(void) {{}}\n")
    output_of("gcc", "-g", "main.c", "-o", "main", folder=folder)
    return folder / "main"


def gdb(program, *commands):
    return output_of("gdb", "-q", "-nx", "-batch", str(program), *(f"-ex={each}" for each in commands))


@pytest.mark.parametrize("form", [*(form for form in FORMS if form[:2] in ("x/", "p/")), "x/dh", "x/cb", "p", "p/c"])
def test_gdb(form, program, tmp_path):
    count = -(-X.size // {"b": 1, "h": 2, "w": 4, "g": 8}.get(form[-1], 1))
    log = gdb(program, f"x/{count}{form[2:]} arena" if form[0] == "x" else f"{form} *arena@{count}")
    if form in FORMS:
        assert re.sub(r"(?m)^0x\w+", "", log) == re.sub(r"(?m)^0x\w+", "", printed(form, CONTENT))
    assert_only_the_wrong_value_is_found(log, tmp_path)


def test_an_array_that_gdb_cuts_off(program, tmp_path):
    log = gdb(program, "set print elements 30", f"p/d *arena@{X.size}")
    assert_only_the_wrong_value_is_found(log, tmp_path, compared=30)


@pytest.mark.parametrize(("form", "size"), [("mdb", 1), ("mdh", 2), ("mdw", 4)])
def test_openocd(form, size, tmp_path):
    with serving(ADDRESS, PADDED) as port:
        commands = (
            "gdb_port disabled; tcl_port disabled; telnet_port disabled; adapter driver remote_bitbang; "
            f"remote_bitbang host 127.0.0.1; remote_bitbang port {port}; transport select jtag; "
            "jtag newtap chip cpu -irlen 4; dap create chip.dap -chain-position chip.cpu; "
            "target create chip.memory mem_ap -dap chip.dap -ap-num 0; init; "
            f"echo [{form} {ADDRESS:#x} {-(-X.size // size)}]; shutdown"
        )
        log = output_of("openocd", "-c", commands)
    assert printed(form, CONTENT) in log
    assert_only_the_wrong_value_is_found(log, tmp_path)
