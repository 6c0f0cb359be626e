"""The cache of whole models: a warm start does no work again, and nothing that matters escapes the key."""

import errno
import os
import pickle
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

import qconv
from qconv import cache, frontend
from qconv.api.model import Model
from qconv.api.session import Session
from qconv.compiler import assembly
from qconv.digest import digest
from qconv.formats import onnx as onnx_reader
from qconv.formats import read_model, tflite
from qconv.graph.ops.movement import Reshape
from tests.support import onnx_models
from tests.support.engines import NATIVE_ISAS
from tests.support.processes import chain, finish, run, start

CONTENT, X = chain(1), np.arange(128, dtype=np.int8).reshape(1, 4, 4, 8)
ALL = {"read": 1, "lower": 1, "compile_graph": 1}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("QCONV_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "models"


@pytest.fixture
def work(monkeypatch):
    """Loads and runs a model, checks it against the reference engine, and counts the stages that it took."""
    stages = Counter()

    def count(module, name):
        stage = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *arguments: stages.update([name]) or stage(*arguments))

    for module, name in ((tflite, "read"), (onnx_reader, "read"), (frontend, "lower"), (assembly, "compile_graph")):
        count(module, name)

    def measure(file=CONTENT, *inputs, method="run", **options):
        reference = qconv.load(file, engine="reference", **options)
        expected = [getattr(reference, method)(x) for x in inputs or [X]]
        stages.clear()
        model = qconv.load(file, **options)
        np.testing.assert_equal([getattr(model, method)(x) for x in inputs or [X]], expected)
        assert (model.inputs, model.outputs) == (reference.inputs, reference.outputs)
        return dict(stages)

    return measure


def product(weight=3, shape=(1, 1, 2, 2)):
    """An ONNX model that multiplies by `weight`."""
    model = onnx_models.Model()
    x = model.input("x", np.uint8, shape)
    return model.build(model.node("ConvInteger", x, np.full((1, 1, 1, 1), weight, np.uint8)))


def save(proto, path, external):
    path.with_name("weights").unlink(missing_ok=True)
    onnx.save(proto, path, save_as_external_data=external, location="weights", size_threshold=0)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.uint8).reshape(shape)


def test_a_warm_start_neither_reads_lowers_nor_compiles(work, folder):
    assert (work(), work()) == (ALL, {})
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))


def test_a_warm_start_still_quantizes_floats_and_takes_stacks(work):
    inputs = (X * np.float32(0.7), X[0], np.concatenate([X, -X, X]))
    assert (work(CONTENT, *inputs), work(CONTENT, *inputs)) == (ALL, {})


def test_a_warm_start_imports_no_reader_frontend_or_kernel(tmp_path):
    save(product(), path := tmp_path / "m.onnx", external=True)
    script = (
        "import sys, numpy, qconv; y = qconv.load(sys.argv[1]).run(numpy.ones((1, 1, 2, 2), 'uint8'))[0];"
        "assert (y == 3).all(); print(*sys.modules)"
    )
    cold, warm = (subprocess.check_output([sys.executable, "-c", script, path], text=True).split() for _ in range(2))
    for name in ("google.protobuf", "qconv.frontend", "qconv.kernels", "qconv.reference", "qconv.compiler.planner"):
        assert name in cold and name not in warm


@pytest.mark.parametrize(
    "change",
    [
        {"match": "xnnpack"},
        {"match": qconv.profile("tflite-micro").replace(rounding="floor", name="tflite-micro", fidelity="verified")},
        {"threads": 3},
        {"limits": qconv.Limits(nodes=7)},
        {"method": "trace"},
    ],
    ids=["profile", "rule under the same name", "threads", "limits", "wanted tensors"],
)
def test_the_key_covers_the_options(work, change):
    changed = {"threads": 1} | change
    assert [work(threads=1), work(**changed), work(**changed), work(threads=1)] == [ALL, ALL, {}, {}]


@pytest.mark.skipif(len(NATIVE_ISAS) < 2, reason="this CPU has one instruction set")
def test_the_key_covers_the_target(work, monkeypatch):
    for isa in NATIVE_ISAS[:2]:
        monkeypatch.setenv("QCONV_ISA", isa)
        assert (work(), work()) == (ALL, {})


