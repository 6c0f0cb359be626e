"""Runs each part of the benchmark and words its results in Markdown."""

import os
import platform
import re
import statistics
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from benchmarks import corpus, layers, models, startup
from benchmarks.networks import quantized_network
from benchmarks.peak import peak_loop
from benchmarks.timing import NOISE, geometric_mean, race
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
CORPUS_FORMATS = {".onnx": ("ONNX", "exact ONNX Runtime", (1, 0.5)), ".tflite": ("TFLite", "TFLite Micro", ())}
"""A title, the runtime that the default profile names, and the targets for the mean and the lowest ratio."""


@dataclass
class Run:
    folder: Path
    rounds: int
    tflite_folder: Path
    corpus_folder: Path | None
    sizes: dict
    """The size of open axes, by the start of a file's name."""
    networks: list = field(default_factory=list)
    tflite: list = field(default_factory=list)
    corpus: dict = field(default_factory=dict)


def table(headings, rows):
    lines = [headings, ["---"] + ["---:"] * (len(headings) - 1), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def at_least(value, target):
    return f"{target:g}" if value >= target else f"{target:g}, **missed**"


def at_most(value, target):
    return at_least(-value, -target).removeprefix("-")


def times(ratio):
    """A ratio that noise could turn around is neither a win nor a loss."""
    return f"{ratio:.2f}{' (level)' * (abs(ratio - 1) < NOISE)}"


def spread(ratios, mean_target=None, lowest_target=None):
    """The median stands beside the mean, which one tiny model can carry."""

    def judged(value, target):
        return f"{value:.2f}" + (f" (target {at_least(value, target)})" if target else "")

    return (
        f"geometric mean {judged(geometric_mean(ratios), mean_target)}, median {statistics.median(ratios):.2f}, "
        f"lowest {judged(min(ratios), lowest_target)}"
    )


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
            times(r.ratio),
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
            times(r.ratio),
            "TFLite Micro" if r.checked else "only qconv's own reference engine",
        ]
        for r in run.tflite
    ]
    refused = "".join(f" LiteRT refuses `{name}`." for name, result in measured.items() if result is None)
    return (
        "## TFLite Micro's bytes beside XNNPACK\n\n"
        f"{table(['Model', 'qconv, ms', 'LiteRT', 'Times as fast', 'Bytes checked against'], rows)}\n\n"
        f"Of those checked against TFLite Micro: {spread(_checked_ratios(run), 1.2, 1)}.{refused}"
    )


def _checked_ratios(run):
    return [result.ratio for result in run.tflite if result.checked]


def folder_of_models(run):
    run.corpus, skipped = corpus.measure_folder(run.corpus_folder, run.sizes, run.rounds)
    parts = ["## A corpus of models"]
    for suffix, (title, runtime, targets) in CORPUS_FORMATS.items():
        if not (results := run.corpus[suffix]):
            continue
        names = ("qconv", *corpus.PEERS[suffix])
        rows = [
            [
                f"`{r.name}`",
                r.threads,
                *(f"{r.seconds[name] * 1e3:#.4g}" if name in r.seconds else "refuses" for name in names),
                times(r.ratio),
                r.outputs,
            ]
            for r in results
        ]
        headings = [f"{title} model", "Threads", "qconv, ms", *names[1:], "Times as fast", f"Outputs beside {runtime}"]
        parts += [table(headings, rows), _corpus_summary(results, *targets)]
    if skipped:
        parts += ["Skipped:", "\n".join(f"- `{name}`: {reason}" for name, reason in skipped.items())]
    return "\n\n".join(parts)


def _corpus_summary(results, *targets):
    lines = []
    for threads in corpus.THREADS:
        ratios = {result.name: result.ratio for result in results if result.threads == threads}
        slowest = min(ratios, key=ratios.get)
        lines.append(f"- {threads} thread{'s' * (threads > 1)}: {spread(ratios.values(), *targets)}, `{slowest}`.")
    return "\n".join(lines)


