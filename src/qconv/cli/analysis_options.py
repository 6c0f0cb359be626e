"""The options that diff, identify and explain share."""

from pathlib import Path
from typing import Annotated

import typer

MatchesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--match",
        metavar="PROFILE",
        help="A runtime, as `qconv profiles` lists them, or a .toml file. May be repeated.",
    ),
]
OBSERVED = typer.Option(
    "--observed",
    metavar="FILE",
    help="What the device gave: .npy, .npz, raw bytes, a serial log or C array, or a folder with a file per tensor.",
)
ObservedOption = Annotated[Path | None, OBSERVED]
TensorOption = Annotated[
    str | None,
    typer.Option("--tensor", metavar="NAME", help="The tensor, or #N, in an unlabelled dump. [default: by its length]"),
]