def test_the_key_covers_shapes(work):
    content = product(shape=(1, 1, "h", "w")).SerializeToString()
    wide, tall = counting(1, 1, 2, 3), counting(1, 1, 3, 2)
    assert [work(content, wide), work(content, tall), work(content, wide, tall)] == [ALL, ALL, {}]


def test_the_key_covers_inputs_that_shape_the_model(work):
    model = onnx_models.Model()
    y = model.node("Reshape", model.input("x", np.uint8, (6,)), model.input("shape", np.int64, (2,)))
    content = model.build(y).SerializeToString()
    wide, tall = ([counting(6), np.int64(shape)] for shape in ([2, 3], [3, 2]))
    assert "compile_graph" in work(content, wide)
    assert [work(content, tall), work(content, wide, tall)] == [ALL, {}]


@pytest.mark.parametrize("external", [False, True])
def test_the_key_covers_content_and_not_the_path_or_the_time(work, tmp_path, external):
    path, x = tmp_path / "m.onnx", counting(1, 1, 2, 2)
    for weight in (3, 5):
        save(product(weight), path, external)
        for file in (path, *tmp_path.glob("weights")):
            os.utime(file, (0, 0))
        assert (work(path, x), work(path.rename(tmp_path / "other.onnx"), x)) == (ALL, {})
        np.testing.assert_array_equal(qconv.load(tmp_path / "other.onnx").run(x)[0], x * weight)


@pytest.mark.parametrize("file", ["kernels/base.py", "rules.toml"])
def test_the_key_covers_the_packages_own_files(tmp_path, file):
    copy = shutil.copytree(Path(qconv.__file__).parent, tmp_path / "qconv")
    (tmp_path / "m.tflite").write_bytes(CONTENT)
    script = "import sys, qconv; qconv.load('m.tflite'); print('qconv.frontend' in sys.modules, end='')"

    def is_cold():
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"True"

    assert (is_cold(), is_cold()) == (True, False)
    with (copy / file).open("a") as opened:
        opened.write("# changed\n")
    assert is_cold()


def test_errors_are_the_same_warm_as_cold(tmp_path, folder):
    def error(**options):
        with pytest.raises(qconv.QConvError) as caught:
            qconv.load(path, **options).run(counting(1, 1, 2, 2))
        return type(caught.value), str(caught.value)

    def errors():
        found = [error(limits=qconv.Limits(**{limit: 2})) for limit in ("rank", "tensor_bytes", "arena_bytes")]
        weights.unlink()
        found.append(error())
        weights.write_bytes(b"")
        found.append(error())
        weights.unlink()
        weights.symlink_to(tmp_path / "outside")
        return [*found, error()]

    (tmp_path / "model").mkdir()
    (tmp_path / "outside").write_bytes(b"\3")
    path, weights = tmp_path / "model" / "m.onnx", tmp_path / "model" / "weights"
    save(product(), path, external=True)
    cold = errors()
    save(product(), path, external=True)
    qconv.load(path).run(counting(1, 1, 2, 2))
    assert errors() == cold


@pytest.mark.parametrize("cache_state", ["cold", "warm"])
@pytest.mark.parametrize("external", [False, True])
def test_a_model_outlives_its_files_and_the_cache(tmp_path, folder, external, cache_state):
    path, x, other = tmp_path / "m.onnx", counting(1, 1, 2, 2), counting(1, 1, 3, 5)
    save(product(3, (1, 1, "h", "w")), path, external)
    for _ in range(1 + (cache_state == "warm")):
        (model := qconv.load(path)).run(x)
    for file in (path, *tmp_path.glob("weights"), *folder.iterdir()):
        os.truncate(file, 0)  # in place, which a mapping would not survive
    pickled = pickle.dumps(model)
    save(product(5, (1, 1, "h", "w")), path, external)
    for each in (model, pickle.loads(pickled)):
        for engine in ("native", "reference"):
            for given in (x, other):
                np.testing.assert_array_equal(each.run(given, engine=engine)[0], given * 3)


def test_a_session_of_a_parsed_graph_runs_and_pickles(folder):
    limits = qconv.Limits()
    model = Model(Session(read_model(CONTENT, limits), qconv.profile("tflite-micro"), None, "native", limits))
    expected = qconv.load(CONTENT, engine="reference").run(X)
    np.testing.assert_equal([model.run(X), pickle.loads(pickle.dumps(model)).run(X)], [expected] * 2)
    assert not folder.exists()


def flipped(content, at):
    changed = bytearray(content)
    changed[at] ^= 1
    return changed


