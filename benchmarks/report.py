"""Runs each part of the benchmark and words its results in Markdown."""

from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import corpus, layers, models, sizes, startup
from benchmarks.machine import page_name
from benchmarks.networks import TITLES, quantized_network
from benchmarks.words import at_most, spread, table, times

PEER_NAMES = ("ONNX Runtime", "OpenVINO", "ONNX Runtime, exact")
CORPUS_FORMATS = {".onnx": ("ONNX", "exact ONNX Runtime"), ".tflite": ("TFLite", "TFLite Micro")}
"""A title, and the runtime that the default profile names."""


@dataclass
class Run:
    folder: Path
    rounds: int
    models_folder: Path
    corpus_folder: Path | None
    sizes: dict
    """The size of open axes, by the start of a file's name."""
    open_model: Path | None = None
    networks: list = field(default_factory=list)
    tflite: list = field(default_factory=list)
    corpus: dict = field(default_factory=dict)
    others: dict = field(default_factory=dict)


def networks(run):
    cases = [(name, 224) for name in TITLES] + [("resnet18", 199), ("mobilenet_v2", 161)]
    run.networks = [
        models.measure_network(*case, threads, run.folder, run.rounds) for threads in (1, 2) for case in cases
    ]
    rows = [
        [
            r.title,
            r.threads,
            *(f"{r.race.seconds[name] * 1e3:.2f}" for name in ("qconv", *PEER_NAMES)),
            times(r.ratio),
            f"{r.share_of_peak:.0%}",
        ]
        for r in run.networks
    ]
    headings = ["Network", "Threads", "qconv, ms", *PEER_NAMES, "Times as fast", "Of peak"]
    return f"## Whole networks\n\n![Times as fast as the faster peer]({page_name()}.svg)\n\n{table(headings, rows)}"


def tflite(run):
    paths = _int8_files(run.models_folder)
    measured = {path.stem: models.measure_tflite(path, run.rounds) for path in paths}
    run.tflite = list(filter(None, measured.values()))
    rows = [
        [
            f"`{r.name}`",
            *(f"{r.race.seconds[name] * 1e3:#.4g}" for name in ("qconv", "LiteRT")),
            times(r.ratio),
            "TFLite Micro" if r.checked else "only qconv's own reference engine",
        ]
        for r in run.tflite
    ]
    refused = "".join(f" LiteRT refuses `{name}`." for name, result in measured.items() if result is None)
    return (
        "## TFLite Micro's bytes beside XNNPACK\n\n"
        f"{table(['Model', 'qconv, ms', 'LiteRT', 'Times as fast', 'Bytes checked against'], rows)}\n\n"
        f"Of those checked against TFLite Micro: {spread([r.ratio for r in run.tflite if r.checked])}.{refused}"
    )


def _int8_files(folder):
    return sorted(folder.glob("*_int8.tflite")) or sorted(folder.glob("*.tflite"))


def other_models(run):
    paths = set(run.models_folder.iterdir()) - set(_int8_files(run.models_folder))
    run.others, skipped = corpus.measure_files(paths, run.sizes, run.rounds)
    return _files("Other published models", run.others, skipped)


def folder_of_models(run):
    run.corpus, skipped = corpus.measure_files(run.corpus_folder.iterdir(), run.sizes, run.rounds)
    return _files("A corpus of models", run.corpus, skipped)


def _files(heading, measured, skipped):
    parts = [f"## {heading}"]
    for suffix, (title, runtime) in CORPUS_FORMATS.items():
        if not (results := measured[suffix]):
            continue
        names = ("qconv", *corpus.PEERS[suffix])
        rows = [
            [
                f"`{r.name}`",
                r.threads,
                *(f"{r.race.seconds[name] * 1e3:#.4g}" if name in r.race.bursts else "refuses" for name in names),
                times(r.ratio),
                r.outputs,
            ]
            for r in results
        ]
        headings = [f"{title} model", "Threads", "qconv, ms", *names[1:], "Times as fast", f"Outputs beside {runtime}"]
        parts += [table(headings, rows), _corpus_summary(results)]
    if skipped:
        parts += ["Skipped:", "\n".join(f"- `{name}`: {reason}" for name, reason in skipped.items())]
    return "\n\n".join(parts)


def _corpus_summary(results):
    lines = []
    for threads in corpus.THREADS:
        ratios = {result.name: result.ratio for result in results if result.threads == threads}
        slowest = min(ratios, key=ratios.get)
        lines.append(f"- {threads} thread{'s' * (threads > 1)}: {spread(ratios.values())}, `{slowest}`.")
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
    if run.open_model:
        first, share, rotation = sizes.measure_sizes(run.open_model, run.folder, run.rounds // 4 + 1)
        what, count = f"`{run.open_model.stem}`", len(sizes.SIZES)
        add(f"{what}: a new size, on average", f"{share:.3f} of the first call's {first:.2f} s", share, 0.125)
        add(f"{what}: going round {count} sizes", f"{rotation:.2f} times repeating each", rotation, 1.5)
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
    "others": other_models,
    "resources": resources,
    "layers": single_layers,
}
