"""LiteRT's `Interpreter`."""

import os
import weakref
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import numpy as np

from qconv.api.match import AnyProfile
from qconv.api.model import load, session_of
from qconv.arithmetic.types import Array
from qconv.errors import FileError, InvalidTypeError, InvalidValueError, QConvError, UnsupportedError
from qconv.forking import PREPARING
from qconv.formats.snapshot import Snapshot
from qconv.formats.tflite_details import Signature, TfliteDetails
from qconv.integrations.errors import CallError, DelegateError
from qconv.integrations.litert.options import OpResolverType, chosen_profile
from qconv.integrations.litert.subgraph import Details, Subgraph

_ARRAYS = (np.ndarray, np.generic)


class Interpreter:
    """Takes the real class's arguments, and `match` as `qconv.load` does. Like that class, it serves one thread."""

    def __init__(
        self,
        model_path: str | bytes | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: Enum = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        match: AnyProfile | None = None,
    ) -> None:
        node_by_node = experimental_preserve_all_tensors or experimental_disable_delegate_node_fusion
        chosen = chosen_profile(experimental_op_resolver_type, node_by_node, match)
        if experimental_delegates:
            raise DelegateError("experimental_delegates: qconv gives the results of LiteRT on a CPU, so pass none")
        if experimental_default_delegate_latest_features:
            raise UnsupportedError("experimental_default_delegate_latest_features can change results: leave it out")
        if bool(model_path) == bool(model_content):
            raise InvalidValueError("expected either model_path or model_content")
        if model_content and not isinstance(model_content, bytes | bytearray | memoryview):
            raise InvalidTypeError(f"model_content: expected bytes, got {type(model_content).__name__}")
        source = model_content or os.fsdecode(model_path or "")
        try:
            model = load(source, chosen, 1 if num_threads is None else num_threads)
        except FileError as cause:
            raise InvalidValueError(str(cause)) from cause
        snapshot = session_of(model).origin
        assert isinstance(snapshot, Snapshot)
        if snapshot.format != "tflite":
            raise InvalidValueError(f"expected a TFLite model, found the format {snapshot.format}")
        with PREPARING:
            self._file = file = TfliteDetails(snapshot.content)
        self.experimental_compress_quantization_zero_points = compresses = (
            experimental_compress_quantization_zero_points
        )
        self._subgraphs = [
            Subgraph(file, index, model, experimental_preserve_all_tensors, compresses)
            for index in range(len(file.tensor_counts))
        ]
        self._main = main = self._subgraphs[0]
        self._inputs, self._arrays = main.inputs, main.arrays
        self._views: dict[int, weakref.ref[Array]] = {}

    # A small model runs in less time than Python takes for a few checks, so these three first try a short way.

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        try:
            array = self._inputs[tensor_index]
            if value.dtype is array.dtype and value.shape == array.shape:
                array[...] = value
                return
        except (KeyError, TypeError, AttributeError):
            pass
        self._main.write(tensor_index, value)

    def invoke(self) -> None:
        if self._views:
            self._refuse_while_viewed()
        try:
            self._main.invoke()
        except QConvError as cause:
            raise CallError(str(cause)) from None

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """A copy."""
        if not subgraph_index:
            try:
                return self._arrays[tensor_index].copy()
            except (KeyError, TypeError):
                pass
        return self._subgraph(subgraph_index).array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives a view of the tensor. No view may be left at `invoke`."""

        def view() -> Array:
            # Slices of an array over a foreign buffer keep that array alive, where others refer to the owner.
            array = np.asarray(self._main.array(tensor_index).data)
            self._views[id(array)] = weakref.ref(array)  # a new view mostly takes the address of a dead one
            return array

        return view

    def _refuse_while_viewed(self) -> None:
        for view in self._views.values():
            if view() is not None:
                raise CallError("an array from tensor() is still in use: keep the function, and drop the array")
        self._views.clear()

    def allocate_tensors(self) -> None:
        """Compiles the model for the present sizes, unless that has been done."""
        self._refuse_while_viewed()
        self._main.allocate()

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int] | Array, strict: bool = False) -> None:
        self._refuse_while_viewed()
        self._main.resize(input_index, tensor_size, strict)

    def reset_all_variables(self) -> None:
        """As in LiteRT, this resets variable tensors, such as an LSTM's, and leaves resource variables as they are."""
        self._main.reset_variable_tensors()

    def get_input_details(self) -> list[Details]:
        return [*map(self._main.details, self._main.input_indices)]

    def get_output_details(self) -> list[Details]:
        return [*map(self._main.details, self._main.output_indices)]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        return self._subgraph(subgraph_index).all_details()

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> Details:
        """Private in LiteRT too, but scripts call it."""
        return self._subgraph(subgraph_index).details(tensor_index)

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def _subgraph(self, index: int) -> Subgraph:
        if not 0 <= index < len(self._subgraphs):
            raise InvalidValueError(f"expected a subgraph index below {len(self._subgraphs)}, got {index}")
        return self._subgraphs[index]

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        signatures = self._file.signatures.items()
        return {key: {"inputs": list(each.inputs), "outputs": list(each.outputs)} for key, each in signatures}

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        signatures = self._file.signatures
        if signature_key is None and len(signatures) == 1:
            (signature_key,) = signatures
        if signature_key not in signatures:
            raise InvalidValueError(f"signature_key: expected one of {list(signatures)}, got {signature_key!r}")
        signature = signatures[signature_key]
        return SignatureRunner(self._subgraphs[signature.subgraph], signature)


class SignatureRunner:
    """Runs one signature on arrays of any size that the model takes. It shares its interpreter's tensors and state."""

    def __init__(self, subgraph: Subgraph, signature: Signature) -> None:
        self._subgraph, self._inputs, self._outputs = subgraph, signature.inputs, signature.outputs

    def __call__(self, /, **inputs: Array) -> dict[str, Array]:
        subgraph, indices = self._subgraph, self._inputs
        if inputs.keys() != indices.keys():
            raise InvalidValueError(f"expected the inputs {list(indices)}, got {list(inputs)}")
        for name, value in inputs.items():
            if not isinstance(value, _ARRAYS):
                raise InvalidTypeError(f"input {name!r}: expected an array, got {type(value).__name__}")
            array = subgraph.inputs.get(indices[name])
            if array is None or value.dtype is not array.dtype or value.shape != array.shape:
                self._resize_and_write(inputs)
                break
            array[...] = value
        subgraph.allocate()
        try:
            subgraph.invoke()
        except QConvError as cause:
            raise CallError(str(cause)) from None
        return {name: subgraph.array(index).copy() for name, index in self._outputs.items()}

    def _resize_and_write(self, inputs: dict[str, Array]) -> None:
        for name, value in inputs.items():
            self._subgraph.resize(self._inputs[name], np.shape(value), strict=False)
        self._subgraph.allocate()
        for name, value in inputs.items():
            self._subgraph.write(self._inputs[name], value)

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(index) for name, index in self._outputs.items()}
