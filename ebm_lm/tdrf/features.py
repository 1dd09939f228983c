"""The feature set: which instances of the templates have weights, and where they occur in text.

Each level numbers its own symbols, with the end and then the start after the rest: with V words,
those are words V and V + 1. Features are numbered from 1. Number 0 is no feature, and has weight 0.
The embedding feature, if there is one, comes last.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise, starmap
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ebm_lm.compiled import kernel
from ebm_lm.errors import require
from ebm_lm.storage import Arrays, stored_array
from ebm_lm.tdrf.embeddings import (
    NO_EMBEDDINGS,
    Embeddings,
    Pairs,
    lay_out,
    score_pairs,
    stored_embeddings,
)
from ebm_lm.tdrf.index import Index, Weights, locate_range, score_range
from ebm_lm.tdrf.table import empty_table, group, insert
from ebm_lm.tdrf.templates import LEVELS, WORD, Probes, Template, make_probes
from ebm_lm.text.sentences import Sentences
from ebm_lm.threads import map_threads, run_ranges

MAX_CLASSES = 5000
_PIECE_TOKENS = 1 << 19

Scorer = Callable[[Sentences], NDArray[np.float64]]


class Features:
    """`classes` is (level above the word, word). `instances[t]` is template t's (slot, feature)."""

    def __init__(
        self,
        templates: Sequence[Template],
        classes: NDArray[np.int32],
        instances: Sequence[NDArray[np.int32]],
        embeddings: Embeddings = NO_EMBEDDINGS,
    ) -> None:
        self.embeddings = embeddings
        self.templates, self.classes, self.instances = list(templates), classes, list(instances)
        self.end, self.start = classes.shape[1], classes.shape[1] + 1
        levels = np.vstack([np.arange(self.end), classes])
        marks = levels.max(axis=1, keepdims=True) + np.array([1, 2])
        self.symbols = np.hstack([levels, marks]).astype(np.int32)
        # Template t has the features from bounds[t] up to bounds[t + 1].
        self.bounds = np.cumsum([1, *(columns.shape[1] for columns in self.instances)])
        self.size = int(self.bounds[-1]) + bool(len(embeddings.mixes))  # of a weight vector
        self.embedded = slice(int(self.bounds[-1]), self.size)  # that feature's place, or none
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
        embeddings = stored_embeddings(arrays, blank.start + 1, blank.reach)
        return cls(templates, classes, instances, embeddings)

    @cached_property
    def index(self) -> Index:
        table = empty_table(self.size)
        for number, template in enumerate(self.templates):
            ids = np.arange(self.bounds[number], self.bounds[number + 1])
            insert(table, template.keys(self.instances[number]), ids)
        return Index(self.probes, table, np.zeros(0, np.int64), self.symbols, self.reach)

    @cached_property
    def probes(self) -> Probes:
        return make_probes([(template, None) for template in self.templates])

    @cached_property
    def pairs(self) -> Pairs:
        return lay_out(self.embeddings)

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
        run_ranges(locate_range, marked.size, self.index, marked, found, grain=64)
        return found

    def pair_scores(self, marked: Sentences) -> NDArray[np.float32]:
        """Return (token, distance): what the pair that ends there adds to the embedding feature."""
        scores = np.zeros((len(marked.tokens), len(self.embeddings.mixes)), np.float32)
        if scores.size:
            run_ranges(score_pairs, marked.size, self.pairs, marked, scores, grain=256)
        return scores

    def embedding_values(self, marked: Sentences) -> NDArray[np.float64]:
        """Return each sentence's embedding feature."""
        return np.add.reduceat(self.pair_scores(marked).sum(1, np.float64), marked.offsets[:-1])

    @property
    def term_offsets(self) -> list[list[int]]:
        """For each column that `terms` returns, its slots' offsets from the last."""
        placements = [offsets for template in self.templates for offsets in template.placements]
        return placements + [[-1 - gap, 0] for gap in range(len(self.embeddings.mixes))]

    def terms(self, weights: Weights, marked: Sentences) -> NDArray[np.float32]:
        """Return (token, placement and then distance): what that adds to the score there."""
        pairs = weights[self.embedded].sum() * self.pair_scores(marked)
        return np.hstack([weights[self.locate(marked)], pairs])

    def position_scores(self, weights: Weights, marked: Sentences) -> NDArray[np.float64]:
        """Return for each token the summed weights of the features that end at it."""
        scores = np.zeros(len(marked.tokens))
        run_ranges(score_range, marked.size, self.index, weights, marked, scores, grain=256)
        for weight in weights[self.embedded]:
            scores += weight * self.pair_scores(marked).sum(1, np.float64)
        return scores

    def score(self, weights: Weights, text: Sentences) -> NDArray[np.float64]:
        """Return weights . f(x) for each sentence."""
        return self.scorer(weights)(text)

    def scorer(self, weights: Weights) -> Scorer:
        """`score` for weights that stay as they are, which a GPU then needs only once."""
        return partial(self._kernel_scores, weights)

    def _kernel_scores(self, weights: Weights, text: Sentences) -> NDArray[np.float64]:
        marked = self.mark(text)
        return np.add.reduceat(self.position_scores(weights, marked), marked.offsets[:-1])

    def count(self, text: Sentences, shares: NDArray[np.float64] | None = None) -> Weights:
        """Return the sum over sentences of f(x), each times its share."""
        return self._counts(text, np.ones(text.size) if shares is None else shares)

    def _counts(self, text: Sentences, shares: NDArray[np.float64]) -> Weights:
        counts, embedded = np.zeros(self.size, np.float32), 0.0
        for piece in pieces(text):
            marked = self.mark(text.take(piece))
            _add(self.locate(marked), np.repeat(shares[piece], marked.lengths), counts)
            if len(self.embeddings.mixes):
                embedded += float(shares[piece] @ self.embedding_values(marked))
        counts[self.embedded] = embedded
        return counts


def pieces(text: Sentences) -> Iterator[slice]:
    """Slices of sentences small enough to `locate` at once. None is empty."""
    marked = text.offsets + 2 * np.arange(text.size + 1)
    edges = np.searchsorted(marked, np.arange(0, marked[-1], _PIECE_TOKENS))
    return starmap(slice, pairwise(np.union1d(edges, text.size).tolist()))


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
