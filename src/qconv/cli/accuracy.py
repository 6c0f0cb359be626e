"""qconv accuracy."""

from pathlib import Path
from typing import Annotated

import typer

from qconv.cli import common


def accuracy(
    model: common.ModelArgument,
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="A folder of images or other inputs, or a stack in an .npy or .npz.")
    ],
    labels: common.TruthOption = None,
    float_model: Annotated[
        Path | None, typer.Option("--float", metavar="MODEL", help="The model before quantization, in any format.")
    ] = None,
    study: Annotated[
        int | None,
        typer.Option("--study", metavar="N", help="Study single tensors on N inputs. [default: by the model's size]"),
    ] = None,
    tensors: Annotated[bool, typer.Option("--tensors", help="List every tensor, not only the worst.")] = False,
    html: common.HtmlOption = None,
    scheduler: common.SchedulerOption = None,
    match: common.MatchOption = None,
    mean: common.MeanOption = None,
    std: common.StdOption = None,
    threads: common.ThreadsOption = None,
    engine: common.EngineOption = "native",
    as_json: common.JsonOption = False,
) -> None:
    """Measure accuracy, and find the tensors whose quantization costs the most."""
    import qconv
    from qconv.cli.accuracy_text import print_accuracy
    from qconv.cli.analysis_json import print_result
    from qconv.io.files import write_file

    common.check_not_a_source("--html", html, model, data, labels, float_model)
    means, stds = common.numbers("--mean", mean), common.numbers("--std", std)
    loaded = qconv.load(model, match, threads, engine=engine)
    floats = None if float_model is None else qconv.load(float_model, threads=threads, engine=engine)
    with common.progress_bar("Measuring") as progress:
        result = qconv.accuracy(
            loaded, data, labels, floats, mean=means, std=stds, study=study, scheduler=scheduler, progress=progress
        )
    if html:
        from qconv.cli.accuracy_html import page

        write_file(html, page(result, model.name, data.name, float_model.name if float_model else None))
    if as_json:
        print_result(result)
    else:
        print_accuracy(result, tensors)
