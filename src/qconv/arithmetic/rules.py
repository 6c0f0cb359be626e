"""What limits and the records of a profile share: their fields' annotations are their schema."""

from dataclasses import MISSING, Field, field, fields
from typing import Any, ClassVar, Literal, TypeAlias, get_args, get_origin

from qconv.errors import InvalidTypeError, InvalidValueError, QConvError
from qconv.stored import Stored

Flag: TypeAlias = Literal[False, True]
"""Unlike `bool`, it admits 0, 1 and NumPy's booleans."""


def rule(key: str, default: object = MISSING, *, none: str | None = None, within: range | None = None) -> Any:
    """A field that a profile file states under `key`, where the word `none` stands for None.

    A rule that is newer than some pickles has a default: what qconv did before the rule could be chosen.
    """
    return field(default=default, metadata={"key": key, "none": none, "within": within})


class Rules(Stored):
    """A frozen dataclass that checks each field against its annotation. An `int` must be positive."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __post_init__(self) -> None:
        for each in fields(self):
            self.check_field(each, getattr(self, each.name))

    @classmethod
    def check_field(cls, checked: Field[Any], value: object) -> None:
        origin = get_origin(checked.type)
        kind: Any = tuple if origin is tuple else checked.type
        if (within := checked.metadata.get("within")) and value is not checked.default:
            if isinstance(value, bool) or not (isinstance(value, int) and value in within):
                raise InvalidValueError(f"{checked.name}: expected {within[0]} to {within[-1]}, got {value!r}")
        elif kind is int and not (isinstance(value, int) and value > 0):
            raise InvalidValueError(f"{checked.name}: expected a positive integer, got {value!r}")
        if not (value in get_args(kind) if origin is Literal else isinstance(value, kind)):
            raise cls._refusal(checked.name, kind, value)

    @staticmethod
    def _refusal(name: str, kind: Any, value: object) -> QConvError:
        if choices := get_args(kind):
            return InvalidValueError(f"{name}: expected one of {list(choices)}, got {value!r}")
        return InvalidTypeError(f"{name}: expected a {kind.__name__}, got {value!r}")
