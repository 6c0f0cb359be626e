"""The runs that are made on each studied input. A study is plain data, so that a cluster's workers can make them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from qconv.analysis.accuracy.activations import Activation, activations_of, averages_of
from qconv.analysis.accuracy.gauge import Gauge, measurable, measured_tensors, parts_of
from qconv.analysis.accuracy.layouts import arranged
from qconv.analysis.accuracy.pairing import Pair, paired_tensors
from qconv.analysis.accuracy.remedies import Remedy, rows_by_channel
from qconv.analysis.accuracy.result import Range
from qconv.analysis.accuracy.saturation import saturated
from qconv.analysis.accuracy.stepwise import Edit, Step, Stepwise
from qconv.analysis.accuracy.tally import Errors, Extremes, Tally, levels_in, squares
from qconv.analysis.accuracy.twin import Twin
from qconv.analysis.accuracy.weights import Fit, Weights, fitted, paired_layers, weights_of, with_rows
from qconv.analysis.steps import at_step, graph_inputs
from qconv.analysis.subject import literal_profile
from qconv.api.feeds import Feeds
from qconv.api.model import Model, session_of
from qconv.api.session import Session
from qconv.arithmetic.types import Array
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.conv import Conv
from qconv.graph.tensor import Shape
from qconv.io.samples import Sample

BINS = 96


class PairedWeights(NamedTuple):
    layer: int
    """Counted among the float model's, whose inner tensors have no lasting names."""
    name: str
    fit: Fit


class Survey(NamedTuple):
    tallies: dict[str, Tally]
    squares: dict[str, Array]
    """The `Gauge`'s, of the error that each tensor's quantization causes."""
    signal: Array


class Inquiry(NamedTuple):
    """What more is to be found out about a tensor that stands out."""

    span: Range | None
    """Of its histogram."""
    remedies: Sequence[Remedy]


class Answer(NamedTuple):
    counts: Array
    squares: Array
    """A row for each remedy."""


class _Bench(NamedTuple):
    """The float model, ready for inputs of one shape."""

    steps: Stepwise
    gauge: Gauge
    swaps: dict[str, dict[str, Step]]
    """For the name of some weights, the steps that have them rounded."""
    parts: dict[str, Array | None]


