"""Dumps as debuggers and loggers print them, and dumps that hold only part of a tensor."""

import numpy as np
import pytest

import qconv
from qconv.graph.limits import Limits
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.movement import Reshape
from qconv.graph.tensor import Tensor
from qconv.io.dumps import hex_samples, read_dump
from tests.analysis.device import IMAGE, MODEL, run_device
from tests.analysis.memory_forms import FORMS, WITHOUT_ADDRESSES, esp_idf, printed, zephyr_log
from tests.devices.chips import chip_file
from tests.support.real_models import case_file

RNG = np.random.default_rng(0)
# As text, it has numbers, separators, a comment and the names of tensors.
AWKWARD = b"12 34  56 |wide: 1 2 /* add = 3 | 0x10: ab cd */ 00000010: 11 22  "
TENSORS = {
    "in": np.zeros(3, np.int8),
    "conv": RNG.integers(-128, 128, (1, 8, 16), np.int8),
    "add": RNG.integers(-128, 128, 100, np.int8),
    "wide": RNG.integers(-(2**15), 2**15, 48, np.int16),
    "sums": RNG.integers(-(2**31), 2**31, 21, np.int32),
    "real": RNG.normal(size=23).astype(np.float32),
    "few": np.int8([-128] * 9 + [127, -127, -128]),
    "y": np.frombuffer(RNG.bytes(32) + bytes(64) + AWKWARD + b"12", np.int8)[:-1],
}
GRAPH = Graph(
    {name: Tensor(name, y.shape, y.dtype) for name, y in TENSORS.items()},
    tuple(Node(Reshape(()), (), name) for name in list(TENSORS)[1:]),
    ("in",),
    ("y",),
)
CONV = TENSORS["conv"].ravel()
WITH_ADDRESSES = [form for form in FORMS if form not in WITHOUT_ADDRESSES]


@pytest.fixture
def read(tmp_path):
    def read(content, tensor=None, expected=None):
        (tmp_path / "dump.log").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_dump(tmp_path / "dump.log", GRAPH, tensor, expected=expected)

    return read


def assert_holds(dump, *names):
    assert list(dump.tensors) == list(names) and not dump.partial
    for name in names:
        np.testing.assert_array_equal(dump.tensors[name], TENSORS[name], strict=True)


def held_places(dump, name):
    """Checks that what is held is right."""
    held = dump.held(name)
    np.testing.assert_array_equal(dump.tensors[name][held], TENSORS[name][held])
    return np.flatnonzero(held).tolist()


def decimal(values):
    return " ".join(map(str, values))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_tensor_without_help_from_the_model(form, read):
    content = printed(form, TENSORS["y"].tobytes())
    assert_holds(dump := read(content), "y")
    assert form in ("xxd -p", "xxd -i", "ESP_LOG_BUFFER_HEX") or "read as" in dump.remarks[0]
    assert_holds(read(content.replace("\n", "\r\n").encode("utf-16")), "y")
    assert_holds(read("".join(f"12:00:01.123 -> {x}" for x in content.splitlines(True)).encode("utf-8-sig")), "y")
    for name in ("wide", "sums", "real") if form != "p/d" else ():
        assert_holds(read(printed(form, TENSORS[name].tobytes()).replace("y_bin", "data"), name), name)


@pytest.mark.parametrize("form", FORMS)
def test_one_wrong_value_is_found_and_only_that(form, tmp_path):
    y = run_device()["third"]
    y[0, 4, 1, 2] ^= 16
    (tmp_path / "board.log").write_text(printed(form, y.tobytes()))
    (found,) = qconv.identify(MODEL, IMAGE, tmp_path / "board.log", match="tflite-micro").candidates
    assert (found.gap.count, found.gap.largest) == (1, 16)


