"""Seeded chips: profile files with rules drawn from all that a file can state about a layer."""

import numpy as np

import qconv
from qconv.profiles.printing import spelled

ROUNDINGS = ["half-up", "half-away", "half-even", "floor", "truncate"]


def draw_rescale(rng):
    def pick(choices):
        return choices[rng.integers(len(choices))]

    rule = {"rounding": pick(ROUNDINGS), "zero_point_first": rng.random() < 0.3}
    rule["precision"] = pick(["float64", "float64", "float32", "mixed", "float32-reciprocal"])
    if rng.random() < 0.15:
        return qconv.Rescale(product=pick(["float32", "float32-fused", "float64", "q15"]), **rule)
    if rng.random() < 0.5:
        rule |= {"rounds_twice": True, "first_rounding": pick(ROUNDINGS), "shifts_first": rng.random() < 0.3}
    return qconv.Rescale(
        multiplier_bits=pick([31, 15, 8, int(rng.integers(1, 32))]),
        multiplier_rounding=pick(ROUNDINGS),
        multiplier_format=pick(["normalized"] * 3 + ["shared-shift", "fraction"]),
        multiplier_saturates=rng.random() < 0.2,
        **rule,
    )


def draw_layers(rng):
    """The table [layers]."""
    table = {"rescale": draw_rescale(rng).stated()}
    for name, widths in (("sum", (14, 33)), ("bias", (10, 33))):
        if rng.random() < 0.35:
            table[f"{name}_bits"] = int(rng.integers(*widths))
            table[f"{name}_overflow"] = ["wrap", "saturate"][rng.integers(2)]
    return table


def chip_file(folder, text="", base="tflite-micro", name="chip.toml", **tables):
    path = folder / name
    lines = [f"extends = {base!r}", *(f"{key} = {spelled(table)}" for key, table in tables.items()), text]
    path.write_text("\n".join(lines))
    return path


def drawn_chip(folder, seed):
    return chip_file(folder, name=f"chip{seed}.toml", layers=draw_layers(np.random.default_rng(seed)))
