"""Writes a profile's entries as a commented file."""

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import Field, asdict, fields
from typing import Any

import tomlkit

from qconv.arithmetic.profile import Profile
from qconv.arithmetic.rescale import OF_Q31, Rescale
from qconv.profiles import glossary, read_file
from qconv.profiles.building import resolved
from qconv.profiles.keys import FORMAT, KEYS, Table, choices_of, is_support

_WIDTH = 118
_RESCALES = """A rescale multiplies an integer by a real number, and rounds. A rule below names one from this table, or
spells one out, as in { like = "single", multiplier_bits = 15 }. A change here reaches every rule that names it."""
_OVERRIDES = """Rules for the nodes that meet all conditions under `when`, such as operator = "ADD", type = "uint8" or
layer = "NAME". Later ones win. A `warning` says what the real kernel gets wrong there."""


def complete_file(profile: Profile, content: Table) -> str:
    """Every rule of `profile`, whose own file has this content, in a file that extends no other."""
    entries = resolved(content, read_file)
    rules = {name: entries.get(name, key.value_in(profile)) for name, key in KEYS.items()}
    rules |= {key: entries[key] for key in sorted(entries) if is_support(key) or key == "tflite.declines_to"}
    named = {key: _in_full(Rescale(**value)) for key, value in entries.items() if key.startswith("rescales.")}
    heading = f"The arithmetic of {profile.name}, for qconv. Edit it, and pass its path wherever `match` is taken."
    return file_text([heading], named | rules, entries["override"])


def _in_full(rescale: Rescale) -> Table:
    """Without the fields that its product has no use for."""
    unused = ("overflows",) if rescale.product == "q31" else ("first_rounding", "shifts_first", *OF_Q31)
    return {name: value for name, value in asdict(rescale).items() if name not in unused}


def file_text(
    heading: Iterable[str], entries: Table, overrides: Iterable[Table] = (), notes: Mapping[str, str] | None = None
) -> str:
    """`notes` are further comments, by key."""
    tables: dict[str, list[str]] = {"": []}
    entries = {"format": FORMAT, **entries}
    for key, value in entries.items():
        table, name = key.split(".", 1) if key.startswith("rescales.") else key.rpartition(".")[::2]
        if table == "rescales":
            lines = [_line([field], setting) for field, setting in value.items()]
            tables.setdefault(table, _rescale_comments()).extend(["", f"[{_dotted([table, name])}]", *lines])
        else:
            explanation = f"{glossary.KEYS.get(key, '')} {_choices(KEYS[key].field) if key in KEYS else ''}"
            comments = [*_comment(explanation), *_comment((notes or {}).get(key, ""))]
            tables.setdefault(table, []).extend([*comments, _line([name], value)])
    blocks = [[line for text in heading for line in _comment(text)], tables.pop("")]
    blocks += ([f"[{_dotted(table.split('.'))}]", *lines] for table, lines in tables.items())
    for place, override in enumerate(overrides):
        lines = [_line(key.split("."), value) for key, value in override.items()]
        blocks.append([*_comment(_OVERRIDES * (not place)), "[[override]]", *lines])
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def _rescale_comments() -> list[str]:
    explained = (f"{each.name}: {glossary.RESCALE_FIELDS[each.name]} {_choices(each)}" for each in fields(Rescale))
    return [*_comment(_RESCALES), *(line for text in explained for line in _comment(text, "    "))]


def _choices(field: Field[Any]) -> str:
    if within := field.metadata.get("within"):
        return f"From {within[0]} to {within[-1]}."
    choices = [spelled(choice) for choice in choices_of(field) if not isinstance(choice, bool)]
    return f"One of {', '.join(choices)}." * bool(choices)


def _comment(text: str, indent: str = "") -> list[str]:
    printable = "".join(c if c.isprintable() else " " for c in text)
    return [f"# {line}" for line in textwrap.wrap(printable, _WIDTH, subsequent_indent=indent, break_on_hyphens=False)]


def _dotted(path: list[str]) -> str:
    return ".".join(tomlkit.key(part).as_string() for part in path)


def _line(path: list[str], value: Any) -> str:
    return f"{_dotted(path)} = {spelled(value)}"


def spelled(value: Any) -> str:
    """As TOML, on one line."""
    value = value.stated() if isinstance(value, Rescale) else value
    if isinstance(value, dict):
        return f"{{ {', '.join(_line([name], inner) for name, inner in value.items())} }}" if value else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(spelled, value))}]"
    return tomlkit.item(value).as_string()
