"""How two profiles differ over many inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qconv.analysis.diff import Diff, diff
from qconv.analysis.gaps import Gap
from qconv.analysis.spread import Progress, workers_at
from qconv.analysis.subject import AnyModel, Match, as_model, labels_of, pair_of, under
from qconv.api.model import Model, session_of
from qconv.io.inputs import AnyInput
from qconv.io.labels import Labels, check_label, is_scores, read_truth
from qconv.io.samples import DataSet, Sample, Skipped


@dataclass(frozen=True)
class Flip:
    """An input whose top class is not the same on the two sides."""

    name: str
    classes: tuple[int, int]
    label: int | None


@dataclass(frozen=True)
class DataSetDiff:
    sides: tuple[str, str]
    first_difference: str | None
    """That of `example`."""
    inputs: int
    differing_inputs: int
    values: int
    """How many output values were compared."""
    outputs: Gap
    flips: tuple[Flip, ...] | None
    """None unless the first output is one row of class scores."""
    labelled: int
    accuracy: tuple[float, float] | None
    """Each side's top-1 accuracy, from 0 to 1, over the labelled inputs."""
    skipped: tuple[Skipped, ...]
    example_input: str
    example: Diff
    """Layer by layer, for the first input that flips, or else the first that differs, or else the first."""


@dataclass(frozen=True)
class _Outcome:
    values: int
    gap: Gap
    classes: tuple[int, int] | None
    class_count: int


def diff_dataset(
    model: AnyModel,
    inputs: AnyInput,
    *,
    match: Match,
    labels: Labels | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> DataSetDiff:
    """Compare two profiles' outputs over a folder of inputs or a stack, a few samples at a time.

    `scheduler` is the address of a Dask cluster. `progress` is called with how many inputs are done, and their total.
    """
    model = as_model(model)
    pair = pair_of(model, match)
    data = DataSet(model, inputs, mean, std, labels)
    truth = {} if labels is None else read_truth(labels, data.names)
    models = [Model(under(session_of(model), each)) for each in pair]

    count = differing = values = labelled = 0
    gap, correct, classifies = Gap(), np.zeros(2, np.int64), True
    flips, skipped = [], list[Skipped]()
    example: tuple[int, Sample] | None = None
    with workers_at(scheduler, models) as workers:
        for sample, outcome in workers.over(data, _outcome, skipped, progress):
            count, differing = count + 1, differing + bool(outcome.gap.count)
            values, gap, label = values + outcome.values, gap + outcome.gap, truth.get(sample.name)
            classifies &= outcome.classes is not None
            if label is not None:
                check_label(label, sample.name, outcome.class_count if outcome.classes else None)
                labelled, correct = labelled + 1, correct + (np.array(outcome.classes) == label)
            flipped = outcome.classes is not None and outcome.classes[0] != outcome.classes[1]
            if flipped and outcome.classes:
                flips.append(Flip(sample.name, outcome.classes, label))
            if example is None or example[0] < flipped + bool(outcome.gap.count):
                example = flipped + bool(outcome.gap.count), sample
    assert example

    first, second = labels_of(pair)
    worked = diff(model, example[1].arrays, match=pair)
    return DataSetDiff(
        sides=(first, second),
        first_difference=worked.first_difference,
        inputs=count,
        differing_inputs=differing,
        values=values,
        outputs=gap,
        flips=tuple(flips) if classifies else None,
        labelled=labelled,
        accuracy=(int(correct[0]) / labelled, int(correct[1]) / labelled) if labelled else None,
        skipped=tuple(skipped),
        example_input=example[1].name,
        example=worked,
    )


def _outcome(models: Sequence[Model], sample: Sample) -> _Outcome:
    ours, theirs = (model.run(sample.arrays) for model in models)
    gap = sum(map(Gap.between, ours, theirs), Gap())
    classes = (int(ours[0].argmax()), int(theirs[0].argmax())) if all(is_scores(y[0]) for y in (ours, theirs)) else None
    return _Outcome(sum(max(a.size, b.size) for a, b in zip(ours, theirs, strict=True)), gap, classes, ours[0].size)
