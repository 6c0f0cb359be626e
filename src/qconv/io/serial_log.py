"""Finds the runs of numbers in text that a device printed or a user pasted."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import TypeAlias

import numpy as np

from qconv.arithmetic.types import Array

FindTensor: TypeAlias = Callable[[str], str | None]

_DECIMAL = re.compile(r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]{1,3})?|nan|inf)", re.IGNORECASE)
_PREFIXED_HEX = re.compile(r"[-+]?0x[0-9a-f]{1,16}", re.IGNORECASE)
_BARE_HEX = re.compile(r"[0-9a-f]+", re.IGNORECASE)
_C_SUFFIX = re.compile(r"^([-+]?(?:0[xX][0-9a-fA-F]+|[0-9]+))[uUlL]+$|^([-+]?[0-9]*\.[0-9eE+-]*)[fF]$")
# A spreadsheet's "(41)" means -41, so it stays whole and counts as no number.
_TOKEN = re.compile(r"""\([0-9.]+\)(?=\s*(?:[,;]|$))|[^\s,;|{}\[\]()"']+""")
_PIECE = re.compile(r"""[:=>]|[^\s,;|{}\[\]()"':=>]+""")
LONGEST_SHAPE, _LONGEST_LABEL = 5, 1000
UNEVEN_ROWS = "its rows differ in length, so it may have lost characters"
_SHORTEST_ROW, _MOST_INTERRUPTIONS = 8, 16
# Colours, and the clocks that serial monitors put in front of each line.
_TERMINAL_NOISE = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]|[\0\x1a\ufeff\u200b]"
    r"|^\[?(?:[0-9-]{10}[ T])?[0-9]{2}:[0-9]{2}:[0-9]{2}[0-9.,]*\]?(?: -?>)?|^\[ *[0-9]+\.[0-9]{3,}\](?= +[^ ,])",
    re.MULTILINE,
)
# Block comments, and NumPy's repr.
_SOURCE_NOISE = re.compile(r"(?s:/\*.*?\*/)|\bdtype=\w+|\bnp\.\w+\(|\barray(?=\()")
_ELLIPSIS = re.compile(r"(?<=[0-9a-fA-F])[ ,]{0,9}(?:\.\.\.|\u2026)[\]});\s]*$")
_FILE_SUFFIX = re.compile(r"[._](?:bin|raw|dat)$")
# What may follow a name in a label that promises the tensor's own values, from the first on.
_FILLER = re.compile(
    r"first|values?|bytes?|elements?|data|tensor|dump|hex|at|of|size|len|u?int[0-9]+|0x\w+|[0-9]+(x[0-9]+)*"
)


@dataclass(frozen=True)
class Numbers:
    values: Array
    is_hex: bool = False
    slack: Array | None = None
    """For printed fractions, half a unit of the last digit."""
    note: str = ""
    """How they were read."""
    rivals: tuple["Numbers", ...] = ()
    """Other readings that the form of the text allows."""
    words: "Numbers | None" = None
    """For bytes that were printed in groups, each group as one number."""
    held: Array | None = None
    """False in the gaps between addresses."""
    row: int = 0
    """For a view of memory, which may run past the tensor's end, how many make a row."""
    start: int = 0
    """The first one's address or offset."""
    is_cut: bool = False
    """Whether the text says that more would follow."""
    unsure: int = 0
    """How many at the end may have lost digits, if the text was cut."""
    doubt: str = ""
    """Why they cannot be taken for the first values of a longer tensor."""


