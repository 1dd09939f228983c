"""The feature set: which instances of the templates have weights, and where they occur in text.

Each level numbers its own symbols, with the end and then the start after the rest: with V words,
those are words V and V + 1. Features are numbered from 1. Number 0 is no feature, and has weight 0.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ebm_lm.compiled import inner, kernel
from ebm_lm.errors import require
from ebm_lm.storage import Arrays, stored_array
from ebm_lm.tdrf.table import Row, Table, empty_table, find, group, insert, start_probes
from ebm_lm.tdrf.templates import LEVELS, WORD, Probes, Template, make_probes
from ebm_lm.text.sentences import Sentences
from ebm_lm.threads import map_threads, run_ranges

Weights = NDArray[np.float32]  # (1 + feature,)

MAX_CLASSES = 5000
_PIECE_TOKENS = 1 << 19
_MEMO_BITS = 15
_MEMO_MIX = np.uint64(0x9E3779B97F4A7C15)


class Index(NamedTuple):
    """What kernels need to find the features that end at a position."""

    probes: Probes  # one for each placement of each template
    table: Table  # key to feature number
    symbols: NDArray[np.int32]  # (level, word)


class Features:
    """`classes` is (level above the word, word). `instances[t]` is template t's (slot, feature)."""

    def __init__(
        self,
        templates: Sequence[Template],
        classes: NDArray[np.int32],
        instances: Sequence[NDArray[np.int32]],
    ) -> None:
        self.templates, self.classes, self.instances = list(templates), classes, list(instances)
        self.end, self.start = classes.shape[1], classes.shape[1] + 1
        levels = np.vstack([np.arange(self.end), classes])
        marks = levels.max(axis=1, keepdims=True) + np.array([1, 2])
        self.symbols = np.hstack([levels, marks]).astype(np.int32)
        # Template t has the features from bounds[t] up to bounds[t + 1].
        self.bounds = np.cumsum([1, *(columns.shape[1] for columns in self.instances)])
        self.size = int(self.bounds[-1])  # of a weight vector
        self.reach = max(template.span for template in templates) - 1

    @classmethod
    def collect(
        cls, templates: Sequence[Template], classes: NDArray[np.int32], text: Sentences
    ) -> Self:
        """Take the instances that `text` has often enough, and a unigram for every word."""
        blank = cls(templates, classes, [])
        marked = blank.mark(text)
        position = np.arange(len(marked.tokens)) - np.repeat(marked.offsets[:-1], marked.lengths)

        def instances(template: Template) -> NDArray[np.int32]:
            if template.levels == [WORD]:
                return np.arange(blank.end + 1, dtype=np.int32)[None]
            seen = []
            for offsets in template.placements:
                ends = np.flatnonzero(position >= max(1, -offsets[0]))
                slots = zip(template.levels, offsets, strict=True)
                seen.append([blank.symbols[level][marked.tokens[ends + at]] for level, at in slots])
            columns = np.concatenate(seen, axis=1)
            numbers, firsts = group(template.keys(columns))
            columns = columns[:, firsts[np.bincount(numbers) >= template.cutoff]]
            # Features of one history side by side, so that training reads weights in order.
            history, _ = group(template.keys(columns, len(columns) - 1))
            order = np.argsort((history.astype(np.int64) << 32) | columns[-1])
            return np.ascontiguousarray(columns[:, order])

        return cls(templates, classes, map_threads(instances, templates))

    @classmethod
    def from_arrays(cls, templates: Sequence[Template], words: int, arrays: Arrays) -> Self:
        """Rebuild saved features, checking all that kernels rely on."""
        classes = stored_array(arrays, "classes", np.int32, (len(LEVELS) - 1, words), MAX_CLASSES)
        require(all(np.bincount(level).all() for level in classes), "a class is empty")
        blank, instances = cls(templates, classes, []), []
        for number, template in enumerate(templates):
            name, levels = f"instances_{number}", template.levels
            columns = stored_array(arrays, name, np.int32, (len(levels), None))
            for level, column in zip(levels, columns, strict=True):
                stored_array({name: column}, name, np.int32, (None,), blank.symbol_count(level))
            instances.append(columns)
        require(np.array_equal(instances[0][0], np.arange(words + 1)), "a word has no unigram")
        return cls(templates, classes, instances)

    @cached_property
    def index(self) -> Index:
        table = empty_table(self.size)
        for number, template in enumerate(self.templates):
            ids = np.arange(self.bounds[number], self.bounds[number + 1])
            insert(table, template.keys(self.instances[number]), ids)
        return Index(self.probes, table, self.symbols)

    @cached_property
    def probes(self) -> Probes:
        return make_probes([(template, None) for template in self.templates])

    @property
    def probe_templates(self) -> NDArray[np.int64]:
        """The template of each column that `locate` returns."""
        placements = [len(template.placements) for template in self.templates]
        return np.repeat(np.arange(len(self.templates)), placements)

    def symbol_count(self, level: int) -> int:
        """How many symbols a slot of this level has, with the end and the start."""
        return int(self.symbols[level, -1]) + 1

    def mark(self, text: Sentences) -> Sentences:
        """Put the start and end symbols around each sentence."""
        offsets = text.offsets + 2 * np.arange(text.size + 1)
        tokens = np.empty(offsets[-1], np.int32)
        _mark(text, self.end, tokens)
        return Sentences(tokens, offsets)

    def locate(self, marked: Sentences) -> NDArray[np.int32]:
        """Return (token, placement): the number of the feature that ends there, or 0."""
        found = np.zeros((len(marked.tokens), len(self.probes.salt)), np.int32)
        run_ranges(_locate, marked.size, self.index, marked, found, grain=64)
        return found

    def position_scores(self, weights: Weights, marked: Sentences) -> NDArray[np.float64]:
        """Return for each token the summed weights of the features that end at it."""
        scores = np.zeros(len(marked.tokens))
        run_ranges(_score, marked.size, self.index, weights, self.reach, marked, scores, grain=256)
        return scores

    def score(self, weights: Weights, text: Sentences) -> NDArray[np.float64]:
        """Return weights . f(x) for each sentence."""
        marked = self.mark(text)
        return np.add.reduceat(self.position_scores(weights, marked), marked.offsets[:-1])

    def count(self, text: Sentences, shares: NDArray[np.float64] | None = None) -> Weights:
        """Return the sum over sentences of f(x), each times its share."""
        counts = np.zeros(self.size, np.float32)
        shares = np.ones(text.size) if shares is None else shares
        for piece in pieces(text):
            marked = self.mark(text.take(piece))
            _add(self.locate(marked), np.repeat(shares[piece], marked.lengths), counts)
        counts[0] = 0
        return counts


