"""Exact draws from the conditional, which weigh only the words of a few classes.

Each class has a bound on its mass (see `envelope`). A class is drawn in proportion to those, and
then opened: its words are weighed. The draw stands if it fell within their true mass. Otherwise
that mass takes the bound's place, and the draw is repeated. This is rejection sampling under an
envelope that shrinks, so the result follows the same distribution as `conditional.choose`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.blocks import LANES, block_total, copy_block, multiply_block, sum_blocks
from ebm_lm.compiled import aligned_zeros, inner, kernel, prefetch
from ebm_lm.tdrf.bounds import class_entries
from ebm_lm.tdrf.conditional import Floats, Work, choose, pick, weigh
from ebm_lm.tdrf.envelope import (
    FULL,
    LONG,
    Entries,
    Found,
    append_entries,
    enclose,
    fetch_lists,
    multiply_entries,
    new_entries,
    new_found,
    sort_lists,
)
from ebm_lm.tdrf.index import Index, find_block, new_block
from ebm_lm.tdrf.lists import SIZE_BITS, Lists

_BLOCK = 120  # draws that are looked up together
_STEP, _MIX, _MIX_AGAIN = np.array(
    [0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64
)


class Places(NamedTuple):
    """Words to redraw, of which no two share a feature."""

    at: NDArray[np.int64]  # in the tokens
    before: NDArray[np.int64]  # how many tokens of its marked sentence come before it
    after: NDArray[np.int64]
    seed: NDArray[np.uint64]


class _Long(NamedTuple):
    """The table's values for one draw's long word lists."""

    sparse: NDArray[np.int64]
    dense: NDArray[np.int64]


class _Room(NamedTuple):
    envelope: Floats  # (class,)
    groups: Floats  # the sums of its blocks
    masses: Floats  # those of the opened classes' words, end to end
    opened: NDArray[np.int64]  # (class, 2) the last draw that opened it, and where its masses are
    short: Entries
    spare: Entries


@inner
def _uniform(seed: np.uint64, number: int) -> float:
    """That number of the SplitMix64 stream, in [0, 1)."""
    bits = seed + np.uint64(number) * _STEP
    bits = (bits ^ bits >> np.uint64(30)) * _MIX
    bits = (bits ^ bits >> np.uint64(27)) * _MIX_AGAIN
    return float(np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(11))) * 2.0**-53


@inner
def _open(lists: Lists, work: Work, room: _Room, long: _Long, number: int, free: int) -> None:
    """Weigh the words of one class, but for the factor of the class itself.

    They go to `room.masses` from `free` on. Their part of `work.shared` is used up.
    """
    start, stop = lists.bounds.class_start[number], lists.bounds.class_start[number + 1]
    total, shift = 0, free - start
    for value in long.dense:
        prefetch(lists.factor, (value >> SIZE_BITS) + start)
    for value in long.sparse:
        first, size = class_entries(lists.bounds, lists.factor, value >> SIZE_BITS, number)
        total = append_entries(lists, first, size, room.spare, total)
    multiply_entries(work.shared, room.spare, total)
    for class_cell in lists.cells.other_class:
        for i in range(np.uint64(start), np.uint64(stop)):
            work.shared[i] *= work.cells[class_cell[i]]
    for at in range(start, stop, LANES):
        copy_block(room.masses, shift + at, work.shared, at)
        for value in long.dense:
            multiply_block(room.masses, shift + at, lists.factor, (value >> SIZE_BITS) + at)
        for i in range(LANES):
            work.shared[np.uint64(at + i)] = 1


@inner
def _pick_by_block(values: Floats, sums: Floats, blocks: int, target: float) -> tuple[int, float]:
    block, target = pick(sums, 0, blocks, target)
    lane, target = pick(values, block * LANES, LANES, target)
    return block * LANES + lane, target


@inner
def _draw(lists: Lists, work: Work, room: _Room, long: _Long, seed: np.uint64, draw: int) -> int:
    starts, words, free = lists.bounds.class_start, len(lists.cells.word), 0
    envelope, groups, count = room.envelope, room.groups, len(lists.bounds.mass) // LANES
    for group in range(0, count, LANES):
        sum_blocks(groups, group, envelope, group * LANES)
    for attempt in range(len(starts)):  # each opens a class, or is the last
        total = block_total(groups, 0, count)
        if not work.safe[0] < total < work.safe[1]:
            break
        number, target = _pick_by_block(envelope, groups, count, _uniform(seed, attempt) * total)
        size, known = starts[number + 1] - starts[number], room.opened[number, 0] == draw
        if not known:
            _open(lists, work, room, long, number, free)
            room.opened[number, 0], room.opened[number, 1], free = draw, free, free + size
        masses, factor = room.masses[room.opened[number, 1] :], work.cells[words + number]
        mass = block_total(masses, 0, size) * factor
        if not mass < work.safe[1]:
            break
        if known or target < mass:
            for block in range(0, size // LANES, LANES):
                sum_blocks(work.blocks, block, masses, block * LANES)
            at, _ = _pick_by_block(masses, work.blocks, size // LANES, target / factor)
            return max(0, lists.cells.word[starts[number] + at])
        envelope[number] = mass
        groups[number // LANES] = block_total(envelope, number // LANES * LANES, LANES)
    work.failed[0] = True
    return 0


@inner
def _draw_block(
    lists: Lists,
    work: Work,
    room: _Room,
    found: Found,
    places: Places,
    draws: range,
    tokens: NDArray[np.int32],
) -> None:
    for i, draw in enumerate(draws):
        entries = enclose(lists, work, found, i, room.short, room.spare, room.envelope)
        fetch_lists(lists, found, min(i + 1, len(draws) - 1))
        values, counts = found.values[i], found.counts[i]
        long = _Long(values[LONG][: counts[LONG]], values[FULL][: counts[FULL]])
        tokens[places.at[draw]] = _draw(lists, work, room, long, places.seed[draw], draw)
        for entry in range(entries):
            work.shared[room.short.cell[entry]] = 1


@kernel
def redraw(
    start: int,
    stop: int,
    lists: Lists,
    work: Work,
    index: Index,
    places: Places,
    tokens: NDArray[np.int32],
) -> None:
    """In place, yet safe to repeat, since no draw depends on a word that another writes."""
    size, header = np.int64(_BLOCK), len(lists.bounds.mass)
    block, found = new_block(index, size), new_found(lists, size)
    room = _Room(
        aligned_zeros(header + LANES * LANES, work.cells.dtype),
        aligned_zeros(header, work.cells.dtype),
        aligned_zeros(len(work.shared) + LANES * LANES, work.cells.dtype),
        np.full((header, 2), -1),
        new_entries(lists),
        new_entries(lists),
    )
    work.shared[:] = 1
    for first in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - first)
        for i in range(count):
            block.places[i] = places.at[first + i]
            block.before[i], block.after[i] = places.before[first + i], places.after[first + i]
        find_block(index, tokens, block, count)
        sort_lists(lists, block.found, count, found)
        _draw_block(lists, work, room, found, places, range(first, first + count), tokens)


@kernel
def redraw_in_full(
    start: int,
    stop: int,
    lists: Lists,
    work: Work,
    _: Index,
    places: Places,
    tokens: NDArray[np.int32],
) -> None:
    """`redraw` by weighing every word, for the embedding feature, which the envelope omits."""
    for draw in range(start, stop):
        at, before = places.at[draw], places.before[draw]
        total, _end = weigh(lists, work, tokens[at - before : at + places.after[draw] + 1], before)
        tokens[at] = choose(lists, work, _uniform(places.seed[draw], np.int64(0)) * total)
