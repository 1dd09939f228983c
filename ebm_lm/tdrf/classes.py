"""Word classes: exchange clustering, or the user's own file."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ebm_lm.compiled import inner, kernel
from ebm_lm.errors import require
from ebm_lm.tdrf.features import MAX_CLASSES
from ebm_lm.tdrf.settings import ClassSettings
from ebm_lm.tdrf.templates import BROAD, CLASS, FINE, LEVELS, Template
from ebm_lm.text.reader import UNKNOWN, UNKNOWN_SPELLINGS, canonical, read_lines
from ebm_lm.text.sentences import Sentences
from ebm_lm.text.vocabulary import Vocabulary
from ebm_lm.threads import map_threads

_LONGEST_ENDING = 4  # letters
_TIED_TOTALS = 5  # words are tied if their totals add up to this many times the greatest rare total
_MOST_PASSES = 20
_SETTLED = 0.002  # stop once a pass moves no more than this share of the words
_TABLE_SIZE = 1 << 20

log = logging.getLogger(__name__)

Counts = NDArray[np.int32]
Neighbours = tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]  # bounds, word, count


def word_classes(
    templates: Sequence[Template], settings: ClassSettings, vocabulary: Vocabulary, text: Sentences
) -> NDArray[np.int32]:
    """Return (level above the word, word). A level that no template reads has one class."""
    used = {level for template in templates for level in template.levels}
    counts = {CLASS: settings.count, BROAD: settings.broad, FINE: settings.fine}
    totals = np.bincount(text.tokens, minlength=len(vocabulary))
    leaders = _tie_by_ending(vocabulary, totals, settings.rare)
    tied = Sentences(leaders[text.tokens], text.offsets)

    def one_level(level: int) -> NDArray[np.int32]:
        if level == CLASS and settings.file:
            return read_classes(settings.file, vocabulary)
        if level not in used:
            return np.zeros(len(vocabulary), np.int32)
        return cluster(tied, len(vocabulary), counts[level], vocabulary.unknown)[leaders]

    return np.array(map_threads(one_level, range(CLASS, len(LEVELS))))


def _tie_by_ending(vocabulary: Vocabulary, totals: NDArray[np.int64], rare: int) -> Counts:
    """For each word, the one that it is clustered as: itself, unless its total is `rare` or less.

    A rare word would take the class that best fits its few contexts, so class features would seem
    better in training than they are. It joins the rare words with the longest ending that is
    common enough among them, if there is one.
    """
    leaders = np.arange(len(totals), dtype=np.int32)
    waiting = np.flatnonzero((totals <= rare) & (totals > 0) & (leaders != vocabulary.unknown))
    for letters in range(_LONGEST_ENDING, -1, -1):
        endings = [vocabulary.words[word][::-1][:letters] for word in waiting]
        _, firsts, groups = np.unique(endings, return_index=True, return_inverse=True)
        enough = np.bincount(groups, totals[waiting])[groups] >= _TIED_TOTALS * rare
        leaders[waiting[enough]] = waiting[firsts[groups[enough]]]
        waiting = waiting[~enough]
    return leaders


def read_classes(path: str, vocabulary: Vocabulary) -> NDArray[np.int32]:
    """Read lines of `WORD CLASS`. Words that the file lacks share one further class."""
    names: dict[str, str] = {}
    for number, line in enumerate(read_lines(path), 1):
        if fields := canonical(line).split():
            require(len(fields) == 2, f"{path}:{number}: expected `WORD CLASS`, found {line!r}.")
            word = UNKNOWN if fields[0] in UNKNOWN_SPELLINGS else fields[0]
            require(
                names.setdefault(word, fields[1]) == fields[1],
                f"{path}:{number}: {word!r} is in class {names[word]} already.",
            )
    missing = sum(word not in names for word in vocabulary.words if word != UNKNOWN)
    require(
        missing < max(1, len(vocabulary) - 1),
        f"{path}: none of its words is in the training text. Each line must be `WORD CLASS`.",
    )
    if missing:
        log.warning("%s lacks %d words of the text. They share one class.", path, missing)
    labels, classes = np.unique([names.get(w, "") for w in vocabulary.words], return_inverse=True)
    require(len(labels) <= MAX_CLASSES, f"{path}: has over {MAX_CLASSES:,} classes.")
    return classes.astype(np.int32)


def cluster(text: Sentences, words: int, count: int, unknown: int) -> NDArray[np.int32]:
    """Return at most `count` classes that locally maximise the class-bigram likelihood.

    That is sum N(c, d) log N(c, d) - 2 sum N(c) log N(c), with the sentence boundary in a class of
    its own. Words that are not in `text` join the class of `unknown`.
    """
    stream = np.insert(text.tokens, text.offsets, words).astype(np.int64)
    totals = np.bincount(text.tokens, minlength=words)
    order = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
    classes = np.full(words + 1, count, np.int32)
    classes[order] = np.arange(len(order)) % count
    if len(order) > count:
        flat = classes[stream[:-1]].astype(np.int64) * (count + 1) + classes[stream[1:]]
        pairs = np.bincount(flat, minlength=(count + 1) ** 2).reshape(count + 1, -1)
        forward, backward = pairs.astype(np.int32), pairs.T.astype(np.int32, order="C")
        after = _neighbours(stream[:-1], stream[1:], words + 1)
        before = _neighbours(stream[1:], stream[:-1], words + 1)
        sizes = np.arange(min(2 * len(stream), _TABLE_SIZE))
        table = sizes * np.log(np.maximum(sizes, 1))
        for _ in range(_MOST_PASSES):
            moved = _exchange(order, totals, after, before, table, classes, forward, backward)
            if moved <= _SETTLED * len(order):
                break
    classes = classes[:-1]
    classes[totals == 0] = classes[unknown]
    return np.unique(classes, return_inverse=True)[1].astype(np.int32)


def _neighbours(own: NDArray[np.int64], other: NDArray[np.int64], words: int) -> Neighbours:
    pairs, counts = np.unique(own * words + other, return_counts=True)
    return np.searchsorted(pairs, np.arange(words + 1) * words), pairs % words, counts


@inner
def _n_log_n(table: NDArray[np.float64], n: int) -> float:
    return table[np.uint64(n)] if n < len(table) else n * np.log(n)


@inner
def _tally(side: Neighbours, word: int, classes: Counts, tally: Counts) -> int:
    """Count the word's neighbours by class. Return apart how often it is its own neighbour."""
    bounds, neighbour, count = side
    tally[:] = 0
    itself = 0
    for at in range(bounds[word], bounds[word + 1]):
        if neighbour[at] == word:
            itself = count[at]
        else:
            tally[classes[neighbour[at]]] += count[at]
    return itself