@pytest.mark.parametrize("form", FORMS)
def test_several_tensors_among_other_lines(form, read):
    log = "boot v1.2\nArena used: 4096\n"
    for name in ("conv", "add", "y"):
        content = TENSORS[name].tobytes()
        lines = [f"{name}:", *FORMS[form](content)]
        if form == "LOG_HEXDUMP_INF":
            lines = list(zephyr_log(content, name))
        elif form == "xxd -i":
            lines = [line.replace("y_bin", f"{name}_bin") for line in lines[1:]]
        elif form == "ESP_LOG_BUFFER_HEX":
            lines[0] = f"I (97) main: {name} ({len(content)} bytes)"
        if form not in ("xxd -p", "xxd -i", "p/d", "p/x") and name == "conv":
            lines.insert(3, "W (120) wifi: beacon lost, retry 2")
        log += "\n".join(lines) + "\ndone in 12 ms\n"
    assert_holds(read(log), "conv", "add", "y")


@pytest.mark.parametrize("with_text", [False, True])
def test_a_tag_names_its_tensor(with_text, read):
    lines = [line for name in ("conv", "wide") for line in esp_idf(TENSORS[name].tobytes(), with_text, name)]
    assert_holds(read("\n".join(lines)), "conv", "wide")


def test_symbols_and_commands_name_tensors(read):
    rows = printed("x/xb", CONV.tobytes()).replace("arena", "conv").splitlines()
    log = "\n".join(["(gdb) x/64xb $r0", *rows[:8], "(gdb) ", *rows[8:], "(gdb) p/d *add@100\n"])
    log += printed("p/d", TENSORS["add"].tobytes()) + "$ xxd wide.bin\n" + printed("xxd", TENSORS["wide"].tobytes())
    assert_holds(read(log), "conv", "add", "wide")
    assert held_places(read("\n".join(rows[2:5]) + "\n"), "conv") == list(range(16, 40))


@pytest.mark.parametrize("form", WITH_ADDRESSES)
@pytest.mark.parametrize("damage", ["lost row", "lost characters"])
def test_a_gap_is_reported_and_never_closed_up(form, damage, read):
    lines = printed(form, CONV.tobytes()).splitlines(True)
    at = 1 + form.startswith("J-Link")
    cut = lines[at].index(lines[at].split()[2 if form == "x/xg" else 3], 9)
    lines[at] = "" if damage == "lost row" else lines[at][:cut] + lines[at][cut:].split(None, 1)[-1].lstrip("0x")
    dump = read("".join(lines), "conv")
    size = CONV.size - len(places := held_places(dump, "conv"))
    assert size in (7, 8, 16, 32) and places == [*range(size), *range(2 * size, CONV.size)]
    assert f"gap in its addresses, so it holds {len(places)} of the 128 values" in dump.remarks[1]
    assert f"values {size} to {2 * size - 1} were not compared" in dump.remarks[1]


@pytest.mark.parametrize("row", ["conv[{at}] = {values}", "conv {at:04x}: {values}", "conv {at}: {values}"])
def test_a_gap_in_plain_indices(row, read):
    rows = [row.format(at=at, values=decimal(CONV[at : at + 4])) for at in range(0, CONV.size, 4) if at != 20]
    assert held_places(read("\n".join(rows)), "conv") == [*range(20), *range(24, CONV.size)]


def test_a_lost_first_row_leaves_the_others_in_place(read):
    content = printed("xxd", CONV.tobytes()).split("\n", 1)[1]
    assert held_places(read(content, "conv"), "conv") == list(range(16, CONV.size))


