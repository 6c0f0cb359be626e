"""qconv identify."""

from pathlib import Path
from typing import Annotated

import typer

from qconv.cli.analysis_options import OBSERVED, MatchesOption, TensorOption
from qconv.cli.common import (
    DIFFERENT,
    InputArgument,
    JsonOption,
    MeanOption,
    ModelArgument,
    StdOption,
    ThreadsOption,
    UntilOption,
    check_not_a_source,
    load_input,
)


def identify(
    model: ModelArgument,
    input: InputArgument,
    observed: Annotated[Path, OBSERVED],
    tensor: TensorOption = None,
    match: MatchesOption = None,
    probe: Annotated[
        Path | None,
        typer.Option("--probe", metavar="FILE", help="Save an input that tells the matches apart: .npy, .npz or .bin."),
    ] = None,
    learn: Annotated[
        Path | None,
        typer.Option("--learn", metavar="FILE", help="Find the device's own rules, and write them as a profile file."),
    ] = None,
    until: UntilOption = None,
    mean: MeanOption = None,
    std: StdOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the profiles that give the tensors observed on a device."""
    import qconv
    from qconv.analysis.probe import save_probe
    from qconv.cli.analysis_json import print_result
    from qconv.cli.identify_text import print_identification, print_learned

    check_not_a_source("--probe", probe, model, input, observed)
    check_not_a_source("--learn", learn, model, input, observed, probe)
    loaded = qconv.load(model, threads=threads, outputs=until or None)
    result = qconv.identify(
        loaded, load_input(input, loaded, mean, std).arrays, observed, match=match, tensor=tensor, learn=learn
    )
    if probe and result.probe:
        save_probe(result.probe, probe)
    if as_json:
        print_result(result)
    elif result.learned:
        print_learned(result, result.learned, probe)
    else:
        print_identification(result, probe)
    if not (result.learned.file if result.learned else result.matches):
        raise typer.Exit(DIFFERENT)
