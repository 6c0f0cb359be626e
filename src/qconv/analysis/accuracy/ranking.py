"""The order of the tensors that do harm."""

from collections.abc import Mapping

GROSS = 6
"""A tensor is at fault if another range would divide its harm by this much."""
_STANDS_OUT, _NEGLIGIBLE = 2, 0.002


def by_harm(harms: Mapping[str, float]) -> list[str]:
    return sorted(filter(harms.get, harms), key=lambda name: -harms[name])


def counts(name: str, harms: Mapping[str, float]) -> bool:
    return harms[name] >= _NEGLIGIBLE * max(harms.values())


def ranked(harms: Mapping[str, float], harms_after: Mapping[str, float]) -> list[str]:
    """By harm, but with the faults before the ordinary rounding that every tensor has and no range removes.

    Harm that is twice that of any other sound tensor is not ordinary.
    """
    order = by_harm(harms)
    ahead = {name for name, after in harms_after.items() if GROSS * after <= harms[name] and counts(name, harms)}
    sound = [name for name in order if name not in ahead]
    if len(sound) > 1 and harms[sound[0]] >= _STANDS_OUT * harms[sound[1]]:
        ahead.add(sound[0])
    return sorted(order, key=lambda name: name not in ahead)
