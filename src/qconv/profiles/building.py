"""From a profile file's tables, which fit the schema, to a `Profile`. docs/profiles.md describes the format."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import MISSING, replace
from functools import cache
from typing import Any, TypeAlias

from qconv.arithmetic.onnx_rules import OnnxRules
from qconv.arithmetic.overrides import Condition, Override
from qconv.arithmetic.profile import FALLBACK_RULES, Profile
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.tflite_rules import Fallback, TfliteRules
from qconv.errors import InvalidValueError, QConvError
from qconv.profiles.keys import KEYS, RECORDS, Table, flat, is_support

Reader: TypeAlias = Callable[[str], Table]
"""Gives the content of a built-in profile's file by the profile's name."""


def build(name: str, content: Table, read: Reader) -> Profile:
    """The profile that a file with this content describes."""
    entries = resolved(content, read)
    if missing := [key for key in KEYS if key not in entries and KEYS[key].field.default is MISSING]:
        raise InvalidValueError(f"{missing[0]}: expected a value, since the file extends no profile that has one")
    value_of = _value_reader(entries)
    values: dict[str, Table] = {record: {} for record in RECORDS}
    for key in KEYS.keys() & entries.keys():
        values[KEYS[key].record][KEYS[key].field.name] = value_of(key, entries[key])
    if interpreter := entries.get("tflite.declines_to"):
        under = build(interpreter, read(interpreter), read)
        rules = {field: getattr(under, field) for field in FALLBACK_RULES}
        values["tflite"]["fallback"] = Fallback(name=interpreter, **rules)
    tflite, onnx = TfliteRules(**values["tflite"], **_support(entries)), OnnxRules(**values["onnx"])
    overrides = tuple(_override(each, value_of) for each in entries["override"])
    profile = Profile(name=name, tflite=tflite, onnx=onnx, overrides=overrides, **values[""])
    with blaming("override"):
        profile.overridden(overrides)
    return profile


def resolved(content: Table, read: Reader) -> Table:
    """The entries of a file and of those that it extends or borrows from. The overrides are flat too."""
    entries = _inherited(content, read)
    if lender := entries.get("borrows"):
        lent = _inherited(read(lender), read)
        entries = {key: lent[key] for key in lent if key.startswith((f"{lent['family']}.", "rescales."))} | entries
    return entries


def _inherited(content: Table, read: Reader) -> Table:
    own = flat(content)
    base = _inherited(read(own["extends"]), read) if "extends" in own else {"override": []}
    if "tflite.lacks" in own:
        base = {key: value for key, value in base.items() if not is_support(key)}
    # A rule that this file states outright holds where an inherited override would have changed it.
    stated = own.keys() - {"fidelity"}
    inherited = [{key: each[key] for key in each if key not in stated} for each in base["override"]]
    kept = [each for each in inherited if each.keys() - {"when"}]
    return base | own | {"override": kept + [flat(each) for each in own.get("override", ())]}


def _value_reader(entries: Table) -> Callable[[str, Any], Any]:
    """Turns what stands under a key into the value of its field."""
    named = {key.removeprefix("rescales."): value for key, value in entries.items() if key.startswith("rescales.")}

    @cache
    def by_name(name: str) -> Rescale:
        with blaming(f"rescales.{name}"):
            return Rescale(**named[name])

    def value_of(key: str, value: Any) -> Any:
        none = KEYS[key].none
        if value == none or not KEYS[key].is_rescale:
            return None if value == none else value
        with blaming(key):
            if isinstance(value, str):
                return by_name(_one_of(value, [*named, *filter(None, [none])]))
            start = by_name(_one_of(value["like"], named)) if "like" in value else Rescale()
            return replace(start, **{name: value[name] for name in value if name != "like"})

    for name in named:
        by_name(name)
    return value_of


def _override(entries: Table, value_of: Callable[[str, Any], Any]) -> Override:
    with blaming("override"):
        changes = (
            (KEYS[key].record, KEYS[key].field.name, value_of(key, entries[key])) for key in KEYS if key in entries
        )
        return Override((*_conditions(entries.get("when", {})),), (*changes,), entries.get("warning", ""))


def _conditions(when: Table) -> Iterator[Condition]:
    for fact, wanted in when.items():
        if isinstance(wanted, dict):
            yield from ((fact, test, operand) for test, operand in wanted.items())
        else:
            yield fact, "among", tuple(wanted) if isinstance(wanted, list) else (wanted,)


def _support(entries: Table) -> Table:
    """`TfliteRules.lacks` and `has`."""
    phrases: dict[str, list[str]] = {"lacks": [], "has": []}
    for key in filter(is_support, entries):
        operator, _, verb = key.removeprefix("tflite.").rpartition(".")
        phrases[verb] += (f"{operator} {word}".removesuffix(" all") if operator else word for word in entries[key])
    return {verb: tuple(found) for verb, found in phrases.items()}


def _one_of(value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise InvalidValueError(f"expected one of {list(choices)}, got {value!r}")
    return value


@contextmanager
def blaming(place: str) -> Iterator[None]:
    try:
        yield
    except QConvError as error:
        raise type(error)(f"{place}: {error}") from None