def resources(run):
    path = quantized_network("resnet50", run.folder)
    measured = startup.measure_startup(path, run.folder, run.rounds)
    (peer_seconds, peer_bytes), rows = measured["ONNX Runtime"], []

    def add(what, figure, value, target):
        rows.append([what, figure, at_most(value, target)])

    for cache, target, memory_target in (("cold", 4, 1.5), ("warm", 1.2, 1.3)):
        (seconds, nbytes), what = measured[cache], f"ResNet-50, {cache} cache"
        ratio = seconds / peer_seconds
        add(f"{what}: time to the first result", f"{seconds:.2f} s, {ratio:.2f} times ONNX Runtime's", ratio, target)
        ratio = nbytes / peer_bytes
        add(
            f"{what}: peak resident size",
            f"{nbytes / 1e6:.0f} MB, {ratio:.2f} times ONNX Runtime's",
            ratio,
            memory_target,
        )
    worst = max(models.arena_overhead(name, run.folder) for name in TITLES)
    add("Arena over the most that is alive at once, worst network", f"{worst:.2f} times", worst, 1.3)
    for what, factor in zip(("batch", "pixels"), models.scaling("resnet18", run.folder, run.rounds), strict=True):
        add(f"ResNet-18 with ten times the {what}", f"{factor:.1f} times the time", factor, 11)
    add("`qconv --help`", f"{(seconds := startup.measure_help(9)):.2f} s", seconds, 0.3)
    add("A prepared call on a tiny layer", f"{(micro := 1e6 * layers.call_overhead(run.rounds)):.1f} µs", micro, 10)
    return f"## Start-up, memory and scaling\n\n{table(['What', 'Measured', 'Target, at most'], rows)}"


def single_layers(run):
    parts, results = ["## Single layers"], []
    for network in ("resnet50", "mobilenet_v2"):
        measured = [layers.measure_layer(shape, run.folder, run.rounds // 2 + 1) for shape in layers.shapes_of(network)]
        rows = [
            [r.shape, f"{r.gmacs:.0f}", f"{r.share_of_peak:.0%}", times(r.against_default), times(r.against_exact)]
            for r in measured
        ]
        headings = [f"{TITLES[network]} layer", "GMAC/s", "Of peak", "Against the default", "Against exact sums"]
        parts.append(table(headings, rows))
        results += measured
    depthwise = [r for r in results if r.shape.groups > 1]
    summary = (
        f"- Against ONNX Runtime at its defaults: {spread([r.against_default for r in results])}. "
        f"Depthwise: {spread([r.against_default for r in depthwise])}.\n"
        f"- Against its exact sums: {spread([r.against_exact for r in results], 1.2, 0.9)}. "
        f"Depthwise: {spread([r.against_exact for r in depthwise], None, 2)}."
    )
    return "\n\n".join([parts[0], summary, *parts[1:]])


SECTIONS = {
    "networks": networks,
    "corpus": folder_of_models,
    "tflite": tflite,
    "resources": resources,
    "layers": single_layers,
}


def headline(run):
    main = {(r.name, r.threads): r for r in run.networks if r.size == 224}
    rows = [
        [TITLES[name], f"{main[name, 1].seconds['qconv'] * 1e3:.1f}"]
        + [times(main[name, threads].ratio) for threads in (1, 2)]
        + [times(main[name, 1].seconds["ONNX Runtime, exact"] / main[name, 1].seconds["qconv"])]
        for name in TARGETS
    ]
    headings = ["Network", "ms, 1 thread", "Against the faster peer", "At 2 threads", "Against exact ONNX Runtime"]
    varied, checked = [r.ratio for r in run.corpus[".onnx"] if r.threads == 1], _checked_ratios(run)
    return (
        f"Times as fast as ONNX Runtime and OpenVINO on {cpu_name()} with `{chosen_isa().name}`:\n\n"
        f"{table(headings, rows)}\n\n"
        f"On one thread, {len(varied)} varied ONNX models against the faster peer: {spread(varied)}.\n"
        f"{len(checked)} published TFLite models, with TFLite Micro's bytes, against XNNPACK: {spread(checked)}."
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