@dataclass
class Run:
    """Numbers that belong together, and the words in front of them."""

    label: str
    tensor: str | None
    tokens: list[str] = field(default_factory=list)
    bare: list[str] = field(default_factory=list)
    """The tokens from lines that hold nothing else."""
    rows: list[int] = field(default_factory=list)
    """How many tokens each line gave."""
    line: int = 0
    """Where it starts."""
    numbers: Numbers | None = None
    """Set for a view of memory, which has been read already."""
    is_sure: bool = True
    """Whether the label promises the tensor's values from the first on, and does not just mention it."""
    is_cut: bool = False
    is_open: bool = False
    """Whether the text stops at its last digit."""

    @property
    def is_about_size(self) -> bool:
        """Whether it reads like "output size: 10", which names a tensor without holding it."""
        if self.numbers or (self.is_sure and any(len(token) > 10 and token.isalnum() for token in self.tokens[:1])):
            return False
        return len(self.tokens) <= 1 or (
            len(self.tokens) <= LONGEST_SHAPE and bool(re.search("size|shape|dim", self.label.lower()))
        )

    @property
    def is_hex_log(self) -> bool:
        """Whether its rows are bytes behind a tick count, as ESP-IDF prints a buffer."""
        start = self.tokens[:64]
        return bool(re.search(r"\([0-9]+\)", self.label)) and {*map(len, start)} == {2} and has_bare_hex(start)

    def parsed(self, assume_hex: bool) -> Numbers:
        if self.numbers:
            return self.numbers
        numbers, doubt = parse_numbers(self.tokens, assume_hex), ""
        if len(self.tokens) == 1 and not self.label and re.fullmatch("(?:[0-9a-fA-F]{2}){2,10}", self.tokens[0]):
            content = np.frombuffer(bytes.fromhex(self.tokens[0]), np.uint8)
            numbers = replace(numbers, rivals=(Numbers(content, True, note="its digits were read as hex bytes"),))
        if not self.is_sure:
            doubt = "if those are its first values, put nothing but its name in front of them"
        elif len(set(self.rows[:-1])) > 1 or max(self.rows, default=0) > max(self.rows[:1], default=0):
            doubt = UNEVEN_ROWS
        elif len(self.rows) > 1 < self.rows[0] and not (
            self.bare or numbers.is_hex or re.search(r"(^|[\s(\[])[0-9]", self.label)
        ):
            doubt = "its rows have the same label and no address, so they may be from several runs"
        is_cut = self.is_cut or "first" in re.findall("[a-z]+", self.label.lower())[1:]
        ending = {"is_cut": is_cut, "unsure": int(self.is_open), "doubt": doubt}
        return replace(numbers, rivals=tuple(replace(each, **ending) for each in numbers.rivals), **ending)  # type: ignore[arg-type]


def find_runs(
    text: str,
    find_tensor: FindTensor,
    size_of: Callable[[str], int],
    is_complete: Callable[[Run], bool],
) -> list[Run]:
    """In text made of `plain_lines`. A label that names a tensor gives a run even if no numbers follow it."""
    runs, open_ended = [Run("", None, line=1)], True

    def missing(label: str) -> int:
        """How many values the tensor that `label` names has, or else how many the present run still lacks."""
        if tensor := named_in(label, find_tensor):
            return size_of(tensor)
        return size_of(runs[-1].tensor) - len(runs[-1].tokens) if runs[-1].tensor and not label.strip(" [{(") else 0

    def resumed(label: str, tensor: str | None, tokens: list[str]) -> Run | None:
        """The run of even rows that other lines of the log have interrupted, if this row is like its own."""
        for run in reversed(runs[-_MOST_INTERRUPTIONS:]):
            if run.rows and run.rows[0] >= _SHORTEST_ROW:
                is_alike = label_pattern(label) == label_pattern(run.label) if label else bool(run.bare)
                fits = len(tokens) <= run.rows[0] == run.rows[-1] and tensor in (None, run.tensor) and not run.is_cut
                is_known = run.tensor or run.is_hex_log
                return run if is_alike and fits and is_known and not is_complete(run) else None
            if run.tensor or run.label == "*" or len(run.tokens) > 2 or (run.label.endswith(":") and not run.tokens):
                break
        return None

    for number, line, is_cut in _lines(text, missing):
        label, tokens = _split_line(line, find_tensor)
        tensor, last = named_in(label, find_tensor) if label else None, runs[-1]
        if tokens and (run := resumed(label, tensor, tokens)):
            runs.append(runs.pop(next(at for at in range(-1, -len(runs) - 1, -1) if runs[at] is run)))
            open_ended = True
        elif label:
            # Addresses, indices and tick counts change from one row of a tensor to the next.
            pattern, before = label_pattern(label), label_pattern(last.label)
            alike = tokens and last.tokens and pattern == before and tensor == named_in(last.label, find_tensor)
            # Under a heading, rows may start with an address, or with the prefix that the logger gave the heading.
            is_headed = tokens and not tensor and last.tensor and last.is_sure and len(last.tokens) <= 1
            is_headed = is_headed and not is_complete(last) and (len(tokens) > 1 or size_of(last.tensor or "") == 1)
            if is_headed and re.search("[0-9].*[:=]$", label) and before.startswith(pattern.strip(":=[]")):
                runs[-1] = Run(label, last.tensor, line=last.line)
            elif not alike or is_complete(last):
                is_sure = _introduces(label, tensor, find_tensor) if tensor else not _ends_in_numbers(label)
                runs.append(Run(label, tensor, line=number, is_sure=is_sure))
            # In "size: 10" the number belongs to the label, not to the values below it.
            open_ended = len(tokens) != 1 or line.rstrip().endswith(",")
        elif tokens and not open_ended:
            runs.append(Run("", last.tensor, line=last.line, is_sure=last.is_sure))
            last.tensor, open_ended = None, True
        if tokens:
            runs[-1].tokens += tokens
            runs[-1].bare += [] if label else tokens
            runs[-1].rows.append(len(tokens))
            runs[-1].is_cut = is_cut
    runs[-1].is_open = bool(runs[-1].tokens) and text.endswith(runs[-1].tokens[-1])
    for run in runs:
        if len(run.rows) > 2 and len(run.tokens) == 2 * len(run.rows):
            _drop_index_column(run)
    return [run for run in runs if run.tokens or run.tensor]


