"""The distribution of one word, over the whole vocabulary, given the others.

A candidate's mass is the product of exp(weight) over the features that it would complete. If the
row stops at the open position, only features that end there count: the next-word distribution.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.blocks import LANES, block_total, sum_blocks
from ebm_lm.compiled import aligned_zeros, inner, prefetch
from ebm_lm.errors import DivergedError
from ebm_lm.tdrf.cells import TILE, TILE_BLOCKS
from ebm_lm.tdrf.embeddings import candidate_scores, exponentiate
from ebm_lm.tdrf.lists import SIZE_BITS, SIZE_MASK, Lists
from ebm_lm.tdrf.table import Row, find, start_probes
from ebm_lm.tdrf.templates import CLASS
from ebm_lm.threads import run_ranges

Floats = NDArray[np.floating[Any]]

FETCHED = 256  # entries of each list that are fetched ahead


class Work(NamedTuple):
    """One thread's scratch space. After `weigh` it holds the distribution.

    `gibbs.redraw` puts its arrays to other uses, so the two cannot share one.
    """

    cells: Floats  # word factors, then class factors
    shared: Floats  # the product of the lists that depend on the previous word alone
    previous: NDArray[np.int32]  # (1,) that word
    blocks: Floats  # each block's mass, the end symbol's being 0
    tiles: Floats  # each tile's mass
    gathered: Floats  # (TILE,)
    pull: NDArray[np.float32]  # (rank,)
    pair_scores: NDArray[np.float32]  # (owner,) what it would add to the embedding feature
    pair_factors: Floats  # (owner,)
    keys: NDArray[np.uint64]  # (probe,)
    dense: NDArray[np.int64]  # (probe + 1,) the first entries of the dense word lists
    found: NDArray[np.int64]  # (probe, 2): first entry and size of its list
    safe: NDArray[np.float64]  # the least and the greatest total that this precision can hold
    failed: NDArray[np.bool_]  # (1,) set once a total was outside that range


def _new_work(dtype: type, limit: float, failed: NDArray[np.bool_], lists: Lists) -> Work:
    words, probes = len(lists.cells.word), len(lists.probes.salt)
    _, groups, rank, wide = lists.pairs.columns.shape
    return Work(
        aligned_zeros(lists.cells.size, dtype),
        aligned_zeros(words, dtype),
        np.full(1, -1, np.int32),
        aligned_zeros(words // LANES, dtype),
        aligned_zeros(words // TILE, dtype),
        aligned_zeros(TILE, dtype),
        aligned_zeros(rank, np.float32),
        aligned_zeros(groups * wide, np.float32),
        aligned_zeros(groups * wide, dtype),
        np.zeros(probes, np.uint64),
        np.zeros(probes + 1, np.int64),
        np.zeros((probes, 2), np.int64),
        np.array([1 / limit, limit]),
        failed,
    )


NewWork = Callable[[Lists], Work]


def with_enough_range[Result](attempt: Callable[[NewWork], Result]) -> Result:
    """Run `attempt(new_work)` in float32 and, if a product left that range, again in float64.

    So `attempt` must not change its inputs.
    """
    for dtype, limit in ((np.float32, 1e25), (np.float64, 1e280)):
        failed = np.zeros(1, np.bool_)
        result = attempt(partial(_new_work, dtype, limit, failed))
        if not failed[0]:
            return result
    raise DivergedError("the weights are so large that their products overflow")


def run_conditionals(
    function: Callable[..., None], count: int, lists: Lists, *arguments: Any, grain: int = 16
) -> None:
    """Call `function(start, stop, lists, work, *arguments)` on ranges that tile `count`."""

    def attempt(new_work: NewWork) -> None:
        def one_range(start: int, stop: int) -> None:
            function(start, stop, lists, new_work(lists), *arguments)

        run_ranges(one_range, count, grain=grain)

    with_enough_range(attempt)


@inner
def _start_tile(cells: Floats, source: Floats, first: Floats, second: Floats, factors: int) -> None:
    """Write `source` times as many of `first` and `second` as there are `factors`, in one pass."""
    if factors == 0:
        for i in range(TILE):
            cells[i] = source[i]
    elif factors == 1:
        for i in range(TILE):
            cells[i] = source[i] * first[i]
    else:
        for i in range(TILE):
            cells[i] = source[i] * first[i] * second[i]


@inner
def _multiply_dense(cells: Floats, factor: NDArray[np.float32]) -> None:
    for i in range(len(factor)):
        cells[i] *= factor[i]


@inner
def _multiply_sparse(
    cells: Floats, cell: NDArray[np.unsignedinteger], factor: NDArray[np.float32]
) -> None:
    for i in range(len(factor)):
        cells[cell[i]] *= factor[i]


@inner
def _multiply_by_class(
    tile: Floats, cells: Floats, class_cell: NDArray[np.uint32], gathered: Floats
) -> None:
    for i in range(TILE):
        gathered[i] = cells[class_cell[i]]
    for i in range(TILE):
        tile[i] *= gathered[i]


@inner
def _find_lists(lists: Lists, work: Work) -> None:
    for probe, key in enumerate(work.keys):
        if probe < lists.probes.direct:
            value = lists.grid[key]
        else:
            value = np.int64(lists.table[find(lists.table, key), 1])
        first, size = value >> SIZE_BITS, value & SIZE_MASK
        work.found[probe, 0], work.found[probe, 1] = first, size
        if size < len(lists.cells.word):
            for ahead in range(first, first + min(int(size), FETCHED), 16):
                prefetch(lists.factor, ahead)
                if size != lists.dense_size[probe]:
                    prefetch(lists.cell, ahead)


@inner
def _multiply_lists(
    lists: Lists, work: Work, start: int, stop: int, source: Floats, cells: Floats
) -> None:
    """Set the word cells to `source`, and multiply in the lists of a range of probes.

    Dense word lists go first, a tile at a time, which gives the short lists time to arrive.
    """
    words, factor, dense, count = len(lists.cells.word), lists.factor, work.dense, 0
    dense[0] = dense[1] = 0
    for probe in range(start, stop):
        dense[count] = work.found[probe, 0]
        count += (work.found[probe, 1] == words) & (lists.first_cell[probe] == 0)
    for at in range(0, words, TILE):
        _start_tile(
            cells[at:], source[at:], factor[dense[0] + at :], factor[dense[1] + at :], count
        )
        for first in dense[2:count]:
            _multiply_dense(cells[at:], factor[first + at : first + at + TILE])
    for probe in range(start, stop):
        first, size = work.found[probe, 0], work.found[probe, 1]
        if size != lists.dense_size[probe]:
            _multiply_sparse(cells, lists.cell[first:], lists.factor[first : first + size])
        elif lists.first_cell[probe]:
            _multiply_dense(cells[lists.first_cell[probe] :], lists.factor[first : first + size])


@inner
def weigh(lists: Lists, work: Work, row: Row, position: int) -> tuple[float, float]:
    """Leave the distribution of `row[position]` in `work`.

    Return the total mass of the words, and the mass of the end symbol.
    """
    cells, words = work.cells, len(lists.cells.word)
    start_probes(lists.probes, lists.table, lists.symbols, row, position, work.keys)
    cells[words:] = 1
    _find_lists(lists, work)
    if work.previous[0] != row[position - 1]:
        work.previous[0] = row[position - 1]
        _multiply_lists(lists, work, np.int64(1), lists.shared, lists.factor, work.shared)
    _multiply_lists(lists, work, lists.shared, len(work.keys), work.shared, cells)
    for class_cell in lists.cells.other_class:
        for at in range(0, words, TILE):
            _multiply_by_class(cells[at:], cells, class_cell[at:], work.gathered)
    if lists.pair_weight[0]:
        candidate_scores(lists.pairs, row, position, work.pull, work.pair_scores)
        exponentiate(work.pair_scores, lists.pair_weight[0], work.pair_factors)
        for at in range(0, words, TILE):
            _multiply_by_class(cells[at:], work.pair_factors, lists.owner[at:], work.gathered)

    for block in range(0, len(work.blocks), LANES):
        sum_blocks(work.blocks, block, cells, block * LANES)
    for block in range(len(work.blocks)):
        work.blocks[block] *= cells[lists.cells.block_class[block]]
    end = float(work.blocks[lists.cells.end_block])
    work.blocks[lists.cells.end_block] = 0
    total = 0.0
    for tile in range(len(work.tiles)):
        work.tiles[tile] = block_total(work.blocks, tile * TILE_BLOCKS, TILE_BLOCKS)
        total += work.tiles[tile]
    if not (work.safe[0] < total < work.safe[1] and 0 < end < work.safe[1]):
        work.failed[0] = True
        return 1.0, 1.0
    return total, end


@inner
def pick(values: Floats, first: int, count: int, target: float) -> tuple[int, float]:
    """Return where the running sum passes `target`, and how far into that value it does.

    If rounding leaves the sum short, the last positive value is taken.
    """
    last = 0
    for i in range(count):
        value = values[np.uint64(first + i)]
        if target < value:
            return i, target
        if value > 0:
            last = i
        target -= value
    return last, values[first + last]


@inner
def choose(lists: Lists, work: Work, target: float) -> int:
    """Return the word at `target`, which is uniform from 0 to the total that `weigh` gave."""
    tile, target = pick(work.tiles, 0, len(work.tiles), target)
    block, target = pick(work.blocks, tile * TILE_BLOCKS, TILE_BLOCKS, target)
    block += tile * TILE_BLOCKS
    target /= work.cells[lists.cells.block_class[block]]
    lane, _ = pick(work.cells, block * LANES, LANES, target)
    return max(0, lists.cells.word[block * LANES + lane])


@inner
def mass_of(lists: Lists, work: Work, word: int) -> float:
    """The mass that `weigh` gave to one word, or to the end symbol."""
    class_cell = len(lists.cells.word) + lists.symbols[CLASS, word]
    return float(work.cells[lists.cells.of_word[word]]) * work.cells[class_cell]
