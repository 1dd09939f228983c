"""Split UTF-8 bytes into words and look them up, without making a Python string of each."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.compiled import inner, kernel

DROPPED = -1  # the id of a spelling that is no word, such as <s>
_NEWLINE = 10
_HASH_START = np.uint64(0xCBF29CE484222325)
_HASH_PRIME = np.uint64(0x100000001B3)


class WordTable(NamedTuple):
    """An open-addressing table of spellings."""

    letters: NDArray[np.uint8]  # every spelling, each followed by a space
    slots: NDArray[np.int32]  # (slot, 3): start in `letters`, length (0 if free), id


def word_table(ids: Mapping[str, int]) -> WordTable:
    letters = utf8(" ".join(ids) + " ")
    slots = np.zeros((1 << (3 * len(ids)).bit_length(), 3), np.int32)
    table = WordTable(letters, slots)
    _fill(table, np.fromiter(ids.values(), np.int32))
    return table


def utf8(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(text.encode("utf-8", "surrogatepass"), np.uint8)


@inner
def _is_space(byte: int) -> bool:
    """The ASCII characters at which `str.split` splits."""
    return byte <= 32 and (byte >= 28 or 9 <= byte <= 13)


@inner
def _find(table: WordTable, text: NDArray[np.uint8], start: int) -> tuple[int, int]:
    """Return the slot of the word at `start`, or a free slot, and where the word stops."""
    code, stop = _HASH_START, start
    while not _is_space(text[np.uint64(stop)]):
        code = (code ^ np.uint64(text[np.uint64(stop)])) * _HASH_PRIME
        stop += 1
    mask = len(table.slots) - 1
    slot = int(np.int64(code ^ (code >> np.uint64(29)))) & mask
    while table.slots[slot, 1]:
        if table.slots[slot, 1] == stop - start:
            shift, same = table.slots[slot, 0] - start, start
            while same < stop and table.letters[np.uint64(same + shift)] == text[np.uint64(same)]:
                same += 1
            if same == stop:
                break
        slot = (slot + 1) & mask
    return slot, stop


@kernel
def _fill(table: WordTable, ids: NDArray[np.int32]) -> None:
    start = 0
    for word in ids:
        slot, stop = _find(table, table.letters, start)
        table.slots[slot, 0], table.slots[slot, 1], table.slots[slot, 2] = start, stop - start, word
        start = stop + 1


@kernel
def look_up(
    table: WordTable, text: NDArray[np.uint8], lines: int, unknown: int
) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Return the word ids and the offsets of `lines` lines, each of which ends in a newline."""
    tokens = np.empty(len(text) // 2, np.int32)
    offsets = np.zeros(lines + 1, np.int64)
    at = count = line = 0
    while line < lines:
        if not _is_space(text[at]):
            slot, at = _find(table, text, at)
            tokens[count] = table.slots[slot, 2] if table.slots[slot, 1] else unknown
            count += tokens[count] != DROPPED
        if text[at] == _NEWLINE:
            line += 1
            offsets[line] = count
        at += 1
    return tokens[:count].copy(), offsets
