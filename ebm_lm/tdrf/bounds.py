"""For each long list of words, a bound on what it can do to the mass of each class.

With u the unigram factors scaled to sum to 1 in a class, and powers whose reciprocals sum to at
most 1, Hölder's inequality gives

    sum_w u(w) prod_j f_j(w) <= prod_j (sum_w u(w) f_j(w)^p_j)^(1 / p_j),

where each term on the right needs one list alone. The lists of word pairs, which are the longest,
share the reciprocals by the spread of their weights. For any other, p is infinite.

A long list has a header just before its first entry, with an entry for each class. The factor there
is the bound, and the cell is where the class's entries start in a sparse list.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.blocks import LANES
from ebm_lm.compiled import kernel
from ebm_lm.tdrf.cells import Cells
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.index import Weights
from ebm_lm.tdrf.templates import WORD
from ebm_lm.threads import run_ranges

_SAMPLED = 1000  # weights of a template, for their spread
_HIGHEST_POWER = 64


class Bounds(NamedTuple):
    long: int  # the least size of a list that has a header
    class_start: NDArray[np.int64]  # (header + 1,) each class's first word cell
    class_of: NDArray[np.uint16]  # (word cell,)
    mass: NDArray[np.float32]  # (header,) each class's summed unigram factors; the end's is 0
    lists: NDArray[np.int64]  # (long list, 3): first entry, size and template
    pairs: NDArray[np.int64]  # (template, 3): its features' range, and its probes of word pairs
    mixes: NDArray[np.uint32]  # (mix, 2): a class, and a further level's cell that it meets
    mix_start: NDArray[np.uint64]  # (further level + 1,)


def arrange_bounds(
    features: Features, cells: Cells, header: int, lists: NDArray[np.int64], long: int
) -> Bounds:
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
        lists,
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
    run_ranges(_set_headers, len(bounds.lists), bounds, cell, shares, powers, factor, grain=64)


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
    header = len(bounds.mass)
    largest, mean = np.empty(header, np.float32), np.empty(header)
    for first, size, template in bounds.lists[start:stop]:
        largest[:] = mean[:] = 1
        power, dense = powers[template], size == len(shares)
        for entry in range(first, first + size):
            if factor[entry] > 1:
                word = np.uint64(entry - first if dense else cell[entry])
                number = bounds.class_of[word]
                largest[number] = max(largest[number], factor[entry])
                mean[number] += shares[word] * (np.float64(factor[entry]) ** power - 1)
        for number in range(header):
            if power and 1 < mean[number] < np.inf:
                largest[number] = mean[number] ** (1 / power)
            factor[first - header + number] = largest[number]
