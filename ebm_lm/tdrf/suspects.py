"""The phrases most likely to hide mass, through which the reverse check leads its particles."""

import numpy as np
from numpy.typing import NDArray

from ebm_lm.compiled import kernel
from ebm_lm.tdrf.features import Features, pieces
from ebm_lm.tdrf.index import Weights
from ebm_lm.tdrf.left_to_right import log_normalisers
from ebm_lm.tdrf.normaliser import Normaliser
from ebm_lm.tdrf.particles import generations, traced
from ebm_lm.tdrf.proposal import Proposal
from ebm_lm.tdrf.templates import MULTIPLIERS
from ebm_lm.text.sentences import Sentences

ANYWHERE, OPENING = range(2)  # the kinds of phrase
_PHRASES, _SENTENCES, _FILTERS = {ANYWHERE: 32, OPENING: 16}, 8, 8
SUSPECTS = sum(_PHRASES.values()) + _SENTENCES + _FILTERS
_WEIGHED = 1500  # sentences, among which the most overpaid are sought
_LOOP_WORDS = 24
_LONGEST_PERIOD = 8
_LONG = 5  # words; Gibbs chains and particles find shorter phrases by themselves
_ONE_PLACE = 3.0  # nats that a rate loses, if its phrase suits one of some 20 positions
_SEED_WORDS, _RUN_WORDS = 6, 32
_MOST_SEEDS, _LEAST_PARTICLES = 16_000, 32


def loops_of(text: Sentences, words: int) -> Sentences:
    """Short phrases over and over: each word, frequent pairs, and those that `text` starts anew."""
    tokens, rows = text.tokens, [np.tile(np.arange(words)[:, None], _LOOP_WORDS)]
    starts = [(2, np.arange(len(tokens) - 1))]
    for period in range(2, _LONGEST_PERIOD + 1):
        again = tokens[period:] == tokens[: max(len(tokens) - period, 0)]
        starts.append((period, np.flatnonzero(again if period <= 3 else again[:-1] & again[1:])))
    for period, places in starts:
        keys = sum(tokens[places + at].astype(np.uint64) * MULTIPLIERS[at] for at in range(period))
        _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
        chosen = places[firsts[np.argsort(-counts, kind="stable")[:words]]]
        rows.append(tokens[chosen[:, None] + np.arange(_LOOP_WORDS) % period])
    joined = np.concatenate(rows, dtype=np.int32)
    return Sentences.from_lengths(joined.ravel(), np.full(len(joined), _LOOP_WORDS))


