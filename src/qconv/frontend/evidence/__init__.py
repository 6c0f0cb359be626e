"""What the tests have compared with each runtime.

A runtime's file has a line for each operator, which lists the features of the nodes that were compared: their types,
their ranks and their attributes. `python -m tests.runtimes.evidence` writes the files from comparisons that it runs,
and a test fails if one of them claims more than those comparisons show.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from qconv.arithmetic.profile import Profile
from qconv.arithmetic.types import INT32, INT64, DType
from qconv.graph.tensor import Shape

FOLDER = Path(__file__).parent
RUNTIMES = {
    **{name: name for name in ("onnx", "tflite-micro", "litert-reference", "litert-builtin")},
    **dict.fromkeys(("xnnpack", "xnnpack-avx512"), "xnnpack"),
    **dict.fromkeys(("onnxruntime", "onnxruntime-default", "onnxruntime-avx2"), "onnxruntime"),
    **{name: name for name in ("onnxruntime-arm", "litert-builtin-arm", "xnnpack-arm", "xnnpack-arm-a53")},
    **{name: name for name in ("cmsis-nn", "cmsis-nn-single", "esp-nn")},
}
"""The file of each profile that can be verified."""
_HIGHEST_RANK = 5


def features_of(types: Sequence[DType], shape: Shape, attributes: Mapping[str, Any]) -> Iterator[str]:
    """For a node with inputs of these types, the first of this shape. The types of sizes and axes do not count."""
    distinct = dict.fromkeys([*types[:1], *(dtype for dtype in types if dtype not in (INT32, INT64))])
    yield ",".join(dtype.name for dtype in distinct)
    yield "empty" if 0 in shape else f"rank={min(len(shape), _HIGHEST_RANK)}"
    for name, value in attributes.items():
        feature = f"{name}={value}" if isinstance(value, str | np.dtype) else name
        yield "".join(feature.split())  # spaces part the features in a file


@cache
def tested_features(runtime: str) -> dict[str, frozenset[str]]:
    rows = (line.split() for line in (FOLDER / f"{runtime}.txt").read_text("utf-8").splitlines())
    return {kind: frozenset(features) for kind, *features in rows}


def is_tested(profile: Profile, kind: str, feature: str) -> bool:
    runtime = RUNTIMES.get(profile.name)
    return bool(runtime and feature in tested_features(runtime).get(kind, ()))