def plain_lines(text: str) -> list[str]:
    """Without what a terminal or a serial monitor adds."""
    text = re.sub(r"\r+\n?", "\n", text).replace("\u2212", "-").replace("\xa0", " ")
    return _TERMINAL_NOISE.sub("", _TERMINAL_NOISE.sub("", text)).split("\n")  # a colour may hide a clock


def _lines(text: str, missing: Callable[[str], int]) -> Iterator[tuple[int, str, bool]]:
    """Each with its number, and whether "..." ended it. What follows a tensor's values counts as another line."""
    text = _SOURCE_NOISE.sub(lambda noise: "\n" * noise[0].count("\n"), text)
    for number, whole in enumerate(text.split("\n"), 1):
        for line in re.sub(r'\] *, *"(?=[^"]*" *:)', ']\n"', whole).split("\n"):
            dots = _ELLIPSIS.search(line, max(len(line) - 40, 0))
            if is_cut := bool(dots and _ends_in_numbers(line[: dots.start()] + " ")):
                line = line[: dots.start()]  # type: ignore[union-attr]
            start = 0
            while end := _end_of_values(line, start, missing):
                yield number, line[start:end], line[end:].lstrip(" ,").startswith(("...", "\u2026"))
                start = end
            # What is left over must not pass for more values.
            yield number, f"...{line[start:].lstrip(' ,;)]}')}" if start else line, is_cut


def _ends_in_numbers(label: str) -> bool:
    """Or does so but for one word, as when a garbled value has split a row."""
    words = _TOKEN.findall(re.split("[:=>]", label[-_LONGEST_LABEL:])[-1])
    return label.startswith("...") or label.endswith("times>") or sum(map(is_number, words[-3:])) >= 2


def _end_of_values(line: str, start: int, missing: Callable[[str], int]) -> int | None:
    """Where a tensor's values stop, if words follow them."""
    if line.lstrip().startswith(("# ", "//")):
        return None
    first = last = count = 0
    for found in _PIECE.finditer(line, start):
        if is_number(found[0]):
            first, last, count = first if count else found.start(), found.end(), count + 1
            continue
        if count and (wanted := missing(label := line[start:first][-_LONGEST_LABEL:])) > 0:
            # A short run may be a shape or an index, unless it stands where values do and has their number.
            is_placed = label.rstrip(" [{(").endswith((":", "=", ">")) or not label.strip(" [{(")
            fits = count + (found[0][0] in "-0123456789") >= wanted > 1
            if found[0] not in ":=>" and (count > LONGEST_SHAPE or (is_placed and fits)):
                opened = line.rfind("(", first, last)  # as in "(12 ms)"
                return opened if opened > line.rfind(")", first, last) else last
        count = 0
    return None


def is_number(token: str) -> bool:
    token = _C_SUFFIX.sub(r"\1\2", token)
    return bool(_DECIMAL.fullmatch(token) or _PREFIXED_HEX.fullmatch(token) or _BARE_HEX.fullmatch(token))


def _drop_index_column(run: Run) -> None:
    numbered = [list(map(str, range(first, first + len(run.rows)))) for first in (0, 1)]
    for column in (0, 1):
        if [token.removesuffix(".0") for token in run.tokens[column::2]] in numbered:
            run.tokens = run.bare = run.tokens[1 - column :: 2]
            return


def _split_line(line: str, find_tensor: FindTensor) -> tuple[str, list[str]]:
    """A line's words, and the numbers that end it."""
    line = line.strip()
    if line.startswith(("#", "//")) and not re.match(r"#[0-9]", line):
        comment = line.lstrip("#/ ")
        return comment if named_in(comment, find_tensor) else "", []
    if re.search(r"[#a-z]", line, re.IGNORECASE) and not re.search(r"[:=].*\s", line) and find_tensor(line):
        return line, []
    start = max(line.rfind(":"), line.rfind("="), line.rfind(">")) + 1
    tokens: list[str] = []
    for found in _TOKEN.finditer(re.sub(r"\s(//|# ).*", "", line), start):
        # A name such as "add" is also a hex number.
        if is_number(found[0]) and (tokens or not (len(found[0]) > 2 and found[0].isalpha() and find_tensor(found[0]))):
            tokens.append(_C_SUFFIX.sub(r"\1\2", found[0]))
        else:
            start, tokens = found.end(), []
    return line[:start].strip(), tokens