@pytest.mark.parametrize("form", FORMS)
def test_a_text_that_is_cut_anywhere_gives_no_wrong_value(form, read):
    content, counts = printed(form, CONV.tobytes()).replace("y_bin", "data"), set()
    for end in range(len(content) // 2, len(content) // 2 + 70, 5):
        try:
            dump = read(content[:end], "conv")
        except qconv.QConvError:
            continue
        places = held_places(dump, "conv")
        assert places == list(range(len(places))) and f"only the first {len(places)} of" in "".join(dump.remarks)
        counts.add(len(places))
    assert counts


@pytest.mark.parametrize(("form", "other"), [("xxd -g4", "xxd -e"), ("xxd -e", "xxd -g4")])
def test_the_model_decides_the_byte_order_only_where_the_form_does_not(form, other, read):
    dump = read(printed(form, TENSORS["few"].tobytes()), "few", TENSORS.get)
    assert_holds(dump, "few")
    assert ("little-endian" in dump.remarks[0]) == (form == "xxd -e")
    swapped = CONV.view("<u4").byteswap().view(np.int8)
    assert (read(printed(form, swapped.tobytes()), "conv", TENSORS.get).tensors["conv"] == swapped.reshape(8, 16)).all()


def test_the_model_decides_whether_two_digits_are_hex(read):
    y = np.uint8([0x80] * 9 + [0x79, 0x87, 0x80]).view(np.int8)
    dump = read(printed("ESP_LOG_BUFFER_HEX", y.tobytes()), "few", lambda name: y)
    assert (dump.tensors["few"] == y).all() and "read as hex" in dump.remarks[0]


def test_a_view_may_run_past_the_end(read):
    dump = read(printed("mdw", TENSORS["y"].tobytes()))
    assert "left out 1 byte past the end of 'y'" in dump.remarks[-1]
    longer = printed("J-Link mem32", TENSORS["y"].tobytes() + bytes(100))
    assert_holds(read(longer, "y"), "y")
    with pytest.raises(qconv.QConvError, match="say which with --tensor"):
        read(longer)


@pytest.mark.parametrize("value", ["{:d}", "0x{:08x}"])
def test_an_array_of_ints_may_hold_bytes(value, read):
    values = [value.format(each % 2**32 if "x" in value else each) for each in CONV.tolist()]
    rows = (f"{0x4000 + 4 * at:#x}:\t" + "\t".join(values[at : at + 4]) for at in range(0, CONV.size, 4))
    assert_holds(read("\n".join(rows)), "conv")


def test_a_crash_report_does_not_hide_the_values(read):
    assert_holds(read(f"Result: {decimal(TENSORS['y'])}\nStack:\n{printed('mdw', bytes(range(256)) * 2)}"), "y")


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("{1, -2, 0 <repeats 20 times>, 5...}", [1, -2, *[0] * 20, 5]),
        ("{{1, 2}, {3, 4} <repeats 11 times>, {5...}...}", [1, 2, *[3, 4] * 11, 5]),
        ("{1 '\\001', 44 ',', 39 '\\'',\n  125 '}'...}", [1, 44, 39, 125]),
        (r""""\001\376'\\,\n\"", '\200' <repeats 12 times>, "7"...""", [1, -2, 39, 92, 44, 10, 34, *[-128] * 12, 55]),
    ],
)
def test_what_gdb_folds_and_cuts_off(content, values, read):
    dump = read(f"(gdb) print conv\n$12 = {content}\n(gdb) quit\n")
    assert dump.tensors["conv"][dump.held("conv")].tolist() == values
    assert "set print elements" in dump.remarks[0]


@pytest.mark.parametrize(
    ("content", "count"),
    [
        (f"conv: {decimal(CONV[:100])}\n", 100),
        (f"conv: {decimal(CONV[:100])}", 99),  # the last may have lost digits
        (f"conv: {decimal(CONV[:3])} ...\n", 3),
        (f"conv = [{decimal(CONV[:127])}, ...]\n", 127),
        (f"conv (first 4): {decimal(CONV[:4])}\n", 4),
        (f"conv:\n{decimal(CONV[:16])}\n{decimal(CONV[16:32])}\nwatchdog fed\n{decimal(CONV[32:40])}\n", 40),
        (f"conv: {decimal(CONV[:20])} ... {decimal(CONV[-20:])}\n", 20),
    ],
)
def test_first_values(content, count, read):
    dump = read(content, expected=TENSORS.get)
    assert held_places(dump, "conv") == list(range(count))
    assert f"only the first {count} of the 128 values of 'conv'" in dump.remarks[0]


