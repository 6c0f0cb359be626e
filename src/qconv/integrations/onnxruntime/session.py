"""ONNX Runtime's `InferenceSession`."""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from qconv.api.direct import form_of
from qconv.api.match import AnyProfile
from qconv.api.model import TensorInfo, load, session_of
from qconv.arithmetic.types import Array
from qconv.errors import InvalidTypeError, InvalidValueError, LimitError, QConvError, UnsupportedError
from qconv.formats.snapshot import Snapshot
from qconv.integrations.errors import CallError
from qconv.integrations.onnxruntime.description import Description, ModelMetadata, NodeArg, declared, type_name
from qconv.integrations.onnxruntime.errors import Fail, InvalidArgument, InvalidProtobuf, NoSuchFile, RunError, error
from qconv.integrations.onnxruntime.options import (
    CPU_PROVIDER,
    RunOptions,
    SessionOptions,
    check_providers,
    chosen_profile,
    warn_of_missing_files,
)

_MOST_FORMS = 1024


class InferenceSession:
    """Takes the real class's arguments, and `match` as `qconv.load` does. Threads may share it."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        *,
        match: AnyProfile | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise InvalidTypeError(f"model: expected a path or bytes, got {type(path_or_bytes).__name__}")
        self._options = options = SessionOptions() if sess_options is None else sess_options
        if not hasattr(options, "get_session_config_entry"):
            raise InvalidTypeError(f"sess_options: expected SessionOptions, got {type(options).__name__}")
        if options.has_providers() and not providers:
            raise UnsupportedError("the session options hold providers: pass them as providers= instead")
        check_providers(providers, provider_options)
        chosen = chosen_profile(options, kwargs.get("disabled_optimizers") or (), match)
        warn_of_missing_files(options)
        try:
            self._model = model = load(path_or_bytes, chosen, max(options.intra_op_num_threads, 0) or None)
        except FileNotFoundError as cause:
            raise error(NoSuchFile, str(cause)) from None
        except (UnsupportedError, LimitError):
            raise
        except InvalidValueError as cause:
            raise error(InvalidProtobuf, str(cause)) from None
        snapshot = session_of(model).origin
        assert isinstance(snapshot, Snapshot)
        if snapshot.format != "onnx":
            raise error(InvalidProtobuf, f"expected an ONNX model, found a {snapshot.format} file")
        self._description = description = Description(snapshot.content)
        from_model = kwargs.get("read_config_from_model", os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL"))
        if from_model in (1, "1") and "ort_config" in description.metadata.custom_metadata_map:
            raise UnsupportedError("session options that are stored in the model are not read: pass them instead")
        self._inputs = [NodeArg(info.name, partial(declared, info)) for info in model.inputs]
        self._outputs = [NodeArg(info.name, partial(description.output, info)) for info in model.outputs]
        self._input_names = tuple(info.name for info in model.inputs)
        self._positions = {info.name: position for position, info in enumerate(model.outputs)}
        self._checked: set[tuple[object, ...]] = set()
        """The shapes and types of inputs that passed `_checked_inputs` as they were."""

    def run(
        self, output_names: Collection[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Array]:
        """New arrays for the named outputs, or for all of them."""
        arrays: Any = [*map(input_feed.get, self._input_names)]
        try:
            is_checked = form_of(arrays) in self._checked and len(input_feed) == len(arrays)
        except AttributeError:  # a list, or a missing input
            is_checked = False
        if not is_checked:
            arrays = self._checked_inputs(input_feed)
        if run_options is not None and run_options.terminate:
            raise error(Fail, "the run options ask to terminate")
        try:
            results = self._model.run(arrays)
        except QConvError as cause:
            raise error(RunError, str(cause)) from None
        if not output_names:
            return results
        if isinstance(output_names, str):
            raise InvalidTypeError(f"output_names: expected a list of names, got {output_names!r}")
        try:
            return [results[self._positions[name]] for name in output_names]
        except KeyError as name:
            raise error(InvalidArgument, f"expected outputs among {list(self._positions)}, got {name}") from None

    def _checked_inputs(self, feed: Mapping[str, Any]) -> list[Array]:
        """`Model.run` would also convert types and take stacks, where the runtime refuses."""
        if missing := [name for name in self._input_names if name not in feed]:
            raise InvalidValueError(f"the inputs {missing} are missing: got {list(feed)}")
        if extra := [name for name in feed if name not in self._input_names]:
            raise error(InvalidArgument, f"expected only the inputs {list(self._input_names)}, got also {extra}")
        arrays = [_checked_input(info, feed[info.name]) for info in self._model.inputs]
        if len(self._checked) >= _MOST_FORMS:
            self._checked.clear()
        self._checked.add(form_of(arrays))
        return arrays

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None, since qconv compiles a model's stored tensors in."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return self._description.metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[dict[Any, Any]] | None = None
    ) -> None:
        check_providers(providers, provider_options)

    def disable_fallback(self) -> None:
        """With one provider there is nothing to fall back from."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The name of the file with the timings, of which there is none."""
        return ""

    def io_binding(self) -> NoReturn:
        raise UnsupportedError("qconv has no device to bind arrays to: call run, which does not copy them")


def _checked_input(info: TensorInfo, value: Any) -> Array:
    where = f"input {info.name!r}"
    if isinstance(value, list):  # the runtime converts a list to the input's type, and never an array
        try:
            value = np.array(value, info.dtype)
        except (ValueError, TypeError, OverflowError) as cause:
            raise CallError(f"{where}: cannot make {info.dtype} of this list: {cause}") from None
    elif not isinstance(value, np.ndarray):
        raise CallError(f"{where}: expected an array or a list, got {type(value).__name__}")
    if value.dtype != info.dtype:
        found = type_name(value.dtype) if value.dtype.isnative else "the other byte order"
        raise error(InvalidArgument, f"{where}: expected {type_name(info.dtype)}, got {found}")
    if info.shape is not None and not (
        len(info.shape) == value.ndim
        and all(size == given for size, given in zip(info.shape, value.shape, strict=True) if isinstance(size, int))
    ):
        raise error(InvalidArgument, f"{where}: expected shape {info.shape}, got {value.shape}")
    return np.asarray(value)
