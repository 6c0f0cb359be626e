"""TFLite's and Circle's convolutions, on fixed-point parameters as microcontroller runtimes derive them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from qconv.api import arguments
from qconv.api.match import AnyProfile
from qconv.api.match import profile as as_profile
from qconv.api.options import Engine, checked_engine, thread_count
from qconv.api.single_node import prepare_node, single_node_graph
from qconv.arithmetic.activation import activation_bounds
from qconv.arithmetic.profile import LayerKind, Profile
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import EXACT, Rescale
from qconv.arithmetic.types import BYTE_TYPES, INT16, INT32, INT64, Array, DType, type_range
from qconv.errors import InvalidTypeError, InvalidValueError
from qconv.frontend.conv import integer_conv, rescale_rule
from qconv.frontend.facts import layer_facts
from qconv.graph.ops.conv import Conv
from qconv.graph.window import Window
from qconv.stored import Stored, public

_ACTIVATION_TYPES = (*BYTE_TYPES, INT16)


@public
@dataclass(frozen=True, eq=False)
class ConvParams(Stored):
    """A layer's integer parameters. The input and filter offsets are negated zero points; a positive shift is left.

    `multipliers` and `shifts` are read-only int32 vectors with one entry for each filter scale, or None under a
    profile that rescales in float. `weights_offset` is such a vector only if it differs between channels.
    """

    input_offset: int
    weights_offset: int | Array
    output_offset: int
    activation_min: int
    activation_max: int
    multipliers: Array | None
    shifts: Array | None
    _: KW_ONLY
    match: AnyProfile = field(default="tflite-micro", repr=False)
    _derived_from: tuple[DType, float, tuple[float, ...], float] | None = field(default=None, repr=False)
    """The type and the input, filter and output scales, when `conv_params` made this."""

    def __post_init__(self) -> None:
        def store(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        def vector(name: str, bounds: tuple[int, int]) -> Array:
            values = arguments.integers(name, getattr(self, name), bounds, None).astype(np.int32)
            values.flags.writeable = False
            return values

        store("match", as_profile(self.match))
        for name in ("input_offset", "output_offset", "activation_min", "activation_max"):
            store(name, int(arguments.integers(name, getattr(self, name), (-(2**15), 2**15))[0]))
        offsets = vector("weights_offset", (-255, 128))
        store("weights_offset", offsets if np.ptp(offsets) else int(offsets[0]))
        if self.activation_min > self.activation_max:
            raise InvalidValueError(
                f"activation_min: expected at most {self.activation_max}, got {self.activation_min}"
            )
        if self.multipliers is not None or self.shifts is not None or self._derived_from is None:
            multipliers, shifts = vector("multipliers", type_range(INT32)), vector("shifts", (-31, 129))
            if multipliers.size != shifts.size:
                raise InvalidValueError(f"shifts: expected {multipliers.size} like multipliers, got {shifts.size}")
            store("multipliers", multipliers)
            store("shifts", shifts)

    @property
    def profile(self) -> Profile:
        return as_profile(self.match)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConvParams) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[Any, ...]:
        scalars = (self.input_offset, self.output_offset, self.activation_min, self.activation_max, self.match)
        vectors = (tuple(np.ravel(np.array(v))) for v in (self.weights_offset, self.multipliers, self.shifts))
        return (*scalars, *vectors, self._derived_from if self.multipliers is None else None)


def conv_params(
    input_scale: ArrayLike,
    input_zero_point: ArrayLike | None,
    filter_scales: ArrayLike,
    filter_zero_point: ArrayLike | None,
    output_scale: ArrayLike,
    output_zero_point: ArrayLike | None,
    *,
    activation: str = "none",
    dtype: DTypeLike = np.int8,
    match: AnyProfile = "tflite-micro",
) -> ConvParams:
    """The parameters that the runtime `match` names derives for a layer whose input and output have type `dtype`."""
    profile, dtype = as_profile(match), arguments.dtype(dtype, _ACTIVATION_TYPES)
    scales = {
        "input_scale": arguments.scales("input_scale", input_scale),
        "filter_scales": arguments.scales("filter_scales", filter_scales, None),
        "output_scale": np.array([arguments.output_scale("output_scale", output_scale)]),
    }
    for name, values in scales.items():
        if values.min() < 0:
            raise InvalidValueError(f"{name}: expected no negative scale, got {values.min()}")
    x_scale, w_scales, y_scale = (values.tolist() for values in scales.values())

    def zero_point(name: str, value: ArrayLike | None, bounds: tuple[int, int], count: int | None = 1) -> Array:
        return arguments.integers(name, 0 if value is None else value, bounds, count)

    x_zero = int(zero_point("input_zero_point", input_zero_point, type_range(dtype))[0])
    y_zero = int(zero_point("output_zero_point", output_zero_point, type_range(dtype))[0])
    w_zero = zero_point("filter_zero_point", filter_zero_point, (-128, 255), len(w_scales) if w_scales[1:] else None)
    bounds = activation_bounds(activation, y_scale[0], y_zero, dtype, _executing(profile, dtype).activation_bounds)
    origin = (dtype, x_scale[0], tuple(w_scales), y_scale[0])
    return ConvParams(
        -x_zero, -w_zero, y_zero, *bounds, *_derived(profile, *origin), match=profile, _derived_from=origin
    )


def _derived(profile: Profile, dtype: DType, *scales: ArrayLike) -> tuple[Array, Array] | tuple[None, None]:
    """The multipliers and shifts of a convolution of which only the type is known."""
    rule = rescale_rule(
        profile.at({"operator": "CONV_2D", "kind": "conv", "type": dtype.name}), "conv", dtype, dtype == INT16
    )
    resolved = Requantizer.of(rule, rule.real_multipliers(*scales), 0, dtype)
    return (resolved.multipliers, resolved.shifts) if rule.is_fixed_point else (None, None)


def conv2d(
    x: Array,
    w: Array,
    bias: ArrayLike | None,
    p: ConvParams,
    *,
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    padding: str = "valid",
    threads: int | None = None,
    engine: Engine = "native",
) -> Array:
    """CONV_2D on NHWC data with an OHWI filter. A filter with fewer input channels than `x` makes groups."""
    x, w = _operands(x, w)
    if x.shape[3] % w.shape[3] or not x.shape[3] or len(w) % (groups := x.shape[3] // w.shape[3]):
        raise InvalidValueError(f"x: expected {w.shape[3]} channels for each group of w {w.shape}, got {x.shape}")
    window = _window(x, w, strides, dilations, padding)
    return _run(x, w, bias, p, window, groups, "conv" if groups == 1 else "grouped", threads, engine)


def depthwise_conv2d(
    x: Array,
    w: Array,
    bias: ArrayLike | None,
    p: ConvParams,
    *,
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    padding: str = "valid",
    threads: int | None = None,
    engine: Engine = "native",
) -> Array:
    """DEPTHWISE_CONV_2D on NHWC data with a 1HWO filter, whose channels are a multiple of `x`'s."""
    x, w = _operands(x, w)
    if len(w) != 1 or not x.shape[3] or w.shape[3] % x.shape[3]:
        raise InvalidValueError(f"w: expected shape (1, H, W, a multiple of x's {x.shape[3]} channels), got {w.shape}")
    window = _window(x, w, strides, dilations, padding)
    return _run(x, w.swapaxes(0, 3), bias, p, window, x.shape[3], "depthwise", threads, engine)


