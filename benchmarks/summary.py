"""What a run comes to: the targets, the README's headline and the chart."""

import re
from statistics import geometric_mean

from benchmarks.words import at_least, table, times
from qconv.codegen.isa import chosen_isa

NETWORK_TARGETS = {"ResNet-18": (1.3, 1.5), "ResNet-50": (1.15, 1.2), "MobileNetV2": (1.7, 1.6)}
"""Like all targets here, with an exact byte dot product and without."""
_OTHER_NETWORKS = (1.4, 1.4)
_HEADLINE = {title: title for title in NETWORK_TARGETS} | {
    "A folder of varied ONNX models: geometric mean": r"\d+ ONNX models of the corpus: geometric mean",
    "A folder of varied TFLite models: geometric mean": r"\d+ TFLite models of the corpus: geometric mean",
    "The worst of all the benchmark's models": r"The slowest of all \d+ models: `.*?`",
}


def _one_thread(results):
    return [result for result in results if result.threads == 1]


def targets(run):
    """A row for each target that the sections which ran have measured."""
    rows, column = [], chosen_isa().byte_dot is None

    def add(what, ratios, target):
        figures = [*map(times, ratios), ""][:2]
        rows.append([what, *figures, at_least(round(min(ratios), 2), target[column])])

    for title in dict.fromkeys(result.title for result in run.networks):
        ratios = [result.ratio for result in run.networks if result.title == title]
        add(title, ratios, NETWORK_TARGETS.get(title, _OTHER_NETWORKS))
    folders = [
        ("int8 TFLite models with TFLite Micro's bytes", [r for r in run.tflite if r.checked], (1.6, 2.0)),
        ("TFLite models of the corpus", _one_thread(run.corpus.get(".tflite", [])), (1.6, 1.6)),
        ("ONNX models of the corpus", _one_thread(run.corpus.get(".onnx", [])), (1.8, 1.8)),
    ]
    for what, results, target in folders:
        if results:
            add(f"{len(results)} {what}: geometric mean", [geometric_mean(r.ratio for r in results)], target)
    # Every loss is listed, and the slowest model even if it wins.
    ranked = sorted(_every_model(run), key=lambda result: result.ratio)
    for place, result in enumerate(ranked):
        if place == 0 or result.ratio < 1 or ranked[place - 1].ratio < 1:
            what = f"The slowest of all {len(ranked)} models" if place == 0 else "The next slowest"
            add(f"{what}: `{result.name}`", [result.ratio], (1, 1))
    headings = ["Times as fast as the fastest peer", "1 thread", "2 threads", "Target"]
    return f"## Targets\n\n{table(headings, rows)}" if rows else ""


def _every_model(run):
    folders = (*run.corpus.values(), *run.others.values())
    return run.tflite + [result for results in folders for result in _one_thread(results)]


def title_of(page):
    return page.splitlines()[0].removeprefix("# ")


def headline(pages):
    """From the text of each CPU's page, a column with some of its targets."""
    columns = {}
    for page in pages:
        columns[title_of(page)] = [
            re.search(rf"^\| {row} \| (.*?) \|", page, re.MULTILINE)[1] for row in _HEADLINE.values()
        ]
    rows = zip(_HEADLINE, *columns.values(), strict=True)
    return (
        "Times as fast as the fastest of ONNX Runtime, OpenVINO and LiteRT at their defaults, on one thread:\n\n"
        + table(["Model", *columns], [*map(list, rows)])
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
    axes.set_yticks(range(len(shown)), [result.title for result in shown])
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("Times as fast as the faster of ONNX Runtime and OpenVINO")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "qconv"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
