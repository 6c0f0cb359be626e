"""The keys of a profile file. The records' fields say which there are and what they may hold."""

from collections.abc import Iterator
from dataclasses import Field, fields
from typing import Any, Literal, NamedTuple, TypeAlias, get_args, get_origin

from qconv.arithmetic.onnx_rules import OnnxRules
from qconv.arithmetic.profile import EIGHT_BIT_RULES, Profile
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.rules import Rules
from qconv.arithmetic.tflite_rules import TfliteRules

Table: TypeAlias = dict[str, Any]

FORMAT = 1
"""Of profile files. A new key needs a default. Raise this if a key changes its meaning, and convert the older files."""
RECORDS: dict[str, type[Rules]] = {"": Profile, "tflite": TfliteRules, "onnx": OnnxRules}
LINKS = ("extends", "borrows", "tflite.declines_to")
EVERY_LAYER = "layers.rescale"


class Key(NamedTuple):
    record: str
    field: Field[Any]

    @property
    def is_rescale(self) -> bool:
        return Rescale in (self.field.type, *get_args(self.field.type))

    @property
    def none(self) -> str | None:
        """The word that stands for None."""
        return self.field.metadata["none"]

    def value_in(self, profile: Profile) -> Any:
        value = getattr(getattr(profile, self.record) if self.record else profile, self.field.name)
        return self.none if value is None else value


KEYS = {
    f"{name}.{field.metadata['key']}".removeprefix("."): Key(name, field)
    for name, record in RECORDS.items()
    for field in fields(record)
    if field.metadata
}


def choices_of(field: Field[Any]) -> list[Any]:
    """Empty unless the field has a list of them."""
    return [False, True] if field.type is bool else list(get_args(field.type)) * (get_origin(field.type) is Literal)


def is_support(key: str) -> bool:
    return key.startswith("tflite.") and key.endswith((".lacks", ".has"))


def flat(table: Table) -> Table:
    """A file's entries by their dotted keys."""
    entries = dict(_entries(table, ""))
    shared = entries.pop(EVERY_LAYER, None)
    return entries if shared is None else {f"layers.{kind}": shared for kind in EIGHT_BIT_RULES} | entries


def _entries(table: Table, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        key = prefix + name
        if isinstance(value, dict) and key not in KEYS and key not in (EVERY_LAYER, "when") and prefix != "rescales.":
            yield from _entries(value, f"{key}.")
        else:
            yield key, value


def nested(entries: Table) -> Table:
    """The reverse of `flat`."""
    table: Table = {}
    for key, value in entries.items():
        *path, name = key.split(".", 1 if key.startswith("rescales.") else -1)
        inner = table
        for part in path:
            inner = inner.setdefault(part, {})
        inner[name] = value
    return table


def operator_rules(profile: Profile) -> Table:
    """Every rule but the layers', under its key in a file."""
    found = {name: key.value_in(profile) for name, key in KEYS.items() if key.record}
    for verb in ("lacks", "has"):
        for phrase in getattr(profile.tflite, verb):
            operator, _, word = phrase.partition(" ")
            if operator == "CUSTOM":  # its own name follows
                name, _, word = word.partition(" ")
                operator += f" {name}"
            key, word = (f"{operator}.{verb}", word or "all") if operator[0].isupper() else (verb, phrase)
            found.setdefault(f"tflite.{key}", []).append(word)
    if profile.tflite.fallback:
        found["tflite.declines_to"] = profile.tflite.fallback.name
    return found
