"""The grammar of one row of a memory view: a log's prefix, an address, values, and those values as text."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Literal, TypeAlias

from qconv.io.serial_log import is_number

Order: TypeAlias = Literal["memory", "little"]
"""Of the bytes within a group of digits."""

_START = re.compile(
    r"(?:^|(?<=[\s>\]]))(?P<address>0x[0-9a-f]{1,16}|(?=[a-f]*[0-9])[0-9a-f]{1,16})"
    r"(?: <(?P<symbol>[^\s+]+?)(?:\+(?P<offset>[0-9]{1,9}))?>)?(?P<mark>:| =|(?<=\w{6}))(?=\s)"
    r"|\[ *(?P<index>[0-9]{1,9})\] ?[:=]"
    r"|(?:^|(?<=[:>\]] )) *(?=[0-9a-f]{2} [^|]*\|)",
    re.IGNORECASE,
)
# GDB may follow a number with its character.
_WORD = re.compile(r"([\s,]*)([^\s,|]+)(?: '(?:\\[0-7]{3}|\\?.)'(?=\t|$))?")
_GROUP = re.compile(r"(?:[0-9a-f]{2})+", re.IGNORECASE)
_AS_TEXT = bytes(byte if 32 <= byte < 127 else ord(".") for byte in range(256))
_LONGEST_ROW, _MOST_STARTS = 2048, 4


@dataclass
class Row:
    line: int
    prefix: str
    address: str
    """Empty if the row has none."""
    mark: str
    """What follows the address."""
    symbol: str
    offset: int
    """From the symbol."""
    tokens: list[str]
    spaces: list[str]
    """In front of each token."""
    text: str
    orders: frozenset[Order]
    """Those in which the values spell the text."""
    repeats: bool = False
    """Whether a `*` follows, which stands for copies of this row up to the next address."""

    @property
    def is_plainly_memory(self) -> bool:
        """Otherwise its address may as well be an index, a clock or a value."""
        return bool(self.text or self.symbol) or len(self.address) >= 6


def content_of(groups: list[str], order: Order) -> bytes:
    return b"".join(bytes.fromhex(group)[:: -1 if order == "little" else 1] for group in groups)


def parse_row(number: int, line: str, is_name: Callable[[str], object]) -> Row | None:
    """The leftmost reading wins, because the text at the end may look like anything."""
    if len(line) > _LONGEST_ROW:
        return None
    for start in islice(_START.finditer(line), _MOST_STARTS):
        address, mark = start["address"] or start["index"] or "", "]" if start["index"] else start["mark"] or ""
        if start["address"] and is_name(address):
            continue
        tokens, spaces, text, orders = _values_and_text(line[start.end() :].rstrip())
        if tokens and (address or text) and (mark or not tokens[0].startswith("0x")):
            place = start["symbol"] or "", int(start["offset"] or 0)
            return Row(number, line[: start.start()], address, mark, *place, tokens, spaces, text, orders)
    return None


def _values_and_text(rest: str) -> tuple[list[str], list[str], str, frozenset[Order]]:
    """Text can look like more values, so the values end where they spell what follows. No tokens mean no row."""
    words, ends = [], [0]
    while (word := _WORD.match(rest, ends[-1])) and is_number(word[2]):
        words.append(word)
        ends.append(word.end())
    spaces, tokens = [word[1] for word in words], [word[2] for word in words]
    groups = next((at for at, token in enumerate(tokens) if not _GROUP.fullmatch(token)), len(tokens))
    breaks = [count for count in range(1, groups + 1) if rest.startswith(("  ", " |"), ends[count])]
    texts = {count: rest[ends[count] :].strip() for count in breaks}
    sizes = {count: sum(map(len, tokens[:count])) // 2 for count in breaks}
    # Zephyr spaces out its text, and pads it to a whole row.
    breaks = [count for count in breaks if len(texts[count]) <= 2 * max(sizes[count], 16) or texts[count][0] == "|"]
    for count in breaks:
        shown, spelled = texts[count].replace(" ", ""), _spellings(tokens[:count])
        orders = frozenset(order for order, x in spelled.items() if shown in (x, f"|{x}", f"|{x}|", f">{x}<"))
        if orders or (count >= 4 and any(x.startswith(shown) for x in spelled.values())):  # the file may be cut
            return tokens[:count], spaces[:count], texts[count], orders
    if not rest[ends[-1] :].strip(","):
        return tokens, spaces, "", frozenset()
    for count in reversed(breaks):  # the text may show other characters than ASCII
        is_even = len({len(token) for token in tokens[: max(count - 1, 1)]}) == 1
        is_barred = count >= 8 and texts[count].startswith("|")
        if is_even and (is_barred or len(texts[count]) <= sizes[count] + sizes[count] // 8 + 2):
            return tokens[:count], spaces[:count], texts[count], frozenset()
    return [], [], "", frozenset()


def _spellings(groups: list[str]) -> dict[Order, str]:
    orders: tuple[Order, ...] = ("memory", "little")
    return {order: content_of(groups, order).translate(_AS_TEXT).decode().replace(" ", "") for order in orders}
