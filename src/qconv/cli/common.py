"""What the commands share: options, printing and exit statuses. It imports nothing heavy, to keep --help quick."""

import dataclasses
import functools
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn, TextIO

import typer

from qconv.errors import InvalidValueError, QConvError

if TYPE_CHECKING:
    from rich.console import Console

    from qconv.api.model import Model
    from qconv.arithmetic.types import Array
    from qconv.io.inputs import Input

DIFFERENT, BAD_INPUT, INTERRUPTED, BROKEN_PIPE = 1, 2, 130, 141

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx, .tflite or .circle file.")]
InputArgument = Annotated[
    Path, typer.Argument(metavar="INPUT", help="An .npy or .npz file, an image, hex or raw bytes.")
]
OptionalInputArgument = Annotated[
    Path | None, typer.Argument(metavar="[INPUT]", help="An input, to settle sizes that the model leaves open.")
]
MatchOption = Annotated[
    str | None,
    typer.Option(
        "--match",
        metavar="PROFILE",
        help="The runtime whose bytes to give: one of `qconv profiles`, or a .toml file. [default: by the format]",
    ),
]
ThreadsOption = Annotated[
    int | None, typer.Option("--threads", metavar="N", help="Threads to use. [default: one for each usable CPU]")
]
EngineOption = Annotated[
    Literal["native", "reference"], typer.Option("--engine", help="Compiled kernels or plain NumPy: same bytes.")
]
UntilOption = Annotated[
    list[str] | None,
    typer.Option("--until", metavar="TENSOR", help="Stop at this tensor, by name or as '#3'. May be repeated."),
]
StepOption = Annotated[
    int | None, typer.Option("--step", metavar="N", help="For a stateful model, the step, from 0. [default: the last]")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
MeanOption = Annotated[
    str | None,
    typer.Option("--mean", metavar="M[,M,M]", help="Subtract this from an image's pixels, as in 127.5 or 0.5."),
]
StdOption = Annotated[str | None, typer.Option("--std", metavar="S[,S,S]", help="Then divide them by this.")]
TruthOption = Annotated[
    Path | None, typer.Option("--labels", metavar="FILE", help="The true class number of each input in a data set.")
]
SchedulerOption = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Spread a data set over this Dask cluster.")
]
HtmlOption = Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Also write a self-contained page.")]


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """`command`, ending with a one-line message on any failure, and quietly on Ctrl-C or a closed pipe."""

    @functools.wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        try:
            try:
                command(*args, **kwargs)
            finally:
                sys.stdout.flush()
        except typer.Exit:
            raise
        except QConvError as error:
            _fail(str(error).replace(":\n  ", ": ").replace("\n  ", "; "))  # a list goes on one line
        except MemoryError:
            _fail("not enough memory for this model and input")
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except BrokenPipeError:
            _discard(sys.stdout)
            sys.exit(BROKEN_PIPE)
        except OSError as error:
            _fail(f"{error.filename or 'cannot write the output'}: {error.strerror or error}")
        except Exception as error:  # Python would exit with 1, which here means that two results differ
            _fail(f"this is a fault in qconv: {type(error).__name__}: {error}")

    return run


def _discard(stream: TextIO) -> None:
    """Python flushes once more as it exits, and would report that failure with a status of its own."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _fail(message: str) -> NoReturn:
    for stream, text in ((sys.stdout, ""), (sys.stderr, f"qconv: error: {safe(message)}\n")):
        try:
            print(text, end="", file=stream, flush=True)
        except OSError:
            _discard(stream)
    sys.exit(BAD_INPUT)


def numbers(option: str, text: str | None) -> list[float] | None:
    """The value of --mean or --std."""
    try:
        return None if text is None else [float(word) for word in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        raise InvalidValueError(f"{option}: expected numbers separated by commas, got {text!r}") from None


def load_input(path: Path, model: "Model", mean: str | None = None, std: str | None = None) -> "Input":
    from qconv.io.inputs import read_input

    found = read_input(path, model, mean=numbers("--mean", mean), std=numbers("--std", std))
    warn_of_clipping(model, found.arrays)
    return found


def warn_of_clipping(model: "Model", arrays: "Mapping[str, Array]") -> None:
    from qconv.io.clipping import clipping_warnings

    for warning in clipping_warnings(model, arrays):
        print(f"qconv: warning: {safe(warning)}", file=sys.stderr)


def check_not_a_source(option: str, destination: Path | None, *sources: Path | None) -> None:
    if destination and os.path.realpath(destination) in map(os.path.realpath, filter(None, sources)):
        raise InvalidValueError(f"{option}: {str(destination)!r} is also an input, and would be lost")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def at_step(step: int | None) -> str:
    return "" if step is None else f" in step {step}"


def safe(text: object) -> str:
    """One line of text, with control characters, terminal escapes and direction overrides spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def console(*, stderr: bool = False) -> "Console":
    """A console that takes strings literally. Piped output is never wrapped or cut, so that it can be searched."""
    from rich.console import Console

    class Piped(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError  # Rich would exit with 1, which here means that two results differ

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000
    return Piped(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Shown on a terminal only. Call what it gives with how much is done, and the total."""
    from rich.progress import Progress

    errors = console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def say(text: object = "", style: str | None = None, *, stderr: bool = False) -> None:
    """Print one line of untrusted text."""
    console(stderr=stderr).print(safe(text), style=style)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print untrusted cells. A heading that starts with ">" aligns its column right; empty headings are left out."""
    from rich.segment import Segment, Segments
    from rich.table import Table

    table = Table(box=None, pad_edge=False, show_header=any(columns), header_style="bold")
    for heading in columns:
        right = heading.startswith(">")
        table.add_column(safe(heading.removeprefix(">")), justify="right" if right else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(safe, row))
    out = console()
    for line in out.render_lines(table, pad=False):
        width = len("".join(segment.text for segment in line).rstrip())
        kept = []
        for segment in line:  # Rich pads the last column, which would leave trailing spaces
            kept.append(Segment(segment.text[: max(width, 0)], segment.style))
            width -= len(segment.text)
        out.print(Segments([*kept, Segment.line()]), end="")


def print_json(value: object) -> None:
    """Print dataclasses, arrays and containers as strict ASCII JSON. NaN and the infinities become null."""
    print(json.dumps(_plain(value), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
