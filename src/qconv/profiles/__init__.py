"""The built-in profiles, one file each. A name stands for the release in its file, at one thread, for good."""

import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from qconv.arithmetic.profile import Profile
from qconv.profiles.building import build
from qconv.profiles.keys import Table

_NAMES = (
    *("onnx", "onnxruntime", "onnxruntime-default", "onnxruntime-avx2", "onnxruntime-arm"),
    *("tflite-micro", "litert-reference", "litert-builtin", "xnnpack", "xnnpack-avx512"),
    *("cmsis-nn", "cmsis-nn-single", "onert-micro", "litert-builtin-arm", "xnnpack-arm", "xnnpack-arm-a53"),
    *("esp-nn", "tosa", "tosa-single", "pytorch-qnnpack", "pytorch-fbgemm"),
)


@cache
def read_file(name: str) -> Table:
    """The content of a built-in profile's file. Only the tests check it against the schema, to keep a start quick."""
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text("utf-8"))


@cache
def _built_in(name: str) -> Profile:
    return build(name, read_file(name), read_file)


class _Catalog(Mapping[str, Profile]):
    """It reads a file only when its profile is asked for, which keeps a start quick."""

    def __getitem__(self, name: str) -> Profile:
        if name not in _NAMES:
            raise KeyError(name)
        return _built_in(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES)

    def __len__(self) -> int:
        return len(_NAMES)


PROFILES: Mapping[str, Profile] = _Catalog()
