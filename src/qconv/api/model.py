"""Whole models."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from qconv.api.direct import form_of, make_direct
from qconv.api.feeds import Inputs, in_order
from qconv.api.match import AnyProfile, profile
from qconv.api.options import Engine, checked_engine, thread_count
from qconv.api.part_snapshot import PartSnapshot
from qconv.api.session import Session
from qconv.api.stored_model import flattened, unflattened
from qconv.api.stream import Stream
from qconv.arithmetic.profile import Profile
from qconv.arithmetic.types import Array, DType
from qconv.errors import FileError, InvalidTypeError, InvalidValueError, QConvError
from qconv.forking import PREPARING
from qconv.formats import ModelFile, take_snapshot
from qconv.graph.limits import Limits
from qconv.graph.source import SourceTensor
from qconv.stored import State, Stored, public

_DEFAULT_PROFILES = {"onnx": "onnxruntime", "tflite": "tflite-micro", "circle": "onert-micro"}


@public
@dataclass(frozen=True)
class TensorInfo(Stored):
    """An input or output as the file declares it. `scale` and `zero_point` are None unless it is quantized."""

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: DType
    scale: float | None
    zero_point: int | None


@public
class Model(Stored):
    """A loaded model. It can be shared between threads and pickled. Make one with `qconv.load`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        edges = session.edges
        self.inputs = [_info(edges.tensors[name]) for name in edges.inputs]
        self.outputs = [_info(edges.tensors[name]) for name in edges.outputs]

    @property
    def profile(self) -> Profile:
        return self._session.profile

    @property
    def metadata(self) -> dict[str, str]:
        """The text that the file carries beside its graph, such as a detector's class names."""
        return dict(self._session.edges.metadata)

    @property
    def stateful(self) -> bool:
        """Whether the model keeps values from one step to the next. Only a stream keeps them between calls."""
        return bool(self._session.edges.variables)

    def stream(self) -> Stream:
        """A new stream, at the initial state."""
        return Stream(self)

    def run(self, x: Inputs, *, engine: Engine | None = None) -> list[Array]:
        """The outputs, in the file's order, layout and types, for an array or a dict of arrays by input name.

        A stateful model starts from its initial state on every call, and takes a stack as successive steps.
        """
        session = self._session
        if engine is None and type(x) is np.ndarray and (direct := session.direct.get((x.shape, x.dtype))):
            return direct((x,))
        arrays = in_order(session.input_names, x)
        if engine is None and (direct := session.direct.get(form_of(arrays))):
            return direct(arrays)
        feeds = session.fit(arrays)
        results = session.run(feeds, self._engine(engine))
        if engine is None:
            make_direct(session, arrays, feeds)
        return [results[output.name] for output in self.outputs]

    def trace(self, x: Inputs, *, engine: Engine | None = None) -> dict[str, Array]:
        """Every tensor of the lowered graph, under its name in the file."""
        return self._session.run(self._session.fit(x), self._engine(engine), traced=True)

    def _engine(self, engine: Engine | None) -> Engine:
        return self._session.engine if engine is None else checked_engine(engine)

    def _state(self) -> State:
        attributes = dict(vars(self))
        session = attributes.pop("_session")
        settings = {name: getattr(session, name) for name in ("profile", "threads", "engine", "limits")}
        return {"origin": flattened(session.origin), "settings": settings, "attributes": attributes}

    def _restore(self, state: State, version: int) -> None:
        if version:
            origin = unflattened(state["origin"], state["settings"]["profile"], state["settings"]["limits"])
            state = state["attributes"] | {"_session": Session(origin, **state["settings"])}
        vars(self).update(state)


def load(
    path: ModelFile,
    match: AnyProfile | None = None,
    threads: int | None = None,
    *,
    outputs: str | Sequence[str] | None = None,
    engine: Engine = "native",
    limits: Limits | None = None,
) -> Model:
    """Open an ONNX, TFLite or Circle model from a path or bytes, to give the bytes of the runtime `match` names.

    With `outputs`, which are tensors' names or positions such as "#12", it stops there.
    """
    ends = None if outputs is None else _checked_outputs(outputs)
    chosen, engine = None if match is None else profile(match), checked_engine(engine)
    if not isinstance(limits := limits or Limits(), Limits):
        raise InvalidTypeError(f"limits: expected qconv.Limits, got {type(limits).__name__}")
    thread_count(threads)
    try:
        snapshot = take_snapshot(path, limits)
        with PREPARING:
            chosen = chosen or profile(_DEFAULT_PROFILES[snapshot.format])
            origin = PartSnapshot(snapshot, ends, chosen, limits) if ends else snapshot
            session = Session(origin, chosen, threads, engine, limits)
            session.check()
    except QConvError as error:
        if isinstance(path, str | os.PathLike) and not isinstance(error, FileError):
            raise type(error)(f"{os.fspath(path)!r}: {error}") from None
        raise
    return Model(session)


def _checked_outputs(outputs: str | Sequence[str]) -> tuple[str, ...]:
    names = (outputs,) if isinstance(outputs, str) or not isinstance(outputs, Iterable) else tuple(outputs)
    if not all(isinstance(name, str) for name in names):
        raise InvalidTypeError(f"outputs: expected names of tensors, or text such as '#12', got {outputs!r}")
    if not names:
        raise InvalidValueError("outputs: expected at least one tensor, or None for the model's own outputs")
    return tuple(map(str, names))


def session_of(model: Model) -> Session:
    """For the layers above this one. It is not part of the public interface."""
    return model._session


def _info(tensor: SourceTensor) -> TensorInfo:
    quantization = tensor.quantization
    if quantization is None or not quantization.per_tensor:
        return TensorInfo(tensor.name, tensor.shape, tensor.dtype, None, None)
    return TensorInfo(tensor.name, tensor.shape, tensor.dtype, quantization.scale, quantization.zero_point)
