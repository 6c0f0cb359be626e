"""Finds the views of memory in a log: rows that belong together, and the tensor that they show."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from qconv.io.memory_rows import Row, parse_row
from qconv.io.memory_values import view_numbers
from qconv.io.printed_arrays import printed_array
from qconv.io.serial_log import FindTensor, Numbers, Run, heading, label_pattern, named_in, plain_lines

_LINES_TO_A_HEADING = 3


@dataclass
class _Block:
    tensor: str | None
    is_sure: bool
    """Whether the name was given as a label, and not just mentioned nearby."""
    rows: list[Row] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    """All that it accounts for."""
    end: str = ""
    """The address on a last line that holds nothing else."""


def _lost_digits(before: Row, row: Row) -> bool:
    """Of its address."""
    return len(row.address) < len(before.address) and row.is_plainly_memory and row.symbol == before.symbol


class ViewFinder:
    """`is_whole` says whether so many bytes are a whole tensor. No view needs more than `most` bytes or values."""

    def __init__(
        self, find_tensor: FindTensor, is_whole: Callable[[str | None, int], bool], most: int, assume_hex: bool
    ) -> None:
        self._find, self._is_whole, self._most, self._assume_hex = find_tensor, is_whole, most, assume_hex
        self._lines: list[str] = []
        self._floor = 0  # no heading lies above an earlier view
        self.may_be_wrong = False
        """Whether a view was found that has neither a column of text nor symbols to prove it one."""

    def split(self, text: str, reserve: Callable[[int], None]) -> tuple[list[Run], str]:
        """The views, and the text without them. A short line can stand for many values, so `reserve` counts them."""
        self._lines, views, total = plain_lines(text), [], 0
        rest = list(self._lines)

        def add(block: _Block, first: int, tokens: list[str], numbers: Numbers) -> None:
            nonlocal total
            reserve(total := total + numbers.values.size)
            views.append(Run("", block.tensor, tokens, line=first + 1, numbers=numbers, is_sure=block.is_sure))
            for line in block.lines:
                rest[line] = "*"

        for block in self._blocks():
            is_open = block.rows[-1].line == len(rest) - 1
            start = block.rows[0].offset if block.tensor and self._find(block.rows[0].symbol) == block.tensor else None
            if numbers := view_numbers(block.rows, block.end, start, is_open, self._assume_hex, self._most):
                self.may_be_wrong |= not any(row.orders or row.symbol for row in block.rows)
                add(block, block.rows[0].line, [token for row in block.rows for token in row.tokens], numbers)
        self._floor = 0
        for first in range(len(rest)):
            if rest[first] != "*" and (printed := printed_array(self._lines, first, self._most)):
                block = self._headed(first)
                block.lines += range(first, printed.end)
                add(block, first, printed.tokens, printed.numbers)
            self._floor = first + 1 if rest[first] == "*" else self._floor
        return views, "\n".join(rest)

    def _blocks(self) -> list[_Block]:
        blocks: list[_Block] = []
        by_form: dict[object, _Block] = {}  # other lines of the log may come between the rows
        latest: _Block | None = None
        for number, line in enumerate(self._lines):
            if row := parse_row(number, line, self._find):
                is_plain = row.is_plainly_memory
                form = row.mark, bool(row.address), row.address[:2] == "0x", is_plain or label_pattern(row.prefix)
                earlier = by_form.get(form)
                is_next = earlier and earlier.rows[-1].line == number - 1
                block = self._named_by(row, _Block(None, False) if is_next else self._headed(number))
                if earlier and earlier.lines[-1] == number - 1 and _lost_digits(earlier.rows[-1], row):
                    earlier.lines.append(number)
                    continue
                if earlier and self._continues(earlier, block, row):
                    earlier.lines += block.lines
                else:
                    blocks.append(block)
                    by_form[form] = block
                latest = by_form[form]
                latest.rows.append(row)
                self._floor = number + 1 if is_plain else self._floor
            elif not (latest and latest.rows[-1].address and latest.lines[-1] == number - 1 and not latest.end):
                continue
            elif line.strip() == "*":
                latest.rows[-1].repeats = True
            elif re.fullmatch(f"[0-9a-f]{{{len(latest.rows[-1].address)}}}", line.strip()) and not latest.rows[-1].mark:
                latest.end = line.strip()
            elif line.strip():
                continue
            latest.lines.append(number)
        return blocks

    def _named_by(self, row: Row, block: _Block) -> _Block:
        """The row's own name for it wins over the heading's."""
        if own := (row.symbol and self._find(row.symbol)) or (row.prefix and named_in(row.prefix, self._find)):
            return _Block(own, True, lines=block.lines if block.tensor == own else [])
        return block

    def _headed(self, first: int) -> _Block:
        """An empty block, under the name that the lines above it give."""
        above = (
            at for at in range(first - 1, max(self._floor, first - 4 * _LINES_TO_A_HEADING) - 1, -1) if self._lines[at]
        )
        for _, at in zip(range(_LINES_TO_A_HEADING), above, strict=False):
            if (found := heading(self._lines[at], self._find)) is None:
                break
            if found[0]:
                return _Block(*found, lines=[at] * found[1])
        return _Block(None, False)

    def _continues(self, earlier: _Block, block: _Block, row: Row) -> bool:
        first, last = earlier.rows[0], earlier.rows[-1]
        is_renamed = block.tensor not in (None, earlier.tensor)
        if earlier.end or (is_renamed and (block.is_sure or not row.address)):
            return False
        if not row.address:
            size = len(earlier.rows) * len(first.tokens)
            is_full = len(last.tokens) == len(first.tokens)
            return last.line == row.line - 1 or (is_full and not self._is_whole(earlier.tensor, size))
        step = int(row.address, 16) - int(last.address, 16)
        if is_renamed and step > sum(len(token.removeprefix("0x")) for token in last.tokens) // 2:
            return False
        return step > 0 and (step <= self._most or last.repeats or not row.mark)
