"""Arrays, raw bytes and label files, as people save them."""

import json

import numpy as np
import pytest
from onnx import helper

import qconv
from qconv.io.class_names import names_for, read_labels
from qconv.io.inputs import read_input
from tests.cli.support import onnx_model, onnx_quantizer, reshaping_model, saved

X = np.arange(-12, 12, dtype=np.int8).reshape(1, 2, 4, 3)


@pytest.fixture(scope="module")
def model():
    return qconv.load(reshaping_model(X.shape, np.int8, 0.5, -2))


def result_of(path, model):
    return model.run(read_input(path, model).arrays)[0].tolist()


@pytest.mark.parametrize(
    "array",
    [X, X[0], np.asfortranarray(X), X.astype(np.int64), (X + 2) * 0.5, ((X + 2) * 0.5).astype(">f4")],
    ids=["exact", "no batch axis", "Fortran order", "Python integers", "float64", "big-endian float32"],
)
def test_npy_files_give_the_same_values(array, model, tmp_path):
    assert result_of(saved(tmp_path / "x.npy", array), model) == [list(range(-12, 12))]


def test_quantizing_is_stated(model, tmp_path):
    said = read_input(saved(tmp_path / "x.npy", X.astype(np.float32)), model).preprocessing
    assert said == "float32 [1, 2, 4, 3] quantized to int8 with scale 0.5 and zero point -2"


@pytest.mark.parametrize("arrays", [{"x": X, "y": -X}, {"input0": X, "output0": -X}, {"arr_0": X}, {"anything": X}])
def test_npz_files_name_the_input(arrays, model, tmp_path):
    np.savez_compressed(tmp_path / "x.npz", **arrays)
    assert result_of((tmp_path / "x.npz").rename(tmp_path / "no suffix"), model) == [list(range(-12, 12))]


def test_an_npz_file_that_does_not_say_which_array_is_refused(model, tmp_path):
    np.savez(tmp_path / "x.npz", -X, X)
    with pytest.raises(qconv.QConvError, match=r"named \['x'\].*found \['arr_0', 'arr_1'\]"):
        read_input(tmp_path / "x.npz", model)


def test_several_inputs_come_from_an_npz_file(tmp_path):
    ports = dict.fromkeys("ab", (np.uint8, [1, 1]))
    model = qconv.load(onnx_model([helper.make_node("Concat", ["a", "b"], ["y"], axis=1)], ports, {}))
    np.savez(tmp_path / "x.npz", b=np.uint8([[2]]), a=np.uint8([[1]]))
    assert result_of(tmp_path / "x.npz", model) == [[1, 2]]
    with pytest.raises(qconv.QConvError, match=r"expected an .npz file with the arrays \['a', 'b'\]"):
        read_input(saved(tmp_path / "x.npy", np.uint8([[1]])), model)


@pytest.mark.parametrize("start", [b"", b"BM", b"P5 ", b"\xff\xd8\xff"])
def test_raw_bytes_are_read_even_if_they_start_like_an_image(start, model, tmp_path):
    content = start + X.tobytes()[len(start) :]
    assert result_of(saved(tmp_path / "x.bin", content), model) == [np.frombuffer(content, np.int8).tolist()]


@pytest.mark.parametrize("samples", [2, 4, 8])
def test_raw_bytes_may_hold_several_samples(samples, model, tmp_path):
    stack = np.random.default_rng(0).integers(-128, 128, (samples, X.size), np.int8)
    assert result_of(saved(tmp_path / "x.bin", stack.tobytes()), model) == stack.tolist()


@pytest.mark.parametrize("declared", [(1, 4, 3, 1), (1, 1, 4, 3)])
def test_axes_of_size_one_may_be_left_out(declared, tmp_path):
    model, stack = qconv.load(reshaping_model(declared, scale=1)), X.reshape(2, 4, 3)
    assert result_of(saved(tmp_path / "x.npy", stack), model) == X.reshape(2, 12).tolist()
    assert result_of(saved(tmp_path / "x.npy", stack[0]), model) == X.reshape(2, 12)[:1].tolist()
    with pytest.raises(qconv.QConvError, match="expected shape"):
        result_of(saved(tmp_path / "x.npy", stack[0].T), model)


def test_raw_float64_is_told_from_two_float32_samples(tmp_path):
    model, x = qconv.load(onnx_quantizer([1, 4], 1, np.uint8(0))), np.arange(1.0, 9).reshape(2, 4)
    assert result_of(saved(tmp_path / "x.bin", x.astype("<f4").tobytes()), model) == x.tolist()
    for sample in (x[0], x[0] / 7):
        with pytest.raises(qconv.QConvError, match="look like float64"):
            result_of(saved(tmp_path / "x.bin", sample.tobytes()), model)


