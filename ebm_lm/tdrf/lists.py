"""The features, arranged for the conditional.

For each slot of each template, the symbols in the other slots lead to a list of entries: a cell,
which stands for a candidate word or class, and the factor exp(weight) that it gets.

Word cells come in blocks of `LANES` words of one class, and blocks in tiles. A block's lanes lie
`TILE_BLOCKS` cells apart, so the processor sums a whole tile's blocks with vector additions. Class
cells follow the word cells, level by level. Only the classes `c` get blocks: each further level
costs a pass over the words. A list that touches many of its cells is stored dense: one entry for
each cell, in order.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.compiled import kernel
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.index import Weights
from ebm_lm.tdrf.table import Table, empty_table, group, insert
from ebm_lm.tdrf.templates import CLASS, WORD, Probes, make_probes
from ebm_lm.threads import map_threads, run_ranges

LANES = 16
TILE_BLOCKS = 64
TILE = LANES * TILE_BLOCKS
SIZE_BITS = 24  # a table value is a list's first entry, then this many bits of its size
_DENSE_SHARE = 4  # a list is dense if it touches one cell in this many


class Cells(NamedTuple):
    word: NDArray[np.int32]  # (word cell,) its word, or -1 for padding
    block_class: NDArray[np.uint32]  # (block,) the class cell of its words
    other_class: NDArray[np.uint32]  # (further level, word cell) the cell of its class there
    of_word: NDArray[np.int32]  # (word + end,) its cell
    end_block: int
    size: int  # of word and class cells together


class Lists(NamedTuple):
    """The first probe is the word unigram's, whose one list is dense and starts at entry 0."""

    probes: Probes
    table: Table
    symbols: NDArray[np.int32]  # (level, word)
    cells: Cells
    first_cell: NDArray[np.int64]  # (probe,) of the level in its open slot
    dense_size: NDArray[np.int64]  # (probe,) how many cells that level has
    cell: NDArray[np.unsignedinteger]  # (entry,) 16 bits if they suffice: memory is the bottleneck
    feature: NDArray[np.uint32]  # (entry,) 0 where a dense list has no feature
    factor: NDArray[np.float32]  # (entry,)
    shared: int  # the first so many probes give word lists that depend on the previous word alone

    @property
    def reach(self) -> int:
        """How far back a template can look."""
        return -int(self.probes.first.min())


