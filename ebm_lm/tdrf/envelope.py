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

# Kinds of list: three of words and two of classes, each from the smallest to the dense.
_SHORT, LONG, FULL, _SPARSE, _DENSE = range(5)
_AT_ONCE = 4  # entries


class Found(NamedTuple):
    """The table's values for a block of draws, by the kind of list."""

    values: NDArray[np.int64]  # (draw, kind, list)
    targets: NDArray[np.int32]  # (draw, kind, list) the first cell of its level
    counts: NDArray[np.uint64]  # (draw, kind)


class Entries(NamedTuple):
    """Sparse lists end to end, as one loop over all has fewer branches to mispredict."""

    cell: NDArray[np.unsignedinteger]
    factor: NDArray[np.float32]


@kernel
def new_found(lists: Lists, draws: int) -> Found:
    shape = draws, _DENSE + 1, len(lists.first_cell)
    return Found(
        np.empty(shape, np.int64), np.empty(shape, np.int32), np.empty(shape[:2], np.uint64)
    )


@kernel
def new_entries(lists: Lists) -> Entries:
    """Room for all class lists, all short lists, or one class's part of all long lists."""
    most, starts = lists.cells.size - len(lists.cells.word), lists.bounds.class_start
    for number in range(len(starts) - 1):
        most = max(most, starts[number + 1] - starts[number])
    size = most * len(lists.first_cell) + LANES
    return Entries(np.zeros(size, lists.cell.dtype), np.empty(size, np.float32))


@inner
def append_entries(lists: Lists, first: int, size: int, entries: Entries, total: int) -> int:
    """Copy entries after the `total` that there are. Return the new total."""
    for at in range(0, max(size, 1), LANES):
        copy_block(entries.cell, total + at, lists.cell, first + at)
        copy_block(entries.factor, total + at, lists.factor, first + at)
    return total + size


@inner
def multiply_entries(cells: Floats, entries: Entries, total: int) -> None:
    """The last few are padded with factors of 1, whose cells are any that were there."""
    for i in range(_AT_ONCE):
        entries.factor[np.uint64(total + i)] = 1
    for at in range(0, total, _AT_ONCE):
        for i in range(_AT_ONCE):
            cells[entries.cell[np.uint64(at + i)]] *= entries.factor[np.uint64(at + i)]


@inner
def _join(lists: Lists, found: Found, draw: int, kind: int, entries: Entries) -> int:
    total = 0
    for value in found.values[draw, kind][: found.counts[draw, kind]]:
        total = append_entries(lists, value >> SIZE_BITS, value & SIZE_MASK, entries, total)
    return total


@inner
def sort_lists(lists: Lists, values: NDArray[np.int64], draws: int, found: Found) -> None:
    """Sort (probe, draw) `values` into their kinds, with no branch to mispredict."""
    found.counts[:] = 0
    for probe, target in enumerate(lists.first_cell):
        own, dense = values[probe * draws :], lists.dense_size[probe]
        least, long = (_SPARSE, dense + 1) if target else (_SHORT, lists.bounds.long)
        for i in range(draws):
            size = own[i] & SIZE_MASK
            kind = np.uint64(least + (size >= long) + (size == dense))
            count = found.counts[i, kind]
            found.values[i, kind, count], found.targets[i, kind, count] = own[i], target
            found.counts[i, kind] = count + np.uint64(size > 0)


@inner
def fetch_lists(lists: Lists, found: Found, draw: int) -> None:
    values, counts = found.values[draw], found.counts[draw]
    for kind in (_SHORT, _SPARSE):
        for value in values[kind][: counts[kind]]:
            for at in (value >> SIZE_BITS, (value >> SIZE_BITS) + LANES - 1):
                prefetch(lists.cell, at)
                prefetch(lists.factor, at)
    for value in values[_DENSE][: counts[_DENSE]]:
        prefetch(lists.factor, value >> SIZE_BITS)
    for value in values[LONG][: counts[LONG]]:
        prefetch(lists.factor, (value >> SIZE_BITS) - len(lists.bounds.mass))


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
    header, values, counts = len(bounds.mass), found.values[draw], found.counts[draw]
    for cell in range(np.uint64(words), np.uint64(len(cells))):
        cells[cell] = 1
    for i in range(counts[_DENSE]):
        value, target = values[_DENSE, i], found.targets[draw, _DENSE, i]
        for at in range(0, value & SIZE_MASK, LANES):
            multiply_block(cells, target + at, lists.factor, (value >> SIZE_BITS) + at)
    multiply_entries(cells, spare, _join(lists, found, draw, _SPARSE, spare))

    for i in range(header):
        envelope[i] = 1
    entries = _join(lists, found, draw, _SHORT, short)
    for i in range(entries):
        cell = short.cell[i]
        work.shared[cell] = product = work.shared[cell] * short.factor[i]
        number = np.uint64(lists.cells.block_class[cell // LANES] - words)
        envelope[number] = max(envelope[number], product)
    for long in (values[FULL][1 : counts[FULL]], values[LONG][: counts[LONG]]):  # but the unigrams
        for value in long:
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
