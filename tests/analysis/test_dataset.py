import tracemalloc

import numpy as np
import pytest

import qconv
from qconv.io.labels import read_truth
from tests.analysis.device import one_layer
from tests.support.tflite_builder import ModelBuilder

MATCH = ["tflite-micro", "xnnpack"]
MODEL, _ = one_layer([0, 1], 0.25, "FULLY_CONNECTED")
# The two scores are x / 4 and (x + 1) / 4. Rounded twice, 1/4 and 2/4 give 1; rounded once to even, they give 0.
#   x              0       1       2       3
#   tflite-micro   0, 1    1, 1    1, 1    1, 1
#   xnnpack        0, 0    0, 0    0, 1    1, 1
STACK = np.array([[0], [1], [2], [3]], np.int8)


def assert_counts(result, names, repeats=1):
    assert (result.inputs, result.differing_inputs, result.values) == (4 * repeats, 3 * repeats, 8 * repeats)
    assert (result.outputs.count, result.outputs.largest, result.first_difference) == (4 * repeats, 1, "y")
    assert [(flip.name, flip.classes) for flip in result.flips[:2]] == [(names[0], (1, 0)), (names[2], (0, 1))]


def test_a_stack():
    result = qconv.diff_dataset(MODEL, STACK, match=MATCH, labels=[1, 0, 0, 1])
    assert_counts(result, "0123")
    assert result.accuracy == (3 / 4, 1 / 4)


def test_a_folder_with_an_unreadable_file(tmp_path):
    names = ["a.npy", "b.npy", "sub/c.npy", "sub/d.npy"]
    (tmp_path / "sub").mkdir()
    for name, x in zip(names, STACK, strict=True):
        np.save(tmp_path / name, x)
    (tmp_path / "broken.npy").write_bytes(b"\x93NUMPY")
    (tmp_path / ".DS_Store").write_bytes(b"hidden")
    (tmp_path / "labels.csv").write_text("file,class\nd.npy,1\na,1\nsub\\c.npy,0\n")
    calls = []
    result = qconv.diff_dataset(
        MODEL, tmp_path, match=MATCH, labels=tmp_path / "labels.csv", progress=lambda *n: calls.append(n)
    )
    assert_counts(result, names)
    assert [each.name for each in result.skipped] == ["broken.npy"]
    assert (result.labelled, result.accuracy, calls[-1]) == (3, (2 / 3, 0), (5, 5))


def test_a_readme_in_the_folder_needs_no_label():
    assert read_truth([3, 1], ["README.md", "a.png", "b.png"]) == {"a.png": 3, "b.png": 1}


def test_a_stack_on_disk_is_streamed(tmp_path):
    model = ModelBuilder()
    model.op("RELU", [model.input((1, 256, 256, 1), np.int8, 1.0)], (1, 256, 256, 1), None, 1.0)
    np.save(tmp_path / "stack.npy", np.zeros((400, 256, 256, 1), np.int8))
    loaded = qconv.load(model.build(), engine="reference")
    tracemalloc.start()
    result = qconv.diff_dataset(loaded, tmp_path / "stack.npy", match=MATCH)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.inputs, result.flips) == (400, None)
    assert peak < 400 * 256 * 256 / 3


def test_a_dask_cluster_gives_the_same_result():
    distributed = pytest.importorskip("distributed")
    stack, labels = np.tile(STACK, (60, 1)), [1, 0, 0, 1] * 60
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster:
        spread = qconv.diff_dataset(MODEL, stack, match=MATCH, labels=labels, scheduler=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > 240 / 32
    assert_counts(spread, "0123", 60)
    assert spread == qconv.diff_dataset(MODEL, stack, match=MATCH, labels=labels)


@pytest.mark.parametrize(
    "content",
    [
        b"3\n0\n12\n",
        b"\xef\xbb\xbf3\r\n0\r\n\r\n12",
        "3\n0\n12\n".encode("utf-16"),
        b"label\n3.0\n0.0\n1.200000000000000000e+01\n",
        b"3, 0, 12",
        b"3,my cat.png\n0,b.png\n1.2E+01,c.png\n",
        b"Label,note,File name\n3,,my cat.png\n0,dark,b.png\n12,7,c.png\n",
        b"my cat.png 3\nb.png 0\nc.png 12\n",
        b'Test set\n\nfile;class\n"c.png";12\n"b.png"; 0\n"my cat.png";3;\n',
        b"# exported\n./b\t0\nc\t12\nmy cat\t3\n",
    ],
)
def test_label_files_as_people_save_them(tmp_path, content):
    (tmp_path / "labels.txt").write_bytes(content)
    names = ["my cat.png", "b.png", "c.png"]
    assert read_truth(tmp_path / "labels.txt", names) == dict(zip(names, [3, 0, 12], strict=True))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0\n1\n1\n", "expected 4 labels.*found 3"),
        ("0\n1\ncat\n1\n", "line 3"),
        ("cat\ndog\n", "class number"),
        ("0\n1\n2\n1\n", "classes 0 to 1, found 2"),
        ("-1\n0\n1\n0\n1\n", "line 1"),
        ("file,label\n0,n/a\n1,1\n", "line 2"),
        ("a.png,cat\nb.png,1\n", "line 1"),
        ("a.png,1\n", "labels for inputs such as '0'"),
        ("0,1\n0,0\n", "one class for '0'"),
    ],
)
def test_bad_labels(tmp_path, content, message):
    (tmp_path / "labels.txt").write_text(content)
    with pytest.raises(qconv.QConvError, match=message):
        qconv.diff_dataset(MODEL, STACK, match=MATCH, labels=tmp_path / "labels.txt")


def test_nothing_to_compare(tmp_path):
    with pytest.raises(qconv.QConvError, match="found none"):
        qconv.diff_dataset(MODEL, tmp_path, match=MATCH)
    (tmp_path / "a.npy").write_text("text")
    with pytest.raises(qconv.QConvError, match=r"no input could be used: 'a\.npy'"):
        qconv.diff_dataset(MODEL, tmp_path, match=MATCH)
