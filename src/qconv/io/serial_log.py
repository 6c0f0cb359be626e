"""Finds the runs of numbers in text that a device printed or a user pasted."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np

from qconv.arithmetic.types import Array

_DECIMAL = re.compile(r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]{1,3})?|nan|inf)", re.IGNORECASE)
_PREFIXED_HEX = re.compile(r"[-+]?0x[0-9a-f]{1,16}", re.IGNORECASE)
_BARE_HEX = re.compile(r"[0-9a-f]+", re.IGNORECASE)
_C_SUFFIX = re.compile(r"^([-+]?(?:0[xX][0-9a-fA-F]+|[0-9]+))[uUlL]+$|^([-+]?[0-9]*\.[0-9eE+-]*)[fF]$")
# A spreadsheet's "(41)" means -41, so it stays whole and counts as no number.
_TOKEN = re.compile(r"""\([0-9.]+\)(?=\s*(?:[,;]|$))|[^\s,;|{}\[\]()"']+""")
_PIECE = re.compile(r"""[:=>]|[^\s,;|{}\[\]()"':=>]+""")
_LONGEST_SHAPE, _LONGEST_LABEL = 5, 1000
# Colours, block comments, NumPy's repr, and the clocks that serial monitors put in front of each line.
_NOISE = re.compile(
    r"\x1b\[[0-9;]*[A-Za-z]|[\0\x1a\ufeff\u200b]|(?s:/\*.*?\*/)|\bdtype=\w+|\bnp\.\w+\(|\barray(?=\()"
    r"|^\[?(?:[0-9-]{10}[ T])?[0-9]{2}:[0-9]{2}:[0-9]{2}[0-9.,]*\]?(?: -?>)?|^\[ *[0-9]+\.[0-9]{3,}\](?= +[^ ,])",
    re.MULTILINE,
)


@dataclass
class Run:
    """Numbers that belong together, and the words in front of them."""

    label: str
    tensor: str | None
    tokens: list[str] = field(default_factory=list)
    bare: list[str] = field(default_factory=list)
    """The tokens from lines that hold nothing else."""
    lines: int = 0
    line: int = 0
    """Where it starts."""

    @property
    def is_about_size(self) -> bool:
        """Whether it reads like "output size: 10", which names a tensor without holding it."""
        return len(self.tokens) <= 1 or (
            len(self.tokens) <= _LONGEST_SHAPE and bool(re.search("size|shape|dim", self.label.lower()))
        )


def find_runs(
    text: str,
    find_tensor: Callable[[str], str | None],
    size_of: Callable[[str], int],
    is_complete: Callable[[Run], bool],
) -> list[Run]:
    """A label that names a tensor gives a run even if no numbers follow it."""
    runs, open_ended = [Run("", None, line=1)], True

    def missing(label: str) -> int:
        """How many values the tensor that `label` names has, or else how many the present run still lacks."""
        if tensor := _named_in(label, find_tensor):
            return size_of(tensor)
        return size_of(runs[-1].tensor) - len(runs[-1].tokens) if runs[-1].tensor and not label.strip(" [{(") else 0

    for number, line in _lines(text, missing):
        label, tokens = _split_line(line, find_tensor)
        if label:
            tensor, last = _named_in(label, find_tensor), runs[-1]
            # Addresses, indices and tick counts change from one row of a tensor to the next.
            alike = tokens and last.tokens and tensor == last.tensor and _pattern(label) == _pattern(last.label)
            if not alike or is_complete(last):
                runs.append(Run(label, tensor, line=number))
            # In "size: 10" the number belongs to the label, not to the values below it.
            open_ended = len(tokens) != 1 or line.rstrip().endswith(",")
        elif tokens:
            if not open_ended:
                runs.append(Run("", runs[-1].tensor, line=runs[-1].line))
                runs[-2].tensor, open_ended = None, True
            runs[-1].bare += tokens
        runs[-1].tokens += tokens
        runs[-1].lines += bool(tokens)
    for run in runs:
        if run.lines > 2 and len(run.tokens) == 2 * run.lines:
            _drop_index_column(run)
    return [run for run in runs if run.tokens or run.tensor]


def _lines(text: str, missing: Callable[[str], int]) -> Iterator[tuple[int, str]]:
    """Each with its number. Whatever follows a tensor's values on their line counts as a line of its own."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\u2212", "-")
    text = _NOISE.sub(lambda noise: "\n" * noise[0].count("\n"), text)
    for number, whole in enumerate(text.split("\n"), 1):
        for line in re.sub(r'\] *, *"(?=[^"]*" *:)', ']\n"', whole).split("\n"):
            start = 0
            while end := _end_of_values(line, start, missing):
                yield number, line[start:end]
                start = end
            # What is left over must not pass for more values.
            yield number, f"...{line[start:].lstrip(' ,;)]}')}" if start else line


def _end_of_values(line: str, start: int, missing: Callable[[str], int]) -> int | None:
    """Where a tensor's values stop, if words follow them."""
    if line.lstrip().startswith(("# ", "//")):
        return None
    first = last = count = 0
    for found in _PIECE.finditer(line, start):
        if _is_number(found[0]):
            first, last, count = first if count else found.start(), found.end(), count + 1
            continue
        if count and (wanted := missing(label := line[start:first][-_LONGEST_LABEL:])) > 0:
            # A short run may be a shape or an index, unless it stands where values do and has their number.
            is_placed = label.rstrip(" [{(").endswith((":", "=", ">")) or not label.strip(" [{(")
            fits = count + (found[0][0] in "-0123456789") >= wanted > 1
            if found[0] not in ":=>" and (count > _LONGEST_SHAPE or (is_placed and fits)):
                opened = line.rfind("(", first, last)  # as in "(12 ms)"
                return opened if opened > line.rfind(")", first, last) else last
        count = 0
    return None


