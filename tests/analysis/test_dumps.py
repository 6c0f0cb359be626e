import json

import numpy as np
import pytest

import qconv
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.movement import Reshape
from qconv.graph.tensor import Quantization, Tensor
from qconv.io.dumps import read_dump

TENSORS = {
    "in": np.zeros((1, 3), np.int8),
    "block/conv:0": np.array([[1, -2, 3, -4, 5, -6]], np.int8),
    "add": np.array([[9, 8, 7, 6, 5, -100]], np.int8),
    "wide": np.array([[-300, 2, 32767, -1, 256]], np.int16),
    "real": np.array([[0.1234567, -2.5, 1e-4, 31.25, 0, 1, 7]], np.float32),
    "scores": np.array([[-128, -1, 0, 10, 127, 75, -86, 18]], np.int8),
}
GRAPH = Graph(
    {name: Tensor(name, y.shape, y.dtype, Quantization.of(0.125, -3)) for name, y in TENSORS.items()},
    tuple(Node(Reshape(()), (), name) for name in list(TENSORS)[1:]),
    ("in",),
    ("scores",),
)
SCORES = TENSORS["scores"][0].tolist()
DECIMAL = "-128, -1, 0, 10, 127, 75, -86, 18"
HEX = "80 ff 00 0a 7f 4b aa 12"


