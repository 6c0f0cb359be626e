"""ONNX's QLinearConv and ConvInteger, as functions and as prepared layers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from qconv.api import arguments
from qconv.api.feeds import as_array
from qconv.api.match import AnyProfile, profile
from qconv.api.options import Engine, checked_engine, thread_count
from qconv.api.recent import Recent
from qconv.api.single_node import prepare_node, scratch_bytes, single_node_graph
from qconv.arithmetic.overrides import Facts
from qconv.arithmetic.profile import Profile
from qconv.arithmetic.types import BYTE_TYPES, INT8, INT32, UINT8, Array, DType
from qconv.errors import InvalidTypeError, InvalidValueError
from qconv.frontend.conv import crop, integer_conv, quantized_conv, same_padded, with_float_bias
from qconv.frontend.facts import layer_facts
from qconv.graph.lowered import Graph
from qconv.graph.ops.base import split_layout
from qconv.graph.ops.conv import Conv
from qconv.graph.tensor import Quantization, Shape, Tensor
from qconv.graph.window import Window
from qconv.runtime.executable import Executable
from qconv.stored import State, Stored, public

Sizes: TypeAlias = Sequence[int] | None
Layout: TypeAlias = Literal["NCHW", "NHWC"]
_STORED_FIELDS = ("weights", "weight_zero_points", "bias", "input_zero_point", "groups", "channels_last")


@public
@dataclass(frozen=True)
class LayerInfo(Stored):
    """What a layer would do with an input of some shape."""

    shape: Shape
    dtype: DType
    scratch_bytes: int
    """Working memory of the native engine besides the input, the output and the packed weights."""
    macs: int


class Options(TypedDict, total=False):
    """The keywords of every function and layer here. `_PreparedConv` has their defaults."""

    auto_pad: str
    dilations: Sizes
    group: int
    kernel_shape: Sizes
    pads: Sizes
    strides: Sizes
    match: AnyProfile
    layout: Layout
    threads: int | None
    engine: Engine


class _PreparedConv(Stored):
    def __init__(
        self,
        w: Array,
        x_zero_point: ArrayLike | None = None,
        w_zero_point: ArrayLike | None = None,
        *,
        auto_pad: str = "NOTSET",
        dilations: Sizes = None,
        group: int = 1,
        kernel_shape: Sizes = None,
        pads: Sizes = None,
        strides: Sizes = None,
        match: AnyProfile = "onnx",
        layout: Layout = "NCHW",
        threads: int | None = None,
        engine: Engine = "native",
    ) -> None:
        self._profile, self._threads, self._engine = profile(match), thread_count(threads), checked_engine(engine)
        self._auto_pad = arguments.choice("auto_pad", auto_pad, ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"))
        self._runs: Recent[tuple[Shape, DType], Executable] = Recent()

        w = arguments.tensor("w", w, BYTE_TYPES, (3, 4, 5))
        if w.size == 0:
            raise InvalidValueError(f"w: expected no empty axis, got shape {w.shape}")
        if arguments.sizes("kernel_shape", kernel_shape) not in (None, w.shape[2:]):
            raise InvalidValueError(f"kernel_shape: expected {w.shape[2:]} as in w, got {kernel_shape}")
        if not isinstance(group, int | np.integer):
            raise InvalidTypeError(f"group: expected an integer, got {group!r}")
        geometry = {"strides": strides, "dilations": dilations, "pads": pads}
        window = Window.of(w.shape[2:], **{name: arguments.sizes(name, value) for name, value in geometry.items()})
        if self._auto_pad != "NOTSET" and any(window.before + window.after):
            raise InvalidValueError(f"pads: expected none together with auto_pad={self._auto_pad!r}, got {pads}")

        self._input_dtypes = _types_that_hold("x_zero_point", x_zero_point, BYTE_TYPES)
        self._typed_by = "x_zero_point"
        self._template = Conv(
            weights=np.moveaxis(w.copy(), 1, -1),
            weight_zero_points=np.resize(arguments.zero_points("w_zero_point", w_zero_point, w.dtype, len(w)), len(w)),
            bias=np.zeros(len(w), np.int64),
            input_zero_point=int(arguments.zero_points("x_zero_point", x_zero_point, self._input_dtypes[0])[0]),
            window=window,
            groups=int(group),
            channels_last=arguments.choice("layout", layout, ("NCHW", "NHWC")) == "NHWC",
            requantizer=None,
        )
        self._template.check()

    def __call__(self, x: Array) -> Array:
        executable = self._runs.get((x.shape, x.dtype)) if type(x) is np.ndarray else None
        if executable is None:
            x = arguments.tensor("x", x, BYTE_TYPES, (self._template.weights.ndim,))
            executable = self._runs.get((x.shape, x.dtype)) or self._prepare(x.shape, x.dtype)
        return executable.run((x,))[0]

    def infer(self, shape: Sequence[int], dtype: np.typing.DTypeLike | None = None) -> LayerInfo:
        """Describe the result for an input of this shape, without computing it.

        `dtype` is the input's. It is needed only if no zero point states it, and then defaults to uint8.
        """
        sizes = arguments.sizes("shape", shape) or ()
        if len(sizes) != self._template.weights.ndim or min(sizes) < 0:
            raise InvalidValueError(f"shape: expected {self._template.weights.ndim} sizes of 0 or more, got {shape}")
        graph = self._graph(sizes, self._input_dtypes[0] if dtype is None else arguments.dtype(dtype, BYTE_TYPES))
        op, y = graph.nodes[-1].op, graph.tensors["y"]
        assert isinstance(op, Conv)
        return LayerInfo(
            y.shape,
            y.dtype,
            scratch_bytes(graph, self._threads),
            op.macs(graph.tensors[graph.nodes[-1].inputs[0]].shape),
        )

    def _state(self) -> State:
        return _flattened(vars(self))

    def _restore(self, state: State, version: int) -> None:
        vars(self).update(state := state if version else _flattened(state))
        self._runs = Recent()
        self._template = Conv(**state["_template"], window=Window(**vars(self).pop("_window")), requantizer=None)
        if "_output" in state:
            self._output = Quantization(**state["_output"])

    def _prepare(self, shape: Shape, dtype: DType) -> Executable:
        earlier = [None, *self._runs.values()][-1]
        executable = prepare_node(self._graph(shape, dtype), self._engine, self._threads, earlier)
        self._runs[shape, dtype] = executable
        self._runs.trim()
        return executable

    def _graph(self, shape: Shape, dtype: DType) -> Graph:
        if dtype not in self._input_dtypes:
            raise InvalidTypeError(f"x: expected {self._input_dtypes[0]} to suit {self._typed_by}, got {dtype}")
        op, first = self._template, None
        if self._auto_pad.startswith("SAME"):
            _, spatial, _ = split_layout(shape, op.window.rank, op.channels_last)
            window = same_padded(self._profile, op.window, spatial, self._auto_pad)
            op, first = replace(op, window=window.without_crops()), crop(shape, window, op.channels_last)
        cropped = first.result(Tensor("x", shape, dtype))[0] if first else shape
        facts = self._facts(op, cropped, dtype) if self._profile.overrides else {}
        return single_node_graph(self._resolve(self._profile.at(facts), op, dtype), shape, dtype, first)

    def _facts(self, op: Conv, shape: Shape, dtype: DType) -> Facts:
        return {"operator": "ConvInteger", **layer_facts(op, shape, dtype)}

    def _resolve(self, profile: Profile, op: Conv, input_dtype: DType) -> Conv:
        return integer_conv(profile, op, input_dtype)


def _flattened(attributes: State) -> State:
    """A layer's attributes as plain data. Machine code stays behind: the next CPU may differ."""
    state, template = attributes.copy(), attributes["_template"]
    del state["_runs"]
    if "_output" in state:
        state["_output"] = vars(state["_output"])
    fields = {name: getattr(template, name) for name in _STORED_FIELDS}
    return state | {"_template": fields, "_window": vars(template.window)}


