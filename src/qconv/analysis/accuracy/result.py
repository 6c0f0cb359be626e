"""What `accuracy` returns. An error is the root mean square of a difference, as a share of the float tensor's."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from qconv.io.samples import Skipped

Reason: TypeAlias = Literal["range-too-wide", "range-too-narrow", "uneven-channels", "shared-scale", "rounding"]
Range: TypeAlias = tuple[float, float]


@dataclass(frozen=True)
class OutputError:
    name: str
    float_name: str
    error: float
    largest: float
    agreement: float | None
    """The share of inputs, or of an image's pixels, that get the same class from both models."""


@dataclass(frozen=True)
class TensorAccuracy:
    tensor: str
    kind: Literal["activation", "weights"]
    position: int
    operator: str
    scale_from: str | None
    """The tensor whose scale this one only inherits, and whose harm covers it."""
    range: Range | None
    """None for weights, and where each input gets its own."""
    levels: int | None
    levels_used: int | None
    clipped: float
    float_tensor: str | None = None
    paired_by: Literal["name", "structure"] | None = None
    error: float | None = None
    own: float | None = None
    inherited: float | None = None
    harm: float | None = None
    """The error of the float model's outputs when only this tensor is quantized."""


@dataclass(frozen=True)
class Histogram:
    counts: tuple[int, ...]
    span: Range
    """Which the bins divide evenly."""
    range: Range


@dataclass(frozen=True)
class Finding:
    tensor: str
    reason: Reason
    detail: str
    advice: str
    harm_after: float | None
    """The tensor's harm in a run that follows the advice."""
    histogram: Histogram = field(repr=False)


@dataclass(frozen=True)
class Accuracy:
    profile: str
    preprocessing: str | None
    """What was done to the first file of a folder."""
    inputs: int
    labelled: int
    accuracy: float | None
    """Top-1, from 0 to 1."""
    top5: float | None
    float_accuracy: float | None
    float_top5: float | None
    agreement: float | None
    outputs: tuple[OutputError, ...]
    studied: int
    """How many of the inputs the figures for single tensors rest on."""
    worst: tuple[str, ...]
    findings: tuple[Finding, ...]
    tensors: tuple[TensorAccuracy, ...]
    unpaired: tuple[str, ...]
    skipped: tuple[Skipped, ...]
    remarks: tuple[str, ...]
