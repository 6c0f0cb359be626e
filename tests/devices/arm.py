"""Compares whole models, tensor by tensor, with the Arm wheels of LiteRT and ONNX Runtime under QEMU.

python -m tests.devices.arm install
python -m tests.devices.arm compare MODEL...
"""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import qconv
from qconv.analysis.stand_in import sample_or_noise
from qconv.api.model import session_of
from tests.support import arm, onnx_arm_oracle, tflite_oracles
from tests.support.children import RefusedError

_TFLITE = {
    "cortex-a76": ("litert-builtin-arm", "xnnpack-arm"),
    "cortex-a53": ("litert-builtin-arm", "xnnpack-arm-a53"),
}


class Comparison(NamedTuple):
    tensors: int
    wrong: list
    """The tensors that differ although they rest on verified layers alone."""
    marked: list


def runs_of(path):
    """Each profile with each core that it stands for."""
    is_onnx = Path(path).suffix == ".onnx"
    return [(name, core) for core in arm.CORES for name in (["onnxruntime-arm"] if is_onnx else _TFLITE[core])]


def compare(path, profile, core, inputs=None):
    model, content = qconv.load(path, profile, threads=1), Path(path).read_bytes()
    inputs = inputs or list(sample_or_noise(model, None)[0].arrays)
    ours, graph = model.trace(inputs), session_of(model).graph(session_of(model).fit(inputs))
    if profile == "onnxruntime-arm":
        theirs = _onnx_tensors(model, content, inputs, core)
    else:
        theirs = tflite_oracles.run(profile, content, inputs, trace=True, core=core).tensors
    shared = [name for name in ours if name in theirs]
    differing = [name for name in shared if not np.array_equal(ours[name], theirs[name], equal_nan=True)]
    marked = [name for name in differing if name in graph.traced and graph.caveats(profile, [name])]
    return Comparison(len(shared), [name for name in differing if name not in marked], marked)


def _onnx_tensors(model, content, inputs, core):
    """A tensor that becomes an output can stop a fusion. So it counts only if exposing it changes nothing in qconv."""
    feeds = {info.name: x for info, x in zip(model.inputs, inputs, strict=True)}
    outputs = onnx_arm_oracle.run(content, feeds, core)
    found = {info.name: y for info, y in zip(model.outputs, outputs, strict=True)}
    proto, ours = onnx.load_from_string(content), model.trace(inputs)
    inner = [name for name, x in ours.items() if x.dtype.itemsize == 1 and name not in (*feeds, *found)]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    exposed = proto.SerializeToString()
    names = [each.name for each in proto.graph.output]
    as_exposed = dict(zip(names, qconv.load(exposed, model.profile, engine="reference").run(inputs), strict=True))
    traced = zip(names, onnx_arm_oracle.run(exposed, feeds, core), strict=True)
    return {name: y for name, y in traced if np.array_equal(as_exposed[name], ours[name])} | found


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.devices.arm", description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("install", help=f"download Python and the wheels for Arm64 to {arm.HOME}")
    commands.add_parser("compare", help="run each model on seeded noise").add_argument("models", nargs="+", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "install":
        return arm.install()
    if not arm.is_installed():
        return "Install Debian's qemu-user, and run `python -m tests.devices.arm install`."
    status = 0
    for path in arguments.models:
        for profile, core in runs_of(path):
            try:
                result = compare(path, profile, core)
                words = f"{result.tensors - len(result.wrong + result.marked)} of {result.tensors} tensors are equal"
                words += f"; {len(result.marked)} differ after a layer that is marked" * bool(result.marked)
                words += f"; WRONG from {result.wrong[0]!r}" if result.wrong else ""
                status |= bool(result.wrong)
            except RefusedError as error:
                words = f"the runtime refuses it: {str(error).splitlines()[0]}"
            except qconv.QConvError as error:
                words, status = f"qconv refuses it: {error}", 1
            print(f"{path.name}, {profile} on {core}: {words}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