@dataclass(eq=False)
class Study:
    model: Model
    activations: dict[str, Activation]
    weights: dict[str, Weights]
    twin: Twin | None = None
    session: Session | None = None
    """The float model's."""
    pairs: dict[str, Pair] = field(default_factory=dict)
    paired_weights: dict[str, PairedWeights] = field(default_factory=dict)
    other_weights: list[str] = field(default_factory=list)
    """Those whose layer in the float model holds different ones."""
    _benches: dict[tuple[Shape, ...], _Bench] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_benches": {}}  # machine code stays behind

    @classmethod
    def of(cls, model: Model, twin: Twin | None, sample: Sample) -> Self:
        session = session_of(model)
        source, feeds = session.source, session.fit(sample.arrays).sample(0)
        as_run, graph = session.graph(feeds), session.graph_under(literal_profile(source), feeds)
        weights = {each.name: each for each in weights_of(source, graph, as_run)}
        study = cls(model, activations_of(source, as_run), weights, twin)
        if twin and (study.activations or weights):
            study.session = measurable(session_of(twin.model))
            study._pair(graph, twin, sample)
        return study

    def _pair(self, graph: Graph, twin: Twin, sample: Sample) -> None:
        bench, given = self._bench(sample)
        theirs = bench.steps.graph
        layers, places = paired_layers(graph, theirs), {node: at for at, node in enumerate(_layers(theirs))}
        for name, weights in self.weights.items():
            if (layer := layers.get(weights.node)) and _has_floats(layer):
                if fit := fitted(weights, layer):
                    self.paired_weights[name] = PairedWeights(places[layer], layer.name, fit)
                else:
                    self.other_weights.append(name)
        bench.swaps.update(self._swaps(bench.steps))
        landmarks = {link.name: link.float_name for link in twin.inputs}
        landmarks |= {ours.output: layer.output for ours, layer in layers.items()}
        self.pairs = paired_tensors(self.activations, graph, self._trace(sample), bench.steps, given, landmarks)

    def survey(self, sample: Sample) -> Survey:
        """Each tensor's values and errors, and a run of the float model with its quantization alone."""
        trace = self._trace(sample)
        with np.errstate(all="ignore"):
            if not self.session:
                return Survey(
                    {x.name: self._tally(x, trace, sample) for x in self.activations.values()}, {}, np.zeros(0)
                )
            bench, given = self._bench(sample)
            steps, values = bench.steps, bench.steps.values(given)
            errors = self._errors(bench, given, values, trace)
            tallies = {
                name: self._tally(x, trace, sample, bench, values, errors.get(name))
                for name, x in self.activations.items()
            }
            reference = [values[name] for name in steps.measured]
            sources = (name for name in self.pairs if not self.activations[name].scale_from)
            found = {x: bench.gauge.errors(steps.outputs(values, self._edits(x, bench)), reference) for x in sources}
            for name, swap in bench.swaps.items():
                found[name] = bench.gauge.errors(steps.outputs(values, swaps=swap), reference)
            return Survey(tallies, found, bench.gauge.squares(reference))

    def answers(self, task: tuple[Sample, Mapping[str, Inquiry]]) -> dict[str, Answer]:
        sample, inquiries = task
        trace, found = self._trace(sample), {}
        bench, given = self._bench(sample) if self.session else (None, {})
        values = bench.steps.values(given) if bench else {}
        for name, (span, remedies) in inquiries.items():
            counts, rows = np.zeros(BINS, np.int64), []
            with np.errstate(all="ignore"):
                if span:
                    x = self.activations[name]
                    known = self._unquantized(x, sample, values)
                    counts = np.histogram(x.real(trace[x.traced]) if known is None else known, BINS, span)[0]
                if bench:
                    reference = [values[each] for each in bench.steps.measured]
                    rows = [
                        bench.gauge.errors(self._remedied(name, each, bench, values), reference) for each in remedies
                    ]
            found[name] = Answer(counts, np.array(rows))
        return found

    def _remedied(self, name: str, remedy: Remedy, bench: _Bench, values: Mapping[str, Array]) -> list[Array]:
        if name in self.activations:
            return bench.steps.outputs(values, self._edits(name, bench, remedy))
        paired = self.paired_weights[name]
        rows = rows_by_channel(paired.fit.exact, self.weights[name].levels)
        layer = with_rows(_layers(bench.steps.graph)[paired.layer], rows)
        return bench.steps.outputs(values, swaps=bench.steps.with_nodes([layer]))

    def _edits(self, name: str, bench: _Bench, remedy: Remedy | None = None) -> list[Edit]:
        """A tensor's quantization, with that of the averages that it forces on its scale."""
        x, pair = self.activations[name], self.pairs[name]
        own = later = x.rounded
        if remedy:
            later = x.grid.covering(*remedy.extremes.overall).rounded
        if remedy and remedy.kind != "free-averages":
            low, high = (ends[bench.parts[name]] if remedy.kind == "by-part" else ends for ends in remedy.extremes)
            own = x.grid.covering(low, high).rounded
        others = (self.pairs[y.name] for y in averages_of(x, self.activations) if y.name in self.pairs)
        return [Edit(pair.tensor, own, pair.readers), *(Edit(y.tensor, later, y.readers) for y in others)]

    def _errors(
        self, bench: _Bench, given: Mapping[str, Array], values: Mapping[str, Array], trace: Mapping[str, Array]
    ) -> dict[str, Errors]:
        """Each float layer is fed the quantized model's inputs. What still differs then is the layer's own error."""
        ours, edits = {}, []
        for name, (tensor, order, _, readers) in self.pairs.items():
            x = self.activations[name]
            traced = arranged(trace[x.traced], order, values[tensor].shape)
            ours[name] = x.real(traced)
            edits += [Edit(tensor, _giving(traced))] * x.is_dynamic + [Edit(tensor, _giving(ours[name]), readers)]
        fed = bench.steps.values(given, edits)
        rounded = bench.steps.values(
            given, edits, {at: step for swap in bench.swaps.values() for at, step in swap.items()}
        )
        errors = {}
        for name, (tensor, _, _, readers) in self.pairs.items():
            y, exact, local = ours[name], values[tensor], fed[tensor]
            expected = self.activations[name].rounded(rounded[tensor])
            errors[name] = Errors._make(map(squares, (exact, y - exact, y - local, local - exact, y - expected)))
            if readers is None:  # a second quantization of this tensor starts from the first
                fed[tensor] = rounded[tensor] = y
        return errors

    def _tally(
        self,
        x: Activation,
        trace: Mapping[str, Array],
        sample: Sample,
        bench: _Bench | None = None,
        values: Mapping[str, Array] | None = None,
        errors: Errors | None = None,
    ) -> Tally:
        codes, known = np.nan_to_num(x.codes(trace[x.traced])), self._unquantized(x, sample, values or {})
        if known is None:
            known, clipped = x.real(trace[x.traced]), saturated(x, codes)
        else:
            clipped = 0 if x.is_dynamic else int(np.count_nonzero(x.grid.clips(known)))
        known = known if np.isfinite(known).all() else np.nan_to_num(known, posinf=0, neginf=0)
        axis, parts = -1, None
        if bench and self.session and (pair := self.pairs.get(x.name)):
            if x.name not in bench.parts:
                bench.parts[x.name] = parts_of(bench.steps.graph, pair.tensor)
            axis, parts = _channel_axis(bench.steps.graph, known.ndim), bench.parts[x.name]
        by_part = None if parts is None else Extremes.of_parts(known, parts)
        used = levels_in(codes, x.grid.lowest)
        return Tally(codes.size, used, clipped, Extremes.along(known, axis), Extremes.of_bulk(known), by_part, errors)

    def _unquantized(self, x: Activation, sample: Sample, values: Mapping[str, Array]) -> Array | None:
        if pair := self.pairs.get(x.name):
            return values[pair.tensor]
        if (given := sample.arrays.get(x.name)) is None or given.dtype.kind != "f":
            return None
        return given[-1] if self.model.stateful and session_of(self.model).fit(sample.arrays).samples else given

    def _trace(self, sample: Sample) -> dict[str, Array]:
        session = session_of(self.model)
        return session.run(_last_step(session, sample.arrays), session.engine, traced=True)

    def _bench(self, sample: Sample) -> tuple[_Bench, dict[str, Array]]:
        session = self.session
        assert self.twin and session
        feeds = _last_step(session, self.twin.feeds(sample.arrays))
        if feeds.shapes not in self._benches:
            measured = measured_tensors(graph := session.graph(feeds))
            steps = Stepwise(session, graph, measured)
            self._benches[feeds.shapes] = _Bench(steps, Gauge(graph, measured), self._swaps(steps), {})
        return self._benches[feeds.shapes], graph_inputs(session, feeds)

    def _swaps(self, steps: Stepwise) -> dict[str, dict[str, Step]]:
        layers = _layers(steps.graph)
        paired = self.paired_weights.items()
        return {name: steps.with_nodes([with_rows(layers[each.layer], each.fit.rounded)]) for name, each in paired}


def _last_step(session: Session, arrays: Mapping[str, Array]) -> Feeds:
    """For a model with state, the last of these steps, with the state that the others leave."""
    feeds = session.fit(arrays)
    return at_step(session, feeds, (feeds.samples or 1) - 1)


def _giving(value: Array) -> Any:
    return lambda _: value


def _layers(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.op, Conv)]


def _has_floats(layer: Node) -> bool:
    return layer.op.settings["weights"].dtype.kind == "f"


def _channel_axis(graph: Graph, rank: int) -> int:
    """The second, if the model's convolutions of this rank have it there."""
    ops = (node.op for node in graph.nodes if isinstance(node.op, Conv))
    return 1 if any(op.window.rank + 2 == rank and not op.channels_last for op in ops) else -1
