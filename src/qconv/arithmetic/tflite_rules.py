"""How each runtime of the TFLite family computes the operators other than convolution."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class TfliteRules:
    """Plain data that the lowering of TFLite and Circle files reads."""


MICRO = TfliteRules()
