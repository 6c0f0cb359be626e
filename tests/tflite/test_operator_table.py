"""Writes docs/operators.md from the code. `python -m tests.tflite.test_operator_table` rewrites the page."""

import textwrap
from collections import defaultdict
from pathlib import Path

from qconv.frontend import onnx, tflite
from qconv.profiles import PROFILES
from tests.support import tflite_cases, tflite_stateful_cases
from tests.support.tflite_oracles import ARM_RUNTIMES

READS_NO_FILE = [name for name, profile in PROFILES.items() if not profile.reads(profile.family)]
PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
TFLITE_COLUMNS = {
    "TFLite Micro": ("tflite-micro", "esp-nn"),
    "CMSIS-NN": ("cmsis-nn", "cmsis-nn-single"),
    "LiteRT": ("litert-reference", "litert-builtin", "xnnpack", "xnnpack-avx512", *ARM_RUNTIMES),
    "onert-micro": ("onert-micro",),
}

TEXT = """\
# Operators

Every operator on this page runs under every profile. A model that holds any other is refused when it loads, with one
message that lists them, and you can still run [the part before them](api.md#part-of-a-model). A `WHILE` runs only
if [the shapes decide](arithmetic-tflite.md#loops-and-spectra) how often it turns.

Where a profile's runtime lacks an operator, or does not read the file's format, the profile
[borrows](arithmetic.md#how-far-a-layer-is-verified) the rule of a related one. A single node can also be borrowed
because of an option that it uses, or be inexact because it computes in float. `qconv inspect MODEL` marks each node.
The runtimes of {reads_no_file} read neither format.

## TFLite and Circle

The [rules](arithmetic-tflite.md) are tested on the types in the second column. The last four columns say which of
those types each runtime has itself. The others are borrowed.

{tflite_columns}

{tflite_table}

## ONNX

The [rules](arithmetic-onnx.md) are the runtime's own under the profiles in the last column. The others borrow them.

{onnx_table}

`python -m tests.tflite.test_operator_table` writes this page from the code.
"""


def quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def types_of(kind):
    return [dtype for name, dtype in (*tflite_cases.CASES, *tflite_stateful_cases.CASES) if name == kind]


def own_types(profile, kind):
    tested = types_of(kind)
    own = [dtype for dtype in tested if profile.tflite.runs(kind, dtype)]
    if not own or own == tested:
        return "all" if own else "none"
    lacked = [dtype for dtype in tested if dtype not in own]
    return f"not {', '.join(lacked)}" if len(lacked) < len(own) else ", ".join(own)


def tflite_cells(kind):
    cells = [{own_types(PROFILES[name], kind) for name in column} for column in TFLITE_COLUMNS.values()]
    assert all(len(found) == 1 for found in cells), f"the profiles of one column differ on {kind}"
    return ", ".join(types_of(kind)), *(found.pop() for found in cells)


def onnx_cells(kind):
    domain = kind.rpartition(".")[0]
    own = [
        name
        for name, profile in PROFILES.items()
        if profile.family == "onnx"
        and name not in READS_NO_FILE
        and (profile.onnx.has_microsoft_operators or not domain)
    ]
    return f"`{domain or 'ai.onnx'}`", quoted(own)


def table(header, kinds, cells_of):
    """One row for all the operators whose cells are equal."""
    groups = defaultdict(list)
    for kind in sorted(kinds):
        groups[cells_of(kind)].append(kind.rpartition(".")[2])
    rows = [(quoted(names), *cells) for cells, names in groups.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def fresh_page():
    columns = [f"The {title} column holds for {quoted(names)}." for title, names in TFLITE_COLUMNS.items()]
    return TEXT.format(
        reads_no_file=quoted(READS_NO_FILE),
        tflite_columns=textwrap.fill(" ".join(columns), 120, break_on_hyphens=False),
        tflite_table=table(["Operators", "Tested types", *TFLITE_COLUMNS], tflite.OPERATORS, tflite_cells),
        onnx_table=table(["Operators", "Domain", "Profiles"], onnx.OPERATORS, onnx_cells),
    )


def test_the_page_names_every_profile():
    in_columns = [name for column in TFLITE_COLUMNS.values() for name in column]
    assert sorted(in_columns) == sorted(
        x for x in PROFILES if PROFILES[x].family == "tflite" and x not in READS_NO_FILE
    )
    assert [name for name in PROFILES if name not in PAGE.read_text()] == []


def test_the_page_is_up_to_date():
    assert PAGE.read_text() == fresh_page()


if __name__ == "__main__":
    PAGE.write_text(fresh_page())
