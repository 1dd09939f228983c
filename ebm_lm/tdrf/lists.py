"""The features, arranged for the conditional.

For each slot of each template, the symbols in the other slots lead to a list of entries: a cell,
which stands for a candidate word or class, and the factor exp(weight) that it gets. A list that
touches many of its cells is stored dense: one entry for each cell, in order.
"""

from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.blocks import LANES
from ebm_lm.compiled import aligned_zeros, kernel
from ebm_lm.tdrf.bounds import Bounds, arrange_bounds, match_pairs, set_bounds, sort_by_class
from ebm_lm.tdrf.cells import Cells, arrange_cells
from ebm_lm.tdrf.embeddings import Pairs
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.index import Weights
from ebm_lm.tdrf.table import Table, empty_table, group, insert
from ebm_lm.tdrf.templates import CLASS, WORD, Grid, Probes, make_probes
from ebm_lm.threads import map_threads, run_ranges

SIZE_BITS = 24  # a table value is a list's first entry, then this many bits of its size
SIZE_MASK = (1 << SIZE_BITS) - 1
_LONG_SHARE = 3  # a word list is long if it has an entry for each so many classes
_DENSE_SHARE = 4  # a list is dense if it touches one cell in this many
_MOST_PLACES = 1 << 17  # in the grid of a view that reads several symbols


class Lists(NamedTuple):
    """The first probe is the word unigram's, whose one list is dense and starts at entry 0."""

    probes: Probes
    table: Table
    grid: NDArray[np.int64]  # the table of the direct probes
    symbols: NDArray[np.int32]  # (level, word)
    cells: Cells
    first_cell: NDArray[np.int64]  # (probe,) of the level in its open slot
    dense_size: NDArray[np.int64]  # (probe,) how many cells that level has
    cell: NDArray[np.unsignedinteger]  # (entry,) 16 bits if they suffice: memory is the bottleneck
    feature: NDArray[np.uint32]  # (entry,) 0 where a dense list has no feature
    factor: NDArray[np.float32]  # (entry,)
    shared: int  # the first so many probes give word lists that depend on the previous word alone
    bounds: Bounds  # for Gibbs draws, so only where both sides are indexed
    pairs: Pairs
    owner: NDArray[np.uint32]  # (word cell,) of its embedding; empty if there are none
    pair_weight: NDArray[np.float32]  # (1,) the embedding feature's, or 0

    @property
    def reach(self) -> int:
        """How far back a template can look."""
        return -int(self.probes.first.min())


class _View(NamedTuple):
    """The lists of one slot of one template."""

    keys: NDArray[np.uint64]
    examples: NDArray[np.int64]  # an instance in each list
    starts: NDArray[np.int64]
    sizes: NDArray[np.int64]
    headed: NDArray[np.bool_]
    settled: NDArray[np.uint64]  # (headed list,) the key of a pair's list, or else its own
    entries: NDArray[np.uint32]  # (2, entry): cell and feature