def _types_that_hold(name: str, zero_point: Any, candidates: tuple[DType, ...]) -> tuple[DType, ...]:
    """The types that a zero point leaves open for its tensor, uint8 first."""
    if (stated := arguments.stated_dtype(zero_point)) is not None:
        if stated not in candidates:
            raise InvalidTypeError(f"{name}: expected int8 or uint8, got {stated}")
        return (stated,)
    value = arguments.integers(name, 0 if zero_point is None else zero_point, (-128, 255))[0]
    fitting = tuple(t for t in (UINT8, INT8) if t in candidates and np.iinfo(t).min <= value <= np.iinfo(t).max)
    if not fitting:
        raise InvalidValueError(f"{name}: expected a value that {candidates[0]} holds, got {value}")
    return fitting


@public
class ConvInteger(_PreparedConv):
    """ONNX ConvInteger, prepared once and called often: `ConvInteger(w, ...)(x)` gives the int32 sums."""


@public
class QLinearConv(_PreparedConv):
    """ONNX QLinearConv, prepared once and called often. It takes what `qlinear_conv` takes, less `x`."""

    _float_bias: Array | None = None

    def __init__(
        self,
        x_scale: ArrayLike,
        x_zero_point: ArrayLike | None,
        w: Array,
        w_scale: ArrayLike,
        w_zero_point: ArrayLike | None,
        y_scale: ArrayLike,
        y_zero_point: ArrayLike | None,
        bias: ArrayLike | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(w, x_zero_point, w_zero_point, **options)
        channels = self._template.output_channels
        if self._profile.float_bias != "refused" and bias is not None and as_array("bias", bias).dtype.kind == "f":
            self._float_bias = arguments.float_bias(bias, channels)
        else:
            self._template = replace(self._template, bias=arguments.bias(bias, channels, (INT32,)))
        self._input_scale = float(arguments.scales("x_scale", x_scale)[0])
        self._weight_scales = arguments.scales("w_scale", w_scale, channels)
        self._output_dtype = arguments.stated_dtype(y_zero_point)
        candidates = self._input_dtypes if self._output_dtype is None else BYTE_TYPES
        output_dtypes = _types_that_hold("y_zero_point", y_zero_point, candidates)
        if self._output_dtype is None and output_dtypes != self._input_dtypes:
            self._input_dtypes, self._typed_by = output_dtypes, "y_zero_point"
        zero_point = arguments.zero_points("y_zero_point", y_zero_point, output_dtypes[0])
        self._output = Quantization.of(arguments.output_scale("y_scale", y_scale), zero_point)
        try:
            self._resolve(self._profile, self._template, self._input_dtypes[0])
        except InvalidValueError as error:
            raise InvalidValueError(f"x_scale, w_scale and y_scale: {error}") from None

    def _facts(self, op: Conv, shape: Shape, dtype: DType) -> Facts:
        multipliers = self._weight_scales * np.float64(self._input_scale / self._output.scale)
        return {"operator": "QLinearConv", **layer_facts(op, shape, dtype, multipliers)}

    def _resolve(self, profile: Profile, op: Conv, input_dtype: DType) -> Conv:
        op = quantized_conv(
            profile,
            op,
            input_dtype=input_dtype,
            input_scale=self._input_scale,
            weight_scales=self._weight_scales,
            output=self._output,
            output_dtype=input_dtype if self._output_dtype is None else self._output_dtype,
        )
        if self._float_bias is None:
            return op
        return with_float_bias(profile, op, self._float_bias, np.float32(self._input_scale) * self._weight_scales)


def qlinear_conv(
    x: Array,
    x_scale: ArrayLike,
    x_zero_point: ArrayLike | None,
    w: Array,
    w_scale: ArrayLike,
    w_zero_point: ArrayLike | None,
    y_scale: ArrayLike,
    y_zero_point: ArrayLike | None,
    bias: ArrayLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """ONNX QLinearConv in one to three spatial dimensions, with the bytes of the runtime that `match` names.

    Keywords: ONNX's `auto_pad`, `dilations`, `group`, `kernel_shape`, `pads` and `strides`; `match="onnx"`,
    `layout="NCHW"`, `threads=None` and `engine="native"`. The result has `y_zero_point`'s type, or else `x`'s.
    Under the PyTorch profiles, `bias` may hold real numbers.
    """
    return QLinearConv(x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, bias, **options)(x)


def conv_integer(
    x: Array,
    w: Array,
    x_zero_point: ArrayLike | None = None,
    w_zero_point: ArrayLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """ONNX ConvInteger: the int32 sums. It takes the keywords of `qlinear_conv`."""
    return ConvInteger(w, x_zero_point, w_zero_point, **options)(x)
