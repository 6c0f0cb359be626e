"""LiteRT's choices of kernels, and the profile that they stand for."""

from dataclasses import replace
from enum import Enum
from typing import Any, NoReturn

from qconv.api.match import AnyProfile, profile
from qconv.arithmetic.profile import Profile
from qconv.errors import InvalidValueError
from qconv.integrations.errors import DelegateError


class OpResolverType(Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


_PROFILES = {
    "AUTO": ("xnnpack",),
    "BUILTIN": ("xnnpack", "xnnpack-avx512", "xnnpack-arm", "xnnpack-arm-a53"),
    "BUILTIN_REF": ("litert-reference",),
    "BUILTIN_WITHOUT_DEFAULT_DELEGATES": ("litert-builtin", "litert-builtin-arm"),
}
"""The first of each is its default."""


def chosen_profile(resolver: Enum, node_by_node: bool, match: AnyProfile | None) -> Profile:
    """`resolver` may be LiteRT's own. Any but AUTO must agree with `match`, if that is given.

    With `node_by_node`, the delegate gets one node at a time.
    """
    if not isinstance(resolver, Enum) or resolver.name not in _PROFILES:
        raise InvalidValueError(f"experimental_op_resolver_type: expected an OpResolverType, got {resolver!r}")
    implied = _PROFILES[resolver.name]
    chosen = profile(implied[0] if match is None else match)
    if resolver.name != "AUTO" and chosen not in map(profile, implied):
        raise InvalidValueError(f"match={chosen.name!r} contradicts {resolver.name}, which stands for {implied[0]!r}")
    return replace(chosen, tflite=replace(chosen.tflite, merges_nodes=False)) if node_by_node else chosen


def load_delegate(library: Any, options: Any = None) -> NoReturn:
    raise DelegateError(f"cannot load the delegate {library!r}: qconv gives the results of LiteRT on a CPU")


Delegate = load_delegate