def read(tmp_path, content, name="dump.txt", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dump(tmp_path / name, GRAPH, **options)


def assert_holds(dump, *names):
    assert list(dump.tensors) == list(names)
    for name in names:
        np.testing.assert_array_equal(dump.against(name, TENSORS[name]), TENSORS[name], strict=True)


@pytest.mark.parametrize(
    "content",
    [
        DECIMAL,
        DECIMAL.replace(", ", " "),
        DECIMAL.replace(", ", "\r\n") + "\r\n",
        DECIMAL.replace(", ", "\r"),
        DECIMAL.replace(", ", ";\t").replace("-", "\u2212"),
        DECIMAL.encode("utf-8-sig"),
        DECIMAL.encode("utf-16"),
        HEX,
        HEX.upper(),
        HEX.replace(" ", ""),
        "0x" + HEX.replace(" ", ", 0x"),
        "128 255 0 10 127 75 170 18",
        "ffffff80 ffffffff 0 a 7f 4b ffffffaa 12",
        "0000: 80 ff 00 0a\n0004: 7f 4b aa 12\n",
        f"// 8 classes\nstatic const int8_t g_result[8] = {{\n  {DECIMAL}, /* 42 */\n}};\n",
        f"const unsigned char dump[] = {{0x{HEX.replace(' ', 'U, 0x')}U}};\nunsigned int dump_len = 8;",
        f"boot v1.2\nArena used: 4096\nInvoke took 12 ms\nOutput: {DECIMAL}\ndone in 3\n",
        f"output size: 8\n{DECIMAL}\n",
        f"Result: {DECIMAL}\nResult: {DECIMAL}\n",
        "-128 -1 0 10\nwatchdog fed 2\n127 75 -86 18\n",
        "12:00:01.123 -> -128 -1 0 10\n12:00:01.125 -> 127 75 -86 18\n",
        "\x1b[0;32mI (312) main: -128 -1 0 10\x1b[0m\n\x1b[0;32mI (315) main: 127 75 -86 18\x1b[0m\n",
        "".join(f"out[{index}] = {value}\n" for index, value in enumerate(SCORES)),
        "".join(f"output[{index}] = {value}\n" for index, value in enumerate(SCORES)),
        "index,value\n" + "".join(f"{index},{value}\n" for index, value in enumerate(SCORES)),
        "".join(f"{value:.18e}\n" for value in SCORES),
        " ".join(f"{(value + 3) * 0.125:.4f}" for value in SCORES),
        repr(TENSORS["scores"]),
        repr(list(TENSORS["scores"][0])),
        "".join(f"{value};{index + 1}\n" for index, value in enumerate(SCORES)),
        json.dumps([SCORES], indent=1),
    ],
)
def test_text_as_people_save_it(tmp_path, content):
    assert_holds(read(tmp_path, content), "scores")


@pytest.mark.parametrize(
    "content",
    [
        "block/conv:0: 1 -2 3 -4 5 -6\nadd: 9 8 7\n6 5 -100\n",
        "#1: 1 -2 3 -4 5 -6\n#2: 9 8 7 6 5 -100\n",
        "add\n9 8 7 6 5 -100\n\n# block/conv:0\n1 -2 3 -4 5 -6",
        "int8_t block_conv_0[6] = {1, -2, 3, -4, 5, -6};\nint8_t add[] = {9, 8, 7, 6, 5, -100};",
        json.dumps({name: TENSORS[name].tolist() for name in ("block/conv:0", "add")}),
        json.dumps({name: TENSORS[name].tolist() for name in ("block/conv:0", "add")}, indent=2),
    ],
)
def test_a_log_with_several_tensors(tmp_path, content):
    assert_holds(read(tmp_path, content), "block/conv:0", "add")


def test_a_log_in_hex_is_hex_throughout(tmp_path):
    dump = read(tmp_path, "block/conv:0: 1 2 3 4 5 10\nadd: 9 8 7 6 5 9c\n")
    assert dump.tensors["block/conv:0"].tolist() == [[1, 2, 3, 4, 5, 16]]


@pytest.mark.parametrize("name", list(TENSORS)[1:])
def test_raw_bytes_and_their_hex(tmp_path, name):
    content = TENSORS[name].tobytes()
    assert_holds(read(tmp_path, content, "dump.bin", tensor=name), name)
    assert_holds(read(tmp_path, content, "dump", tensor=name), name)
    assert_holds(read(tmp_path, content.hex(" "), "dump.hex", tensor=name), name)
    assert_holds(read_dump(content, GRAPH, name), name)


@pytest.mark.parametrize("form", ["{:f}", "{:.3f}", "{:g}", "{:.4e}", "{:.9g}"])
def test_printed_floats_match_as_far_as_they_were_printed(tmp_path, form):
    dump = read(tmp_path, " ".join(map(form.format, TENSORS["real"][0].tolist())), tensor="real")
    assert_holds(dump, "real")
    assert (dump.against("real", TENSORS["real"] + np.float32(0.002)) == dump.tensors["real"]).all()


def test_numpy_files_and_folders(tmp_path):
    np.savez(tmp_path / "all.npz", **TENSORS, weights=np.zeros(3))
    dump = read_dump(tmp_path / "all.npz", GRAPH)
    assert_holds(dump, *TENSORS)
    assert "'weights'" in dump.remarks[0]
    np.savez(tmp_path / "io.npz", input0=TENSORS["in"], output0=TENSORS["scores"])
    assert_holds(read_dump(tmp_path / "io.npz", GRAPH), "in", "scores")
    np.savez(tmp_path / "one.npz", TENSORS["scores"].astype(">i4"))
    assert_holds(read_dump(tmp_path / "one.npz", GRAPH), "scores")
    (folder := tmp_path / "layers").mkdir()
    np.save(folder / "01_block_conv_0.npy", TENSORS["block/conv:0"])
    TENSORS["wide"].tofile(folder / "#3.bin")
    (folder / "scores.txt").write_text(DECIMAL)
    (folder / "README.md").write_text("From the board on my desk")
    assert_holds(read_dump(folder, GRAPH), "block/conv:0", "wide", "scores")


def test_digits_that_could_be_hex_are_never_read_silently(tmp_path):
    digits = "80 80 79 10 12 80 80 81"
    assert "read as decimal" in read(tmp_path, digits).remarks[0]
    assert read(tmp_path, digits, "dump.hex").tensors["scores"][0, :3].tolist() == [-128, -128, 121]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (DECIMAL + ", 5", "a.txt", "expected 8 values .* found 9"),
        ("1 2 3", "a.txt", "expected 8 values .* found 3"),
        ("size: 8\n1 2 3 4 5 6 7 8 9 10 11\n", "a.txt", "expected 8 values .* found 11"),
        ("add: 1 2 3 4 5\n", "a.txt", "expected 6 values for tensor 'add' .* found 5"),
        (f"add: 1 2 3\nscores: {DECIMAL}", "a.txt", "expected 6 values for tensor 'add' .* found 3"),
        (bytes(9), "a.bin", "expected 8 values .* found 9"),
        ("1 2 3 4 5 6", "a.txt", "found 6 values.*#1, #2.* has 8"),
        (f"Result: {DECIMAL}\nResult: 1 2 3 4 5 6 7 8", "a.txt", "2 different"),
        ("1 2 3 4 5 6 7 300", "a.txt", "-128 to 127, found 300"),
        ("-1 2 3 4 5 6 7 200", "a.txt", "-128 to 127, found 200"),
        ("1 2 3 4 5 6 7 0.3001", "a.txt", "dump the raw integers"),
        ("1 2 3 4 5 6 7 nan", "a.txt", "found nan"),
        ("-1 2 3 4 5 6 7 ff", "a.txt", "'ff' among decimal"),
        ("1,2,3,4,5,6,(7),8", "a.txt", "expected 8 values"),
        ("no numbers here", "a.txt", "found none"),
        ("", "a.txt", "found none"),
        (b"\x93NUMPY broken", "a.npy", "NumPy"),
        (b"PK\x03\x04 broken", "a.npz", "NumPy"),
    ],
)
def test_a_bad_dump_gets_a_message_that_names_the_cause(tmp_path, content, name, message):
    with pytest.raises(qconv.QConvError, match=message) as caught:
        read(tmp_path, content, name)
    assert name in str(caught.value)


