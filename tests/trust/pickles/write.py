"""Writes the pickles that later versions must load: `python -m tests.trust.pickles.write ARCHIVE PROTOCOL...`.

format-0.zip was written by the release bf838f4, at protocols 2 and 5. Add an archive for each new format, and never
rewrite one. Each also holds the results that its writer gave.
"""

import dataclasses
import io
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np

import qconv
from tests.support import tflite_stateful_cases

EXAMPLES = Path(__file__).parents[3] / "examples"
X = (np.arange(4 * 6 * 6) * 37 % 256).astype(np.uint8).reshape(1, 4, 6, 6)
W = (np.arange(6 * 2 * 3 * 3) * 91 % 256).astype(np.int8).reshape(6, 2, 3, 3)
BIAS = np.arange(-3, 3, dtype=np.int32) * 1000
SCALES = np.linspace(0.002, 0.004, 6, dtype=np.float32)
GEOMETRY = {"group": 2, "pads": [1, 0, 0, 1], "strides": [2, 1]}
QLINEAR = (np.float32(0.02), np.uint8(120), W, SCALES, np.int8(0), np.float32(0.03), np.uint8(131), BIAS)


def values():
    """The things that compare equal to their copies."""
    micro, xnnpack = qconv.profile("tflite-micro"), qconv.profile("xnnpack")
    floor = qconv.Rescale(product="q15", rounding="floor")
    return {
        "rescale": floor,
        "limits": qconv.Limits(rank=6),
        "tensor info": qconv.TensorInfo("x", (1, "n", None), np.dtype(np.int8), 0.5, -3),
        "layer info": qconv.LayerInfo((1, 2), np.dtype(np.int32), 64, 128),
        "replaced profile": micro.replace(name="my-chip", rounds_twice=False, rounding="half-even", grouped=floor),
        "profile with other operators": micro.replace(tflite=dataclasses.replace(xnnpack.tflite, mul=floor)),
        "derived params": qconv.conv_params(0.02, -3, SCALES, 0, 0.03, 5, activation="relu"),
        "float params": qconv.conv_params(0.02, -3, SCALES, 0, 0.03, 5, match="xnnpack"),
        "given params": qconv.ConvParams(3, 0, 5, -128, 127, [1234567890], [-9]),
    }


def runnables():
    chip = values()["replaced profile"]
    return {
        "tflite model": qconv.load(EXAMPLES / "digits.tflite", threads=1),
        "custom model": qconv.load(EXAMPLES / "digits.tflite", qconv.profile("xnnpack").replace(rounding="floor"), 1),
        "onnx model": qconv.load(EXAMPLES / "digits.onnx", threads=1, limits=qconv.Limits(rank=6)),
        "qlinear conv": qconv.QLinearConv(*QLINEAR, **GEOMETRY, match="onnxruntime", threads=1),
        "custom layer": qconv.QLinearConv(*QLINEAR, group=2, auto_pad="SAME_LOWER", match=chip, engine="reference"),
        "conv integer": qconv.ConvInteger(W, np.uint8(120), np.int8(3), **GEOMETRY, threads=1),
    }


def newer_things():
    """What format 3 brought: a part of a model, and a stream that has taken the first of the steps of `stateful()`."""
    tensors = qconv.load(EXAMPLES / "digits.tflite").trace(image(qconv.load(EXAMPLES / "digits.tflite")))
    stream = qconv.load(stateful()[0], threads=1).stream()
    stream.run([stack[0] for stack in stateful()[1]])
    return {"part": qconv.load(EXAMPLES / "digits.tflite", threads=1, outputs=list(tensors)[1]), "stream": stream}


def chip():
    """What format 4 brought."""
    rule = qconv.Rescale(multiplier_bits=9, rounds_twice=True, first_rounding="floor")
    return qconv.profile("xnnpack-arm-a53").replace(grouped=rule, sum_bits=24, sum_overflow="saturate", bias_bits=16)


def stateful():
    """A file, and the stacks of its inputs."""
    return tflite_stateful_cases.make("SVDF", "int8", 0)


def image(model):
    shape = [size if isinstance(size, int) else 1 for size in model.inputs[0].shape]
    pixels = np.resize(X, shape)
    return (pixels / 255 if model.inputs[0].dtype.kind == "f" else pixels).astype(model.inputs[0].dtype)


def result(thing):
    """Of a model, every integer tensor, end to end."""
    if not isinstance(thing, qconv.Model):
        return thing(X)
    thing.run(image(thing))
    return np.concatenate([y.ravel() for y in thing.trace(image(thing)).values() if y.dtype.itemsize == 1])


def main(path, protocols):
    names = ("onnx", "onnxruntime", "onnxruntime-avx2", "onnxruntime-arm", "tflite-micro", "litert-reference")
    names += ("litert-builtin", "xnnpack", "cmsis-nn", "cmsis-nn-single", "onert-micro")
    things = runnables()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("unused layer.2.pickle", pickle.dumps(things["qlinear conv"], 2))
        for name, thing in things.items():  # the others are pickled once they have run
            np.save(stream := io.BytesIO(), result(thing))
            archive.writestr(f"{name}.npy", stream.getvalue())
        things |= {"values": values(), "profiles": {name: qconv.profile(name) for name in names}} | newer_things()
        things["chip"] = chip()
        archive.writestr("stream.tflite", stateful()[0])
        np.save(stream := io.BytesIO(), stateful()[1][0])
        archive.writestr("stream inputs.npy", stream.getvalue())
        for name, thing in things.items():
            for protocol in protocols:
                archive.writestr(f"{name}.{protocol}.pickle", pickle.dumps(thing, protocol))


if __name__ == "__main__":
    main(sys.argv[1], list(map(int, sys.argv[2:])))