def _make_grids(
    features: Features, views: list[tuple[int, int]]
) -> tuple[dict[tuple[int, int], Grid], int]:
    """Give a grid to each view that has few possible keys. Add how many places all take."""
    grids, places = {}, 1  # place 0 is NO_KEY's
    for number, slot in views:
        shape = [features.symbol_count(level) for level in features.templates[number].levels]
        shape[slot] = 1
        if len(shape) <= 2 or prod(shape) <= _MOST_PLACES:
            strides = [prod(shape[at + 1 :]) * (at != slot) for at in range(len(shape))]
            grids[number, slot], places = Grid(places, strides), places + prod(shape)
    return grids, places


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
    grids, places = _make_grids(features, list(dict.fromkeys(shared + views)))
    views = [*grids, *(view for view in views if view not in grids)]
    levels = [features.templates[number].levels[slot] for number, slot in views]
    cells, firsts = arrange_cells(features, set(levels))
    first_cell, dense_size = firsts[levels], np.diff(firsts)[levels]

    header = int(firsts[CLASS + 1] - firsts[CLASS])
    long = header // _LONG_SHARE if both_sides else 0
    wanted = [(features.templates[number], slot) for number, slot in views]
    matches = match_pairs(wanted)

    def one_view(view: int) -> _View:
        number, slot = views[view]
        template, columns = features.templates[number], features.instances[number]
        start_symbol = features.symbol_count(template.levels[slot]) - 1
        kept = np.flatnonzero(columns[slot] != start_symbol)
        keys, candidates = template.keys(columns, slot)[kept], columns[slot][kept]
        owners, examples = group(keys)
        sizes = np.bincount(owners, minlength=len(examples))
        sizes[(sizes * _DENSE_SHARE >= dense_size[view]) | (view == 0)] = dense_size[view]
        headed = (sizes >= long) & (both_sides and view > 0 and levels[view] == WORD)
        starts, length = _lay_out(sizes, header * headed, headed | (sizes == dense_size[view]))
        entries = np.zeros((2, length), np.uint32)
        places = cells.of_word[candidates] if levels[view] == WORD else candidates
        ids = kept + features.bounds[number]
        _fill(
            owners, places, ids, starts.copy(), sizes, first_cell[view], dense_size[view], entries
        )
        pair, slots = matches.get(view, (view, slice(None)))
        number, slot = views[pair]
        settled = features.templates[number].keys(columns[:, kept[examples[headed]]][slots], slot)
        return _View(keys[examples], kept[examples], starts, sizes, headed, settled, entries)

    parts = map_threads(one_view, range(len(views)))
    table = empty_table(sum(len(part.keys) for part in parts[len(grids) :]))
    grid, first, headed = np.zeros(places, np.int64), 0, []
    for part, (number, slot) in zip(parts, views, strict=True):
        values = (first + part.starts) << SIZE_BITS | part.sizes
        if own := grids.get((number, slot)):
            grid[own.first + own.strides @ features.instances[number][:, part.examples]] = values
        else:
            insert(table, part.keys, values)
        starts, sizes = first + part.starts[part.headed], part.sizes[part.headed]
        headed.append(np.stack([starts, sizes, np.full_like(sizes, number)], axis=1))
        first += part.entries.shape[1]
    entries = [*(part.entries for part in parts), np.zeros((2, LANES), np.uint32)]  # to read past
    cell_type = np.uint16 if cells.size <= 1 << 16 else np.uint32
    cell: NDArray[np.unsignedinteger] = np.concatenate([e[0] for e in entries], dtype=cell_type)
    feature = np.concatenate([each[1] for each in entries])
    keys = np.hstack([[part.keys[part.headed], part.settled] for part in parts]).T
    bounds = arrange_bounds(features, cells, header, np.concatenate(headed), keys, long)
    sort_by_class(bounds, cell, feature)
    owner = features.embeddings.owner.astype(np.uint32)
    placements = [len(features.templates[number].placements) for number, _ in views]
    return Lists(
        make_probes(wanted, list(grids.values())),
        table,
        grid,
        features.symbols,
        cells,
        np.repeat(first_cell, placements),
        np.repeat(dense_size, placements),
        cell,
        feature,
        aligned_zeros(len(cell), np.float32),
        len(shared),
        bounds,
        features.pairs,
        owner[cells.word.clip(0)] if len(owner) else owner,
        np.zeros(1, np.float32),
    )


def set_weights(lists: Lists, weights: Weights) -> Lists:
    """Bring the factors up to date, in place."""
    run_ranges(
        _gather, len(lists.factor), np.exp(weights), lists.feature, lists.factor, grain=1 << 16
    )
    lists.factor[: len(lists.cells.word)][lists.cells.word < 0] = 0
    if len(lists.owner):
        lists.pair_weight[0] = weights[-1]
    if lists.bounds.long:
        set_bounds(lists.bounds, lists.cell, lists.factor, weights)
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
def _lay_out(
    sizes: NDArray[np.int64], headers: NDArray[np.int64], aligned: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], int]:
    """Return where each list starts, after its header, and where the next view may."""
    starts, at = np.empty_like(sizes), 0
    for wanted in (True, False):
        for i in range(len(sizes)):
            if aligned[i] == wanted:
                starts[i] = (at + -at % LANES if wanted else at) + headers[i]
                at = starts[i] + sizes[i]
    return starts, at + -at % LANES


@kernel
def _fill(
    owners: NDArray[np.int32],
    places: NDArray[np.int32],
    ids: NDArray[np.int64],
    free: NDArray[np.int64],
    sizes: NDArray[np.int64],
    first_cell: int,
    dense_size: int,
    entries: NDArray[np.uint32],
) -> None:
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
