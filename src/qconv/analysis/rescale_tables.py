"""Lowering turns a rescale of one input into a table. A kernel author needs the rescale, so this finds it again."""

from dataclasses import replace

import numpy as np

from qconv.analysis.layers import Layer
from qconv.analysis.learning.operator_rules import keys_of
from qconv.arithmetic.expr import Term
from qconv.arithmetic.profile import Profile
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.types import every_value, type_range
from qconv.graph.ops.map import Map
from qconv.graph.quantized import centred, tabulated
from qconv.profiles.keys import KEYS
from qconv.reference import run_op


def rescale(x: Term, *, input_zero_point: int, requantizer: Requantizer) -> Term:
    return requantizer.apply(centred(x, input_zero_point=input_zero_point))


def without_table(layer: Layer, profile: Profile, family: str) -> Layer:
    """With the profile's rescale for this operator in the table's place, if that gives every entry."""
    node = layer.nodes[-1]
    if not (isinstance(node.op, Map) and node.op.formula is tabulated and node.op.settings.keys() == {"table"}):
        return layer
    x, y, table = layer.graph.tensors[node.inputs[0]], layer.graph.tensors[node.output], node.op.settings["table"]
    if not (x.quantization and y.quantization and y.quantization.scale > 0):
        return layer
    for rule in (KEYS[key].value_in(profile) for key in keys_of(family, node.kind)):
        for bounds in (type_range(y.dtype), (int(table.min()), int(table.max()))) if isinstance(rule, Rescale) else ():
            real, zero_point = x.quantization.scale / y.quantization.scale, y.quantization.zero_point
            # The table has no vector tail, or one that rounds no differently.
            requantizer = Requantizer.of(replace(rule, vector_width=1), real, zero_point, y.dtype, bounds)
            op = Map(rescale, input_zero_point=x.quantization.zero_point, requantizer=requantizer)
            if np.array_equal(run_op(op, every_value(x.dtype)), table):
                return layer.changed({node: op})
    return layer
