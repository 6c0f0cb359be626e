"""The `qconv` command. Each command's module imports NumPy and the library inside its functions."""

import io
import sys
from typing import Annotated

import typer

from qconv.cli.accuracy import accuracy
from qconv.cli.bench import bench
from qconv.cli.common import BAD_INPUT, guarded
from qconv.cli.diff import diff
from qconv.cli.explain import explain
from qconv.cli.identify import identify
from qconv.cli.inspect import inspect
from qconv.cli.profiles import profiles
from qconv.cli.run import run
from qconv.cli.vectors import vectors
from qconv.version import __version__

# Help rendered by Rich would double the start-up time.
app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"qconv {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _qconv(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Run quantized networks with exactly the bytes of the runtime you name, and explain where runtimes differ.

    Exit status: 0 on success, 1 if results differ or nothing matches, 2 on any other failure.
    """


for _command in (run, inspect, bench, profiles, diff, identify, explain, accuracy, vectors):
    app.command()(guarded(_command))


def main() -> None:
    if sys.stdout is None:
        print("qconv: error: cannot write the output: it is closed", file=sys.stderr)
        sys.exit(BAD_INPUT)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may hold what the terminal's encoding lacks
    guarded(app)(prog_name="qconv")  # for the help and the version
