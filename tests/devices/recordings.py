"""The recorded outputs of runtimes that cannot run here. recorded/README.md says where each comes from."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

FOLDER = Path(__file__).with_name("recorded")
_MICROCONTROLLERS = {
    **dict.fromkeys(("host", "m4", "m55"), "cmsis-nn"),
    **dict.fromkeys(("host_single", "m55_single"), "cmsis-nn-single"),
    **dict.fromkeys(("esp_ansi", "esp_opt"), "esp-nn"),
}
BUILDS = {
    "litert_arm_layers": {
        "builtin": "litert-builtin-arm",
        "xnnpack_a76": "xnnpack-arm",
        "xnnpack_a53": "xnnpack-arm-a53",
    },
    "onnxruntime_arm": dict.fromkeys(("a53", "a76", "max"), "onnxruntime-arm"),
    "microcontrollers": _MICROCONTROLLERS,
    "cmsis_nn_departures": _MICROCONTROLLERS,
}
"""For each file, the profile that stands for each of its builds."""


class Recording(NamedTuple):
    case: str
    build: str
    content: bytes
    inputs: list
    output: np.ndarray


@cache
def arrays(file):
    with np.load(FOLDER / f"{file}.npz") as stored:
        return dict(stored)


def recordings(file, profile):
    """Of the models with one operator."""
    found = arrays(file)
    for case in (key.removesuffix("/model") for key in found if key.endswith("/model")):
        inputs = [found[key] for key in (f"{case}/input0", f"{case}/input1") if key in found]
        for build in (build for build, name in BUILDS[file].items() if name == profile and f"{case}/{build}" in found):
            yield Recording(case, build, found[f"{case}/model"].tobytes(), inputs, found[f"{case}/{build}"])