@pytest.mark.parametrize("observed", [{}, {"a": 1, "b": 2}, {"in": TENSORS["in"]}, "missing.npy", [[1], [1, 2]], None])
def test_other_bad_dumps(observed):
    with pytest.raises(qconv.QConvError):
        read_dump(observed, GRAPH)


CONV = "1 -2 3 -4 5 -6"


@pytest.mark.parametrize(
    "lines",
    [
        f"block/conv:0: {CONV} (12 ms)\nscores: {DECIMAL}",
        f"block/conv:0: {CONV} took 12 ms\nscores: {DECIMAL} OK",
        f"block/conv:0: {CONV} [INFO] heap: 1200\nscores: {DECIMAL}",
        f"block/conv:0: {CONV} // time: 12\nscores: {DECIMAL}",
        f"block/conv:0: {CONV} scores: {DECIMAL}",
        f"block/conv:0:\n{CONV} (12 ms)\nscores = [{DECIMAL}] done",
        f"block/conv:0:\n1 -2 3\n-4 5 -6 done\nscores: {DECIMAL}",
    ],
)
def test_words_after_the_values_do_not_hide_a_tensor(tmp_path, lines):
    assert_holds(read(tmp_path, lines), "block/conv:0", "scores")


@pytest.mark.parametrize("line", [f"{CONV}INFO: wifi up", "1 -2 3 -4 5 -6 7 8 ms", f"{CONV}I (1200) main: tick"])
def test_a_message_joined_to_a_value_is_refused_by_line(tmp_path, line):
    with pytest.raises(qconv.QConvError, match="line 2: expected 6 values"):
        read(tmp_path, f"scores: {DECIMAL}\nblock/conv:0: {line}")


@pytest.mark.parametrize("line", ["block/conv:0: 1 -2 lost", f"# block/conv:0: {CONV}", "block/conv:0: overflow"])
def test_a_tensor_that_is_named_and_not_read_is_reported(tmp_path, line):
    (remark,) = read(tmp_path, f"scores: {DECIMAL}\n{line}").remarks
    assert "line 2: names tensor 'block/conv:0', which was not compared" in remark
