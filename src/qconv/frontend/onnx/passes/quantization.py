"""Moves each quantization up, past movements and clamps."""

import math
from dataclasses import replace

from qconv.arithmetic.types import type_range
from qconv.frontend.onnx import activations, binary
from qconv.frontend.onnx.encoding import Encoding
from qconv.frontend.onnx.passes import movers
from qconv.frontend.onnx.passes.graph import DEQUANTIZE, QUANTIZE, Annotated, Survey, hidden_name
from qconv.graph.source import SourceGraph

_ELEMENTWISE = activations.ELEMENTWISE | binary.ELEMENTWISE
_FARTHEST = 50


def hoist_quantizations(source: SourceGraph) -> SourceGraph:
    """The nodes on codes take the quantization's place. The float ones stay, for whatever else reads them."""
    hoisting = _Hoisting(Survey(source))
    for node in hoisting.survey.nodes:
        if node.kind in QUANTIZE and node.encoding and node.encoding.is_activation and len(node.outputs) == 1:
            hoisting.quantize(node.inputs[0], node.outputs[0], node, distance=0)
        else:
            hoisting.nodes.append(node)
    return replace(source, nodes=tuple(hoisting.nodes))


class _Hoisting:
    def __init__(self, survey: Survey) -> None:
        self.survey, self.nodes = survey, list[Annotated]()
        self._tabulated, self._codes = _functions_of_bytes(survey), dict[object, str]()

    def quantize(self, x: str, output: str, quantizer: Annotated, distance: int) -> None:
        """Add nodes that write `x`, quantized, to `output`."""
        survey, encoding = self.survey, quantizer.encoding
        assert encoding
        if (writer := survey.writers.get(x)) is None or distance >= _FARTHEST:
            node = quantizer.reading(x)
        elif bounds := self._clamp(writer, encoding):
            if bounds == type_range(encoding.dtype):
                return self.quantize(writer.inputs[0], output, quantizer, distance + 1)
            codes, attributes = self._codes_of(writer.inputs[0], quantizer, distance), {}
            attributes["min"], attributes["max"] = map(float, bounds)
            node = replace(writer, kind="Clip", inputs=(codes,), attributes=attributes, encoding=encoding)
        elif (inputs := movers.moved_inputs(survey, writer)) and x in movers.moved_outputs(writer):
            parts = [self._codes_of(name, quantizer, distance) for name in inputs]
            node = movers.on_codes(
                survey, self._as_gather(writer) if writer.kind == "TopK" else writer, parts, encoding
            )
            return self.nodes.append(replace(node, outputs=tuple(output * (name == x) for name in node.outputs)))
        elif writer.kind == "ReduceMean" and self._is_dequantized_bytes(writer.inputs[0]):
            # The mean is taken in float, but needs no floats in memory.
            mean = hidden_name(f"mean {len(self.nodes)}")
            self.nodes.append(replace(writer, outputs=(mean,), fused_with=quantizer))
            node = quantizer.reading(mean)
        else:
            node = quantizer.reading(x)
        return self.nodes.append(replace(node, outputs=(output,)))

    def _codes_of(self, x: str, quantizer: Annotated, distance: int) -> str:
        """The name of `x` quantized. Every reader that wants the same codes shares them."""
        encoding = quantizer.encoding
        assert encoding
        if (key := (x, encoding.scale, encoding.zero_point, encoding.dtype)) not in self._codes:
            self._codes[key] = hidden_name(f"codes {len(self._codes)}")
            self.quantize(x, self._codes[key], quantizer, distance + 1)
        return self._codes[key]

    def _as_gather(self, top: Annotated) -> Annotated:
        """The floats decide where the largest values are, and the codes are picked from there."""
        places, attributes = hidden_name(f"places {len(self.nodes)}"), {"axis": -1} | top.attributes
        self.nodes.append(replace(top, outputs=("", places)))
        return top.reading(top.inputs[0], places, kind="GatherElements", outputs=top.outputs[:1], attributes=attributes)

    def _clamp(self, node: Annotated, encoding: Encoding) -> tuple[int, ...] | None:
        """The bounds, as codes, of a clamp that should follow the quantization. That keeps order, so any can."""
        if node.kind not in ("Relu", "Clip") or not (x := node.inputs[0]):
            return None
        low, high = self.survey.number(node, 1, "min", -math.inf), self.survey.number(node, 2, "max", math.inf)
        low, high = (0, math.inf) if node.kind == "Relu" else (low, high)
        if low is None or high is None or not low <= high:
            return None
        # A function of one byte takes the clamp into its table.
        return None if x in self._tabulated else tuple(encoding.codes([low, high]).tolist())

    def _is_dequantized_bytes(self, name: str) -> bool:
        return bool(name) and name in self._tabulated and self.survey.writers[name].kind in DEQUANTIZE


def _functions_of_bytes(survey: Survey) -> dict[str, str]:
    """The tensors that lowering will know as a table of one tensor of bytes, each with the name of that one."""
    found: dict[str, str] = {}
    for node in survey.nodes:
        if node.kind in DEQUANTIZE and node.encoding and node.encoding.is_activation:
            found[node.outputs[0]] = node.inputs[0]
        elif node.kind in _ELEMENTWISE:
            varying = [name for name in node.inputs if name and not _is_scalar(survey, found.get(name, name))]
            codes = {found.get(name) for name in varying}
            if len(codes) == 1 and (name := codes.pop()):
                found[node.outputs[0]] = name
    return found


def _is_scalar(survey: Survey, name: str) -> bool:
    if (writer := survey.writers.get(name)) and writer.kind in QUANTIZE:
        name = writer.inputs[0]
    return (data := survey.stored(name)) is not None and data.size == 1