def _words(label: str) -> list[str]:
    return list(filter(None, re.split(r"""[\s\[\]()=,"'{@]+|:(?![0-9])""", label)))


def _named_by(word: str, find_tensor: FindTensor) -> str | None:
    # A bare number in a label is an address or a size, although ONNX files often name tensors that way.
    return None if word.isdigit() else find_tensor(word) or find_tensor(_FILE_SUFFIX.sub("", word))


def named_in(label: str, find_tensor: FindTensor) -> str | None:
    whole = label.strip(":=> \"'{")
    by_word = (_named_by(word, find_tensor) for word in reversed(_words(label)))
    return (whole and find_tensor(whole)) or next(filter(None, by_word), None)


def _introduces(label: str, tensor: str, find_tensor: FindTensor) -> bool:
    """Whether nothing but its size or type follows the tensor's name, unlike in "conv1 max:" or "input is ready"."""
    if find_tensor(label.strip(":=> \"'{")) == tensor:
        return True
    words = _words(label)
    last = max(at for at, word in enumerate(words) if _named_by(word, find_tensor) == tensor)
    after = re.findall("[a-z0-9]+", " ".join(words[last + 1 :]).lower())
    is_part = bool(re.search(r"\blast\b|\.\.\.", label.lower()))
    return all(map(_FILLER.fullmatch, after)) and not is_part


def heading(line: str, find_tensor: FindTensor) -> tuple[str | None, bool] | None:
    """The tensor that a line names, and whether it introduces that. None for a line that has values of its own."""
    if len(line) > _LONGEST_LABEL:
        return None
    label, tokens = _split_line(line, find_tensor)
    if len(tokens) > 2 or (len(tokens) == 2 and label.endswith((":", "=")) and "x" not in tokens[0]):
        return None
    tensor = named_in(label, find_tensor)
    return tensor, bool(tensor and _introduces(label, tensor, find_tensor))


def label_pattern(label: str) -> str:
    return re.sub(r"\b(0x)?[0-9a-f]+\b|[0-9]+|\s+", "", label, flags=re.IGNORECASE)


def has_bare_hex(tokens: list[str]) -> bool:
    return any(_BARE_HEX.fullmatch(token) and not _DECIMAL.fullmatch(token) for token in tokens)


def parse_numbers(tokens: list[str], assume_hex: bool) -> Numbers:
    plain = [token for token in tokens if not _PREFIXED_HEX.fullmatch(token)]
    could_be_hex = all(_BARE_HEX.fullmatch(token) for token in plain)
    two_wide = could_be_hex and len(plain) == len(tokens) > 1 and all(len(token) == 2 for token in plain)
    padded = two_wide and any(token[0] == "0" for token in plain)
    unspaced = any(len(token) > (12 if token[0] == "0" else 20) for token in plain)
    if plain and could_be_hex and (assume_hex or padded or unspaced or has_bare_hex(plain)):
        # More than eight digits in a row are bytes printed without a separator. Their last line may be shorter.
        longest = 0 if unspaced else 8
        pieces = [re.findall("..?", t) if len(t) > longest and _BARE_HEX.fullmatch(t) else [t] for t in tokens]
        guessed = padded and not assume_hex and all(map(str.isdigit, plain))
        note = "its numbers have two digits and leading zeros, so they were read as hex" if guessed else ""
        return Numbers(np.array([int(piece, 16) for each in pieces for piece in each], np.float64), True, note=note)
    if stray := [token for token in plain if not _DECIMAL.fullmatch(token)]:
        raise ValueError(f"expected decimal or hex throughout, found {stray[0]!r} among decimal numbers")
    values = np.array([int(token, 16) if "x" in token.lower() else float(token) for token in tokens], np.float64)
    note = "its numbers were read as decimal: if they are hex, end its name in .hex" if two_wide else ""
    if not any("." in token or "e" in token.lower() for token in plain) or len(plain) < len(tokens):
        as_hex = [replace(parse_numbers(tokens, True), note="its numbers were read as hex")] if two_wide else []
        return Numbers(values, not plain, note=note, rivals=tuple(as_hex))
    return Numbers(values, slack=_print_slack(plain))


def _print_slack(tokens: list[str]) -> Array:
    """How far each number may lie from what was printed. Printing may have dropped trailing zeros."""
    numbers = [Decimal(token) if Decimal(token).is_finite() else Decimal(0) for token in tokens]
    finest = min(int(number.as_tuple().exponent) for number in numbers)
    digits = max(len(number.as_tuple().digits) for number in numbers)
    last_places = [max(finest, number.adjusted() + 1 - digits) if number else finest for number in numbers]
    return 0.5 * 10.0 ** np.clip(last_places, -300, 300)
