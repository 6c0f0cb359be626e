"""Works out what the rows of a memory view hold: how the values are written, and where each belongs."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from qconv.arithmetic.types import Array
from qconv.io.memory_rows import Order, Row, content_of
from qconv.io.serial_log import UNEVEN_ROWS, Numbers, parse_numbers

_Item = TypeVar("_Item")
_SIZES = (1, 2, 4, 8)
_OCTAL_DIGITS = {1: 3, 2: 6, 4: 11}  # by bytes
_USUAL_ROW = 16
_RADIXES = {8: "octal", 10: "decimal", 16: "hex"}
_ORDERS = {"memory": "in memory order", "little": "little-endian"}


class _Notation(NamedTuple):
    radix: int
    size: int
    """Bytes to a token, or 0 if its digits do not tell."""


def view_numbers(
    rows: list[Row], end: str, start: int | None, is_open: bool, assume_hex: bool, most: int
) -> Numbers | None:
    """None if these rows are no view after all. `is_open` says that the text stops within the last one."""
    if not rows[0].is_plainly_memory and (len(rows) < 3 or rows[0].address.strip("0x")):
        return None
    notation, readings = _notation(rows, assume_hex), []
    for base, step in _address_steps(rows, end, notation):
        places = [int(row.address, base) if row.address else at * step for at, row in enumerate(rows)]
        if not _is_view(rows, places, step, end, notation):
            continue
        offsets = [place - places[0] for place in places + [int(end or "0", base)] * bool(end)]
        for order in _orders(rows, notation):
            with suppress(ValueError):
                numbers = _numbers(rows, offsets, step, notation, order, most)
                first = (places[0] if start is None else start) * numbers.row // step
                readings.append(replace(numbers, start=first, unsure=numbers.unsure * is_open))
    if len(rows) == 1 and not end and notation.radix == 10 and readings:  # no second address gives the values' size
        readings = [readings[0].words or readings[0], *(replace(each, words=None) for each in readings)]
    return replace(readings[0], rivals=tuple(readings[1:])) if readings else None


def _most_common(items: Iterable[int]) -> int:
    return max(((count, item) for item, count in Counter(items).items()), default=(0, 0))[1]


def _usual(rows: list[Row]) -> Row:
    count = _most_common(len(row.tokens) for row in rows)
    return next(row for row in rows if len(row.tokens) == count)


def _digits(row: Row) -> list[str]:
    return [token.removeprefix("0x") for token in row.tokens]


def _notation(rows: list[Row], assume_hex: bool) -> _Notation:
    digits = [each for row in rows for each in _digits(row)]
    width, joined, first = _most_common(map(len, digits)), " ".join(digits).lower(), rows[0]
    if with_text := [row for row in rows if row.orders] or [row for row in rows[:1] if row.text]:
        return _Notation(16, len(with_text[0].tokens[0]) // 2)
    if re.search(r"[^0-9a-f ]", joined):
        return _Notation(10, 0)
    is_padded, is_even = bool(re.search(r"\b0[0-9a-f]", joined)), all(len(each) == width for each in digits[:-1])
    is_octal = is_even and width in _OCTAL_DIGITS.values() and not first.mark and not re.search("[89a-f]", joined)
    if is_octal and (is_padded or width > 3 or max(digits) > "255"):
        return _Notation(8, (3 * width) // 8)
    # Tools align decimal numbers in wider columns.
    is_tight = first.spaces[:2][-1] == " "
    is_plain_hex = first.is_plainly_memory and width % 2 == 0 and (is_padded or (is_even and is_tight))
    if not (assume_hex or is_plain_hex or first.tokens[0].startswith("0x") or re.search("[a-f]", joined)):
        return _Notation(10, 0)
    is_sized = (width / 2 in _SIZES or width > 16) and (is_even or (is_padded and max(map(len, digits)) == width))
    return _Notation(16, width // 2 if is_sized else 0)


def _extent(row: Row, notation: _Notation) -> int:
    """In bytes, or in values if their size is unknown."""
    if notation.radix == 16 and notation.size:
        return sum(map(len, _digits(row))) // 2
    return len(row.tokens) * max(notation.size, 1)


def _address_steps(rows: list[Row], end: str, notation: _Notation) -> list[tuple[int, int]]:
    """The bases in which the addresses make most sense, likeliest first, each with the step from row to row."""
    usual, addresses = _usual(rows), [row.address for row in rows] + [end] * bool(end)
    extent, count = _extent(usual, notation), len(usual.tokens)
    if not usual.address or len(addresses) == 1:
        return [(16, extent * size) for size in (_SIZES if notation.radix == 10 else (1,))]
    is_od = not usual.mark and len(usual.address) == 7 and notation != (16, 2)
    bases = (10,) if usual.mark == "]" else (8, 16, 10) if is_od else (16, 10) if usual.mark else (16, 8, 10)
    # A program of one's own may count values instead of bytes.
    steps = [extent, *[count] * bool(usual.mark)] if notation.size else [count * size for size in _SIZES]
    scores, extents = {}, [-extent if row.repeats else _extent(row, notation) for row in rows]
    for base in bases:
        try:
            places = [int(address, base) for address in addresses]
        except ValueError:
            continue
        jumps = [after - before for before, after in pairwise(places)]
        for step in steps:
            lengths = [each * step // extent for each in extents]
            exact = sum(jump == length for jump, length in zip(jumps, lengths, strict=False))
            whole = sum(jump % step == 0 for jump in jumps)
            ends = bool(end) and 0 <= lengths[-1] - jumps[-1] < max(notation.size, 1)
            scores[base, step] = exact + whole + 2 * ends, step == _USUAL_ROW and not usual.mark and len(rows) > 1
    best = [key for key, score in scores.items() if score == max(scores.values())]
    by_places = {tuple(int(x, base) for x in addresses): (base, step) for base, step in reversed(best)}
    return sorted(by_places.values(), key=best.index)


def _is_view(rows: list[Row], places: list[int], step: int, end: str, notation: _Notation) -> bool:
    first = rows[0]
    if any(row.orders or row.symbol for row in rows) or not first.address:
        return any(row.orders or row.symbol for row in rows) or len(first.tokens) >= 8
    jumps = [after - before for before, after in pairwise(places)]
    is_regular = all(jump % step == 0 for jump in jumps)
    if not first.is_plainly_memory:  # only a gap makes an index worth reading
        return is_regular and step in jumps and max(jumps) > step
    if first.address.startswith("0x"):
        return bool(first.mark or notation.size)
    if first.mark:
        return jumps.count(step) * 2 > len(jumps) or (is_regular and len(first.address) >= 8 and notation.size > 0)
    # With nothing after it, an address must not pass for one more value.
    stands_out = first.address[0] == "0" and all(len(token) != len(first.address) for token in first.tokens)
    return stands_out and (step in jumps or (is_regular and places[0] == 0 and bool(end or notation.size)))


def _orders(rows: list[Row], notation: _Notation) -> list[Order]:
    """Those that the form allows, likeliest first."""
    first = rows[0]
    if notation.size < 2 or notation.radix != 16:
        return ["little"]
    votes = Counter(order for row in rows if len(row.orders) == 1 for order in row.orders)
    for row in rows:
        if row.orders and (len(row.tokens[-1]) < len(row.tokens[0]) or len(row.tokens) == 1 < len(row.spaces[0])):
            votes["little" if len(row.spaces[-1]) > 1 else "memory"] += 1  # a short number is aligned to the right
    if votes:
        return [votes.most_common(1)[0][0]]
    if notation.size not in _SIZES:
        return ["memory"]
    if first.mark != ":" or first.address.startswith("0x") or first.tokens[0].startswith("0x"):
        return ["little"]
    return ["memory", "little"] if any(row.text for row in rows) else ["little", "memory"]


def _numbers(rows: list[Row], offsets: list[int], step: int, notation: _Notation, order: Order, most: int) -> Numbers:
    """As bytes if the rows can be memory, and otherwise as one value for each token."""
    usual, (radix, size) = _usual(rows), notation
    extent, count = _extent(usual, notation), len(usual.tokens)
    kept = [_intact(row, offsets[at : at + 2], step, extent, notation, order) for at, row in enumerate(rows)]
    tokens, held = _spread(rows, kept, [-(-offset * count // step) for offset in offsets], most)
    if not held.any():
        raise ValueError("no row is intact")
    spelled = [token or tokens[int(held.argmax())] or "" for token in tokens]
    if radix != 10:
        spelled = [f"0x{int(token, radix) % 2**64:x}" for token in spelled]
    how = f"read as rows of {'address and ' * bool(usual.address)}{_RADIXES[radix]}"
    values = parse_numbers(spelled, False)
    values = replace(values, note=f"{how} values", rivals=(), held=held, row=count, unsure=int(not size))
    if radix == 10 and usual.is_plainly_memory and all(map(_is_whole, spelled)):
        size = step // count
        if not -(256**size) // 2 <= values.values.min() <= values.values.max() < 256**size:
            return values
    elif step != extent or not size:
        return values
    content, held = _spread(rows, [content_of(_groups(x, _Notation(radix, size)), order) for x in kept], offsets, most)
    is_uneven = not usual.address and any(len(row.tokens) != count for row in rows[:-1])
    return Numbers(
        np.array([byte or 0 for byte in content], np.uint8),
        is_hex=True,
        note=f"{how} bytes" if size == 1 else f"{how} words of {size} bytes, {_ORDERS[order]}",
        words=values if order == "little" and (size > 1 or radix == 10) else None,
        held=held,
        row=step,
        unsure=size * (radix == 10),
        doubt=UNEVEN_ROWS * is_uneven,
    )


def _is_whole(token: str) -> bool:
    return token.lstrip("+-").isdigit()


def _groups(tokens: list[str], notation: _Notation) -> list[str]:
    """As hex digits."""
    if notation.radix == 16:
        return [token.removeprefix("0x") for token in tokens]
    return [f"{int(token, notation.radix) % 256**notation.size:0{2 * notation.size}x}" for token in tokens]


def _intact(row: Row, span: list[int], step: int, extent: int, notation: _Notation, order: Order) -> list[str]:
    """The row's tokens, or none if it lost characters: what is left of it would land in the wrong places."""
    tokens, own = row.tokens, _extent(row, notation) * step // extent
    if row.orders:
        return tokens
    if row.address and len(span) > 1 and own < min(step, span[1] - span[0]):
        return []
    if not notation.size:
        return tokens
    *others, last = map(len, _digits(row))
    width = 2 * notation.size if notation.radix == 16 else _OCTAL_DIGITS[notation.size]
    if any(each != width for each in others) or last > width or (own < step and _has_more_text(row)):
        return []
    return tokens if last == width or (order == "memory" and last % 2 == 0) else tokens[:-1]


def _has_more_text(row: Row) -> bool:
    return len(re.sub(r"^[|>]|[|<]$", "", row.text).rstrip()) > sum(map(len, row.tokens)) // 2


def _spread(
    rows: list[Row], contents: Sequence[Sequence[_Item]], offsets: list[int], most: int
) -> tuple[list[_Item | None], Array]:
    """Each row's content at its offset, with None in the gaps, and a mask of the rest."""
    items: list[_Item | None] = []
    for at, (row, content) in enumerate(zip(rows, contents, strict=True)):
        if offsets[at] > most:
            break
        if row.address:
            items[offsets[at] :] = [None] * (offsets[at] - len(items))
        room = min(offsets[at + 1], most) - offsets[at] if at + 1 < len(offsets) else len(content)
        items += list(content) * (-(-room // len(content)) if row.repeats and content else 1)
    if len(offsets) > len(rows):
        del items[offsets[-1] :]
    return items, np.array([item is not None for item in items], bool)
