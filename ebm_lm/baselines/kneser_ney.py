"""Interpolated modified Kneser-Ney (Chen and Goodman, 1998).

    p(w | h) = (c(h w) - D(c(h w))) / c(h .) + gamma(h) p(w | h less its first word)

c is the count at the highest order and after the start symbol, and elsewhere the number of
distinct words that precede. gamma(h) is the mass that the discounts D free. Below the unigrams
lies the uniform distribution, which is all that a word unseen in training gets.
"""

import logging
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ebm_lm.baselines.ngram import Ngram
from ebm_lm.baselines.trie import MAX_NGRAMS, MAX_ORDER, NEVER, Level, Trie
from ebm_lm.errors import require
from ebm_lm.runs import Run
from ebm_lm.settings import Settings
from ebm_lm.text.sentences import Sentences
from ebm_lm.text.training_text import TrainingText

_FIXED_DISCOUNTS = np.array([0, 0.5, 1, 1.5])

log = logging.getLogger(__name__)


class NgramSettings(Settings):
    order: int = Field(default=5, ge=1, le=MAX_ORDER)


class _Counts(NamedTuple):
    """The distinct n-grams of one order, sorted as a `Level` is."""

    contexts: NDArray[np.int32]
    words: NDArray[np.int32]
    suffixes: NDArray[np.int32]  # where its last n - 1 words are in the order below
    counts: NDArray[np.int64]


def train(text: TrainingText, settings: NgramSettings, run: Run) -> Ngram:
    symbols = len(text.vocabulary) + 2
    lower = np.array([1 / (symbols - 1)])
    levels: list[Level] = []
    fixed = []
    for order, ngrams in enumerate(_count(text.train, symbols, settings.order), 1):
        discounts = _discounts(ngrams.counts)
        if discounts is None:
            discounts = _FIXED_DISCOUNTS
            fixed.append(str(order))
        taken = discounts[np.minimum(ngrams.counts, 3)]
        totals = np.bincount(ngrams.contexts, ngrams.counts, len(lower))
        freed = np.bincount(ngrams.contexts, taken, len(lower))
        gamma = np.divide(freed, totals, out=np.ones(len(lower)), where=totals > 0)
        lower = gamma[ngrams.contexts] * lower[ngrams.suffixes]
        lower += (ngrams.counts - taken) / totals[ngrams.contexts]
        if levels:
            levels[-1].backoffs[:] = np.log(gamma)
        log_probs = np.log(lower).astype(np.float32)
        levels.append(Level(ngrams.contexts, ngrams.words, log_probs, np.zeros_like(log_probs)))
    levels[0].log_probs[-1] = NEVER
    run.report["ngrams"] = [len(level.words) for level in levels]
    if fixed:
        note = (
            f"The text is too small or too regular to estimate discounts at order "
            f"{', '.join(fixed)}: they are fixed at 0.5, 1 and 1.5 there."
        )
        log.warning(note)
        run.report["fixed_discount_orders"] = list(map(int, fixed))
    return Ngram(text.vocabulary, Trie.from_levels(levels))


def _count(sentences: Sentences, symbols: int, order: int) -> list[_Counts]:
    """Kneser-Ney's counts at each order up to `order` that the text has."""
    end, start = symbols - 2, symbols - 1
    joints = np.repeat(sentences.offsets, 2)[1:-1]
    stream = np.insert(sentences.tokens, joints, np.tile([start, end], sentences.size))
    counts = np.bincount(stream, minlength=symbols)
    counts[start] = 0
    roots = np.zeros(symbols, np.int32)
    found = [_Counts(roots, np.arange(symbols, dtype=np.int32), roots, counts)]
    nodes, ends = stream.copy(), np.arange(len(stream))  # the n-gram that ends at each of `ends`
    while len(found) < order and len(ends := ends[stream[ends] != end] + 1):
        keys = nodes[ends - 1].astype(np.int64) * symbols + stream[ends]
        keys, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
        require(
            len(keys) + sum(len(level.words) for level in found) <= MAX_NGRAMS,
            f"the text has over {MAX_NGRAMS:,} n-grams. Lower the setting `order`.",
        )
        suffixes = np.empty(len(keys), np.int32)
        suffixes[inverse] = nodes[ends]
        nodes[ends] = inverse
        # Only an n-gram that opens a sentence has nothing before it, and it keeps its count.
        preceding = np.bincount(suffixes, minlength=len(found[-1].words))
        np.copyto(found[-1].counts, preceding, where=preceding > 0)
        contexts, words = np.divmod(keys, symbols)
        found.append(_Counts(contexts.astype(np.int32), words.astype(np.int32), suffixes, counts))
    return found


def _discounts(counts: NDArray[np.int64]) -> NDArray[np.float64] | None:
    """D for counts of 0, 1, 2 and more, from the counts of counts, or None if they do not serve."""
    tally = np.bincount(np.minimum(counts, 5), minlength=5)[1:5]
    if not tally.all():
        return None
    sizes = np.arange(1, 4)
    discounts = sizes - (sizes + 1) * tally[0] / (tally[0] + 2 * tally[1]) * tally[1:] / tally[:-1]
    return np.concatenate([[0], discounts]) if (discounts > 0).all() else None
