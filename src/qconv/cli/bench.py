"""`qconv bench`."""

from typing import TYPE_CHECKING, Annotated

import typer

from qconv.cli import common
from qconv.cli.common import counted, print_json, print_table, say

if TYPE_CHECKING:
    from qconv.analysis.inspection_timing import Timing


def bench(
    model: common.ModelArgument,
    input: common.OptionalInputArgument = None,
    runs: Annotated[
        int | None, typer.Option("--runs", metavar="N", min=1, help="Timed runs. [default: half a second's worth]")
    ] = None,
    peers: Annotated[bool, typer.Option(help="Also time ONNX Runtime, OpenVINO and LiteRT, if installed.")] = True,
    match: common.MatchOption = None,
    threads: common.ThreadsOption = None,
    engine: common.EngineOption = "native",
    json: common.JsonOption = False,
) -> None:
    """Time a model by layer and whole, beside other runtimes.

    Without INPUT, it runs on seeded noise. Loading and compiling are not timed.
    """
    from qconv.analysis.inspection_timing import time_model
    from qconv.api.model import load

    loaded = load(model, match, threads, engine=engine)
    arrays = None if input is None else common.load_input(input, loaded).arrays
    timing = time_model(loaded, arrays, runs, model if peers else None)
    if json:
        print_json(timing)
        return
    _print_steps(timing)
    say()
    say(f"{timing.profile} on {timing.isa}, {counted(timing.threads, 'thread')}, {counted(timing.runs, 'run')}")
    _print_totals(timing)
    for remark in timing.remarks:
        say(f"Note: {remark}")


def _print_steps(timing: "Timing") -> None:
    total = sum(step.seconds for step in timing.steps)
    rows = (
        (
            "-".join(map(str, dict.fromkeys(step.indices[:1] + step.indices[-1:]))),
            step.operators[0] + "+" * (len(step.operators) > 1) if step.operators else "",
            _milliseconds(step.seconds),
            f"{step.seconds / total:.1%}" if total else "",
            f"{step.macs / step.seconds / 1e9:.1f}" if step.macs and step.seconds else "",
            step.kernel,
        )
        for step in timing.steps
    )
    print_table([">#", "Operator", ">ms", ">Share", ">GMAC/s", "Kernel"], rows)


def _print_totals(timing: "Timing") -> None:
    rows = [["qconv", _milliseconds(timing.best_seconds), _milliseconds(timing.median_seconds), "", ""]]
    for peer in timing.peers:
        if peer.best_seconds is not None and peer.median_seconds is not None:
            times = [_milliseconds(peer.best_seconds), _milliseconds(peer.median_seconds)]
            ratio = f"{peer.times_as_fast:.2f}x" + " (level)" * bool(peer.level)
            rows.append([f"{peer.name} {peer.version}", *times, ratio, "same" if peer.same_bytes else "differ"])
    columns = ["Runtime", ">Best ms", ">Median ms", ">Time / qconv", "Bytes"][: 5 if len(rows) > 1 else 3]
    print_table(columns, (row[: len(columns)] for row in rows))
    if rivals := [peer for peer in timing.peers if peer.at_defaults and peer.times_as_fast]:
        fastest = min(rivals, key=lambda peer: peer.times_as_fast or 0)
        verdict = "level with" if fastest.level else f"{fastest.times_as_fast:.2f} times as fast as"
        say(f"qconv is {verdict} {fastest.name}, the fastest other runtime at its defaults.")
    if any(row[4] == "differ" for row in rows):
        say(f"Bytes are compared with {timing.profile}'s. Runtimes round differently: --match picks another.")
    for peer in timing.peers:
        if peer.error is not None:
            say(f"{peer.name} {peer.version} cannot run this model; --json has its message.")


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.4f}"
