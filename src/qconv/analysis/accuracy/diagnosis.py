"""Adds up the studied inputs, ranks the tensors, and looks into those that stand out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from qconv.analysis.accuracy import findings
from qconv.analysis.accuracy.activations import Activation, averages_of
from qconv.analysis.accuracy.findings import Words
from qconv.analysis.accuracy.gauge import harm_of
from qconv.analysis.accuracy.operators import RECURRENT, plain
from qconv.analysis.accuracy.ranking import GROSS, by_harm, counts, ranked
from qconv.analysis.accuracy.remedies import Remedy, best_remedy, remedies_for, remedies_for_weights, width
from qconv.analysis.accuracy.result import Finding, Histogram, Range, TensorAccuracy
from qconv.analysis.accuracy.scales import Misfit
from qconv.analysis.accuracy.study import BINS, Answer, Inquiry, Study, Survey
from qconv.analysis.accuracy.tally import relative, squares
from qconv.analysis.accuracy.weights import Weights, clipped_share
from qconv.analysis.spread import Workers
from qconv.io.samples import Sample

# Every remedy is tried on the first few by harm, and on the others only those for a range that looks wrong.
_FIRST, _SHARE_OF_WORST = 8, 0.05
_COLLAPSED_LEVELS, _CLIPPED_SHARE = 32, 0.01
_UNEXPLAINED_STEPS, _UNEXPLAINED_SHARE = 1.5, 0.1


class Diagnosis:
    def __init__(
        self,
        study: Study,
        misfits: Sequence[Misfit],
        workers: Workers[Study],
        samples: Sequence[Sample],
        advance: Callable[[float], None],
    ) -> None:
        """`advance` gets the share of the work that is done."""
        self._study, self._misfits = study, {x.tensor: x for x in reversed(misfits) if not x.is_clipped}
        total: Survey | None = None
        for done, (_, survey) in enumerate(workers.map(Study.survey, samples), 1):
            total = survey if total is None else _added(total, survey)
            advance(0.9 * done / len(samples))
        assert total
        self._tallies, self._signal = total.tallies, total.signal
        self._harms = {name: harm_of(errors, total.signal) for name, errors in total.squares.items()}
        self._suspects = self._suspected()
        harmful = by_harm(self._harms)
        first = [name for name in harmful[:_FIRST] if self._harms[name] >= _SHARE_OF_WORST * self._harms[harmful[0]]]
        doubted = [name for name in harmful if counts(name, self._harms) and self._may_be_at_fault(name)]
        inquiries = {name: self._inquiry(name, name in first) for name in (*first, *doubted, *self._suspects)}
        answers: dict[str, Answer] = {}
        for _, more in workers.map(Study.answers, [(sample, inquiries) for sample in samples if inquiries]):
            answers = {name: Answer._make(map(np.add, x, answers.get(name, (0, 0)))) for name, x in more.items()}
        found = {name: self._finding(name, inquiries[name], answer) for name, answer in answers.items()}
        # On a few inputs, a range that is only a little wide can seem to gain much by chance.
        sure = (each for name, each in found.items() if name in doubted or each.reason != "range-too-wide")
        after = {each.tensor: each.harm_after for each in sure if each.harm_after is not None}
        reasons = {name: each.reason for name, each in found.items()}
        self.worst = (*ranked(self._harms, after, reasons), *self._suspects)
        told = {name for name in found if reasons[name] != "rounding"}.union(self.worst[:1])
        self.findings = tuple(found[name] for name in self.worst if name in told)

    def tensors(self) -> tuple[TensorAccuracy, ...]:
        """In the order in which they are used."""
        study = self._study
        rows = (*map(self._weights_row, study.weights.values()), *map(self._activation_row, study.activations.values()))
        return tuple(sorted(rows, key=lambda row: row.position))

    def unexplained(self) -> list[str]:
        """The tensors that differ from the float layer's result by more than rounding explains."""
        study, found = self._study, []
        unknown = {each.position for name, each in study.weights.items() if name not in study.paired_weights}
        for name, x in study.activations.items():
            tally, is_followed = self._tallies[name], all(each in study.pairs for each in x.behind)
            is_followed &= not (x.is_dynamic or x.position in unknown or x.through & RECURRENT)
            if is_followed and (errors := tally.errors):
                in_steps = math.sqrt(errors.unexplained / tally.count) / x.grid.step
                if in_steps > _UNEXPLAINED_STEPS and relative(errors.unexplained, errors.signal) > _UNEXPLAINED_SHARE:
                    found.append(name)
        return found

    def _suspected(self) -> list[str]:
        """Of the tensors whose harm is not known, those with a bad range. Damage spreads, so early ones lead."""
        severities, before = dict[str, float](), dict[str, float]()
        for name, x in self._study.activations.items():
            before[name] = max((max(before[each], severities[each]) for each in x.behind), default=0)
            is_judged = name in self._harms or x.scale_from or x.is_dynamic
            severities[name] = 0 if is_judged else max(self._collapse(x), self._clipping(x), self._crowding(x))
        return sorted(filter(severities.get, severities), key=lambda name: 2 * before[name] - severities[name])

    def _collapse(self, x: Activation) -> float:
        """The share of eight bits that is lost, if it is large. A softmax has its range by definition."""
        levels = self._tallies[x.name].channels.span / x.grid.step + 1
        is_collapsed = levels <= min(_COLLAPSED_LEVELS, x.grid.levels / 8) and plain(x.operator) != "softmax"
        return _lost_share(levels) if is_collapsed else 0

    def _crowding(self, x: Activation) -> float:
        """The same for a part of the values, which only the scales tell of."""
        return _lost_share(misfit.levels) if (misfit := self._misfits.get(x.name)) else 0

    def _clipping(self, x: Activation) -> float:
        share = self._tallies[x.name].clipped / self._tallies[x.name].count
        return math.sqrt(share) if share >= _CLIPPED_SHARE else 0

    def _may_be_at_fault(self, name: str) -> bool:
        if not (x := self._study.activations.get(name)):
            weights = self._study.weights[name]
            return weights.in_steps and bool(weights.levels >= 2 * GROSS * np.abs(weights.values).max())
        tally = self._tallies[name]
        least = tally.parts.spans.min() if tally.parts else tally.channels.span
        return bool(self._clipping(x)) or width(self._range(x)) >= GROSS * least

    def _inquiry(self, name: str, in_full: bool) -> Inquiry:
        if not (x := self._study.activations.get(name)):
            return Inquiry(
                None, list(remedies_for_weights(self._study.weights[name], self._study.paired_weights[name].fit))
            )
        averages = [self._tallies[y.name] for y in averages_of(x, self._study.activations)]
        remedies = list(remedies_for(x, self._tallies[name], averages)) if name in self._harms else []
        remedies = [each for each in remedies if in_full or each.kind in ("widen", "narrow", "by-part")]
        return Inquiry(_span(self._range(x), self._tallies[name].channels.overall), remedies)

    def _range(self, x: Activation) -> Range:
        return (x.grid.covering(*self._tallies[x.name].channels.overall) if x.is_dynamic else x.grid).range

    def _finding(self, name: str, inquiry: Inquiry, answer: Answer) -> Finding:
        study, harms = self._study, [harm_of(errors, self._signal) for errors in answer.squares]
        best = best_remedy(self._harms[name], harms) if harms else None
        if (x := study.activations.get(name)) and inquiry.span:
            words = self._words(x, None if best is None else inquiry.remedies[best])
            histogram = Histogram(tuple(answer.counts.tolist()), inquiry.span, self._range(x))
        else:
            words = findings.of_weights(study.weights[name], study.paired_weights[name].fit, best is not None)
            histogram = self._weights_histogram(name)
        return Finding(name, *words, None if best is None else harms[best], histogram)

    def _words(self, x: Activation, remedy: Remedy | None) -> Words:
        if x.name in self._harms:
            return findings.of_activation(x, remedy, self._study.activations, self._tallies)
        if (misfit := self._misfits.get(x.name)) and not self._collapse(x):
            return findings.of_scales(x, misfit)
        return findings.of_codes(x, self._clipping(x) > self._collapse(x), self._study.activations, self._tallies)

    def _weights_histogram(self, name: str) -> Histogram:
        """In steps, since a norm that is folded into the weights gives each channel a size of its own."""
        weights, fit = self._study.weights[name], self._study.paired_weights[name].fit
        exact = np.divide(fit.exact, fit.steps, out=np.zeros(fit.exact.shape), where=fit.steps != 0)
        end = max(float(np.abs(weights.values).max()), weights.in_steps * (weights.levels // 2 - 1.0))
        span = _span((-end, end), (float(exact.min()), float(exact.max())))
        return Histogram(tuple(np.histogram(exact, BINS, span)[0].tolist()), span, (-end, end))

    def _activation_row(self, x: Activation) -> TensorAccuracy:
        tally = self._tallies[x.name]
        row = TensorAccuracy(
            tensor=x.name,
            kind="activation",
            position=x.position,
            operator=x.operator,
            scale_from=x.scale_from,
            range=None if x.is_dynamic else x.grid.range,
            levels=x.grid.levels,
            levels_used=tally.used.bit_count(),
            clipped=tally.clipped / tally.count,
        )
        if not (pair := self._study.pairs.get(x.name)) or not (errors := tally.errors):
            return row
        return replace(
            row,
            float_tensor=pair.tensor,
            paired_by="name" if pair.by_name else "structure",
            error=relative(errors.total, errors.signal),
            own=relative(errors.own, errors.signal),
            inherited=relative(errors.inherited, errors.signal),
            harm=self._harms.get(x.name),
        )

    def _weights_row(self, weights: Weights) -> TensorAccuracy:
        used = len(np.unique(weights.values)) if weights.in_steps else None
        row = TensorAccuracy(
            weights.name, "weights", weights.position, weights.node.kind, None, None, weights.levels, used, 0.0
        )
        if not (paired := self._study.paired_weights.get(weights.name)):
            return row
        error = relative(squares(paired.fit.rounded - paired.fit.exact), squares(paired.fit.exact))
        return replace(
            row,
            clipped=clipped_share(weights, paired.fit),
            float_tensor=paired.name,
            paired_by="structure",
            error=error,
            own=error,
            inherited=0.0,
            harm=self._harms[weights.name],
        )


def _added(a: Survey, b: Survey) -> Survey:
    tallies = {name: tally + b.tallies[name] for name, tally in a.tallies.items()}
    return Survey(tallies, {name: x + b.squares[name] for name, x in a.squares.items()}, a.signal + b.signal)


def _lost_share(levels: float) -> float:
    return 1 - math.log2(levels) / 8


def _span(ends: Range, values: Range) -> Range:
    low, high = min(ends[0], values[0]), max(ends[1], values[1])
    margin = 0.02 * width((low, high)) or 1.0
    return low - margin, high + margin