@inner
def _shift(pairs: Counts, own: int, row: Counts, column: Counts, itself: int, sign: int) -> None:
    for other in range(len(pairs)):
        if row[other] | column[other]:
            pairs[own, other] += sign * row[other]
            pairs[other, own] += sign * column[other]
    pairs[own, own] += sign * itself


@inner
def _add_gains(
    pairs: Counts, tally: Counts, table: NDArray[np.float64], gains: NDArray[np.float64]
) -> None:
    for other in range(len(tally)):
        if tally[other]:
            for own in range(len(gains)):
                now = pairs[other, own]
                gains[own] += _n_log_n(table, now + tally[other]) - _n_log_n(table, now)


@kernel
def _exchange(
    order: NDArray[np.int64],
    totals: NDArray[np.int64],
    after: Neighbours,
    before: Neighbours,
    table: NDArray[np.float64],
    classes: Counts,
    forward: Counts,
    backward: Counts,
) -> int:
    """Move each word to its best class. `forward` is N(c, d), and `backward` its transpose."""
    count, moved = len(forward) - 1, 0
    sizes = np.zeros(count, np.int64)
    for word in order:
        sizes[classes[word]] += totals[word]
    right, left = np.empty(count + 1, np.int32), np.empty(count + 1, np.int32)
    gains = np.empty(count)
    for word in order:
        old = classes[word]
        itself = _tally(after, word, classes, right)
        _tally(before, word, classes, left)
        _shift(forward, old, right, left, itself, -1)
        _shift(backward, old, left, right, itself, -1)
        sizes[old] -= totals[word]
        for own in range(count):
            # The diagonal cell takes both sides at once, where _add_gains takes each alone.
            now = forward[own, own]
            gains[own] = (
                _n_log_n(table, now + left[own] + right[own] + itself)
                - _n_log_n(table, now + left[own])
                - _n_log_n(table, now + right[own])
                + _n_log_n(table, now)
                - 2 * (_n_log_n(table, sizes[own] + totals[word]) - _n_log_n(table, sizes[own]))
            )
        _add_gains(forward, left, table, gains)
        _add_gains(backward, right, table, gains)
        new = old
        for own in range(count):
            if gains[own] > gains[new] + 1e-7:
                new = own
        _shift(forward, new, right, left, itself, 1)
        _shift(backward, new, left, right, itself, 1)
        sizes[new] += totals[word]
        classes[word] = new
        moved += new != old
    return moved