def _is_number(token: str) -> bool:
    token = _C_SUFFIX.sub(r"\1\2", token)
    return bool(_DECIMAL.fullmatch(token) or _PREFIXED_HEX.fullmatch(token) or _BARE_HEX.fullmatch(token))


def _drop_index_column(run: Run) -> None:
    numbered = [list(map(str, range(first, first + run.lines))) for first in (0, 1)]
    for column in (0, 1):
        if [token.removesuffix(".0") for token in run.tokens[column::2]] in numbered:
            run.tokens = run.bare = run.tokens[1 - column :: 2]
            return


def _split_line(line: str, find_tensor: Callable[[str], str | None]) -> tuple[str, list[str]]:
    """A line's words, and the numbers that end it."""
    line = line.strip()
    if line.startswith(("#", "//")) and not re.match(r"#[0-9]", line):
        comment = line.lstrip("#/ ")
        return comment if _named_in(comment, find_tensor) else "", []
    if re.search(r"[#a-z]", line, re.IGNORECASE) and not re.search(r"[:=].*\s", line) and find_tensor(line):
        return line, []
    start = max(line.rfind(":"), line.rfind("="), line.rfind(">")) + 1
    tokens: list[str] = []
    for found in _TOKEN.finditer(re.sub(r"\s(//|# ).*", "", line), start):
        if _is_number(found[0]):
            tokens.append(_C_SUFFIX.sub(r"\1\2", found[0]))
        else:
            start, tokens = found.end(), []
    return line[:start].strip(), tokens


def _named_in(label: str, find_tensor: Callable[[str], str | None]) -> str | None:
    whole = label.strip(":=> \"'{")
    words = re.split(r"""[\s\[\]()=,"'{]+|:(?![0-9])""", label)
    # A bare number in a label is an address or a size, although ONNX files often name tensors that way.
    candidates = [whole, *(word for word in reversed(words) if not word.isdigit())]
    return next(filter(None, map(find_tensor, filter(None, candidates))), None)


def _pattern(label: str) -> str:
    return re.sub(r"\b(0x)?[0-9a-f]+\b|[0-9]+|\s+", "", label, flags=re.IGNORECASE)


@dataclass(frozen=True)
class Numbers:
    values: Array
    is_hex: bool = False
    slack: Array | None = None
    """For printed fractions, half a unit of the last digit."""
    note: str = ""


def has_bare_hex(tokens: list[str]) -> bool:
    return any(_BARE_HEX.fullmatch(token) and not _DECIMAL.fullmatch(token) for token in tokens)


def parse_numbers(tokens: list[str], assume_hex: bool) -> Numbers:
    plain = [token for token in tokens if not _PREFIXED_HEX.fullmatch(token)]
    could_be_hex = all(_BARE_HEX.fullmatch(token) for token in plain)
    two_wide = could_be_hex and len(plain) == len(tokens) > 1 and all(len(token) == 2 for token in plain)
    padded = two_wide and any(token[0] == "0" for token in plain)
    if plain and could_be_hex and (assume_hex or padded or has_bare_hex(plain)):
        # More than eight digits in a row are bytes printed without a separator.
        pieces = [re.findall("..?", t) if len(t) > 8 and _BARE_HEX.fullmatch(t) else [t] for t in tokens]
        guessed = not assume_hex and all(map(str.isdigit, plain))
        note = "its numbers have two digits and leading zeros, so they were read as hex" if guessed else ""
        return Numbers(np.array([int(piece, 16) for each in pieces for piece in each], np.float64), True, note=note)
    if stray := [token for token in plain if not _DECIMAL.fullmatch(token)]:
        raise ValueError(f"expected decimal or hex throughout, found {stray[0]!r} among decimal numbers")
    values = np.array([int(token, 16) if "x" in token.lower() else float(token) for token in tokens], np.float64)
    note = "its numbers were read as decimal: if they are hex, end its name in .hex" if two_wide else ""
    if not any("." in token or "e" in token.lower() for token in plain) or len(plain) < len(tokens):
        return Numbers(values, not plain, note=note)
    return Numbers(values, slack=_print_slack(plain))


def _print_slack(tokens: list[str]) -> Array:
    """How far each number may lie from what was printed. Printing may have dropped trailing zeros."""
    numbers = [Decimal(token) if Decimal(token).is_finite() else Decimal(0) for token in tokens]
    finest = min(int(number.as_tuple().exponent) for number in numbers)
    digits = max(len(number.as_tuple().digits) for number in numbers)
    last_places = [max(finest, number.adjusted() + 1 - digits) if number else finest for number in numbers]
    return 0.5 * 10.0 ** np.clip(last_places, -300, 300)
