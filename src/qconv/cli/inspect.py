"""`qconv inspect`."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from qconv.cli import common
from qconv.cli.common import print_json, print_table, say

if TYPE_CHECKING:
    from qconv.analysis.inspection import Inspection, LayerReport
    from qconv.api.model import TensorInfo

_HAZARDS = {
    "float-overflow": ("rescaled sums can fall below -2^31, where XNNPACK's result depends on the CPU", "channels"),
    "int32-wrap": ("Sums that can wrap int32 on some input", "channels"),
    "multiplier-too-large": ("XNNPACK will not load a model with a multiplier of 256 or more", "channels"),
    "narrow-sum": ("Sums that can pass the profile's sum_bits on some input", "channels"),
    "avx2-clip": ("Pairs of products that can clip at 16 bits in ONNX Runtime on AVX2", "weight pairs"),
}


def inspect(
    model: common.ModelArgument,
    input: common.OptionalInputArgument = None,
    names: Annotated[bool, typer.Option("--names", help="Also list each layer's tensor name.")] = False,
    until: common.UntilOption = None,
    match: common.MatchOption = None,
    threads: common.ThreadsOption = None,
    engine: common.EngineOption = "native",
    json: common.JsonOption = False,
) -> None:
    """Show layers, multipliers, kernels, memory and hazards.

    Other commands take a layer's number, as in '#3', in place of its tensor's name.
    """
    from qconv.analysis.inspection import inspect_model
    from qconv.api.model import load

    loaded = load(model, match, threads, outputs=until or None, engine=engine)
    report = inspect_model(loaded, None if input is None else common.load_input(input, loaded).arrays)
    if json:
        print_json(report)
        return
    print_table(["", ""], _overview(report))
    say()
    # Only the exceptions are listed, below the table, which keeps it within 80 columns.
    usual = Counter(layer.fidelity for layer in report.layers).most_common(1)
    print_table([">#", "Operator", "Output", "Multipliers", "Kernel"], map(_row, report.layers))
    for fidelity in dict.fromkeys(layer.fidelity for layer in report.layers):
        if fidelity != usual[0][0]:
            say()
            say(f"Fidelity {fidelity}: {_numbers([each for each in report.layers if each.fidelity == fidelity])}")
    if names:
        say()
        print_table([">#", "Tensor"], {layer.index: layer.tensor for layer in report.layers}.items())
    _print_hazards(report)
    for each in report.bad_ranges:
        say()
        say(f"Warning: bad range at #{each.index}, {each.tensor}", "yellow")
        say(f"  {each.detail}")
        say(f"  {each.advice}")
    for warning in dict.fromkeys(warning for layer in report.layers for warning in layer.warnings):
        say()
        say(f"Warning: {warning}", "yellow")
        say(f"  {_numbers([layer for layer in report.layers if warning in layer.warnings])}")
    for remark in report.remarks:
        say()
        say(f"Note: {remark}")


def _overview(report: "Inspection") -> list[tuple[str, str]]:
    fidelity = Counter(layer.fidelity for layer in report.layers).most_common()
    engine = f"{report.isa}, {common.counted(report.stretches, 'native call')}" if report.stretches else "reference"
    memory = f"{report.arena_bytes:,} bytes of arena, {report.constant_bytes:,} of constants"
    return [
        ("Profile", report.profile),
        *(("Input", _port(info)) for info in report.inputs),
        *(("Output", _port(info)) for info in report.outputs),
        ("Work", f"{common.counted(len(report.layers), 'layer')}, {report.macs:,} multiply-adds"),
        ("Memory", memory if report.stretches else "no arena"),
        *[("State", f"{report.state_bytes:,} bytes")] * bool(report.state_bytes),
        ("Engine", engine),
        *(("Rescale", rule) for rule in dict.fromkeys(x.rule for x in report.layers if x.rule and x.macs)),
        ("Fidelity", ", ".join(f"{count} {name}" for name, count in fidelity)),
    ]


def _port(info: "TensorInfo") -> str:
    shape = "any shape" if info.shape is None else f"[{', '.join(str('?' if s is None else s) for s in info.shape)}]"
    quantization = "" if info.scale is None else f", scale {info.scale:.6g}, zero point {info.zero_point}"
    return f"{info.name}: {info.dtype} {shape}{quantization}"


def _row(layer: "LayerReport") -> list[object]:
    multipliers = "..".join(dict.fromkeys(f"{end:.1e}".replace("e-0", "e-") for end in layer.multiplier_range or ()))
    shape = "x".join(map(str, layer.shape)) or "scalar"
    return [layer.index, layer.operator, shape, multipliers, layer.kernel]


def _numbers(layers: "list[LayerReport]") -> str:
    return ", ".join(dict.fromkeys(f"#{layer.index} {layer.operator}" for layer in layers))


def _print_hazards(report: "Inspection") -> None:
    for kind, (title, unit) in _HAZARDS.items():
        rows = [
            (f"#{layer.index}", layer.operator, f"{hazard.count:,} of {hazard.total:,} {unit}")
            for layer in report.layers
            for hazard in layer.hazards
            if hazard.kind == kind
        ]
        if rows:
            say()
            say(f"Warning: {title}", "yellow")
            print_table(["", "", ""], rows)
    if not any(layer.hazards for layer in report.layers):
        say()
        say("No sum can wrap int32, and no pair of products can clip on AVX2.")
