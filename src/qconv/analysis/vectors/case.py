"""One test case: a convolution with an input, and the arrays and numbers that every file format states about it."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from qconv.arithmetic.types import Array
from qconv.frontend.facts import layer_kind
from qconv.graph.ops.conv import Conv
from qconv.reference.conv import accumulators


@dataclass(frozen=True, eq=False)
class Case:
    purpose: str
    op: Conv
    input: Array
    """Channels-last, like `op`."""

    def arrays(self) -> dict[str, Array]:
        op, requantizer = self.op, self.op.requantizer
        sums = accumulators(op, self.input)
        sum_type = np.int64 if op.wide else np.int32
        arrays = {
            "input": self.input,
            "weights": op.weights,
            "weight_offsets": (-op.weight_zero_points).astype(np.int32),
            "bias": op.bias.astype(sum_type),
        }
        if requantizer is None:
            return arrays | {"sums": sums.astype(sum_type), "output": sums.astype(np.int32)}
        if requantizer.rule.is_fixed_point:
            rescale = {"multipliers": requantizer.multipliers, "shifts": requantizer.shifts}
        else:
            used = np.float64 if requantizer.rule.product == "float64" else np.float32
            rescale = {"real_multipliers": requantizer.real_multipliers.astype(used).astype(np.float64)}
        arrays |= {name: np.broadcast_to(values, op.output_channels) for name, values in rescale.items()}
        return arrays | {"sums": sums.astype(sum_type), "output": requantizer.apply(sums)}

    def parameters(self) -> dict[str, Any]:
        op, window, requantizer = self.op, self.op.window, self.op.requantizer
        input_size = self.input.shape[-1 - window.rank : -1]
        return {
            "kind": layer_kind(op),
            "batch": math.prod(self.input.shape[: -1 - window.rank]),
            "input_size": input_size,
            "output_size": op.output_size(input_size),
            "input_channels": op.input_channels,
            "output_channels": op.output_channels,
            "groups": op.groups,
            "kernel": window.kernel,
            "strides": window.strides,
            "dilations": window.dilations,
            "pads_before": window.before,
            "pads_after": window.after,
            "input_offset": -int(op.input_zero_point),
            "clipped_pairs": op.clipped_pairs,
            "sum_bits": op.accumulator.bits if op.accumulator else 64 if op.wide else 32,
            "sum_overflow": op.accumulator.overflow if op.accumulator else "wrap",
            "output_offset": requantizer and int(requantizer.zero_point),
            "activation_min": requantizer and int(requantizer.low),
            "activation_max": requantizer and int(requantizer.high),
            "rule": requantizer and dataclasses.asdict(requantizer.rule),
        }