def likeliest_phrases(
    features: Features, weights: Weights, text: Sentences, slope: float
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """For each (kind, sentence), roughly the log rate of its likeliest long phrase, and its span.

    A rate is how often the model starts the phrase at any one position: the score of the features
    inside it, less `slope` (of log Z) for each word, and a constant for joining it to a context.
    The constant is that which makes single words as frequent as they are in `text`. A phrase that
    opens its sentence also has the features on the start symbol.
    """
    rates, spans = np.full((2, text.size), -np.inf), np.zeros((2, text.size, 2), np.int64)
    alone, firsts = 0.0, np.array([offsets[0] for offsets in features.term_offsets])
    for piece in pieces(text):
        marked = features.mark(text.take(piece))
        arguments = features.terms(weights, marked), firsts, marked.offsets, slope
        alone += _best_spans(*arguments, rates[:, piece], spans[:, piece])
    frequencies = np.bincount(text.tokens)[text.tokens] / len(text.tokens)
    return rates + np.log(frequencies).mean() - alone / len(text.tokens), spans


def find_suspects(
    features: Features, weights: Weights, text: Sentences, normaliser: Normaliser
) -> Sentences:
    """Return the long phrases that the model likes best, each with the words that lead in.

    They come from `text`, and from loops: a word that calls itself up from afar can gain without
    end, in a way that no text shows.
    """
    text = Sentences.join([text, loops_of(text, features.end)])
    rates, spans = likeliest_phrases(features, weights, text, normaliser.slope)
    phrases: dict[tuple[int, bytes], NDArray[np.int32]] = {}
    for kind, count in _PHRASES.items():
        wanted = len(phrases) + count
        for i in np.argsort(-rates[kind], kind="stable"):
            words = text.tokens[text.offsets[i] : text.offsets[i + 1]]
            first, stop = spans[kind, i]
            phrases.setdefault(
                (kind, words[first:stop].tobytes()), words[max(0, first - features.reach) : stop]
            )
            if len(phrases) == wanted:
                break
    kept = list(phrases.values())
    return Sentences.from_lengths(np.concatenate(kept), [len(phrase) for phrase in kept])


def highest(text: Sentences, values: NDArray[np.float64], count: int) -> Sentences:
    """The sentences with the highest values. Copies have one value, and so are taken once."""
    return text.take(np.unique(-values.astype(np.float32), return_index=True)[1][:count])


def overpaid(
    features: Features, lookahead: Weights, marked: Sentences, log_z: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Each sentence's score, less its log-probability under the filter's next-word draws."""
    surplus = features.position_scores(lookahead, marked) + log_z
    return np.add.reduceat(surplus, marked.offsets[:-1])


def most_overpaid(
    features: Features, weights: Weights, proposal: Proposal, text: Sentences
) -> Sentences:
    """The sentences on which a particle gains most weight, in a nearly self-normalised field.

    They lead into text such as knitting patterns, where no one phrase holds much of Z but its
    many variations do.
    """
    per_word = features.score(weights, text) / (text.lengths + 10)  # short ones cannot gain much
    best = text.take(np.argsort(-per_word, kind="stable")[:_WEIGHED])
    marked = features.mark(best)
    gains = overpaid(features, proposal.lookahead, marked, log_normalisers(proposal.lists, marked))
    return highest(best, gains, _SENTENCES)


def runaways(
    proposal: Proposal, text: Sentences, count: int, rng: np.random.Generator
) -> Sentences:
    """Where particles end up if each starts on one word repeated: `count` runs from each filter.

    A few words that call one another up, such as the cities of a market report, can gain without
    end and in any order. Free particles seldom enter such a run, and no one phrase of it is likely.
    """
    words = rng.permutation(np.argsort(-np.bincount(text.tokens), kind="stable")[:_MOST_SEEDS])
    length = _SEED_WORDS + _RUN_WORDS
    # A run that matters soon has many particles, so later steps need fewer.
    share = np.interp(np.arange(length + 1), [_SEED_WORDS + 2, 2 * _SEED_WORDS + 2], [1, 0.25])
    runs = []
    for part in np.array_split(words, _FILTERS):
        seeds = Sentences.from_lengths(part.repeat(_SEED_WORDS), np.full(len(part), _SEED_WORDS))
        counts = np.maximum(share * seeds.size, max(count, _LEAST_PARTICLES)).astype(np.int64)
        drawn = traced(generations(proposal, counts, rng, seeds), np.full(count, length), rng)
        runs += list(drawn.tokens.reshape(count, length)[:, _SEED_WORDS:])
    return Sentences.from_lengths(np.concatenate(runs), np.full(len(runs), _RUN_WORDS))


@kernel
def _best_spans(
    terms: NDArray[np.float32],
    first: NDArray[np.int64],
    offsets: NDArray[np.int64],
    slope: float,
    rates: NDArray[np.float64],
    spans: NDArray[np.int64],
) -> float:
    """Fill in each marked sentence's best spans. Return the summed scores of all words alone."""
    before = np.zeros(len(terms) + 1)  # the sum of what ends before this token
    across = np.zeros(len(terms))  # what starts before this token and does not end before it
    alone = 0.0
    for i in range(len(offsets) - 1):
        start, end = offsets[i] + 1, offsets[i + 1] - 1
        for token in range(start, end):
            before[token + 1] = before[token] - slope
            alone -= slope
            for probe in range(len(first)):
                weight = terms[token, probe]
                if weight:
                    before[token + 1] += weight
                    alone += weight if first[probe] == 0 else 0
                    for inside in range(token + first[probe] + 1, token + 1):
                        across[inside] += weight
        cheapest = start
        for stop in range(start + _LONG, end + 1):
            entry = stop - _LONG
            if before[entry] + across[entry] < before[cheapest] + across[cheapest]:
                cheapest = entry
            for kind, begin, cost in (
                (ANYWHERE, cheapest, across[cheapest]),
                (OPENING, start, _ONE_PLACE),
            ):
                rate = before[stop] - before[begin] - cost
                if rate > rates[kind, i]:
                    rates[kind, i] = rate
                    spans[kind, i, 0], spans[kind, i, 1] = begin - start, stop - start
    return alone
