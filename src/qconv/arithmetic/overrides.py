"""Rules that hold only for some nodes. docs/profiles.md lists the facts that a condition can ask about."""

import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeAlias

Facts: TypeAlias = Mapping[str, Any]
"""About one node. A fact is a word, a number, or a tuple of words that all apply. It may be absent."""
Condition: TypeAlias = tuple[str, str, Any]
"""A fact's name, one of `TESTS`, and the test's operand."""
Change: TypeAlias = tuple[str, str, Any]
"""The record ("tflite", "onnx", or "" for the profile itself), its field, and the new value."""

FLAG_FACTS = ("delegated", "per_channel", "wide", "thin", "regular", "normalizes")
COUNTED_FACTS = (
    *("positions", "channels", "groups", "group_channels", "group_inputs", "products", "taps", "lowest_weights"),
    *("multiplier", "kernel", "stride", "dilation", "pad", "height", "width", "kernel_height", "largest_stride"),
    *("step", "overhang"),
)


def _is_among(fact: Any, choices: Collection[Any]) -> bool:
    return any(each in choices for each in (fact if isinstance(fact, tuple) else (fact,)))


TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "among": _is_among,
    "at_least": operator.ge,
    "at_most": operator.le,
    "below": operator.lt,
    "multiple_of": lambda fact, divisor: fact % divisor == 0,
}


class Override(NamedTuple):
    when: tuple[Condition, ...]
    changes: tuple[Change, ...]
    warning: str = ""
    """What the real kernel gets wrong there. qconv does not imitate it."""

    def holds(self, facts: Facts) -> bool:
        return all(name in facts and TESTS[test](facts[name], operand) for name, test, operand in self.when)

    def choices(self, fact: str) -> list[Any]:
        """The values that it names for a fact."""
        return [each for name, test, operand in self.when if (name, test) == (fact, "among") for each in operand]
