"""`accuracy`: one pass over all inputs for the scores, and then a closer study of some."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from qconv.analysis.accuracy.activations import Activation, activations_of
from qconv.analysis.accuracy.choice import Choice, affordable
from qconv.analysis.accuracy.diagnosis import Diagnosis
from qconv.analysis.accuracy.grid import Grid
from qconv.analysis.accuracy.ranking import A_PATTERN
from qconv.analysis.accuracy.result import Accuracy
from qconv.analysis.accuracy.scales import misfits
from qconv.analysis.accuracy.scores import Contest, Scoreboard
from qconv.analysis.accuracy.study import Study
from qconv.analysis.accuracy.twin import Twin
from qconv.analysis.spread import Progress, Workers, workers_at
from qconv.analysis.subject import AnyModel, as_model, under
from qconv.api.match import AnyProfile, profile
from qconv.api.model import Model, load, session_of
from qconv.arithmetic.types import type_range
from qconv.errors import InvalidTypeError, InvalidValueError
from qconv.io.clipping import clipping_warnings
from qconv.io.inputs import AnyInput, Input, read_input
from qconv.io.labels import Labels, read_truth
from qconv.io.samples import DataSet, Sample, Skipped

_MOST_NAMES = 3


def accuracy(
    model: AnyModel,
    inputs: AnyInput,
    labels: Labels | None = None,
    float_model: AnyModel | None = None,
    *,
    match: AnyProfile | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    study: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Accuracy:
    """Score a model on a folder of inputs or a stack, and find the tensors whose quantization harms it most.

    `study` is how many of the inputs single tensors are studied on. `scheduler` is the address of a Dask cluster.
    `progress` is called with how much of the work is done and its total, which is the number of inputs.
    """
    if study is not None and (isinstance(study, bool) or not isinstance(study, int | np.integer) or study < 1):
        raise InvalidValueError(f"study: expected a number of inputs from 1, got {study!r}")
    if not isinstance(model, Model):
        model = load(model, match)
    elif match is not None:
        model = Model(under(session_of(model), profile(match)))
    floats = None if float_model is None else _float_model(float_model)
    data = DataSet(model, inputs, mean, std, labels, keeps_floats=True)
    truth = {} if labels is None else _truth(labels, data, model)

    session, (first, _) = session_of(model), next(Workers(Contest(model, {})).over(data, Contest.outcome, [], None))
    feeds = session.fit(first.arrays).sample(0)
    activations = activations_of(session.source, graph := session.graph(feeds))
    grids = _grids_of_edges(model, activations)
    twin = Twin.of(model, floats, grids, first.arrays) if floats else None

    def advance(share: float) -> None:
        if progress:
            progress(int(share * len(data.names)), len(data.names))

    board, skipped = Scoreboard(twin), list[Skipped]()
    choice = Choice(model, study or affordable(graph, first, with_harm=bool(twin)))
    scoring = _share_of_scoring(len(data.names), bool(twin))
    with workers_at(scheduler, Contest(model, grids, twin)) as workers:
        for sample, outcome in workers.over(
            data, Contest.outcome, skipped, lambda n, total: advance(scoring * n / total)
        ):
            board.add(sample.name, outcome, truth.get(sample.name))
            choice.offer(sample)
    if truth and not board.labelled:
        raise InvalidValueError(f"labels: expected one for each input, such as {first.name!r}, found none that is")
    samples = choice.samples()
    plan = Study.of(model, twin, typical := max(samples, key=_variety))
    with workers_at(scheduler, plan) as students:
        bad_scales = list(misfits(activations, graph))
        diagnosis = Diagnosis(plan, bad_scales, students, samples, lambda done: advance(scoring + (1 - scoring) * done))
    advance(1)

    outputs, tensors = board.outputs(), diagnosis.tensors()
    top1, top5, float_top1, float_top5 = board.shares_right()
    return Accuracy(
        profile=model.profile.name,
        preprocessing=_preprocessing(data, first.name, partial(read_input, model=model, mean=mean, std=std)),
        inputs=board.inputs,
        labelled=board.labelled,
        accuracy=top1,
        top5=top5,
        float_accuracy=float_top1,
        float_top5=float_top5,
        agreement=next((each.agreement for each in outputs if each.agreement is not None), None),
        outputs=outputs,
        studied=len(samples),
        worst=diagnosis.worst,
        findings=diagnosis.findings,
        tensors=tensors,
        unpaired=tuple(row.tensor for row in tensors if twin and row.float_tensor is None),
        skipped=tuple(skipped),
        remarks=(
            *clipping_warnings(model, typical.arrays),
            *_remarks(plan, diagnosis),
            *session.unseen_layers,
            *session.variant(feeds).remarks,
        ),
    )


def _truth(labels: Labels, data: DataSet, model: Model) -> dict[str, int]:
    try:
        return read_truth(labels, data.names)
    except InvalidValueError as error:
        if not model.stateful or data.folder:
            raise
        advice = "This model keeps state, so a stack is one input in time: give a folder with a file for each input"
        raise InvalidValueError(f"{error}. {advice}") from None


def _preprocessing(data: DataSet, name: str, read: Callable[[Path], Input]) -> str | None:
    """Of a file that is one input. A stack may be too large to read at once."""
    return read(data.folder / name).preprocessing if data.folder and name in data.names else None


def _float_model(given: AnyModel) -> Model:
    if not isinstance(given, Model | str | os.PathLike | bytes | bytearray | memoryview):
        raise InvalidTypeError(f"float_model: expected a Model, a path or bytes, got {type(given).__name__}")
    return as_model(given)


def _grids_of_edges(model: Model, activations: Mapping[str, Activation]) -> dict[str, Grid]:
    """An ONNX file states no scale beside an input or output, and an int32 output counts as no activation."""
    grids = {x.traced: x.grid for x in activations.values() if not x.is_dynamic}
    for info in (*model.inputs, *model.outputs):
        if info.scale and info.dtype.kind in "iu":
            grids[info.name] = Grid.of(info.scale, info.zero_point or 0, *type_range(info.dtype))
    return {info.name: grids[info.name] for info in (*model.inputs, *model.outputs) if info.name in grids}


def _share_of_scoring(inputs: int, with_harm: bool) -> float:
    """Roughly, of all the work."""
    return inputs / (inputs + (2000 if with_harm else 100))


def _variety(sample: Sample) -> float:
    """A blank input would give the pairing little to go by."""
    return sum(len(np.unique(x)) for x in sample.arrays.values())


def _remarks(study: Study, diagnosis: Diagnosis) -> Iterator[str]:
    if not study.activations and not study.weights:
        yield "This model has no quantized tensors."
    if twin := study.twin:
        linked = {link.name for link in twin.outputs}
        if alone := [info.name for info in study.model.outputs if info.name not in linked]:
            yield f"The float model has no output like {_some(alone)}."
    for reason, size in (("range-too-narrow", "smaller"), ("range-too-wide", "larger")):
        alike = [each for each in diagnosis.findings if each.reason == reason and each.tensor in study.activations]
        if len(alike) >= max(A_PATTERN, len(study.activations) / 20):
            yield (
                f"{len(alike)} ranges are {reason.removeprefix('range-').replace('-', ' ')}, so calibration saw {size} "
                "values than these inputs give. Check that both were preprocessed alike."
            )
    if study.twin and 2 * len(study.pairs) < len(study.activations):
        yield "Most tensors have no partner. Is the float model the one that this was quantized from?"
    if study.other_weights:
        yield (
            f"The float model has other weights than {_some(study.other_weights)}. If it was trained further or "
            "equalized before it was quantized, give that version: with this one, the figures for tensors mislead."
        )
    elif unexplained := diagnosis.unexplained():
        yield (
            f"Rounding does not explain the error of {_some(unexplained)} against the float layer, and harm leaves "
            "that out. Check that the bias has the scale of the input times that of the weights, and that both models "
            "have the same layer there."
        )
    if study.model.stateful and study.twin:
        yield "Harm is that of one step: it leaves out the error that the state carries to later ones."


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:_MOST_NAMES])) + (
        f" and {more} more" if (more := len(names[_MOST_NAMES:])) else ""
    )