def _executing(profile: Profile, dtype: DType) -> Profile:
    return profile.undelegated() if dtype == INT16 else profile  # no delegate takes int16


def _operands(x: Array, w: Array) -> tuple[Array, Array]:
    x, w = arguments.tensor("x", x, _ACTIVATION_TYPES, (4,)), arguments.tensor("w", w, BYTE_TYPES, (4,))
    if w.size == 0:
        raise InvalidValueError(f"w: expected no empty axis, got shape {w.shape}")
    return x, w


def _window(x: Array, w: Array, strides: Sequence[int], dilations: Sequence[int], padding: str) -> Window:
    window = Window.of(w.shape[1:3], arguments.sizes("strides", strides), arguments.sizes("dilations", dilations))
    same = arguments.choice("padding", padding, ("same", "valid")) == "same"
    return window.padded_same(x.shape[1:3]) if same else window


def _run(
    x: Array,
    weights: Array,
    bias: Any,
    p: ConvParams,
    window: Window,
    groups: int,
    kind: LayerKind,
    threads: int | None,
    engine: Engine,
) -> Array:
    if not isinstance(p, ConvParams):
        raise InvalidTypeError(f"p: expected qconv.ConvParams, got {type(p).__name__}")
    if p._derived_from and p._derived_from[0] != x.dtype:
        raise InvalidTypeError(f"x: expected {p._derived_from[0]}, the dtype that p was made for, got {x.dtype}")
    channels = len(weights)
    wide = x.dtype == INT16 and getattr(bias, "dtype", INT64) != INT32
    weight_zero_points = arguments.integers("-p.weights_offset", -p.weights_offset, type_range(weights.dtype), channels)
    op = Conv(
        weights=weights,
        weight_zero_points=np.resize(weight_zero_points, channels),
        bias=arguments.bias(bias, channels, (INT32, INT64) if x.dtype == INT16 else (INT32,)),
        input_zero_point=int(arguments.integers("-p.input_offset", -p.input_offset, type_range(x.dtype))[0]),
        window=window,
        groups=groups,
        channels_last=True,
        requantizer=None,
        wide=wide,
    )
    profile = _executing(p.profile, x.dtype)
    if profile.overrides:
        facts = layer_facts(op, x.shape, x.dtype, _requantizer(p, EXACT, x.dtype, channels).real_multipliers, kind)
        profile = profile.at({"operator": "DEPTHWISE_CONV_2D" if kind == "depthwise" else "CONV_2D", **facts})
    op = replace(op, requantizer=_requantizer(p, rescale_rule(profile, kind, x.dtype, wide), x.dtype, channels))
    graph = single_node_graph(integer_conv(profile, op, x.dtype), x.shape, x.dtype)
    return prepare_node(graph, checked_engine(engine), thread_count(threads)).run((x,))[0]