def pieces(text: Sentences) -> Iterator[slice]:
    """Slices of sentences small enough to `locate` at once."""
    edges = np.searchsorted(text.offsets, np.arange(0, text.offsets[-1] + 1, _PIECE_TOKENS))
    return map(slice, edges.tolist(), [*edges[1:].tolist(), text.size])


@kernel
def _mark(text: Sentences, end: int, tokens: NDArray[np.int32]) -> None:
    for i in range(len(text.offsets) - 1):
        tokens[text.offsets[i] + 2 * i] = end + 1
        for at in range(text.offsets[i], text.offsets[i + 1]):
            tokens[at + 2 * i + 1] = text.tokens[at]
        tokens[text.offsets[i + 1] + 2 * i + 1] = end


@kernel
def _add(found: NDArray[np.int32], shares: NDArray[np.float64], counts: Weights) -> None:
    for token in range(len(found)):
        for feature in found[token]:
            if feature:
                counts[feature] += shares[token]


@kernel
def _locate(
    start: int, stop: int, index: Index, marked: Sentences, found: NDArray[np.int32]
) -> None:
    keys = np.empty((2, len(index.probes.salt)), np.uint64)
    for i in range(start, stop):
        row = marked.tokens[marked.offsets[i] : marked.offsets[i + 1]]
        start_probes(index.probes, index.table, index.symbols, row, 1, keys[1])
        for at in range(1, len(row)):
            start_probes(index.probes, index.table, index.symbols, row, at + 1, keys[~at & 1])
            for probe in range(keys.shape[1]):
                slot = find(index.table, keys[at & 1, probe])
                found[marked.offsets[i] + at, probe] = index.table[slot, 1]


@inner
def sum_found(index: Index, weights: Weights, keys: NDArray[np.uint64]) -> float:
    """Add up the weights of the features that have these keys, which it overwrites."""
    for probe in range(len(keys)):
        keys[probe] = index.table[find(index.table, keys[probe]), 1]
    total = 0.0
    for feature in keys:
        total += weights[feature]
    return total


@inner
def score_at(
    index: Index, weights: Weights, row: Row, position: int, keys: NDArray[np.uint64]
) -> float:
    """The summed weights of the features that end at `position`. `keys` is scratch."""
    keys = keys[: len(index.probes.salt)]
    start_probes(index.probes, index.table, index.symbols, row, position, keys)
    return sum_found(index, weights, keys)


@kernel
def _score(
    start: int,
    stop: int,
    index: Index,
    weights: Weights,
    reach: int,
    marked: Sentences,
    scores: NDArray[np.float64],
) -> None:
    """Hypotheses in an n-best list share most windows of words, so recent ones are remembered.

    Each new window's slots are fetched while the one before it is summed.
    """
    bits = min(_MEMO_BITS, int(np.log2(marked.offsets[stop] - marked.offsets[start] + 2)))
    windows, places = np.zeros(1 << bits, np.uint64), np.zeros(1 << bits, np.int64)
    keys = np.empty((2, len(index.probes.salt)), np.uint64)
    waiting, turn = -1, 0
    for i in range(start, stop):
        row = marked.tokens[marked.offsets[i] : marked.offsets[i + 1]]
        for at in range(1, len(row)):
            window = _MEMO_MIX
            for before in range(max(0, at - reach), at + 1):
                window = (window ^ (window >> np.uint64(31)) ^ np.uint64(row[before])) * _MEMO_MIX
            memo, token = window >> np.uint64(64 - bits), marked.offsets[i] + at
            if windows[memo] == window and places[memo] != waiting:
                scores[token] = scores[places[memo]]
                continue
            start_probes(index.probes, index.table, index.symbols, row, at, keys[turn])
            turn = 1 - turn
            if waiting >= 0:
                scores[waiting] = sum_found(index, weights, keys[turn])
            windows[memo], places[memo], waiting = window, token, token
    if waiting >= 0:
        scores[waiting] = sum_found(index, weights, keys[1 - turn])
