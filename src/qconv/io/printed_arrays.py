"""Reads an array as GDB's `print` shows it: in braces or as a string, with repeats folded and perhaps cut off."""

import re
from dataclasses import replace
from typing import NamedTuple

from qconv.io.serial_log import Numbers, is_number, parse_numbers

_START = re.compile(r"""\s*(?:\(gdb\) )*\$[0-9]+ = (?=[{"'])""")
_CHARACTER = r"\\[0-7]{3}|\\?."
_PART = re.compile(
    rf"""[\s,]*(?:(?P<sign>[{{}}]|\.\.\.)|<repeats (?P<times>[0-9]{{1,9}}) times>|'(?P<one>{_CHARACTER})'"""
    rf"""|"(?P<string>(?:\\.|[^"\\])*)"|(?P<number>(?:[-+\w]|\.(?!\.))+)(?: '(?:{_CHARACTER})')?)"""
)
_ESCAPES = dict(zip("abtnvfre", "\a\b\t\n\v\f\r\x1b", strict=True))


class Printed(NamedTuple):
    tokens: list[str]
    numbers: Numbers
    end: int
    """The line after it."""


def printed_array(lines: list[str], first: int, most: int) -> Printed | None:
    """The array that starts on this line, if one does, up to `most` values."""
    if not (start := _START.match(lines[first])):
        return None
    tokens: list[str] = []
    opened: list[int] = []
    at, item, is_cut, is_text = start.end(), 0, False, False
    for number in range(first, len(lines)):
        while not is_cut and (part := _PART.match(lines[number], at)):
            at, characters = part.end(), part["one"] or part["string"]
            if part["sign"] == "{":
                opened.append(len(tokens))
            elif part["sign"] == "}" and opened:
                item = opened.pop()
            elif part["times"]:
                tokens += tokens[item:] * min(int(part["times"]) - 1, most // max(len(tokens) - item, 1))
            elif characters is not None and not opened:  # inner strings lack their last zero, which would be a gap
                item, is_text = len(tokens), True
                tokens += (f"0x{byte:02x}" for byte in _bytes_of(characters))
            elif part["number"] and is_number(part["number"]):
                item = len(tokens)
                tokens.append(part["number"])
            elif part["sign"] != "...":
                return None
            is_cut = part["sign"] == "..." or len(tokens) > most
        rest, at = lines[number][at:].strip(), 0
        if is_cut or not (opened or rest == ","):
            break
        if rest.strip(","):
            return None
    try:
        numbers = replace(parse_numbers(tokens, False), rivals=())
    except ValueError:
        return None
    if not tokens or (opened and not is_cut) or (numbers.is_hex and "x" not in tokens[0]):
        return None
    note = f"read as {'a string of bytes' if is_text else 'an array'} that GDB printed"
    note += ", which it cut off (`set print elements 0` shows all)" * is_cut
    return Printed(tokens, replace(numbers, note=note, is_cut=is_cut or is_text), number + 1)


def _bytes_of(characters: str) -> bytes:
    return b"".join(
        bytes([int(each[1:], 8) % 256])
        if len(each) == 4
        else (_ESCAPES.get(each[1], each[1]) if len(each) == 2 else each).encode(errors="replace")
        for each in re.findall(_CHARACTER, characters)
    )
