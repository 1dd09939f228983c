"""Open-addressing tables from 64-bit keys to integers, and the keys at a sentence's position.

A search starts at a cache line of four slots, and seldom needs the next.
"""

import numpy as np
from numpy.typing import NDArray

from ebm_lm.blocks import value_in_line
from ebm_lm.compiled import aligned_zeros, inner, kernel, prefetch
from ebm_lm.tdrf.templates import Probes

Table = NDArray[np.uint64]  # (slot, 2): a key, or NO_KEY where the slot is free, and its value
Row = NDArray[np.int32]  # one sentence: the start symbol, the words and the end symbol

NO_KEY = np.uint64(0)
_HALF = np.uint64(32)
_ONE = np.uint64(1)
_LINE = 4
_AHEAD = 24  # keys whose slots are fetched while one is handled


def empty_table(keys: int) -> Table:
    return aligned_zeros(2 * _LINE * (keys // 2 + 1), np.uint64).reshape(-1, 2)


@inner
def _home(table: Table, key: np.uint64) -> np.uint64:
    return ((key >> _HALF) * np.uint64(len(table))) >> _HALF & ~np.uint64(_LINE - 1)


@inner
def find(table: Table, key: np.uint64) -> np.uint64:
    """Return the slot that holds `key`, or the free one where it belongs, whose value is 0."""
    slot = _home(table, key)
    while (table[slot, 0] != key) & (table[slot, 0] != NO_KEY):
        slot += _ONE
        if slot == np.uint64(len(table)):
            slot = np.uint64(0)
    return slot


@inner
def _fetch(table: Table, key: np.uint64) -> None:
    prefetch(table, _home(table, key) << _ONE)


@inner
def look_up(
    table: Table, keys: NDArray[np.uint64], values: NDArray[np.int64], later: NDArray[np.int64]
) -> None:
    """Write each key's value, or 0. `later` is scratch.

    The first pass has no branch to mispredict. It leaves the keys of full lines, as -1, for later.
    """
    count, last = np.uint64(0), np.uint64(len(keys) - 1)
    for i in range(np.uint64(len(keys))):
        _fetch(table, keys[min(i + np.uint64(_AHEAD), last)])
        home = _home(table, keys[i])
        value = np.int64(value_in_line(table, home, keys[i]))
        values[i] = value - ((value == 0) & (table[home + np.uint64(_LINE - 1), 0] != NO_KEY))
    for i in range(np.uint64(len(keys))):
        later[count] = i
        count += np.uint64(values[i] < 0)
    for i in range(count):
        coming = _home(table, keys[later[min(i + np.uint64(8), count - _ONE)]]) << _ONE
        prefetch(table, coming)
        prefetch(table, coming + np.uint64(2 * _LINE))
        values[later[i]] = table[find(table, keys[later[i]]), 1]


@kernel
def insert(table: Table, keys: NDArray[np.uint64], values: NDArray[np.int64]) -> None:
    for i in range(len(keys)):
        _fetch(table, keys[min(i + _AHEAD, len(keys) - 1)])
        slot = find(table, keys[i])
        table[slot, 0], table[slot, 1] = keys[i], values[i]


def group(keys: NDArray[np.uint64]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Number distinct keys as they appear. Return each key's number and each number's first key."""
    numbers, firsts = np.empty(len(keys), np.int32), np.empty(len(keys), np.int32)
    return numbers, firsts[: _group(empty_table(len(keys)), keys, numbers, firsts)]


@kernel
def _group(
    table: Table, keys: NDArray[np.uint64], numbers: NDArray[np.int32], firsts: NDArray[np.int32]
) -> int:
    count = 0
    for i in range(len(keys)):
        _fetch(table, keys[min(i + _AHEAD, len(keys) - 1)])
        slot = find(table, keys[i])
        if table[slot, 0] == NO_KEY:
            table[slot, 0], table[slot, 1], firsts[count] = keys[i], count, i
            count += 1
        numbers[i] = table[slot, 1]
    return count


@inner
def start_probes(
    probes: Probes,
    table: Table,
    symbols: NDArray[np.int32],
    row: Row,
    position: int,
    keys: NDArray[np.uint64],
) -> None:
    """Write each probe's key, or NO_KEY if it reaches outside `row`, and start fetching its slot.

    `symbols` is (level, word). Fetching all slots before reading any overlaps the cache misses.
    """
    for probe in range(len(probes.salt)):
        key = NO_KEY
        if position + probes.first[probe] >= 0 and position + probes.last[probe] < len(row):
            key = probes.salt[probe]
            for term in range(np.uint64(probes.terms[probe]), np.uint64(probes.terms[probe + 1])):
                word = np.uint64(row[np.uint64(position + probes.offset[term])])
                key += np.uint64(symbols[probes.level[term], word]) * probes.multiplier[term]
            _fetch(table, key)
        keys[probe] = key
