"""Builds the networks, checks the bytes, and times everything beside the peers: python -m benchmarks"""

import argparse
import compileall
import tempfile
from pathlib import Path

import qconv
from benchmarks import machine, report, summary

ROOT = Path(__file__).parents[1]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=report.SECTIONS)
    parser.add_argument(
        "--models", type=Path, help="a folder of published models, whose *_int8.tflite files have a table"
    )
    parser.add_argument("--corpus", type=Path, help="a folder whose ONNX and TFLite files are timed beside their peers")
    parser.add_argument(
        "--size",
        type=_prefix_and_size,
        action="append",
        default=[],
        metavar="PREFIX=SIZE",
        help="the size of the open axes, but for the batch, of the corpus's files whose names start with PREFIX",
    )
    parser.add_argument("--open", type=Path, metavar="MODEL", help="a model with open sizes, to time new ones on")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--write", action="store_true", help="put the results in docs/results and the README")
    options = parser.parse_args()
    sections = options.only or [name for name in report.SECTIONS if name != "corpus" or options.corpus]
    if "corpus" in sections and not (options.corpus and options.corpus.is_dir()):
        parser.error("the corpus section needs a folder as --corpus")
    if options.write and (set(sections) != set(report.SECTIONS) or not (options.models and options.open)):
        parser.error("--write needs every section, --models, --corpus and --open")

    compileall.compile_dir(Path(qconv.__file__).parent, quiet=1)  # as pip leaves a package, and the peers
    with tempfile.TemporaryDirectory() as folder:
        models, sizes = options.models or ROOT / "examples", dict(options.size)
        run = report.Run(Path(folder), options.rounds, models, options.corpus, sizes, options.open)
        print(heading := machine.describe(options.rounds), end="\n\n", flush=True)
        parts = []
        for name in sections:
            parts.append(report.SECTIONS[name](run))
            print(parts[-1], end="\n\n", flush=True)
    print(targets := summary.targets(run))
    if options.write:
        _write(run, "\n\n".join([heading, targets, *parts]))


def _write(run, text):
    """This CPU's page replaces its earlier one, and those of other CPUs stay."""
    page = ROOT / "docs" / "results" / f"{machine.page_name()}.md"
    page.parent.mkdir(exist_ok=True)
    page.write_text(f"{text}\n")
    summary.draw_chart(run.networks, page.with_suffix(".svg"))
    pages = {path.name: path.read_text() for path in sorted(page.parent.glob("*.md"))}
    links = (f"- [{summary.title_of(text)}](results/{name})" for name, text in pages.items())
    _replace_results(ROOT / "docs" / "benchmarks.md", "\n".join(links))
    _replace_results(ROOT / "README.md", summary.headline(pages.values()))


def _prefix_and_size(text):
    prefix, equals, size = text.rpartition("=")
    if not equals or not size.isdecimal() or not int(size):
        raise argparse.ArgumentTypeError(f"expected PREFIX=SIZE with a positive size, got {text!r}")
    return prefix, int(size)


def _replace_results(path, text):
    before, _, after = path.read_text().split("<!-- results -->")
    path.write_text(f"{before}<!-- results -->\n{text}\n<!-- results -->{after}")


if __name__ == "__main__":
    main()
