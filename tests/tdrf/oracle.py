"""Tiny random fields, scored and summed by brute force. It shares no code with the kernels."""

import itertools
from functools import cache

import numpy as np

from ebm_lm.tdrf.embeddings import Embeddings
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.lists import build_lists, set_weights
from ebm_lm.tdrf.proposal import make_proposal
from ebm_lm.tdrf.templates import parse_templates
from ebm_lm.text.sentences import Sentences

EVERY_KIND = "w+c+ws+cs+cpw+wc+w-w|w--w+bw+fb+w-f+fc"


def encode(rows):
    return Sentences.from_lengths([word for row in rows for word in row], [len(r) for r in rows])


def decode(text):
    return [tuple(text.tokens[a:b].tolist()) for a, b in itertools.pairwise(text.offsets)]


class Field:
    def __init__(
        self, templates=EVERY_KIND, words=4, scale=0.3, seed=0, rows=None, classes=(3, 2, 3), rank=0
    ):
        rng = np.random.default_rng(seed)
        self.words = words
        self.rows = rows or [rng.integers(words, size=rng.integers(1, 12)) for _ in range(30)]
        self.classes = np.array([rng.permutation(words) % n for n in classes], np.int32)
        self.features = Features.collect(
            parse_templates(templates), self.classes, encode(self.rows)
        )
        if rank:
            owners = words + 1  # so that some share theirs
            embeddings = Embeddings(
                (rng.permutation(words + 2) % owners).astype(np.int32),
                rng.integers(-127, 128, (2, owners, rank), np.int8),
                rng.normal(0, 1e-4 / rank, (self.features.reach, rank, rank)).astype(np.float32),
            )
            parts = self.features.templates, self.classes, self.features.instances
            self.features = Features(*parts, embeddings)
        self.weights = (scale * rng.standard_normal(self.features.size)).astype(np.float32)
        self.weights[0], self.weights[self.features.embedded] = 0, min(2 * scale, 4)
        instances = (
            (template.pattern, tuple(column))
            for template, columns in zip(
                self.features.templates, self.features.instances, strict=True
            )
            for column in columns.T.tolist()
        )
        self.numbers = {instance: number for number, instance in enumerate(instances, 1)}
        self.active = cache(self._active)

    @property
    def lists(self):
        return set_weights(build_lists(self.features, both_sides=True), self.weights)

    @property
    def proposal(self):
        """With an arbitrary lookahead, which must change no result."""
        lookahead = 0.5 * np.append(np.float32(0), self.weights[:0:-1]).clip(-0.3, 0.3)
        lookahead[self.features.embedded] = 0
        forward = build_lists(self.features, both_sides=False)
        return make_proposal(self.features, forward, self.weights, lookahead)

    def instances(self, row):
        """Yield (position of the last slot, instance) for all that the templates match."""
        levels = dict(zip("wcbf", [np.arange(self.words), *self.classes], strict=True))
        marked = {k: [v.max() + 2, *v[list(row)], v.max() + 1] for k, v in levels.items()}
        for template in self.features.templates:
            for pattern in template.pattern.split("|"):
                for first in range(len(pattern) == 1, len(row) + 3 - len(pattern)):
                    symbols = (marked[k][first + i] for i, k in enumerate(pattern) if k != "-")
                    yield first + len(pattern) - 1, (template.pattern, tuple(symbols))

    def _active(self, row):
        return [self.numbers[key] for _, key in self.instances(row) if key in self.numbers]

    def pairs(self, row):
        """For each marked position, what the pairs that end there add to the embedding feature."""
        owner, (u, v), mixes = self.features.embeddings
        marked = [self.words + 1, *row, self.words]
        return [
            sum(
                v[owner[word]] @ mix.astype(float) @ u[owner[marked[at - distance]]]
                for distance, mix in enumerate(mixes[:at], 1)
            )
            for at, word in enumerate(marked)
        ]

    def score(self, row):
        embedded = self.weights[self.features.embedded].sum(dtype=float) * sum(self.pairs(row))
        return self.weights[self.active(tuple(row))].sum(dtype=float) + embedded

    def counts(self, row):
        counts = np.bincount(self.active(tuple(row)), minlength=self.features.size).astype(float)
        counts[self.features.embedded] = sum(self.pairs(row))
        return counts

    def sentences(self, length):
        return list(itertools.product(range(self.words), repeat=length))

    def log_z(self, longest):
        scores = ([self.score(row) for row in self.sentences(n)] for n in range(longest + 1))
        return np.array([np.logaddexp.reduce(values) for values in scores])

    def probabilities(self, length):
        scores = np.array([self.score(row) for row in self.sentences(length)])
        return np.exp(scores - np.logaddexp.reduce(scores))


def fits(rows, outcomes, probabilities):
    """The p-value of a chi-squared test, with unlikely outcomes pooled."""
    from collections import Counter

    from scipy.stats import chisquare

    seen = Counter(rows)
    observed, expected = np.array([seen[row] for row in outcomes]), len(rows) * probabilities
    pool = np.where(expected < 5, np.argmax(expected), np.arange(len(expected)))
    kept = np.unique(pool)
    return chisquare(np.bincount(pool, observed)[kept], np.bincount(pool, expected)[kept]).pvalue
