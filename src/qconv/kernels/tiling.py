"""A small cost model that picks register tiles, bands and tasks. Costs count simple instructions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from qconv.kernels.base import ceil_div
from qconv.kernels.family import Resources

CACHE_BYTES = 300_000
"""What a task may keep in the second-level cache, which has 512 KB or more on the CPUs that matter."""
_FIRST_LEVEL_BYTES = 24_000
_MOST_PIXELS = 8  # each may need a pointer register
_NARROW_BLOCK_HANDICAP = 1.03  # a narrow last block doubles the code, and so the time to compile it
_TASK_COST = 300
_SHARED_TASK_COST = 1_500
_SHARING_COST = 8_000  # the hand-over, and results that must cross between cores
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
    extra_steps: tuple[float, ...] = (0, 0, 0, 0)
    """As a share of `steps`, for tiles of one to four vectors."""
    band_cost: float = 0
    """Of getting all the weights ready, which each band does again."""
    vector_bytes: int = 0
    """The weights that one vector of a tile runs through."""
    crossing_cost: float | None = None
    """For each pixel of a tile that may run on into the next row. None if that is free."""
    most_vectors: int = 4
    pixel_multiple: int = 1
    pads_tiles: bool = False
    """Whether a tile is always whole, and so may run past the last pixel, or repeat channels before the last."""
    band_bytes: int = CACHE_BYTES


class Tiling(NamedTuple):
    elapsed: float
    work: float
    rows: int
    pixels: int
    vectors: int
    blocks_per_task: int
    crosses_rows: bool


def band_heights(rows: int, row_bytes: int, threads: int, band_bytes: int = CACHE_BYTES) -> Iterator[int]:
    """A few even divisions of the rows, from the tallest that fits the cache."""
    fewest = ceil_div(rows, max(band_bytes // row_bytes, 1))
    counts = {fewest, fewest + 1, ceil_div(rows, max(_FIRST_LEVEL_BYTES // row_bytes, 1))}
    counts |= {ceil_div(fewest, threads) * threads * factor for factor in (1, 2, 3, 4, 8)}
    yield from sorted({ceil_div(rows, count) for count in counts}, reverse=True)


def pixels_along(length: int, most: int, resources: Resources) -> int:
    """How many pixels of a line a depthwise tile takes."""
    counts = [count for count in resources.tile[:1] if count <= most] or range(1, most + 1)
    return min(counts, key=lambda count: ceil_div(length, count) * (count + 0.7))


def elapsed(total: float, tasks: int, threads: int) -> float:
    """The cost as the slowest thread sees it. Threads are never quite even, so small tasks finish closer together."""
    if threads == 1 or tasks == 1:
        return total + tasks * _TASK_COST
    total += tasks * _SHARED_TASK_COST
    return (ceil_div(tasks, threads) + 0.2) * total / tasks + _SHARING_COST


def streaming_cost(weight_bytes: int) -> float:
    """Of reading the weights again, as each band does."""
    return weight_bytes * _COST_PER_BYTE["third level" if weight_bytes > CACHE_BYTES // 2 else "second level"]


def with_first_read(computing: float, weight_bytes: int) -> float:
    """The first read of the weights overlaps the work, nearly."""
    return computing + max(weight_bytes * _COST_PER_BYTE["memory"] - computing, 0) * 0.9


@lru_cache(maxsize=1024)
def best_tiling(workload: Workload, resources: Resources) -> Tiling | None:
    return min(_tilings(workload, resources.threads, resources.tile), default=None)


def _tilings(p: Workload, threads: int, only: tuple[int, ...]) -> Iterator[Tiling]:
    for rows in band_heights(p.rows, p.row_bytes, threads, p.band_bytes):
        bands = ceil_div(p.rows, rows)
        band_pixels, last_pixels = rows * p.row_pixels, (p.rows - (bands - 1) * rows) * p.row_pixels
        staging = p.rows * p.row_cost + bands * p.halo_cost
        enough_bands = threads == 1 or p.images * bands >= 3 * threads
        splits = {1} if enough_bands else {1, threads, 2 * threads, 4 * threads}
        streaming = bands * (p.band_cost + streaming_cost(p.weight_bytes))
        if rows * p.row_bytes > _FIRST_LEVEL_BYTES:
            streaming += p.rows * p.row_bytes * _COST_PER_BYTE["second level"]
        for vectors in range(1, min(p.group_vectors, p.most_vectors) + 1):
            if only and vectors != only[1]:
                continue
            blocks = ceil_div(p.group_vectors, vectors)
            computed = blocks * vectors if p.pads_tiles else p.group_vectors
            most = min(p.registers // vectors - 1, _MOST_PIXELS, band_pixels + 2 if p.pads_tiles else last_pixels)
            # A vector of weights that has left the first-level cache by the next tile takes longer to load.
            loads = computed * (2 if p.vector_bytes * vectors > _FIRST_LEVEL_BYTES else 1)
            costs = []
            for pixels in only[:1] or range(max(most - 2, 1), most + 1):
                if pixels <= most and pixels % p.pixel_multiple == 0:
                    step = pixels * computed * p.dot_cost + loads + blocks * (pixels + 1)
                    tile = p.steps * (1 + p.extra_steps[vectors - 1]) * step
                    tile += pixels * computed * p.finish_cost + blocks * (20 + 3 * pixels)
                    tiles = (bands - 1) * ceil_div(band_pixels, pixels) + ceil_div(last_pixels, pixels)
                    costs.append((tiles * (tile + blocks * pixels * (p.crossing_cost or 0)), pixels, True))
                    if p.crossing_cost and pixels <= p.row_pixels:
                        costs.append((p.rows * ceil_div(p.row_pixels, pixels) * tile, pixels, False))
            costs = [cost for cost in costs if not only or cost[2] == only[2]]
            if not costs:
                continue
            multiplying, pixels, crosses_rows = min(costs)
            multiplying *= _NARROW_BLOCK_HANDICAP if computed % vectors else 1
            for chunks in splits:
                per_task = ceil_div(p.groups * blocks, chunks)
                chunks = ceil_div(p.groups * blocks, per_task)
                computing = p.images * (p.groups * multiplying + chunks * staging + streaming)
                total = with_first_read(computing, p.weight_bytes)
                time = elapsed(total, p.images * bands * chunks, threads)
                yield Tiling(time, total, rows, pixels, vectors, per_task, crosses_rows)
