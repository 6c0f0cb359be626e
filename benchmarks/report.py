"""Runs each part of the benchmark and words its results in Markdown."""

import os
import platform
import re
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from benchmarks import layers, models, startup
from benchmarks.networks import quantized_network
from benchmarks.peak import peak_loop
from benchmarks.timing import geometric_mean, race
from qconv.codegen.isa import chosen_isa

TITLES = {
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "mobilenet_v2": "MobileNetV2",
    "squeezenet": "SqueezeNet",
    "regnet": "RegNet, groups of 8",
    "mnasnet_odd": "MnasNet, odd channels",
}
TARGETS = {"resnet18": (1.15, 1.2), "resnet50": (1.15, 1.0), "mobilenet_v2": (1.7, 1.4)}
"""With an exact byte dot product, and without."""
PEER_NAMES = ("ONNX Runtime", "OpenVINO", "ONNX Runtime, exact")


@dataclass
class Run:
    folder: Path
    rounds: int
    tflite_folder: Path
    networks: list = field(default_factory=list)
    tflite: list = field(default_factory=list)


def table(headings, rows):
    lines = [headings, ["---"] + ["---:"] * (len(headings) - 1), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def at_least(value, target):
    return f"{target:g}" if value >= target else f"{target:g}, **missed**"


def at_most(value, target):
    return at_least(-value, -target).removeprefix("-")


def cpu_name():
    text = Path("/proc/cpuinfo").read_text()
    found = [re.search(rf"^{key}\s*: (.*)", text, re.MULTILINE) for key in ("model name", "cpu family", "model")]
    return "{} (family {}, model {})".format(*(match[1] for match in found)) if all(found) else platform.machine()


def machine(run):
    peak, macs = peak_loop()
    rate = macs / race({"peak": peak}, run.rounds)["peak"] / 1e9
    packages = ("qconv", "llvmlite", "numpy", "onnxruntime", "openvino", "ai-edge-litert")
    return (
        f"## Machine\n\n{cpu_name()}, {os.cpu_count()} CPUs, `{chosen_isa().name}` kernels, "
        f"peak {rate:.0f} GMAC/s a core.\n"
        f"Python {platform.python_version()}, {', '.join(f'{name} {version(name)}' for name in packages)}.\n"
        f"{run.rounds} rounds."
    )


def _title(result):
    return TITLES[result.name] + ("" if result.size == 224 else f" at {result.size}")


def _network_target(result):
    if result.name not in TARGETS or result.size != 224:
        return ""
    return at_least(round(result.ratio, 2), TARGETS[result.name][chosen_isa().byte_dot is None])


def networks(run):
    cases = [(name, 224) for name in TITLES] + [("resnet18", 199), ("mobilenet_v2", 161)]
    run.networks = [
        models.measure_network(*case, threads, run.folder, run.rounds) for threads in (1, 2) for case in cases
    ]
    rows = [
        [
            _title(r),
            r.threads,
            *(f"{r.seconds[name] * 1e3:.2f}" for name in ("qconv", *PEER_NAMES)),
            f"{r.ratio:.2f}",
            _network_target(r),
            f"{r.share_of_peak:.0%}",
        ]
        for r in run.networks
    ]
    headings = ["Network", "Threads", "qconv, ms", *PEER_NAMES, "Times as fast", "Target", "Of peak"]
    return f"## Whole networks\n\n![Times as fast as the faster peer](benchmarks.svg)\n\n{table(headings, rows)}"


def tflite(run):
    paths = sorted(run.tflite_folder.glob("*_int8.tflite")) or sorted(run.tflite_folder.glob("*.tflite"))
    measured = {path.stem: models.measure_tflite(path, run.rounds) for path in paths}
    run.tflite = list(filter(None, measured.values()))
    rows = [
        [
            f"`{r.name}`",
            *(f"{r.seconds[name] * 1e3:.3f}" for name in ("qconv", "LiteRT")),
            f"{r.ratio:.2f}",
            "TFLite Micro" if r.checked else "reference engine",
        ]
        for r in run.tflite
    ]
    ratios = [result.ratio for result in run.tflite]
    refused = "".join(f" LiteRT refuses `{name}`." for name, result in measured.items() if result is None)
    return (
        "## TFLite Micro's bytes beside XNNPACK\n\n"
        f"{table(['Model', 'qconv, ms', 'LiteRT', 'Times as fast', 'Bytes checked against'], rows)}\n\n"
        f"Geometric mean {geometric_mean(ratios):.2f} (target {at_least(geometric_mean(ratios), 1.2)}), "
        f"lowest {min(ratios):.2f} (target {at_least(min(ratios), 1)}).{refused}"
    )


def resources(run):
    path = quantized_network("resnet50", run.folder)
    measured = startup.measure_startup(path, run.folder, 5)
    (peer_seconds, peer_bytes), rows = measured["ONNX Runtime"], []

    def add(what, figure, value, target):
        rows.append([what, figure, at_most(value, target)])

    for cache, target in (("cold", 10), ("warm", 3)):
        (seconds, nbytes), what = measured[cache], f"ResNet-50, {cache} cache"
        ratio = seconds / peer_seconds
        add(f"{what}: time to the first result", f"{seconds:.2f} s, {ratio:.1f} times ONNX Runtime's", ratio, target)
        ratio = nbytes / peer_bytes
        add(f"{what}: peak resident size", f"{nbytes / 1e6:.0f} MB, {ratio:.2f} times ONNX Runtime's", ratio, 1.5)
    worst = max(models.arena_overhead(name, run.folder) for name in TITLES)
    add("Arena over the most that is alive at once, worst network", f"{worst:.2f} times", worst, 1.3)
    for what, times in zip(("batch", "pixels"), models.scaling("resnet18", run.folder, run.rounds), strict=True):
        add(f"ResNet-18 with ten times the {what}", f"{times:.1f} times the time", times, 11)
    add("`qconv --help`", f"{(seconds := startup.measure_help(9)):.2f} s", seconds, 0.3)
    add("A prepared call on a tiny layer", f"{(micro := 1e6 * layers.call_overhead(run.rounds)):.1f} µs", micro, 10)
    return f"## Start-up, memory and scaling\n\n{table(['What', 'Measured', 'Target, at most'], rows)}"


def single_layers(run):
    parts, results = ["## Single layers"], []
    for network in ("resnet50", "mobilenet_v2"):
        measured = [layers.measure_layer(shape, run.folder, run.rounds // 2 + 1) for shape in layers.shapes_of(network)]
        rows = [[r.shape, f"{r.gmacs:.0f}", f"{r.share_of_peak:.0%}", f"{r.ratio:.2f}"] for r in measured]
        parts.append(table([f"{TITLES[network]} layer", "GMAC/s", "Of peak", "Times as fast"], rows))
        results += measured
    ratios, depthwise = [r.ratio for r in results], [r.ratio for r in results if r.shape.groups > 1]
    summary = (
        f"Geometric mean {geometric_mean(ratios):.2f} (target {at_least(geometric_mean(ratios), 1.2)}), "
        f"lowest {min(ratios):.2f} (target {at_least(min(ratios), 0.9)}). Depthwise: geometric mean "
        f"{geometric_mean(depthwise):.2f}, lowest {min(depthwise):.2f} (target {at_least(min(depthwise), 2)})."
    )
    return "\n\n".join([parts[0], summary, *parts[1:]])


SECTIONS = {"networks": networks, "tflite": tflite, "resources": resources, "layers": single_layers}


def headline(run):
    main = {(r.name, r.threads): r for r in run.networks if r.size == 224}
    rows = [
        [TITLES[name], f"{main[name, 1].seconds['qconv'] * 1e3:.1f}"]
        + [f"{main[name, threads].ratio:.2f}" for threads in (1, 2)]
        + [f"{main[name, 1].seconds['ONNX Runtime, exact'] / main[name, 1].seconds['qconv']:.2f}"]
        for name in TARGETS
    ]
    headings = ["Network", "ms, 1 thread", "Against the faster peer", "At 2 threads", "Against exact ONNX Runtime"]
    return (
        f"Times as fast as ONNX Runtime and OpenVINO on {cpu_name()} with `{chosen_isa().name}`:\n\n"
        f"{table(headings, rows)}\n\n"
        f"On {len(run.tflite)} published TFLite models, qconv gives TFLite Micro's bytes at "
        f"{geometric_mean([r.ratio for r in run.tflite]):.1f} times XNNPACK's speed (geometric mean)."
    )


def draw_chart(results, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((7, 4.2), layout="constrained")
    axes = figure.subplots()
    for threads, shift, colour in ((1, -0.2, "#1f6fb2"), (2, 0.2, "#9cc3e6")):
        shown = [result for result in results if result.threads == threads]
        places, label = [place + shift for place in range(len(shown))], f"{threads} thread{'s' * (threads > 1)}"
        axes.bar_label(
            axes.barh(places, [r.ratio for r in shown], 0.4, color=colour, label=label), fmt="%.2f", padding=2
        )
    axes.set_yticks(range(len(shown)), map(_title, shown))
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("Times as fast as the faster of ONNX Runtime and OpenVINO")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "qconv"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