def _arrange_cells(features: Features, levels: set[int]) -> tuple[Cells, NDArray[np.int64]]:
    """Make cells for the words, their classes and these `levels`. Add each level's first cell."""
    classes = features.symbols[CLASS, : features.start]
    order = np.argsort(classes, kind="stable")
    sizes = np.bincount(classes)
    blocks = -(-sizes // LANES)
    rank = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    block = np.repeat(np.cumsum(blocks) - blocks, sizes) + rank // LANES
    of_word = np.empty(len(order), np.int32)
    of_word[order] = block // TILE_BLOCKS * TILE + rank % LANES * TILE_BLOCKS + block % TILE_BLOCKS
    word = np.full(-(-blocks.sum() // TILE_BLOCKS) * TILE, -1, np.int32)
    word[of_word] = np.arange(len(order))
    block_class = np.full(len(word) // LANES, len(word), np.uint32)
    block_class[block] = len(word) + classes[order]
    counts = (features.symbols[:, features.end] // 16 + 1) * 16
    counts[WORD] = len(word)
    counts[[level for level in range(CLASS + 1, len(counts)) if level not in levels]] = 0
    firsts = np.cumsum([0, *counts])
    others = sorted(levels - {WORD, CLASS})
    other_class = (firsts[others, None] + features.symbols[others][:, np.maximum(word, 0)]).astype(
        np.uint32, order="C"
    )
    return Cells(word, block_class, other_class, of_word, int(block[-1]), int(firsts[-1])), firsts


def build_lists(features: Features, *, both_sides: bool) -> Lists:
    """Index every slot, or only the last slots, which is enough for next-word distributions."""
    views = [
        (number, slot)
        for number, template in enumerate(features.templates)
        for slot in range(0 if both_sides else len(template.levels) - 1, len(template.levels))
    ]
    shared = [
        (number, template.span - 1)
        for number, template in enumerate(features.templates)
        if template.span <= 2 and template.levels[-1] == WORD
    ]
    views = shared + [view for view in views if view not in shared]
    levels = [features.templates[number].levels[slot] for number, slot in views]
    cells, firsts = _arrange_cells(features, set(levels))
    first_cell, dense_size = firsts[levels], np.diff(firsts)[levels]

    def one_view(view: int) -> tuple[NDArray[np.uint64], NDArray[np.int64], NDArray[np.uint32]]:
        number, slot = views[view]
        template, columns = features.templates[number], features.instances[number]
        start_symbol = features.symbol_count(template.levels[slot]) - 1
        kept = np.flatnonzero(columns[slot] != start_symbol)
        keys, candidates = template.keys(columns, slot)[kept], columns[slot][kept]
        owners, examples = group(keys)
        sizes = np.bincount(owners, minlength=len(examples))
        sizes[(sizes * _DENSE_SHARE >= dense_size[view]) | (view == 0)] = dense_size[view]
        entries = np.zeros((2, sizes.sum()), np.uint32)
        places = cells.of_word[candidates] if levels[view] == WORD else candidates
        ids = kept + features.bounds[number]
        _fill(owners, places, ids, sizes, first_cell[view], dense_size[view], entries)
        return keys[examples], sizes, entries

    parts = map_threads(one_view, range(len(views)))
    table, first = empty_table(sum(len(keys) for keys, _, _ in parts)), 0
    for keys, sizes, entries in parts:
        insert(table, keys, (first + np.cumsum(sizes) - sizes) << SIZE_BITS | sizes)
        first += entries.shape[1]
    cell_type = np.uint16 if cells.size <= 1 << 16 else np.uint32
    cell: NDArray[np.unsignedinteger] = np.concatenate(
        [entries[0] for _, _, entries in parts], dtype=cell_type
    )
    feature = np.concatenate([entries[1] for _, _, entries in parts])
    placements = [len(features.templates[number].placements) for number, _ in views]
    return Lists(
        make_probes([(features.templates[number], slot) for number, slot in views]),
        table,
        features.symbols,
        cells,
        np.repeat(first_cell, placements),
        np.repeat(dense_size, placements),
        cell,
        feature,
        np.empty(len(cell), np.float32),
        len(shared),
    )


def set_weights(lists: Lists, weights: Weights) -> Lists:
    """Bring the factors up to date, in place."""
    run_ranges(
        _gather, len(lists.factor), np.exp(weights), lists.feature, lists.factor, grain=1 << 16
    )
    lists.factor[: len(lists.cells.word)][lists.cells.word < 0] = 0
    return lists


def cache_order(
    lists: Lists, previous: NDArray[np.int32], other: NDArray[np.int32]
) -> NDArray[np.int64]:
    """Sort positions by the class and word before them, and then by another neighbour.

    Those words' lists are then read while they are cached. Only frequent words, which have the low
    ids, have long lists, so a few bits of each id will do.
    """
    keys = lists.symbols[CLASS, previous].astype(np.int64) << 14 | np.minimum(previous, 2**14 - 1)
    keys = keys << 8 | np.minimum(other, 2**8 - 1)
    return np.sort(keys << 28 | np.arange(len(keys))) & (2**28 - 1)  # quicker than argsort


@kernel
def _fill(
    owners: NDArray[np.int32],
    places: NDArray[np.int32],
    ids: NDArray[np.int64],
    sizes: NDArray[np.int64],
    first_cell: int,
    dense_size: int,
    entries: NDArray[np.uint32],
) -> None:
    free = np.cumsum(sizes) - sizes
    for i in range(len(owners)):
        at = free[owners[i]]
        if sizes[owners[i]] == dense_size:
            at += places[i]
        else:
            free[owners[i]] += 1
        entries[0, at], entries[1, at] = first_cell + places[i], ids[i]


@kernel
def _gather(
    start: int, stop: int, values: Weights, feature: NDArray[np.uint32], factor: Weights
) -> None:
    for entry in range(np.uint64(start), np.uint64(stop)):
        factor[entry] = values[feature[entry]]
