"""A model with what a device gave for it, and the questions that learning asks of the two."""

from collections.abc import Container, Iterator
from dataclasses import replace

import numpy as np

from qconv.analysis.layers import Layer, SharedRuns, layers_of
from qconv.analysis.learning.observation import Observation
from qconv.analysis.learning.space import PRECISIONS
from qconv.analysis.observed import agrees
from qconv.api.feeds import Feeds
from qconv.api.session import Session
from qconv.arithmetic.overrides import Override
from qconv.arithmetic.profile import EIGHT_BIT_RULES, Profile
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.types import Array
from qconv.frontend import lower
from qconv.frontend.conv import rule_name
from qconv.frontend.facts import layer_kind
from qconv.graph.cutting import between
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.movement import Reshape
from qconv.graph.source import SourceGraph
from qconv.io.dumps import Dump
from qconv.io.inputs import by_name
from qconv.profiles.keys import KEYS, Table
from qconv.reference.conv import accumulators
from qconv.reference.windows import to_channels_last


class Evidence:
    def __init__(self, session: Session, feeds: Feeds, dump: Dump) -> None:
        self._session, self._feeds, self.dump = session, feeds, dump
        self.samples, self.family = feeds.samples or 1, session.source.family
        self._inputs = [by_name(session, feeds.sample(index)) for index in range(self.samples)]
        self._dumps = [dump.sample(index) if feeds.samples else dump for index in range(self.samples)]
        self.first_input = self._inputs[0]
        self._whole = dump.tensors.keys() - dump.partial.keys()
        self._known = [
            inputs | {name: seen.tensors[name] for name in self._whole}
            for inputs, seen in zip(self._inputs, self._dumps, strict=True)
        ]
        self._pieces: dict[str, SourceGraph] = {}

    def graph_under(self, profile: Profile) -> Graph:
        return self._session.graph_under(profile, self._feeds)

    def _every_layer(self, graph: Graph) -> dict[str, Layer]:
        """A tensor that the dump holds only in part can end a layer, but cannot start one."""
        layers = layers_of(graph, self._whole)
        for name in self.dump.partial.keys() & self.dump.tensors.keys():
            layers |= {key: layer for key, layer in layers_of(graph, {*self._whole, name}).items() if key == name}
        return {name: layers[name] for name in self.dump.tensors if name in layers}

    def layers(self, graph: Graph) -> dict[str, Layer]:
        """Those whose inputs are all known. The state that a step begins from is not."""
        layers = self._every_layer(graph)
        return {name: layer for name, layer in layers.items() if all(x in self._known[0] for x in layer.inputs)}

    def with_weights(self, graph: Graph) -> list[str]:
        """The observed tensors that come from the ones before through a rescaled layer."""
        return [name for name, layer in self._every_layer(graph).items() if _rescaled(layer)]

    def unseen(self, graph: Graph, observed: Container[str]) -> list[str]:
        """The tensors that a rule decides, but whose own arithmetic the dump does not show."""
        seen = {*self.layers(graph)} - {name for name in self.with_weights(graph) if name not in observed}
        traced = graph.traced
        ruled = (place for place, node in zip(graph.positions(), graph.nodes, strict=True) if _has_rule(node))
        return [traced[place] for place in dict.fromkeys(ruled) if traced[place] not in seen]

    def gives_dump(self, layer: Layer) -> bool:
        results = (layer.run(known) for known in self._known)
        return all(agrees(seen, layer.output, y) for y, seen in zip(results, self._dumps, strict=True))

    def explained_by(self, graph: Graph, profile: Profile) -> tuple[bool, float]:
        """Whether the profile is for this format, and the share of the layers that it gives."""
        verdicts = [*map(self.gives_dump, self.layers(graph).values())]
        return profile.reads(self.family), sum(verdicts) / max(len(verdicts), 1)

    def first_difference(self, profile: Profile) -> str | None:
        graph, state = self.graph_under(profile), None
        for inputs, seen in zip(self._inputs, self._dumps, strict=True):
            trace = SharedRuns(inputs, self._session.limits).trace(graph, state)
            state = {part.name: trace[part.name] for part in graph.state}
            for name in seen.tensors:
                if not agrees(seen, name, trace[name]):
                    return name
        return None

    def relowered(self, layer: Layer, base: Profile, changes: Table) -> Layer:
        """Under `base` with these keys changed. Only the layer's own nodes are lowered, which is far quicker."""
        inputs = [layer.graph.tensors[name] for name in layer.inputs]
        if layer.output not in self._pieces:
            self._pieces[layer.output] = between(self._session.source, inputs, layer.output)
        graph = lower(self._pieces[layer.output], _with(base, changes), inputs, self._session.limits)
        return Layer(graph, graph.nodes, layer.inputs)

    def observations(self, base: Profile) -> list[Observation]:
        """Of the layers with weights whose input and output the dump gives."""
        plain: Table = {"layers.sum_bits": "usual", "layers.sum_overflow": "wrap", "layers.bias_bits": "usual"}
        kinds = [f"layers.{name}" for name in (*EIGHT_BIT_RULES, "conv_int64", "fully_connected_int64")]
        rules = {precision: dict.fromkeys(kinds, Rescale(precision=precision)) for precision in PRECISIONS}
        by_precision = {key: self.layers(self.graph_under(_with(base, plain | rule))) for key, rule in rules.items()}
        return [*self._observations(self.layers(self.graph_under(_with(base, plain))), by_precision)]

    def _observations(
        self, layers: dict[str, Layer], by_precision: dict[str, dict[str, Layer]]
    ) -> Iterator[Observation]:
        for name, layer in layers.items():
            if len(rescaled := _rescaled(layer)) != 1:
                continue
            node, op, x = rescaled[0], rescaled[0].op, layer.graph.tensors[rescaled[0].inputs[0]]
            assert isinstance(op, Conv)
            if not all(isinstance(later.op, Reshape) for later in layer.nodes[layer.nodes.index(node) + 1 :]):
                continue
            exact, shape = replace(op, bias=np.zeros_like(op.bias), wide=True), layer.graph.tensors[node.output].shape
            products: list[Array] = [accumulators(exact, layer.values(known)[x.name]) for known in self._known]
            outputs, held = (
                [to_channels_last(each.reshape(shape), op.channels_last) for each in part]
                for part in ([x.tensors[name] for x in self._dumps], [x.held(name) for x in self._dumps])
            )
            reals = {
                key: _rescaled(each[name])[0].op.settings["requantizer"].real_multipliers
                for key, each in by_precision.items()
            }
            kind = "depthwise" if node.kind == "DEPTHWISE_CONV_2D" else layer_kind(op)
            kind = "grouped" if (node.kind, kind) == ("CONV_2D", "depthwise") else kind
            *rows, is_held = (np.stack(part).reshape(-1, op.output_channels) for part in (products, outputs, held))
            if (positions := is_held.all(axis=1)).any():
                rows = [part[positions] for part in rows]
                yield Observation(name, rule_name(kind, x.dtype, op.wide), op, x.dtype, reals, *rows)


def _rescaled(layer: Layer) -> list[Node]:
    return [node for node in layer.nodes if isinstance(node.op, Conv) and node.op.requantizer]


def _has_rule(node: Node) -> bool:
    return bool(node.op.settings.get("requantizer") or "rounding" in node.op.settings)


def _with(base: Profile, changes: Table) -> Profile:
    fields = (
        (KEYS[key].record, KEYS[key].field.name, None if x == KEYS[key].none else x) for key, x in changes.items()
    )
    return replace(base, overrides=(*base.overrides, Override((), tuple(fields))))
