"""The order of the tensors that do harm."""

from collections.abc import Mapping

from qconv.analysis.accuracy.result import Reason

GROSS = 6
"""A tensor is at fault if another range would divide its harm by this much."""
A_PATTERN = 3
"""So many ranges that are wrong alike have one cause."""
_STANDS_OUT, _NEGLIGIBLE = 2, 0.001


def by_harm(harms: Mapping[str, float]) -> list[str]:
    return sorted(filter(harms.get, harms), key=lambda name: -harms[name])


def counts(name: str, harms: Mapping[str, float]) -> bool:
    return harms[name] >= _NEGLIGIBLE * max(harms.values())


def ranked(harms: Mapping[str, float], harms_after: Mapping[str, float], reasons: Mapping[str, Reason]) -> list[str]:
    """By harm, but with the faults before the ordinary rounding that every tensor has and no range removes.

    Harm that is twice that of any other sound tensor is not ordinary. Ranges that are too narrow in numbers have one
    cause, which is inputs larger than calibration saw. One that is too wide even for those has its own, and leads.
    """
    order = by_harm(harms)
    ahead = {name for name, after in harms_after.items() if GROSS * after <= harms[name] and counts(name, harms)}
    narrow, wide = ({x for x in ahead if reasons.get(x) == each} for each in ("range-too-narrow", "range-too-wide"))
    leading = wide if len(wide) < A_PATTERN <= len(narrow) else set()
    sound = [name for name in order if name not in ahead]
    # Nearly any tensor gains from a scale for each channel, so that gain alone passes no greater harm.
    ahead -= {x for x in ahead if reasons.get(x) == "uneven-channels" and sound and harms[x] < harms[sound[0]]}
    if len(sound) > 1 and harms[sound[0]] >= _STANDS_OUT * harms[sound[1]]:
        ahead.add(sound[0])
    return sorted(order, key=lambda name: (name not in leading, name not in ahead))
