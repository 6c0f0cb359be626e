"""qconv diff."""

import os
from pathlib import Path
from typing import Annotated

import typer

from qconv.cli.analysis_options import MatchesOption, ObservedOption, TensorOption
from qconv.cli.common import (
    DIFFERENT,
    EngineOption,
    HtmlOption,
    JsonOption,
    MeanOption,
    ModelArgument,
    SchedulerOption,
    StdOption,
    ThreadsOption,
    TruthOption,
    UntilOption,
    check_not_a_source,
    load_input,
    numbers,
    progress_bar,
    warn_of_clipping,
)
from qconv.errors import InvalidValueError


def diff(
    model: ModelArgument,
    input: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT", help="An .npy or .npz file, an image or raw bytes; or a stack or folder of them."
        ),
    ],
    match: MatchesOption = None,
    observed: ObservedOption = None,
    tensor: TensorOption = None,
    labels: TruthOption = None,
    scheduler: SchedulerOption = None,
    html: HtmlOption = None,
    until: UntilOption = None,
    mean: MeanOption = None,
    std: StdOption = None,
    threads: ThreadsOption = None,
    engine: EngineOption = "native",
    as_json: JsonOption = False,
) -> None:
    """Show where two profiles, or a profile and a device, part, and why."""
    import qconv
    from qconv.analysis.subject import pair_of
    from qconv.cli.analysis_json import print_result
    from qconv.cli.diff_text import print_dataset, print_diff
    from qconv.io.files import write_file
    from qconv.io.samples import DataSet

    check_not_a_source("--html", html, model, input, observed, labels)
    loaded = qconv.load(model, threads=threads, outputs=until or None, engine=engine)
    normalization = numbers("--mean", mean), numbers("--std", std)
    result: qconv.Diff | qconv.DataSetDiff
    if observed or tensor:
        if os.path.isdir(input) or labels or scheduler:
            raise InvalidValueError("--observed and --tensor go with one input, not a folder, --labels or --scheduler")
        x = load_input(input, loaded, mean, std).arrays
        result = qconv.diff(loaded, x, match=match, observed=observed, tensor=tensor)
    elif labels or scheduler or os.path.isdir(input) or len(DataSet(loaded, input, *normalization).names) > 1:
        warn_of_clipping(loaded, DataSet(loaded, input, *normalization, labels).first_as_given())
        with progress_bar("Comparing") as progress:
            result = qconv.diff_dataset(
                loaded,
                input,
                match=pair_of(loaded, match),
                labels=labels,
                mean=normalization[0],
                std=normalization[1],
                scheduler=scheduler,
                progress=progress,
            )
    else:
        result = qconv.diff(loaded, load_input(input, loaded, mean, std).arrays, match=match)

    if html:
        from qconv.cli.diff_html import page

        write_file(html, page(result, loaded, model.name, input.name))
    if as_json:
        print_result(result)
    elif isinstance(result, qconv.Diff):
        print_diff(result)
    else:
        print_dataset(result)
    if result.first_difference is not None:
        raise typer.Exit(DIFFERENT)
