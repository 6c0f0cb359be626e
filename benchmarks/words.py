"""Figures as Markdown."""

import statistics

from qconv.analysis.race import is_level


def table(headings, rows):
    lines = [headings, ["---"] + ["---:"] * (len(headings) - 1), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def at_least(value, target):
    return f"{target:g}" if value >= target else f"{target:g}, **missed**"


def at_most(value, target):
    return at_least(-value, -target).removeprefix("-")


def times(ratio):
    return f"{ratio:.2f}{' (level)' * is_level(ratio)}"


def spread(ratios, mean_target=None, lowest_target=None):
    """The median stands beside the mean, which one tiny model can carry."""

    def judged(value, target):
        return f"{value:.2f}" + (f" (target {at_least(value, target)})" if target else "")

    return (
        f"geometric mean {judged(statistics.geometric_mean(ratios), mean_target)}, "
        f"median {statistics.median(ratios):.2f}, lowest {judged(min(ratios), lowest_target)}"
    )
