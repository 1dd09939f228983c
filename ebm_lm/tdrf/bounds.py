"""For each long list of words, a bound on what it can do to the mass of each class.

With u the unigram factors scaled to sum to 1 in a class, and powers whose reciprocals sum to at
most 1, Hölder's inequality gives

    sum_w u(w) prod_j f_j(w) <= prod_j (sum_w u(w) f_j(w)^p_j)^(1 / p_j),

where each term on the right needs one list alone. The lists of word pairs, which are the longest,
share the reciprocals by the spread of their weights. For any other, p is infinite.

A longer template's list may settle which list of a pair applies: `a b _` settles `b _`. The two
then count as one f_j, and the longer one's bound is what it adds to the pair's.

A long list has a header just before its first entry, with an entry for each class. The factor there
is the bound. The cell, and the factor's lowest bits, say where the class starts in a sparse list.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.blocks import LANES
from ebm_lm.compiled import inner, kernel
from ebm_lm.tdrf.cells import Cells
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.index import Weights
from ebm_lm.tdrf.templates import WORD, Template
from ebm_lm.threads import run_ranges

_SAMPLED = 1000  # weights of a template, for their spread
_HIGHEST_POWER = 64


class Bounds(NamedTuple):
    long: int  # the least size of a list that has a header
    class_start: NDArray[np.int64]  # (header + 1,) each class's first word cell
    class_of: NDArray[np.uint16]  # (word cell,)
    mass: NDArray[np.float32]  # (header,) each class's summed unigram factors; the end's is 0
    lists: NDArray[np.int64]  # (long list, 3): first entry, size and template
    families: NDArray[np.int64]  # (family + 1,) of those: one list, then any that settle it
    low_bits: np.uint32  # a mask that holds any place in a sparse list
    pairs: NDArray[np.int64]  # (template, 3): its features' range, and its probes of word pairs
    mixes: NDArray[np.uint32]  # (mix, 2): a class, and a further level's cell that it meets
    mix_start: NDArray[np.uint64]  # (further level + 1,)


def match_pairs(views: Sequence[tuple[Template, int]]) -> dict[int, tuple[int, list[int]]]:
    """Map (template, open slot) views to a pair's view that they settle, and the slots it reads.

    No pair is taken twice, so a draw meets at most two lists of a family.
    """
    plain = [
        (number, template.levels, template.placements[0], slot)
        for number, (template, slot) in enumerate(views)
        if template.levels[slot] == WORD and len(template.placements) == 1
    ]
    free = {(*levels, -at[0], slot): n for n, levels, at, slot in plain if len(levels) == 2}
    matches: dict[int, tuple[int, list[int]]] = {}
    for number, levels, at, slot in plain:
        for one, other in combinations(range(len(levels)), 2) if len(levels) == 3 else ():
            pair = levels[one], levels[other], at[other] - at[one], int(slot == other)
            if slot in (one, other) and pair in free and number not in matches:
                matches[number] = free.pop(pair), [one, other]
    return matches


def arrange_bounds(
    features: Features,
    cells: Cells,
    header: int,
    lists: NDArray[np.int64],
    keys: NDArray[np.uint64],
    long: int,
) -> Bounds:
    """`keys` is (long list, 2): its own, and that of the list that it settles."""
    rows = {key: row for row, key in enumerate(keys[:, 0].tolist())}
    heads = np.array([rows.get(key, row) for row, key in enumerate(keys[:, 1].tolist())], np.int64)
    follows = heads != np.arange(len(heads))
    order = np.lexsort((follows, heads))
    largest = int(lists[:, 1].max(where=lists[:, 1] < len(cells.word), initial=0))
    class_of = np.repeat(cells.block_class - len(cells.word), LANES).astype(np.uint16)
    words = slice(cells.end_block * LANES)
    pairs = [
        each.levels.count(WORD) * len(each.placements) if len(each.levels) == 2 else 0
        for each in features.templates
    ]
    used, mixes = np.flatnonzero(cells.word[words] >= 0), [np.zeros((0, 2), np.uint32)]
    for other in cells.other_class:
        keys = np.unique(class_of[used].astype(np.int64) << 32 | other[used])
        # Classes take turns, so that no step of a loop over these waits for the last.
        turn = np.arange(len(keys)) - np.searchsorted(keys, keys >> 32 << 32)
        keys = keys[np.argsort(turn, kind="stable")]
        mixes.append(np.stack([keys >> 32, keys], axis=1).astype(np.uint32))
    return Bounds(
        long,
        np.searchsorted(class_of[words], np.arange(header + 1)),
        class_of,
        np.zeros(header, np.float32),
        lists[order],
        np.append(np.flatnonzero(~follows[order]), len(lists)),
        np.uint32((1 << largest.bit_length()) - 1),
        np.stack([features.bounds[:-1], features.bounds[1:], pairs], axis=1),
        np.concatenate(mixes),
        np.cumsum([len(each) for each in mixes], dtype=np.uint64),
    )


@kernel
def sort_by_class(
    bounds: Bounds, cell: NDArray[np.unsignedinteger], feature: NDArray[np.uint32]
) -> None:
    """Put each long sparse list in order of class, and write its header's cells."""
    header = len(bounds.mass)
    for first, size, _ in bounds.lists:
        if size == len(bounds.class_of):
            continue
        cells, features = cell[first : first + size].copy(), feature[first : first + size].copy()
        free = np.zeros(header + 1, np.int64)
        for one in cells:
            free[bounds.class_of[one] + 1] += 1
        free = np.cumsum(free)
        for number in range(header):
            cell[first - header + number] = free[number]
        for i in range(size):
            at = first + free[bounds.class_of[cells[i]]]
            free[bounds.class_of[cells[i]]] += 1
            cell[at], feature[at] = cells[i], features[i]


