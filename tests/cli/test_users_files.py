"""Files as people really have them give the right result, a warning or a refusal."""

import numpy as np
import onnx
import pytest

import qconv
from qconv.io.labels import read_truth
from tests.cli.support import ONNX, TFLITE, error_of, invoke, json_of
from tests.support.onnx_models import Model

NAMES = sorted(f"s{index}.npy" for index in range(12))
TRUTH = {f"s{index}.npy": index % 5 for index in range(12)}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("picture,class", "{name},{label}"),
        ("class,picture", "{label},{name}"),
        ("Bild;Ziffer", "{name};{label}"),
        (",picture,label,fold", "{index},{name},{label},1"),
        ("id,clip,target", "{index},{stem},{label}"),
        ("label,name,file", "{label},cat,{name}"),
        ("", "{index},{name},{label}"),
    ],
)
def test_columns_of_labels_are_known_by_their_content(header, row, tmp_path):
    rows = (
        row.format(index=i, name=name, stem=name[:-4], label=label) for i, (name, label) in enumerate(TRUTH.items())
    )
    (tmp_path / "labels.csv").write_text("\n".join([header, *rows]))
    assert read_truth(tmp_path / "labels.csv", NAMES) == TRUTH


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("picture,class", "other{0}.png,1", "expected labels for inputs"),
        ("a,b,c", "s{0}.npy,1,2", "one column of class"),
    ],
)
def test_labels_are_never_taken_by_position_in_place_of_their_names(header, row, message, tmp_path):
    (tmp_path / "labels.csv").write_text("\n".join([header, *map(row.format, range(12))]))
    with pytest.raises(qconv.QConvError, match=message):
        read_truth(tmp_path / "labels.csv", NAMES)


@pytest.mark.parametrize(("samples", "separator", "start"), [(1, "\n", ""), (1, "", ""), (3, " ", "// input\n@0000\n")])
def test_hex_text_is_read_as_the_values_it_spells(samples, separator, start, tmp_path):
    x = np.random.default_rng(0).integers(-128, 128, (samples, 8, 8, 1), np.int8)
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "x.mem").write_text(start + separator.join(f"{value:02x}" for value in x.tobytes()) + "\n")
    assert (
        json_of("run", TFLITE, tmp_path / "x.mem")["outputs"] == json_of("run", TFLITE, tmp_path / "x.npy")["outputs"]
    )


def test_other_text_is_not_run_as_raw_bytes(tmp_path):
    (tmp_path / "x.coe").write_text("7f,0a," * 32)
    assert "found text" in error_of("run", TFLITE, tmp_path / "x.coe")


@pytest.mark.parametrize("model", [TFLITE, ONNX])
def test_floats_beyond_the_calibrated_range_give_a_warning(model, tmp_path):
    shape = [size if isinstance(size, int) else 1 for size in qconv.load(model).inputs[0].shape]
    pixels = np.repeat(np.float32([0, 1, 100, 255]), 16).reshape(shape)
    np.save(tmp_path / "pixels.npy", pixels)
    np.save(tmp_path / "unit.npy", pixels / 255)
    assert "warning: 50% of the values" in invoke("run", model, tmp_path / "pixels.npy").stderr
    assert invoke("run", model, tmp_path / "unit.npy").stderr == ""


def hub_cache(folder, location):
    """Both files are links from a snapshot into the folder of blobs."""
    model, blobs, snapshot = Model(), folder / "blobs", folder / "snapshots" / "main"
    proto = model.build(model.node("Add", model.input("x", np.int8, (4,)), np.int8([1, 2, 3, 4])))
    onnx.external_data_helper.set_external_data(weights := proto.graph.initializer[0], location)
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    (blobs / "5e").write_bytes(weights.raw_data)
    weights.ClearField("raw_data")
    (blobs / "9a").write_bytes(proto.SerializeToString())
    (snapshot / "model.onnx").symlink_to("../../blobs/9a")
    (snapshot / "model.data").symlink_to("../../blobs/5e")
    return snapshot / "model.onnx"


def test_a_model_in_a_hubs_cache_loads(tmp_path):
    assert qconv.load(hub_cache(tmp_path, "model.data")).run(np.ones(4, np.int8))[0].tolist() == [2, 3, 4, 5]


def test_a_location_that_climbs_out_is_still_refused(tmp_path):
    with pytest.raises(qconv.QConvError, match="outside the model's folder"):
        qconv.load(hub_cache(tmp_path, "../../blobs/5e"))