def _follows_scales(p: ConvParams, rule: Rescale) -> bool:
    """Whether the layer's own rule derives its multipliers anew. It does not if the caller has changed them."""
    if not p._derived_from:
        return False
    own = zip((p.multipliers, p.shifts), _derived(p.profile, *p._derived_from), strict=True)
    return not rule.is_fixed_point or all(np.array_equal(np.array(a), np.array(b)) for a, b in own)


def _requantizer(p: ConvParams, rule: Rescale, dtype: DType, channels: int) -> Requantizer:
    for name in ("output_offset", "activation_min", "activation_max"):
        arguments.integers(f"p.{name}", getattr(p, name), type_range(dtype))
    if p.multipliers is not None and p.shifts is not None and not _follows_scales(p, rule):
        real = np.ldexp(p.multipliers.astype(np.float64), p.shifts - 31)
        given: dict[str, Any] = {"multipliers": p.multipliers, "shifts": p.shifts}
    else:
        assert p._derived_from
        real, given = rule.real_multipliers(*p._derived_from[1:]), {}
    if real.size not in (1, channels):
        raise InvalidValueError(f"p: expected 1 or {channels} multipliers, one for each filter, got {real.size}")
    return replace(Requantizer.of(rule, real, p.output_offset, dtype, (p.activation_min, p.activation_max)), **given)
