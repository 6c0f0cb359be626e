"""Checks a profile file against a JSON schema, which is made from the records' fields."""

from collections.abc import Collection
from dataclasses import Field, fields
from difflib import get_close_matches
from typing import Any, cast, get_args

from jsonschema import Draft202012Validator, ValidationError, validators

from qconv.arithmetic.activation import ACTIVATIONS
from qconv.arithmetic.overrides import COUNTED_FACTS, FLAG_FACTS, TESTS
from qconv.arithmetic.profile import LayerKind
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.tflite_rules import FEATURES, TYPES
from qconv.errors import InvalidValueError, UnsupportedError
from qconv.profiles import PROFILES
from qconv.profiles.keys import EVERY_LAYER, FORMAT, KEYS, LINKS, Key, Table, choices_of, nested

_TEXT, _FLAG = {"type": "string"}, {"type": "boolean"}
_KINDS = {
    "string": "text in quotes",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "object": "a table",
    "array": "a list",
}
# JSON takes 8.0 for an integer, and TOML does not.
_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    type_checker=Draft202012Validator.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int),
)


def validate(content: Table, tflite_operators: Collection[str], onnx_operators: Collection[str]) -> None:
    if type(stated := content.get("format")) is int and stated > FORMAT:
        raise UnsupportedError(f"format: expected {FORMAT} or older, got {stated}: upgrade qconv")
    if error := next(_Validator(_schema(tflite_operators, onnx_operators)).iter_errors(content), None):
        raise InvalidValueError(_message(error))


def _schema(tflite_operators: Collection[str], onnx_operators: Collection[str]) -> Table:
    rules = {name: _of_key(key) for name, key in KEYS.items()} | {EVERY_LAYER: _of_key(KEYS["layers.conv"])}
    support = {"tflite.lacks": _list(_among(("all", *TYPES)))}
    for operator in sorted(tflite_operators):
        support[f"tflite.{operator}.lacks"] = _list(_among(("all", *TYPES, *FEATURES.get(operator, ()))))
        support[f"tflite.{operator}.has"] = _list(_among(TYPES))
    # What holds for a whole runtime or for a whole ONNX graph cannot depend on the node.
    of_nodes = {name: rules[name] for name in rules if name.count(".") >= 1 + name.startswith("onnx.")}
    when = _table(_facts(sorted([*tflite_operators, *onnx_operators])))
    override = _tables({"when": when, "warning": _TEXT, "fidelity": rules["fidelity"]} | of_nodes)
    return _tables(
        {
            "format": _among(range(1, FORMAT + 1)),
            **dict.fromkeys(LINKS, _among(PROFILES)),
            **rules,
            **support,
            "rescales": {"type": "object", "additionalProperties": _rescale()},
            "override": _list(override),
        }
    )


def _facts(operators: list[str]) -> Table:
    words = {
        "operator": _among(operators),
        "layer": _TEXT,
        "type": _among((*TYPES, "uint16")),
        "activation": _among(ACTIVATIONS),
        "kind": _among(get_args(LayerKind)),
        "bias": _among(("none", "int16", "int32", "int64")),
        **dict.fromkeys(FLAG_FACTS, _FLAG),
    }
    bounds = {test: {"type": "number"} for test in TESTS if test != "among"}
    bounds = _table(bounds | {"multiple_of": {"type": "integer", "minimum": 1}})
    number = _either("object", bounds, _one_or_more({"type": "number"}))
    return {name: _one_or_more(word) for name, word in words.items()} | dict.fromkeys(COUNTED_FACTS, number)


def _of_key(key: Key) -> Table:
    if key.is_rescale:
        return _either("object", _rescale(like=_TEXT), _TEXT)
    return {"if": {"const": key.none}, "else": _of_field(key.field)} if key.none else _of_field(key.field)


def _of_field(field: Field[Any]) -> Table:
    if choices := choices_of(field):
        return _FLAG if isinstance(choices[0], bool) else _among(choices)
    within = field.metadata.get("within") or range(1, 2**16 + 1)
    return _TEXT if field.type is str else {"type": "integer", "minimum": within[0], "maximum": within[-1]}


def _rescale(**more: Table) -> Table:
    return _table(more | {field.name: _of_field(field) for field in fields(Rescale)})


def _among(choices: Collection[Any]) -> Table:
    return {"enum": list(choices), "type": "string" if isinstance(next(iter(choices)), str) else "integer"}


def _list(item: Table) -> Table:
    return {"type": "array", "items": item}


def _one_or_more(item: Table) -> Table:
    return _either("array", _list(item), item)


def _either(kind: str, of_that_kind: Table, otherwise: Table) -> Table:
    return {"if": {"type": kind}, "then": of_that_kind, "else": otherwise}


def _table(properties: Table) -> Table:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def _tables(by_dotted_key: Table) -> Table:
    def of(tree: Table | tuple[Table]) -> Table:
        return tree[0] if isinstance(tree, tuple) else _table({name: of(inner) for name, inner in tree.items()})

    return of(nested({key: (schema,) for key, schema in by_dotted_key.items()}))


def _message(error: ValidationError) -> str:
    path, schema, found = list(error.absolute_path), cast(Table, error.schema), cast(Any, error.instance)
    if error.validator == "additionalProperties":
        choices = list(schema["properties"])
        path.append(found := next(name for name in found if name not in choices))
        problem = f"expected a key among {choices}{_guess(found, choices)}"
    elif "enum" in schema:
        problem = f"expected one of {schema['enum']}, got {found!r}{_guess(found, schema['enum'])}"
    elif "minimum" in schema:
        problem = f"expected a whole number from {schema['minimum']} to {schema.get('maximum', 'any')}, got {found!r}"
    else:
        problem = f"expected {_KINDS[schema['type']]}, got {found!r}"
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path)
    return f"{key.removeprefix('.')}: {problem}"


def _guess(found: object, choices: list[Any]) -> str:
    return "".join(f"; did you mean {near!r}?" for near in get_close_matches(str(found), list(map(str, choices)), 1))
