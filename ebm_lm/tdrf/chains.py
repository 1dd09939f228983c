"""Markov chains over sentences: Gibbs sweeps within a length, and jumps between lengths."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ebm_lm.compiled import inner, kernel
from ebm_lm.tdrf.conditional import Work, choose, mass_of, run_conditionals, weigh
from ebm_lm.tdrf.embeddings import pairs_at
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.gibbs import Places, redraw, redraw_in_full
from ebm_lm.tdrf.index import Index, Weights, score_at
from ebm_lm.tdrf.lists import Lists
from ebm_lm.tdrf.table import Row
from ebm_lm.tdrf.templates import CLASS
from ebm_lm.text.sentences import Sentences


class Chains(NamedTuple):
    """Each row is the start symbol, `lengths[chain]` words, the end symbol, and spare room."""

    rows: NDArray[np.int32]  # (chain, longest + 2)
    lengths: NDArray[np.int64]  # (chain,)

    @classmethod
    def of(cls, features: Features, text: Sentences, longest: int) -> Self:
        return cls(features.mark(text).padded(longest + 2), text.lengths)

    def text(self) -> Sentences:
        return Sentences.from_padded(self.rows[:, 1:], self.lengths)


class Jumped(NamedTuple):
    """The chains after a jump, and what each chain's two proposals said before it.

    `up` and `down` are log(sum over y of exp(score(x with y put in))) - score(x). For `up`, x is
    the chain's sentence; for `down`, that less one of its words (NaN if it has none).
    """

    chains: Chains
    up: NDArray[np.float64]
    down: NDArray[np.float64]


def conditionals(lists: Lists, row: Row, positions: Iterable[int]) -> NDArray[np.float64]:
    """Return (position, word): p(word there | the rest of the marked sentence `row`)."""
    places = np.fromiter(positions, np.int64)
    result = np.empty((len(places), len(lists.cells.of_word) - 1))
    run_conditionals(_conditionals, len(places), lists, row, places, result)
    return result


@kernel
def _conditionals(
    start: int,
    stop: int,
    lists: Lists,
    work: Work,
    row: Row,
    places: NDArray[np.int64],
    result: NDArray[np.float64],
) -> None:
    for i in range(start, stop):
        total, _ = weigh(lists, work, row, places[i])
        for word in range(result.shape[1]):
            result[i, word] = mass_of(lists, work, word) / total


def sweep(lists: Lists, chains: Chains, rng: np.random.Generator, share: float = 1.0) -> Chains:
    """Redraw each word, or a random `share` of them, given the others. This keeps p(x | length).

    Words that no template joins are independent given the rest. So the sweep has one phase for each
    position of a template, and within a phase takes all chains' words in the order best for cache.
    """
    rows, lengths = chains.rows.copy(), chains.lengths
    owners = np.repeat(np.arange(len(rows)), lengths)
    positions = 1 + np.arange(len(owners)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    phases = np.where(rng.random(len(owners)) < share, positions % (lists.reach + 1), -1)
    index = Index(lists.probes, lists.table, lists.grid, lists.symbols, lists.reach)
    draw = redraw_in_full if lists.pair_weight[0] else redraw
    for phase in range(lists.reach + 1):
        chain, at = owners[phases == phase], positions[phases == phase]
        # By the neighbours' classes, whose lists are then read while they are cached.
        before, after = (lists.symbols[CLASS, rows[chain, at + step]] for step in (-1, 1))
        order = np.argsort((before << 8 ^ after).astype(np.uint16), kind="stable")
        chain, at = chain[order], at[order]
        seeds = rng.integers(1 << 64, size=len(order), dtype=np.uint64)
        places = Places(chain * rows.shape[1] + at, at, lengths[chain] + 1 - at, seeds)
        run_conditionals(draw, len(order), lists, index, places, rows.ravel(), grain=64)
    return Chains(rows, lengths)


def jump(
    lists: Lists,
    index: Index,
    weights: Weights,
    chains: Chains,
    log_bias: NDArray[np.float64],
    rng: np.random.Generator,
) -> Jumped:
    """Propose to put a word in, or to take one out. This keeps exp(log_bias[l] + score(x)).

    The place is uniform: a jump at the end alone would never pass a full stop. The new word comes
    from its conditional, so whether the jump is accepted does not depend on which word was drawn.
    """
    count = len(chains.lengths)
    moved = Chains(np.zeros_like(chains.rows), np.empty_like(chains.lengths))
    result = Jumped(moved, np.empty(count), np.full(count, np.nan))
    arguments = index, weights, lists.reach, chains, log_bias, rng.random((count, 4)), result
    run_conditionals(_jump, count, lists, *arguments)
    return result


@inner
def _copy(source: Row, target: Row) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inner
def _score_at(lists: Lists, work: Work, index: Index, weights: Weights, row: Row, at: int) -> float:
    pairs = lists.pair_weight[0] * pairs_at(lists.pairs, row, at)
    return score_at(index, weights, row, at, work.keys) + pairs


@inner
def _growth(
    lists: Lists,
    work: Work,
    index: Index,
    weights: Weights,
    reach: int,
    short: Row,
    long: Row,
    at: int,
    uniform: float,
) -> float:
    """Make `long` the sentence `short` with a drawn word y put in at position `at`.

    Return score(long) - score(short) - log p(y | the rest), which is the same for every y.
    """
    _copy(short[: at + 1], long)
    _copy(short[at:], long[at + 1 :])
    total, _ = weigh(lists, work, long, at)
    long[at] = choose(lists, work, uniform * total)
    growth = -np.log(mass_of(lists, work, long[at]) / total)
    for position in range(at, min(at + reach + 1, len(long))):
        growth += _score_at(lists, work, index, weights, long, position)
        if position > at:
            growth -= _score_at(lists, work, index, weights, short, position - 1)
    return growth


@kernel
def _jump(
    start: int,
    stop: int,
    lists: Lists,
    work: Work,
    index: Index,
    weights: Weights,
    reach: int,
    chains: Chains,
    log_bias: NDArray[np.float64],
    uniforms: NDArray[np.float64],
    result: Jumped,
) -> None:
    spare = np.empty((3, chains.rows.shape[1] + 1), np.int32)
    for chain in range(start, stop):
        length = chains.lengths[chain]
        row, short = chains.rows[chain, : length + 2], spare[0, : length + 1]
        long, redrawn = spare[1, : length + 3], spare[2, : length + 2]
        place, word, direction, accept = uniforms[chain]
        at = 1 + int(place * (length + 1))
        up = result.up[chain] = _growth(lists, work, index, weights, reach, row, long, at, word)
        if length:
            at = 1 + int(place * length)
            _copy(row[:at], short)
            _copy(row[at + 1 :], short[at:])
            result.down[chain] = _growth(
                lists, work, index, weights, reach, short, redrawn, at, word
            )
        new, gain = (long, up) if direction < 0.5 else (short, -result.down[chain])
        size = len(new) - 2
        if 0 <= size < len(log_bias) and accept < np.exp(gain + log_bias[size] - log_bias[length]):
            row = new
        _copy(row, result.chains.rows[chain])
        result.chains.lengths[chain] = len(row) - 2
