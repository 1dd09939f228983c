"""The same features as a softmax model of the next word, which has exact gradients."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.blocks import LANES, round_block
from ebm_lm.compiled import inner, kernel, prefetch
from ebm_lm.tdrf.conditional import (
    FETCHED,
    Floats,
    NewWork,
    Work,
    choose,
    run_conditionals,
    weigh,
    with_enough_range,
)
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.index import Weights
from ebm_lm.tdrf.lists import Lists, cache_order
from ebm_lm.text.sentences import Sentences
from ebm_lm.threads import map_threads, run_ranges, thread_count

_RUN = 256
_GOLDEN = 0.6180339887498949  # its multiples spread evenly over [0, 1)


class Histories(NamedTuple):
    """The tokens to predict, in an order that keeps their longest lists in cache."""

    tokens: NDArray[np.int32]  # of marked sentences
    starts: NDArray[np.int64]  # (history,) where its sentence starts
    stops: NDArray[np.int64]  # (history,) the token that it predicts


def _histories(lists: Lists, marked: Sentences) -> Histories:
    stops = np.flatnonzero(marked.tokens != len(lists.cells.of_word))
    stops = stops[cache_order(lists, marked.tokens[stops - 1], marked.tokens[stops - 2])]
    return Histories(marked.tokens, np.repeat(marked.offsets[:-1], marked.lengths)[stops], stops)


@inner
def _weigh_next(lists: Lists, work: Work, histories: Histories, i: int) -> tuple[float, float]:
    row = histories.tokens[histories.starts[i] : histories.stops[i] + 1]
    return weigh(lists, work, row, len(row) - 1)


def log_normalisers(lists: Lists, marked: Sentences) -> NDArray[np.float64]:
    """Return log Z(history) at each token, and 0 at each start symbol."""
    histories, result = _histories(lists, marked), np.zeros(len(marked.tokens))
    run_conditionals(_log_normalisers, len(histories.stops), lists, histories, result, grain=256)
    return result


@kernel
def _log_normalisers(
    start: int, stop: int, lists: Lists, work: Work, histories: Histories, result: Floats
) -> None:
    for i in range(start, stop):
        total, end = _weigh_next(lists, work, histories, i)
        result[histories.stops[i]] = np.log(total + end)


def generate(
    lists: Lists, count: int, longest: int, rng: np.random.Generator
) -> tuple[Sentences, NDArray[np.float64]]:
    """Draw marked sentences, ended by force after `longest` words, with their `log_normalisers`."""
    end = len(lists.cells.of_word) - 1
    rows, log_z = np.full((count, longest + 2), end + 1, np.int32), np.zeros((count, longest + 2))
    live, sizes = np.arange(count), np.ones(count, np.int64)
    for at in range(1, longest + 2):
        live = live[cache_order(lists, rows[live, at - 1], rows[live, at - 2])]
        run_conditionals(_append, len(live), lists, live, at, rng.random(len(live)), rows, log_z)
        sizes[live] += 1
        live = live[rows[live, at] != end]
    rows[live, -1] = end
    return Sentences.from_padded(rows, sizes), log_z[np.arange(longest + 2) < sizes[:, None]]


@kernel
def _append(
    start: int,
    stop: int,
    lists: Lists,
    work: Work,
    live: NDArray[np.int64],
    at: int,
    uniforms: NDArray[np.float64],
    rows: NDArray[np.int32],
    log_z: NDArray[np.float64],
) -> None:
    for i in range(start, stop):
        row = rows[live[i], : at + 1]
        total, end = weigh(lists, work, row, at)
        log_z[live[i], at], target = np.log(total + end), uniforms[i] * (total + end)
        row[at] = choose(lists, work, target) if target < total else len(lists.cells.of_word) - 1


def expected_counts(features: Features, lists: Lists, marked: Sentences) -> tuple[Weights, float]:
    """Return each feature's count if every token were redrawn from its next-word distribution.

    Also return the sum of log Z(history). Counts are summed in fixed point, so that they do not
    depend on how threads share the work. Rounding is dithered, so that small probabilities add up.
    The embedding feature is left at 0 while its weight is.
    """
    tied = max(len(template.placements) for template in features.templates)
    scale = 2.0**30 / max(len(marked.tokens) * tied, 1)
    histories, threads = _histories(lists, marked), thread_count()
    results = np.zeros((2, len(histories.stops)))
    sums = np.empty((threads, len(lists.factor)), np.int32)

    def attempt(new_work: NewWork) -> None:
        def one_part(part: int) -> None:
            sums[part] = 0
            _expect(part, threads, lists, new_work(lists), histories, scale, sums[part], results)

        map_threads(one_part, range(threads))

    with_enough_range(attempt)
    counts = np.zeros(features.size, np.float32)
    run_ranges(_collect, sums.shape[1], sums, lists.feature, scale, counts, grain=1 << 16)
    log_z, counts[features.embedded] = results.sum(axis=1)
    return counts, float(log_z)


@kernel
def _collect(
    start: int,
    stop: int,
    sums: NDArray[np.int32],
    feature: NDArray[np.uint32],
    scale: float,
    counts: Weights,
) -> None:
    for entry in range(np.uint64(start), np.uint64(stop)):
        if feature[entry]:
            total = 0
            for part in range(len(sums)):
                total += sums[part, entry]
            counts[feature[entry]] = total * (1 / scale)


@inner
def _to_fixed_point(
    lists: Lists, work: Work, end: float, scale: float, dither: float, shares: NDArray[np.int32]
) -> None:
    """Write each word's and class's mass, times `scale`. This uses up `work`."""
    cells, words = work.cells, len(lists.cells.word)
    work.blocks[lists.cells.end_block] = end
    shares[words:] = 0
    running = 0  # a class's blocks are side by side, so its share is a difference of running sums
    for block in range(lists.cells.end_block + 1):
        running += int(work.blocks[block] * scale + dither)
        shares[lists.cells.block_class[block]] = running
        factor = cells[lists.cells.block_class[block]] * cells.dtype.type(scale)
        round_block(shares, cells, block * LANES, factor, cells.dtype.type(dither))
    for cell in range(lists.cells.block_class[lists.cells.end_block], words, -1):
        shares[cell] -= shares[cell - 1]
    for class_cells in lists.cells.other_class:
        for i in range(words):
            shares[class_cells[i]] += shares[i]


@inner
def _weighted_pairs(lists: Lists, work: Work, shares: NDArray[np.int32]) -> float:
    total = 0.0
    for cell in range(len(lists.owner)):
        total += shares[cell] * work.pair_scores[lists.owner[cell]]
    return total


@inner
def _add_dense(sums: NDArray[np.int32], shares: NDArray[np.int32]) -> None:
    for i in range(len(sums)):
        sums[i] += shares[i]


@inner
def _add_sparse(
    sums: NDArray[np.int32], cell: NDArray[np.unsignedinteger], shares: NDArray[np.int32]
) -> None:
    for i in range(len(sums)):
        sums[i] += shares[cell[i]]


@kernel
def _expect(
    part: int,
    parts: int,
    lists: Lists,
    work: Work,
    histories: Histories,
    scale: float,
    sums: NDArray[np.int32],
    results: Floats,
) -> None:
    """Threads take turns at runs of histories, since a frequent word's cost more.

    Shares wait in `pending` until the previous word changes, and then go to its lists at once.
    `results` gets each history's log Z, and its mean of the embedding feature.
    """
    shares, pending = np.zeros(lists.cells.size, np.int32), np.zeros(lists.cells.size, np.int32)
    for i in range(len(histories.stops)):
        if i // _RUN % parts != part:
            continue
        total, end = _weigh_next(lists, work, histories, i)
        for probe in range(lists.shared, len(work.found)):
            first, size = work.found[probe, 0], work.found[probe, 1]
            for ahead in range(first, first + min(int(size), FETCHED), 16):
                prefetch(sums, ahead)
        results[0, i] = np.log(total + end)
        _to_fixed_point(lists, work, end, scale / (total + end), i * _GOLDEN % 1, shares)
        if lists.pair_weight[0]:
            results[1, i] = _weighted_pairs(lists, work, shares) / scale
        _spread(lists, work, lists.shared, len(work.found), shares, sums)
        _add_dense(pending, shares)
        last = (i + 1) % _RUN == 0 or i + 1 == len(histories.stops)
        if last or histories.tokens[histories.stops[i + 1] - 1] != work.previous[0]:
            _spread(lists, work, np.int64(0), lists.shared, pending, sums)
            pending[:] = 0


@inner
def _spread(
    lists: Lists,
    work: Work,
    start: int,
    stop: int,
    shares: NDArray[np.int32],
    sums: NDArray[np.int32],
) -> None:
    """Add each cell's share to its entry in the lists that `weigh` found for a range of probes."""
    for probe in range(start, stop):
        first, size = work.found[probe, 0], work.found[probe, 1]
        if size == lists.dense_size[probe]:
            _add_dense(sums[first : first + size], shares[lists.first_cell[probe] :])
        elif size:
            _add_sparse(sums[first : first + size], lists.cell[first:], shares)
