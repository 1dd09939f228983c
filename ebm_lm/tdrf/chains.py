"""Markov chains over sentences: Gibbs sweeps within a length, and jumps between lengths."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ebm_lm.compiled import inner, kernel
from ebm_lm.tdrf.conditional import Work, choose, mass_of, run_conditionals, weigh
from ebm_lm.tdrf.features import Features, Index, Weights, score_at
from ebm_lm.tdrf.lists import Lists, cache_order
from ebm_lm.tdrf.table import Row
from ebm_lm.text.sentences import Sentences


class Chains(NamedTuple):
    """Each row is the start symbol, `lengths[chain]` words, the end symbol, and spare room."""

    rows: NDArray[np.int32]  # (chain, longest + 3)
    lengths: NDArray[np.int64]  # (chain,)

    @classmethod
    def of(cls, features: Features, text: Sentences, longest: int) -> Self:
        return cls(features.mark(text).padded(longest + 3), text.lengths)

    def text(self) -> Sentences:
        return Sentences.from_padded(self.rows[:, 1:], self.lengths)


class Jumped(NamedTuple):
    """The chains after a jump, and what each chain's two proposals said before it.

    `up` and `down` are log(sum over y of exp(score(x y))) - score(x): for `up`, x is the chain's
    sentence; for `down`, that less its last word (NaN if it has none).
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


def sweep(
    lists: Lists, chains: Chains, rng: np.random.Generator, last: int | None = None
) -> Chains:
    """Redraw each word, or the `last` few, given all others. This keeps p(words | length).

    Words that no template joins are independent given the rest. So the sweep has one phase for each
    position of a template, and within a phase takes all chains' words in the order best for cache.
    """
    rows, lengths = chains.rows.copy(), chains.lengths
    counts = np.minimum(lengths, last or rows.shape[1])
    owners = np.repeat(np.arange(len(rows)), counts)
    from_end = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
    places = np.stack([owners, lengths[owners] - from_end])
    for phase in range(lists.reach, -1, -1):
        chain, at = places[:, from_end % (lists.reach + 1) == phase]
        order = cache_order(lists, rows[chain, at - 1], rows[chain, at + 1])
        arguments = Chains(rows, lengths), chain[order], at[order], rng.random(len(order))
        run_conditionals(_redraw, len(order), lists, *arguments, grain=64)
    return Chains(rows, lengths)


@kernel
def _redraw(
    start: int,
    stop: int,
    lists: Lists,
    work: Work,
    chains: Chains,
    owners: NDArray[np.int64],
    positions: NDArray[np.int64],
    uniforms: NDArray[np.float64],
) -> None:
    """In place, yet safe to repeat, since no draw reads a word that this phase writes."""
    for i in range(start, stop):
        row = chains.rows[owners[i], : chains.lengths[owners[i]] + 2]
        total, _ = weigh(lists, work, row, positions[i])
        row[positions[i]] = choose(lists, work, uniforms[i] * total)


@inner
def _copy(source: Row, target: Row) -> None:
    for i in range(len(source)):
        target[i] = source[i]


def jump(
    lists: Lists,
    index: Index,
    weights: Weights,
    chains: Chains,
    log_bias: NDArray[np.float64],
    rng: np.random.Generator,
) -> Jumped:
    """Propose to append a word or to drop the last one. This keeps exp(log_bias[l] + score(x)).

    The new word comes from its conditional given the end symbol too, so whether the jump is
    accepted does not depend on which word was drawn.
    """
    count = len(chains.lengths)
    moved = Chains(np.empty_like(chains.rows), np.empty_like(chains.lengths))
    result = Jumped(moved, np.empty(count), np.full(count, np.nan))
    uniforms = rng.random((count, 3))
    run_conditionals(_jump, count, lists, index, weights, chains, log_bias, uniforms, result)
    return result


@inner
def _growth(
    lists: Lists, work: Work, index: Index, weights: Weights, row: Row, length: int, uniform: float
) -> float:
    """Append a drawn word y to the first `length` words x of `row`, and end the sentence.

    Return score(x y) - score(x) - log p(y | x, end), which is the same for every y.
    """
    end = len(lists.cells.of_word) - 1
    row[length + 1] = row[length + 2] = end
    without = score_at(index, weights, row, length + 1, work.keys)
    total, _ = weigh(lists, work, row[: length + 3], length + 1)
    row[length + 1] = choose(lists, work, uniform * total)
    log_proposal = np.log(mass_of(lists, work, row[length + 1]) / total)
    gained = score_at(index, weights, row, length + 1, work.keys)
    return gained + score_at(index, weights, row, length + 2, work.keys) - without - log_proposal


@kernel
def _jump(
    start: int,
    stop: int,
    lists: Lists,
    work: Work,
    index: Index,
    weights: Weights,
    chains: Chains,
    log_bias: NDArray[np.float64],
    uniforms: NDArray[np.float64],
    result: Jumped,
) -> None:
    for chain in range(start, stop):
        row, length = result.chains.rows[chain], chains.lengths[chain]
        direction, word, accept = uniforms[chain, 0], uniforms[chain, 1], uniforms[chain, 2]
        if length:
            _copy(chains.rows[chain], row)
            result.down[chain] = _growth(lists, work, index, weights, row, length - 1, word)
        _copy(chains.rows[chain], row)
        result.up[chain] = _growth(lists, work, index, weights, row, length, word)
        new = length + 1 if direction < 0.5 else length - 1
        if 0 <= new < len(log_bias):
            gain = result.up[chain] if new > length else -result.down[chain]
            if accept < np.exp(gain + log_bias[new] - log_bias[length]):
                length = new
        row[length + 1] = len(lists.cells.of_word) - 1
        result.chains.lengths[chain] = length
