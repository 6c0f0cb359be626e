"""The arithmetic behind one value of one layer, step by step."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from qconv.analysis.causes import formula
from qconv.analysis.derivation import Derivation, Record, position_text
from qconv.analysis.layers import Layer, Values
from qconv.analysis.products import Term
from qconv.analysis.reads import MOVES, Read, reads
from qconv.analysis.real_result import RealResult
from qconv.arithmetic.types import Array
from qconv.graph.lowered import Node, before_step
from qconv.graph.ops.base import Op
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.map import Map
from qconv.graph.ops.matmul import MatMul
from qconv.graph.quantized import quantize
from qconv.graph.tensor import Shape

__all__ = ["STEP_ORDER", "Term", "Working", "is_rescaled_sum", "with_real_result", "working"]

STEP_ORDER = (
    *("real result", "exact output", "input zero point", "weight zero point", "count"),
    *("sum of products", "16-bit clipping", "bias", "int32 wrap", "narrowing", "sum"),
    *("scale", "multiplier", "fixed-point multiplier", "shift", "exact", "shifted sum", "product", "high word"),
    *("first rounding", "before rounding", "rounded", "zero point", "unclamped", "lowest", "highest", "output"),
)
_WHOLE_STEPS = ("rounded", "zero point", "unclamped", "lowest", "highest")
_MOST_FOLLOWED = 4096  # a scale that comes from a whole tensor is not worth listing that tensor for
_MOST_READS = 64 * _MOST_FOLLOWED


@dataclass(frozen=True)
class Working:
    """How one profile reaches one value."""

    profile: str
    rule: str
    terms: tuple[Term, ...]
    steps: dict[str, int | float]
    """In the order of `STEP_ORDER`, ending with "output"."""
    operations: tuple[str, ...] = ()
    """Each step with its numbers filled in. A convolution has none if `terms` and `steps` say it all."""

    @property
    def value(self) -> int | float:
        return self.steps["output"]


def working(profile: str, layer: Layer, known: Values, index: Shape) -> Working:
    values, record = layer.values(known), Record()
    output = values[layer.output][index]
    node, index = _computing_node(layer, values, index)
    op, result = node.op, Derivation(layer, values, record).through(node, index)
    steps: dict[str, Any] = {}
    if len(record.products) == 1:
        terms, steps = record.products[0].terms, dict(record.products[0].steps)
    else:
        terms, steps = _terms(layer, node, values, index), record.totals[0] if len(record.totals) == 1 else {}
    if steps.get("sum") != result.steps.get("sum", steps.get("sum")):  # another sum is the one that was rescaled
        steps = {}
    if isinstance(op, Map) and "input_zero_point" in op.settings:
        steps["input zero point"] = op.settings["input_zero_point"]
    if isinstance(op, Map) and (quantization := op.settings.get("quantization")) and quantization.per_tensor:
        steps |= {"scale": quantization.scale, "zero point": quantization.zero_point}
    steps |= result.steps | {"output": output.item()}
    if output.dtype.kind in "iu":
        steps |= {name: int(steps[name]) for name in _WHOLE_STEPS if name in steps and steps[name] % 1 == 0}
    if isinstance(op, Conv) and not op.order and len(record.products) == 1:
        record.lines = []
    elif not record.lines or not record.lines[-1].removesuffix(".0").endswith(f" {output!s}".removesuffix(".0")):
        source = (
            "result" if record.lines or not terms else f"{terms[-1].tensor}{position_text(terms[-1].position or ())}"
        )
        record.lines.append(f"{source} = {output!s}")
    rule = _rule(op)
    if record.products and isinstance(op, Map) and "requantizer" not in op.settings:
        rule = f"{'sums' if record.products[1:] else 'a sum'} of products, then elementwise steps"
    return Working(profile, rule, terms, _in_order(steps), tuple(record.lines))


def is_rescaled_sum(layer: Layer) -> bool:
    """Then the step "exact" is the result in real numbers."""
    return any(isinstance(node.op, Conv | MatMul) and node.op.requantizer for node in layer.nodes)


def with_real_result(plain: Working, real: RealResult, layer: Layer, index: Shape) -> Working:
    def shown(value: Any) -> float:
        return float(f"{value:.{real.digits}g}")

    steps = {"real result": shown(real.tensors[layer.output][index])}
    steps |= {} if real.steps is None else {"exact output": shown(real.steps[index])}
    if real.grid and real.grid.per_tensor and len(plain.steps) == 1:  # as for a table, which shows no rounding
        steps |= {"scale": real.grid.scale, "zero point": real.grid.zero_point}
    reals: dict[str | None, Array] = {_shown(name, layer): x for name, x in real.tensors.items()}
    terms = (replace(x, real=reals[x.tensor][x.position].item()) if x.tensor in reals else x for x in plain.terms)
    return replace(plain, terms=tuple(terms), steps=_in_order(plain.steps | steps))


def _in_order(steps: dict[str, Any]) -> dict[str, int | float]:
    return {name: steps[name] for name in STEP_ORDER if name in steps}


def _rule(op: Op) -> str:
    settings = op.settings
    if requantizer := settings.get("requantizer"):
        return requantizer.rule.describe() if isinstance(op, Conv) else f"{formula(op)}; {requantizer.rule.describe()}"
    if isinstance(op, Map) and op.formula is quantize:
        return f"{'x * (1 / scale)' if settings.get('by_reciprocal') else 'x / scale'}, {settings['rounding']}"
    return formula(op)


def _computing_node(layer: Layer, values: Values, index: Shape) -> tuple[Node, Shape]:
    """Follows a value back through the moves that lowering put behind the operator."""
    writers, node = {node.output: node for node in layer.nodes}, layer.nodes[-1]
    while isinstance(node.op, MOVES) and len(found := [*reads(node, values, index)]) == 1 and found[0][0] in writers:
        node, index = writers[found[0][0]], found[0][1]
    return node, index


def _terms(layer: Layer, node: Node, values: Values, index: Shape) -> tuple[Term, ...]:
    """The values behind one result. Tensors that lowering made up are followed back to those that the file has."""
    tensors = layer.graph.tensors
    writers = {inner.output: inner for inner in layer.nodes if tensors[inner.output].internal}
    found: list[Read] = list(reads(node, values, index))
    if isinstance(node.op, MOVES) or any(name in writers for name, _ in found):
        seen, count = set(found), 0
        for name, position in found:  # it grows as it is walked
            if name in writers and count < _MOST_READS:
                count += len(behind := list(islice(reads(writers[name], values, position), _MOST_FOLLOWED + 1)))
                fresh = [read for read in dict.fromkeys(behind) if read not in seen and len(behind) <= _MOST_FOLLOWED]
                seen.update(fresh)
                found += fresh
        found = sorted(read for read in seen if not tensors[read[0]].internal or read[0] in layer.inputs)
    labels = {name: _shown(name, layer) for name in {name for name, _ in found}}
    return tuple(Term(position, values[name][position].item(), tensor=labels[name]) for name, position in found)


def _shown(name: str, layer: Layer) -> str:
    if name in (traced := layer.graph.traced):
        return f"#{traced.index(name)}"
    if name.startswith(before_step("")):
        return f"{_shown(name.removeprefix(before_step('')), layer)} before the step"
    return "constant" if name in layer.graph.tensors and layer.graph.tensors[name].internal else name