def set_bounds(
    bounds: Bounds, cell: NDArray[np.unsignedinteger], factor: Weights, weights: Weights
) -> None:
    """Bring the headers up to date with the other factors."""
    unigrams, classes = factor[: len(bounds.class_of)], len(bounds.mass)
    mass = np.bincount(bounds.class_of, unigrams, classes)
    bounds.mass[:] = mass * (np.diff(bounds.class_start) > 0)
    spreads = 1e-3 + np.array(
        [
            np.std(weights[first : stop : 1 + (stop - first) // _SAMPLED]) if stop > first else 0
            for first, stop, _ in bounds.pairs
        ]
    )
    powers = np.ceil(spreads @ bounds.pairs[:, 2] / spreads).astype(np.int64)
    powers *= (bounds.pairs[:, 2] > 0) & (powers <= _HIGHEST_POWER)
    shares = unigrams / np.maximum(mass, 1e-300)[bounds.class_of]
    families = len(bounds.families) - 1
    run_ranges(_set_headers, families, bounds, cell, shares, powers, factor, grain=64)


@kernel
def _set_headers(
    start: int,
    stop: int,
    bounds: Bounds,
    cell: NDArray[np.unsignedinteger],
    shares: NDArray[np.float64],
    powers: NDArray[np.int64],
    factor: Weights,
) -> None:
    """Power 0 stands for infinity. A factor counts as 1 at least, as that of a missing entry is."""
    header, bits, low = len(bounds.mass), factor.view(np.uint32), bounds.low_bits
    largest, before, mean = np.empty(header, np.float32), np.empty(header), np.empty(header)
    tilted = shares.copy()  # times the powers of the factors in a family's first list
    for family in range(start, stop):
        head = bounds.families[family]
        power, before[:] = powers[bounds.lists[head, 2]], 1
        for row in range(head, bounds.families[family + 1]):
            first, size, _ = bounds.lists[row]
            largest[:], mean[:] = 1, before
            for entry in range(first, first + size):
                if factor[entry] > 1:
                    word = np.uint64(entry - first if size == len(shares) else cell[entry])
                    number, raised = bounds.class_of[word], np.float64(factor[entry]) ** power
                    largest[number] = max(largest[number], factor[entry])
                    mean[number] += tilted[word] * (raised - 1)
                    tilted[word] *= raised if row == head else 1
            for number in range(header):
                if power and before[number] < mean[number] < np.inf:
                    largest[number] = (mean[number] / before[number]) ** (1 / power)
                at = first - header + number
                factor[at] = largest[number]
                bits[at] = (bits[at] + low) & ~low | cell[at]
            if row == head:
                before[:] = mean
        first, size, _ = bounds.lists[head]
        for entry in range(first, first + size):
            word = np.uint64(entry - first if size == len(shares) else cell[entry])
            tilted[word] = shares[word]


@inner
def class_entries(bounds: Bounds, factor: Weights, first: int, number: int) -> tuple[int, int]:
    """Return the first entry of one class in a long sparse list, and how many it has."""
    at = np.uint64(first - len(bounds.mass) + number)
    low = np.int64(np.float32(factor[at]).view(np.uint32) & bounds.low_bits)
    high = np.int64(np.float32(factor[at + np.uint64(1)]).view(np.uint32) & bounds.low_bits)
    return first + int(low), int(high - low)
