"""The JSON form of an analysis result: its fields, less those that hold whole tensors."""

import dataclasses
from typing import Any

from qconv.cli.common import print_json


def print_result(result: object) -> None:
    print_json(_without_tensors(result))


def _without_tensors(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {f.name: _without_tensors(getattr(value, f.name)) for f in dataclasses.fields(value) if f.repr}
    return list(map(_without_tensors, value)) if isinstance(value, tuple) else value
