"""The phrases most likely to hide mass, through which the reverse check leads its particles."""

import numpy as np
from numpy.typing import NDArray

from ebm_lm.compiled import kernel
from ebm_lm.tdrf.features import Features, Weights
from ebm_lm.tdrf.normaliser import Normaliser
from ebm_lm.text.sentences import Sentences

SUSPECTS = 32
_LOOP_WORDS = 24


def _loops(text: Sentences, words: int) -> Sentences:
    """Each word over and over, and likewise as many of the text's most frequent pairs."""
    pairs, counts = np.unique(
        text.tokens[:-1].astype(np.int64) * words + text.tokens[1:], return_counts=True
    )
    chosen = np.append(
        np.arange(words) * (words + 1), pairs[np.argsort(-counts, kind="stable")[:words]]
    )
    rows = np.tile(np.stack(divmod(chosen, words), axis=1), _LOOP_WORDS // 2)
    return Sentences.from_lengths(rows.ravel(), np.full(len(rows), _LOOP_WORDS))


def find_suspects(
    features: Features, weights: Weights, text: Sentences, normaliser: Normaliser
) -> Sentences:
    """Return the phrases of `text` whose mass grows fastest, each with the words that lead in.

    A phrase's gain is its score less the slope of log Z for each of its words. Loops are searched
    too: a word that calls itself up from afar can gain without end, in a way that no text shows.
    """
    text = Sentences.join([text, _loops(text, features.end)])
    marked = features.mark(text)
    gains, spans = np.zeros(text.size), np.zeros((text.size, 2), np.int64)
    excess = features.position_scores(weights, marked) - normaliser.slope
    _best_spans(excess, marked.offsets, gains, spans)
    phrases: dict[bytes, NDArray[np.int32]] = {}
    for i in np.argsort(-gains, kind="stable")[: 100 * SUSPECTS]:
        words = text.tokens[text.offsets[i] : text.offsets[i + 1]]
        phrase = words[max(0, spans[i, 0] - features.reach) : spans[i, 1]]
        if len(phrases) < SUSPECTS:
            phrases[phrase.tobytes()] = phrase
    kept = list(phrases.values())
    return Sentences.from_lengths(np.concatenate(kept), [len(phrase) for phrase in kept])


@kernel
def _best_spans(
    values: NDArray[np.float64],
    offsets: NDArray[np.int64],
    gains: NDArray[np.float64],
    spans: NDArray[np.int64],
) -> None:
    """For each marked sentence, the run of words with the greatest sum of `values`."""
    for i in range(len(gains)):
        gains[i], running, first = -np.inf, 0.0, 0
        for word in range(offsets[i + 1] - offsets[i] - 2):
            if running < 0:
                running, first = 0.0, word
            running += values[offsets[i] + 1 + word]
            if running > gains[i]:
                gains[i], spans[i, 0], spans[i, 1] = running, first, word + 1