def test_a_background_class_may_be_on_one_side_only():
    imagenet = [f"class {index}" for index in range(1000)]
    assert names_for(["__background__", "cat", "dog"], 2) == ["cat", "dog"]
    assert names_for(["background", "cat", "dog"], 3) == ["background", "cat", "dog"]
    assert names_for(imagenet, 1001) == ["background", *imagenet]
    assert names_for(["cat", "dog"], 3) is None and names_for(["owl", "cat", "dog"], 2) is None


def test_raw_bytes_settle_one_open_size(tmp_path):
    model = qconv.load(onnx_quantizer(["N", 2], 1, np.uint8(0)))
    path = saved(tmp_path / "x.bin", np.arange(6, dtype="<f4").tobytes())
    assert result_of(path, model) == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.bin", b"", "empty"),
        ("x.bin", X.astype(np.float32).tobytes(), "24 raw bytes .* found 96 bytes, which look like float32"),
        ("x.bin", X.astype(np.int64).tobytes(), "look like int64"),
        ("x.bin", X.tobytes() + b"\n", "24 raw bytes .* found 25 bytes"),
        ("x.csv", b"1,2,3,4,5,6,7,8,9,10,11\n", "found text"),
        ("x.dat", b"1,2,3,4,5,6,7,8,9,10,11\n", "found text"),
        ("x.npy", X.tobytes(), "expected a NumPy file"),
        ("x.npy", b"\x93NUMPY\x01\x00\xff", "cannot read this NumPy file"),
        ("x.npz", b"PK\x03\x04 cut short", "cannot read this NumPy file"),
        ("x.npy", np.array([{}]), "allow_pickle"),
        ("x.npy", np.array(["a"]), "expected an array of numbers"),
        ("x.npy", X.view(np.uint8), "expected int8, or floats to quantize, got uint8"),
        ("x.npy", X.transpose(0, 3, 1, 2), r"channels-first \(NCHW\) and the model is channels-last"),
        ("x.png", X.tobytes(), "expected an image"),
    ],
)
def test_bad_inputs_name_the_file_and_the_cause(name, content, cause, model, tmp_path):
    with pytest.raises(qconv.QConvError, match=f"{name}.*{cause}"):
        read_input(saved(tmp_path / name, content), model)


def test_normalizing_an_array_is_refused_rather_than_ignored(model, tmp_path):
    with pytest.raises(qconv.QConvError, match="images only"):
        read_input(saved(tmp_path / "x.npy", X), model, mean=[127.5])


NAMES = ["café", "tiger shark, Galeocerdo", "20 km/h"]
LABEL_FILES = {
    "plain.txt": "\n".join(NAMES).encode(),
    "windows.txt": ("\r\n".join(NAMES) + "\r\n\r\n").encode("utf-8-sig"),
    "powershell.txt": "\r\n".join(NAMES).encode("utf-16"),
    "mac.txt": "\r".join(NAMES).encode(),
    "padded.txt": "".join(f"\n  {name}\t\n" for name in NAMES).encode(),
    "numbered.txt": "".join(f"{index}  {name}\n" for index, name in enumerate(NAMES)).encode(),
    "colons.txt": "".join(f"{index}:{NAMES[index]}\n" for index in (2, 0, 1)).encode(),
    "list.json": json.dumps(NAMES).encode(),
    "object.json": json.dumps(dict(reversed(list(enumerate(NAMES)))), indent=2).encode("utf-8-sig"),
}


@pytest.mark.parametrize("name", LABEL_FILES)
def test_label_files_give_the_same_names(name, tmp_path):
    assert read_labels(saved(tmp_path / name, LABEL_FILES[name])) == NAMES


@pytest.mark.parametrize("names", [["0", "1", "2"], ["20 km/h", "30 km/h"]])
def test_names_that_look_numbered_are_kept(names, tmp_path):
    assert read_labels(saved(tmp_path / "labels.txt", "\n".join(names).encode())) == names


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"caf\xe9\n", "UTF-8"),
        ("a.txt", b"\n", "empty"),
        ("a.json", b"[1]", "strings"),
        ("a.json", b"[", "not valid JSON"),
    ],
)
def test_bad_label_files_name_the_cause(name, content, cause, tmp_path):
    with pytest.raises(qconv.QConvError, match=f"{name}.*{cause}"):
        read_labels(saved(tmp_path / name, content))
