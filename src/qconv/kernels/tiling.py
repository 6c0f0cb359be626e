"""A small cost model that picks register tiles, bands and tasks. Costs count simple instructions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from qconv.kernels.base import ceil_div

CACHE_BYTES = 300_000
"""What a task may keep in the second-level cache, which has 512 KB or more on the CPUs that matter."""
_MOST_PIXELS = 8  # each may need a pointer register
_TASK_COST = 300
_SHARED_TASK_COST = 1_500
_SHARING_COST = 8_000  # the hand-over, and results that must cross between cores
_FIRST_LEVEL_BYTES = 24_000
_COST_PER_BYTE = {"second level": 0.04, "third level": 0.12, "memory": 0.8}


def task_count(work: float, threads: int, per_thread: int = 2) -> int:
    """How many equal tasks to make of work that splits freely."""
    worthwhile = int(work / _SHARING_COST)
    if threads == 1 or worthwhile < threads:
        return max(min(worthwhile, threads), 1)
    return threads * min(worthwhile // threads, per_thread)


@dataclass(frozen=True)
class Workload:
    """A layer seen as rows of pixels, each a matrix product with the weights."""

    images: int
    rows: int
    row_pixels: int
    groups: int
    group_vectors: int
    steps: int
    row_bytes: int
    """Scratch and output memory for one row."""
    row_cost: float
    """Of getting one row's input ready."""
    halo_cost: float
    weight_bytes: int
    finish_cost: float
    """For each vector of sums."""
    dot_cost: float
    registers: int
    """Free for sums and one row of weights."""
    pixel_cost: float = 3
    """For each pixel of each tile."""
    extra_steps: tuple[float, ...] = (0, 0, 0, 0)
    """As a share of `steps`, for tiles of one to four vectors."""
    pixel_multiple: int = 1
    has_narrow_last_block: bool = True
    band_bytes: int = CACHE_BYTES


class Tiling(NamedTuple):
    elapsed: float
    work: float
    rows: int
    pixels: int
    vectors: int
    blocks_per_task: int


def band_heights(rows: int, row_bytes: int, threads: int, band_bytes: int = CACHE_BYTES) -> Iterator[int]:
    """A few even divisions of the rows, from the tallest that fits the cache."""
    fewest = ceil_div(rows, max(band_bytes // row_bytes, 1))
    counts = {fewest, fewest + 1, ceil_div(rows, max(_FIRST_LEVEL_BYTES // row_bytes, 1))}
    counts |= {ceil_div(fewest, threads) * threads * factor for factor in (1, 2, 3, 4, 8)}
    yield from sorted({ceil_div(rows, count) for count in counts}, reverse=True)


def elapsed(total: float, tasks: int, threads: int) -> float:
    """The cost as the slowest thread sees it. Threads are never quite even, so small tasks finish closer together."""
    if threads == 1 or tasks == 1:
        return total + tasks * _TASK_COST
    total += tasks * _SHARED_TASK_COST
    return (ceil_div(tasks, threads) + 0.2) * total / tasks + _SHARING_COST


@lru_cache(maxsize=1024)
def best_tiling(workload: Workload, threads: int) -> Tiling | None:
    return min(_tilings(workload, threads), default=None)


def _tilings(p: Workload, threads: int) -> Iterator[Tiling]:
    for rows in band_heights(p.rows, p.row_bytes, threads, p.band_bytes):
        bands = ceil_div(p.rows, rows)
        band_pixels, last_pixels = rows * p.row_pixels, (p.rows - (bands - 1) * rows) * p.row_pixels
        staging = p.rows * p.row_cost + bands * p.halo_cost
        enough_bands = threads == 1 or p.images * bands >= 3 * threads
        splits = {1} if enough_bands else {1, threads, 2 * threads, 4 * threads}
        level = "third level" if p.weight_bytes > CACHE_BYTES // 2 else "second level"
        streaming = bands * p.weight_bytes * _COST_PER_BYTE[level]
        if rows * p.row_bytes > _FIRST_LEVEL_BYTES:
            streaming += p.rows * p.row_bytes * _COST_PER_BYTE["second level"]
        for vectors in range(1, min(p.group_vectors, 4) + 1):
            blocks = ceil_div(p.group_vectors, vectors)
            computed = p.group_vectors if p.has_narrow_last_block else blocks * vectors
            most = min(p.registers // vectors - 1, _MOST_PIXELS, last_pixels)
            costs = []
            for pixels in range(max(most - 2, 1), most + 1):
                if pixels % p.pixel_multiple == 0:
                    tiles = (bands - 1) * ceil_div(band_pixels, pixels) + ceil_div(last_pixels, pixels)
                    step = pixels * computed * p.dot_cost + computed + blocks * (pixels + 1)
                    tile = p.steps * (1 + p.extra_steps[vectors - 1]) * step
                    tile += pixels * computed * p.finish_cost + blocks * (20 + p.pixel_cost * pixels)
                    costs.append((p.groups * tiles * tile, pixels))
            if not costs:
                continue
            multiplying, pixels = min(costs)
            for chunks in splits:
                per_task = ceil_div(p.groups * blocks, chunks)
                chunks = ceil_div(p.groups * blocks, per_task)
                computing = p.images * (multiplying + chunks * staging + streaming)
                # The first read of the weights overlaps the work, nearly.
                total = computing + max(p.weight_bytes * _COST_PER_BYTE["memory"] - computing, 0) * 0.9
                yield Tiling(elapsed(total, p.images * bands * chunks, threads), total, rows, pixels, vectors, per_task)