@pytest.mark.parametrize("observed", [CONV[:50], CONV[:50].tobytes(), {"conv": CONV[:50]}])
def test_first_values_in_binary(observed):
    assert held_places(read_dump(observed, GRAPH, "conv"), "conv") == list(range(50))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (decimal(CONV[:50]), "say which with --tensor"),
        (f"conv: {decimal(CONV[:127])}\n", "none was lost"),
        (f"conv: {decimal(CONV[:40])} {decimal(CONV[49:])}\n", "about 9 seem to be lost near value 40"),
        (f"conv:\n{decimal(CONV[:16])}\n{decimal(CONV[16:28])}\n{decimal(CONV[32:48])}\n", "differ in length"),
        (f"conv: {decimal(CONV[:10])}\nconv: {decimal(CONV[:10])}\n", "several runs"),
        (f"conv histogram: {decimal(range(10))}\n", "nothing but its name"),
        (f"conv (last 10): {decimal(CONV[-10:])}\n", "nothing but its name"),
        (f"conv: 1 2 3 x4 {decimal(CONV[4:])}\n", "found 124"),
        ("\n".join(x for at, x in enumerate(zephyr_log(CONV.tobytes(), "conv")) if at != 3), "about 16 seem to be"),
        ("conv:\n$1 = {0 <repeats 999999999 times>}", "expected 128 values"),
    ],
)
def test_a_short_run_that_may_be_something_else_is_refused(content, message, read):
    with pytest.raises(qconv.QConvError, match=message):
        read(content, expected=TENSORS.get)


@pytest.mark.parametrize(
    ("observed", "tensor", "samples"),
    [(CONV.reshape(1, 8, 16)[:, :, :8], "conv", None), (bytes(23), "real", None), (CONV, "conv", 2)],
)
def test_another_shape_or_type_is_not_taken_for_first_values(observed, tensor, samples):
    with pytest.raises(qconv.QConvError, match="expected"):
        read_dump(observed, GRAPH, tensor, samples)


@pytest.mark.parametrize("form", WITH_ADDRESSES)
def test_an_input_file_may_be_a_view(form):
    if form not in ("x/db", "x/ub", "x/dw", "od -td1", "od"):  # such a file is hex
        content = printed(form, TENSORS["y"].tobytes()).encode()
        np.testing.assert_array_equal(hex_samples(content, GRAPH.tensors["y"], Limits()), TENSORS["y"])


def test_an_input_file_may_have_no_gap():
    lines = printed("xxd", CONV.tobytes()).splitlines(True)
    with pytest.raises(qconv.QConvError, match="gap in the addresses"):
        hex_samples("".join(lines[:2] + lines[3:]).encode(), GRAPH.tensors["conv"], Limits())


def test_identify_counts_only_what_is_held():
    result = qconv.identify(MODEL, IMAGE, {"second": run_device()["second"].ravel()[:100]}, match="tflite-micro")
    assert (result.matches, result.values) == (("tflite-micro",), 100)
    assert "only the first 100 of the 144 values" in result.remarks[0]


def test_the_published_first_values():
    model, x, log = (case_file(f"first_values_only.{end}") for end in ("tflite", "io.npz", "observed.log"))
    result = qconv.identify(model, x, log, match=["tflite-micro", "xnnpack"])
    assert result.values == 100 and result.matches


def test_learning_ignores_what_is_not_held(tmp_path):
    chip = chip_file(tmp_path, layers={"rescale": {"rounding": "floor"}})
    stack = np.concatenate([np.roll(IMAGE, shift) for shift in range(5)])
    truth = qconv.load(MODEL, chip, engine="reference").trace(stack)
    observed = {"first": truth["first"].ravel()[:650], "second": truth["second"]}
    learned = qconv.identify(MODEL, stack, observed, match="tflite-micro", learn=tmp_path / "learned.toml").learned
    np.testing.assert_equal(qconv.load(MODEL, learned.file, engine="reference").trace(stack), truth)