DAMAGE = {
    "first byte": lambda path, _: path.write_bytes(flipped(path.read_bytes(), 0)),
    "a size": lambda path, _: path.write_bytes(flipped(path.read_bytes(), -41)),
    "truncated": lambda path, _: path.write_bytes(path.read_bytes()[:-9]),
    "longer": lambda path, _: path.write_bytes(path.read_bytes() + bytes(8)),
    "empty": lambda path, _: path.write_bytes(b""),
    "gone": lambda path, _: path.unlink(),
    "another entry's": lambda path, other: path.write_bytes(other.read_bytes()),
    "writable by others": lambda path, _: path.chmod(0o666),
    "a pipe": lambda path, _: path.unlink() or os.mkfifo(path),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_each_damaged_entry_is_replaced(work, folder, damage):
    work()
    entries = sorted(folder.iterdir())
    assert len(entries) == 4
    for entry, other in zip(entries, entries[1:] + entries[:1], strict=True):
        DAMAGE[damage](entry, other)
        assert "read" in work()
        assert work() == {}


@pytest.mark.parametrize(("call", "code"), [("open", errno.EROFS), ("replace", errno.ENOSPC)])
def test_read_only_or_full(work, folder, monkeypatch, call, code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, call, fail)
        assert (work(), work()) == (ALL, ALL)
    assert not list(folder.iterdir())


@pytest.mark.parametrize("bound", ["most_bytes", "most_entries"])
def test_the_least_recently_used_models_go(work, folder, monkeypatch, bound):
    def size():
        return sum(path.stat().st_size if bound == "most_bytes" else 1 for path in folder.iterdir())

    def load(weight):
        for path in folder.glob("*"):  # a file's clock is too coarse to order these by itself
            os.utime(path, (path.stat().st_mtime - 1,) * 2)
        return work(product(weight).SerializeToString(), counting(1, 1, 2, 2))

    assert (load(2), load(3)) == (ALL, ALL)
    monkeypatch.setattr(cache.MODELS, bound, most := size())
    assert [load(2), load(4), load(2), load(3)] == [{}, ALL, {}, ALL]
    assert size() <= most


def test_a_model_larger_than_the_cache_leaves_the_others_there(work, monkeypatch):
    work()
    monkeypatch.setattr(cache.MODELS, "most_bytes", 2**20)  # a ninth of the weights below
    assert "compile_graph" in work(chain(1, channels=1024), np.ones((1, 4, 4, 1024), np.int8))
    assert work() == {}


def test_a_users_own_files_are_never_trimmed(work, folder, monkeypatch):
    folder.mkdir(parents=True)
    (folder / "tokenizer.model").write_text("not ours")
    monkeypatch.setattr(cache.MODELS, "most_entries", 0)
    work()
    assert [path.name for path in folder.iterdir()] == ["tokenizer.model"]


def test_processes_that_fill_and_empty_it_at_once():
    script = """
        from qconv.cache import MODELS
        MODELS.most_entries = 4
        for turn in range(20):
            check(qconv.load(content, threads=1 + turn % 3))
    """
    for process in [start(script), start(script)]:
        finish(process)


def test_compiling_at_exit_needs_no_thread():
    assert "done" in run("""
        import atexit
        atexit.register(lambda: check(qconv.load(content, threads=2)) or print("done"))
    """)


def test_batches_of_every_size_share_one_artifact(work):
    content = product(shape=("n", 1, 2, 2)).SerializeToString()
    batches = [counting(size, 1, 2, 2) for size in (5, 1, 2, 0)]
    assert work(content, *batches) == {"read": 1, "lower": 4, "compile_graph": 1}
    assert work(content, *batches) == {}
    assert "compile_graph" not in work(content, counting(7, 1, 2, 2))


def test_digests_tell_content_apart():
    square = counting(2, 2)
    things = [1, 1.0, True, "1", b"1", None, (1, 2), ((1,), 2), ((1, 2),), {1: 2}, 0.0, -0.0, np.int8(1), np.uint8(1)]
    things += [square, square.T, square[::-1], square.ravel(), square.view(np.int8), Reshape((1,)), Reshape((2,))]
    assert len(set(map(digest, things))) == len(things)
    assert list(map(digest, things[:15])) == list(map(digest, pickle.loads(pickle.dumps(things[:15]))))
    with pytest.raises(TypeError, match="not plain data"):
        digest(lambda: 1)
