"""The trans-dimensional random field: p(x) = pi(l) exp(weights . f(x)) / Z(l), for l words."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ebm_lm.errors import require
from ebm_lm.lengths import LengthPrior
from ebm_lm.model import Exactness, WordModel
from ebm_lm.storage import Arrays, stored_array
from ebm_lm.tdrf.features import Features, Scorer
from ebm_lm.tdrf.index import Weights
from ebm_lm.tdrf.lists import Lists, build_lists, set_weights
from ebm_lm.tdrf.normaliser import Normaliser
from ebm_lm.tdrf.particles import draw_sentences
from ebm_lm.tdrf.penalty import in_range
from ebm_lm.tdrf.proposal import Proposal, make_proposal
from ebm_lm.tdrf.suspects import SUSPECTS
from ebm_lm.tdrf.templates import Template, checked
from ebm_lm.text.sentences import Sentences
from ebm_lm.text.vocabulary import Vocabulary
lazy from ebm_lm.tdrf.torch_features import TorchFeatures

_SPARE_PARTICLES = 8
_PARTICLE_STEPS = 100_000  # a small request still gets a filter of this many


def on_device(features: Features, device: str) -> Features:
    """`auto` stays with the kernels, which are done with most jobs before torch has loaded."""
    if device != "cuda":
        return features
    return TorchFeatures(features, device)


@dataclass(eq=False, repr=False)
class Tdrf(WordModel):
    vocabulary: Vocabulary = field()
    features: Features
    weights: Weights
    lookahead: Weights  # the part of the weights that particle filters pay late
    prior: LengthPrior
    normaliser: Normaliser
    zeta: NDArray[np.float64]  # SA's own estimate of log Z(l). Scores do not use it.
    suspects: Sentences  # the guides of the reverse check
    settings: dict[str, Any]  # as it was trained

    kind = "tdrf"

    @property
    def exactness(self) -> Exactness:  # type: ignore[override]
        return "exact" if self.normaliser.method == "exact" else "estimate"

    @property
    def method(self) -> str:  # type: ignore[override]
        return self.normaliser.method

    @cached_property
    def proposal(self) -> Proposal:
        forward = build_lists(self.features, both_sides=False)
        return make_proposal(self.features, forward, self.weights, self.lookahead)

    @cached_property
    def lists(self) -> Lists:
        return set_weights(build_lists(self.features, both_sides=True), self.weights)

    @cached_property
    def _scorer(self) -> Scorer:
        return self.features.scorer(self.weights)

    def length_term(self, lengths: NDArray[np.int64]) -> NDArray[np.float64]:
        """log p(x) - weights . f(x), which depends on the length alone."""
        return self.prior.log_prob(lengths) - self.normaliser.at(lengths)

    def _draw_lengths(self, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        return self.prior.sample(count, rng)

    def score(self, sentences: Sentences) -> NDArray[np.float64]:
        return self._scorer(sentences) + self.length_term(sentences.lengths)

    def _margin(self, lengths: NDArray[np.int64]) -> float | None:
        return None if self.exactness == "exact" else self.normaliser.margin(np.bincount(lengths))

    def draw(self, count: int, length: int | None, rng: np.random.Generator) -> Sentences:
        lengths = self._draw_lengths(count, rng) if length is None else np.full(count, length)
        least = min(max(_PARTICLE_STEPS // (1 + int(lengths.max())), 64), 4000)
        return draw_sentences(self.proposal, lengths, rng, _SPARE_PARTICLES, least)

    def pack(self) -> tuple[dict[str, Any], Arrays]:
        metadata = {
            "templates": [[each.pattern, each.cutoff] for each in self.features.templates],
            "normaliser": self.normaliser.method,
            "settings": self.settings,
        }
        return metadata, {
            "classes": self.features.classes,
            **{f"instances_{n}": columns for n, columns in enumerate(self.features.instances)},
            **self.features.embeddings.arrays(),
            "weights": self.weights,
            "lookahead": self.lookahead,
            **self.prior.arrays(),
            "log_z": self.normaliser.repeats,
            "zeta": self.zeta,
            "suspect_words": self.suspects.tokens,
            "suspect_lengths": self.suspects.lengths,
        }

    @classmethod
    def unpack(
        cls, vocabulary: Vocabulary, metadata: dict[str, Any], arrays: Arrays, device: str
    ) -> Self:
        templates = checked(Template(str(a), int(b)) for a, b in metadata["templates"])
        features = on_device(Features.from_arrays(templates, len(vocabulary), arrays), device)
        vectors = []
        for name in ("weights", "lookahead"):
            vector = stored_array(arrays, name, np.float32, (features.size,))
            require(vector[0] == 0 and in_range(vector), f"{name} is out of range")
            vectors.append(vector)
        weights, lookahead = vectors
        normaliser = Normaliser.from_arrays(metadata["normaliser"], arrays)
        words = stored_array(arrays, "suspect_words", np.int32, (None,), len(vocabulary))
        lengths = stored_array(arrays, "suspect_lengths", np.int64, (None,), len(words) + 1)
        require(
            len(lengths) <= SUSPECTS and lengths.sum() == len(words), "the suspects are malformed"
        )
        return cls(
            vocabulary,
            features,
            weights,
            lookahead,
            LengthPrior.from_arrays(arrays),
            normaliser,
            stored_array(arrays, "zeta", np.float64, (normaliser.longest + 1,)),
            Sentences.from_lengths(words, lengths),
            dict(metadata["settings"]),
        )


class Wsme(Tdrf):
    """The whole-sentence maximum entropy model: p(x) = exp(weights . f(x)) / Z.

    The sum of Z(l) over all lengths need not be finite. So Z covers the normalised lengths, and
    past the last of them p(l) falls as the length prior's tail does.
    """

    kind = "wsme"

    def _length_log_prob(self, lengths: NDArray[np.int64]) -> NDArray[np.float64]:
        log_z, decay = self.normaliser.smoothed, self.prior.decay
        total = np.logaddexp.reduce([*log_z, log_z[-1] + np.log(decay / (1 - decay))])
        inside = np.minimum(lengths, self.normaliser.longest)
        return log_z[inside] - total + (lengths - inside) * np.log(decay)

    @property
    def length_table(self) -> NDArray[np.float64]:
        """p(l) for each normalised length. The last entry takes in all longer ones."""
        table = np.exp(self._length_log_prob(np.arange(self.normaliser.longest + 1)))
        table[-1] /= 1 - self.prior.decay
        return table

    def length_term(self, lengths: NDArray[np.int64]) -> NDArray[np.float64]:
        return self._length_log_prob(lengths) - self.normaliser.at(lengths)

    def _draw_lengths(self, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        lengths = rng.choice(self.normaliser.longest + 1, count, p=self.length_table)
        beyond = rng.geometric(1 - self.prior.decay, count) - 1
        return lengths + beyond * (lengths == self.normaliser.longest)

    def _margin(self, lengths: NDArray[np.int64]) -> float | None:
        if self.exactness == "exact":
            return None
        return self.normaliser.margin(len(lengths) * self.length_table)
