"""Builds the networks, checks the bytes, and times everything beside the peers: python -m benchmarks"""

import argparse
import compileall
import tempfile
from pathlib import Path

import qconv
from benchmarks import report

ROOT = Path(__file__).parents[1]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=report.SECTIONS)
    parser.add_argument("--models", type=Path, help="a folder whose *_int8.tflite files are timed beside LiteRT")
    parser.add_argument("--corpus", type=Path, help="a folder whose ONNX and TFLite files are timed beside their peers")
    parser.add_argument(
        "--size",
        type=_prefix_and_size,
        action="append",
        default=[],
        metavar="PREFIX=SIZE",
        help="the size of the open axes, but for the batch, of the corpus's files whose names start with PREFIX",
    )
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--write", action="store_true", help="put the results in docs/benchmarks.md and the README")
    options = parser.parse_args()
    sections = options.only or [name for name in report.SECTIONS if name != "corpus" or options.corpus]
    if "corpus" in sections and not (options.corpus and options.corpus.is_dir()):
        parser.error("the corpus section needs a folder as --corpus")
    if options.write and (set(sections) != set(report.SECTIONS) or not options.models):
        parser.error("--write needs every section, --models and --corpus")

    compileall.compile_dir(Path(qconv.__file__).parent, quiet=1)  # as pip leaves a package, and the peers
    with tempfile.TemporaryDirectory() as folder:
        run = report.Run(
            Path(folder), options.rounds, options.models or ROOT / "examples", options.corpus, dict(options.size)
        )
        parts = []
        for section in (report.machine, *(report.SECTIONS[name] for name in sections)):
            parts.append(section(run))
            print(parts[-1], end="\n\n", flush=True)
    if options.write:
        report.draw_chart(run.networks, ROOT / "docs" / "benchmarks.svg")
        _replace_results(ROOT / "docs" / "benchmarks.md", "\n\n".join(parts))
        _replace_results(ROOT / "README.md", report.headline(run))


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
