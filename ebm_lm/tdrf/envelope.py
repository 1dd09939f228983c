"""A bound on each class's mass under the conditional, without a pass over the words.

Class lists are multiplied in as they are. A long word list gives its header (see `bounds`). Short
word lists are multiplied together, and each class takes the largest product among its words, as it
does of the factors at each further level.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.blocks import LANES, copy_block, multiply_block
from ebm_lm.compiled import inner, kernel, prefetch
from ebm_lm.tdrf.conditional import Floats, Work
from ebm_lm.tdrf.lists import SIZE_BITS, SIZE_MASK, Lists

LONG, _SHORT, _DENSE, _SPARSE = range(4)  # two kinds of word list, and two of class list


class Found(NamedTuple):
    """The table's values for a block of draws, by the kind of list."""

    values: NDArray[np.int64]  # (kind, draw, list)
    counts: NDArray[np.uint32]  # (kind, draw)
    targets: NDArray[np.int64]  # (draw, dense class list) the first cell of its level


class Entries(NamedTuple):
    """Sparse lists end to end, as one loop over all has fewer branches to mispredict."""

    cell: NDArray[np.unsignedinteger]
    factor: NDArray[np.float32]


@kernel
def new_found(lists: Lists, draws: int) -> Found:
    probes = len(lists.first_cell)
    return Found(
        np.empty((4, draws, probes), np.int64),
        np.empty((4, draws), np.uint32),
        np.empty((draws, probes), np.int64),
    )


@kernel
def new_entries(lists: Lists) -> Entries:
    """Room for all class lists, all short lists, or one class's part of all long lists."""
    most, starts = lists.cells.size - len(lists.cells.word), lists.bounds.class_start
    for number in range(len(starts) - 1):
        most = max(most, starts[number + 1] - starts[number])
    size = most * len(lists.first_cell) + LANES
    return Entries(np.empty(size, lists.cell.dtype), np.empty(size, np.float32))


@inner
def append_entries(lists: Lists, first: int, size: int, entries: Entries, total: int) -> int:
    """Copy entries after the `total` that there are. Return the new total."""
    for at in range(0, max(size, 1), LANES):
        copy_block(entries.cell, total + at, lists.cell, first + at)
        copy_block(entries.factor, total + at, lists.factor, first + at)
    return total + size


@inner
def _join(lists: Lists, values: NDArray[np.int64], entries: Entries) -> int:
    total = 0
    for value in values:
        total = append_entries(lists, value >> SIZE_BITS, value & SIZE_MASK, entries, total)
    return total


@inner
def sort_lists(lists: Lists, values: NDArray[np.int64], draws: int, found: Found) -> None:
    """Sort (probe, draw) `values` into their kinds, with no branch to mispredict."""
    found.counts[:] = 0
    for probe in range(1, len(lists.first_cell)):
        own, target = values[probe * draws :], lists.first_cell[probe]
        large, small = (_DENSE, _SPARSE) if target else (LONG, _SHORT)
        least = lists.dense_size[probe] if target else lists.bounds.long
        larges, smalls = found.counts[large], found.counts[small]
        for i in range(draws):
            size = own[i] & SIZE_MASK
            found.values[large, i, larges[i]] = found.values[small, i, smalls[i]] = own[i]
            found.targets[i, found.counts[_DENSE, i]] = target
            larges[i] += size >= least
            smalls[i] += np.uint64(size - 1) < np.uint64(least - 1)


@inner
def fetch_lists(lists: Lists, found: Found, draw: int) -> None:
    header = len(lists.bounds.mass)
    for kind in (_SHORT, _SPARSE):
        for value in found.values[kind, draw, : found.counts[kind, draw]]:
            prefetch(lists.cell, value >> SIZE_BITS)
            prefetch(lists.factor, value >> SIZE_BITS)
            prefetch(lists.factor, (value >> SIZE_BITS) + LANES)
    for value in found.values[_DENSE, draw, : found.counts[_DENSE, draw]]:
        prefetch(lists.factor, value >> SIZE_BITS)
    for value in found.values[LONG, draw, : found.counts[LONG, draw]]:
        prefetch(lists.factor, (value >> SIZE_BITS) - header)
        for at in range(0, header, 2 * LANES):
            prefetch(lists.cell, (value >> SIZE_BITS) - header + at)


@inner
def enclose(
    lists: Lists,
    work: Work,
    found: Found,
    draw: int,
    short: Entries,
    spare: Entries,
    envelope: Floats,
) -> int:
    """Set the class cells and the envelope, and multiply the short lists into `work.shared`.

    Return how many entries those have. They are left in `short`.
    """
    bounds, cells, words = lists.bounds, work.cells, len(lists.cells.word)
    header, counts = len(bounds.mass), found.counts[:, draw]
    for cell in range(np.uint64(words), np.uint64(len(cells))):
        cells[cell] = 1
    for i in range(counts[_DENSE]):
        value, target = found.values[_DENSE, draw, i], found.targets[draw, i]
        for at in range(0, value & SIZE_MASK, LANES):
            multiply_block(cells, target + at, lists.factor, (value >> SIZE_BITS) + at)
    for i in range(_join(lists, found.values[_SPARSE, draw, : counts[_SPARSE]], spare)):
        cells[spare.cell[i]] *= spare.factor[i]

    for i in range(header):
        envelope[i] = 1
    entries = _join(lists, found.values[_SHORT, draw, : counts[_SHORT]], short)
    for i in range(entries):
        work.shared[short.cell[i]] *= short.factor[i]
        number = bounds.class_of[short.cell[i]]
        envelope[number] = max(envelope[number], work.shared[short.cell[i]])
    for value in found.values[LONG, draw, : counts[LONG]]:
        for at in range(0, header, LANES):
            multiply_block(envelope, at, lists.factor, (value >> SIZE_BITS) - header + at)
    for at in range(0, header, LANES):
        multiply_block(envelope, at, bounds.mass, at)
        multiply_block(envelope, at, cells, words + at)
    for level in range(len(bounds.mix_start) - 1):
        for i in range(header):  # the word cells are free until a class is opened
            cells[i] = 0
        for mix in range(bounds.mix_start[level], bounds.mix_start[level + 1]):
            number = bounds.mixes[mix, 0]
            cells[number] = max(cells[number], cells[bounds.mixes[mix, 1]])
        for at in range(0, header, LANES):
            multiply_block(envelope, at, cells, at)
    return entries
