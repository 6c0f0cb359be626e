"""qconv's convolutions for `onnx.reference.ReferenceEvaluator(model, new_ops=new_ops())`."""

from collections.abc import Callable
from typing import Any

from onnx.reference.op_run import OpRun

from qconv.api.match import AnyProfile, profile
from qconv.api.onnx_operators import conv_integer, qlinear_conv
from qconv.api.options import Engine, checked_engine
from qconv.arithmetic.types import Array

__all__ = ["new_ops"]


def new_ops(*, match: AnyProfile = "onnx", threads: int | None = None, engine: Engine = "native") -> list[type[OpRun]]:
    """Replacements for QLinearConv and ConvInteger, with the bytes of the runtime that `match` names."""
    options = {"match": profile(match), "threads": threads, "engine": checked_engine(engine)}

    def operator(name: str, function: Callable[..., Array]) -> type[OpRun]:
        def run(self: OpRun, *inputs: Array | None, **attributes: Any) -> tuple[Array]:
            stated = {key: value for key, value in attributes.items() if value is not None}
            return (function(*inputs, **stated, **options),)

        # The evaluator finds an operator by its class's name.
        return type(name, (OpRun,), {"op_domain": "", "_run": run})

    return [operator("QLinearConv", qlinear_conv), operator("ConvInteger", conv_integer)]
