"""Holds the table in docs/operators.md to the code. `python -m tests.tflite.test_operator_table` rewrites it."""

from pathlib import Path

from qconv.frontend import onnx, tflite
from qconv.profiles import PROFILES
from tests.support.tflite_cases import CASES

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
COLUMNS = (
    ("onnx",),
    ("onnxruntime", "onnxruntime-avx2"),
    ("onnxruntime-arm",),
    ("tflite-micro",),
    ("litert-reference", "litert-builtin", "xnnpack"),
    ("cmsis-nn", "cmsis-nn-single"),
    ("onert-micro",),
)


def onnx_cell(profile, kind):
    is_own = profile.family == "onnx" and (profile.onnx.has_microsoft_operators or "." not in kind)
    return profile.fidelity[0].upper() if is_own else "B"


def tflite_cell(profile, kind):
    own = [dtype for dtype in types_of(kind) if profile.family == "tflite" and profile.tflite.runs(kind, dtype)]
    if not own:
        return "B"
    return profile.fidelity[0].upper() + ("" if own == types_of(kind) else f" ({', '.join(own)})")


def types_of(kind):
    return [dtype for name, dtype in CASES if name == kind]


def row(kind, file_format, types, cell):
    cells = [{cell(PROFILES[name], kind) for name in column} for column in COLUMNS]
    assert all(len(found) == 1 for found in cells), f"the profiles of one column differ on {kind}"
    return [f"`{kind}`", file_format, types, *(found.pop() for found in cells)]


def table():
    header = ["Operator", "Format", "Tested types", *(", ".join(f"`{name}`" for name in column) for column in COLUMNS)]
    rows = [row(kind, "TFLite, Circle", ", ".join(types_of(kind)), tflite_cell) for kind in sorted(tflite.OPERATORS)]
    rows += [row(kind, "ONNX", "", onnx_cell) for kind in sorted(onnx.OPERATORS)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows))


def page_with_fresh_table():
    return PAGE.read_text().partition("| Operator |")[0] + table()


def test_the_table_lists_every_profile():
    assert sorted(name for column in COLUMNS for name in column) == sorted(PROFILES)


def test_the_table_is_up_to_date():
    assert PAGE.read_text() == page_with_fresh_table()


if __name__ == "__main__":
    PAGE.write_text(page_with_fresh_table())
