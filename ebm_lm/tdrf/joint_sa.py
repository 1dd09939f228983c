"""Joint stochastic approximation (SA) of the weights and of zeta(l), the estimate of log Z(l)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from ebm_lm.compiled import kernel
from ebm_lm.storage import Arrays
from ebm_lm.tdrf.chains import Chains, Jumped, jump, sweep
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.index import Weights
from ebm_lm.tdrf.left_to_right import log_normalisers
from ebm_lm.tdrf.lists import Lists, build_lists, set_weights
from ebm_lm.tdrf.particles import draw_sentences, resample
from ebm_lm.tdrf.penalty import check_weights
from ebm_lm.tdrf.proposal import make_proposal
from ebm_lm.tdrf.regression import Regression
from ebm_lm.tdrf.suspects import likeliest_phrases
from ebm_lm.team import ALONE, Team
from ebm_lm.text.sentences import Sentences

_KEYS = ("weights", "lookahead", "gaps", "overlap", "rows", "lengths")
_UNIFORM_SHARE = 0.15  # of the sampling prior, so that every length has chains
_LEAST_SCALE = 0.25  # times the mean, for features whose count hardly varies within a length
_STEEPEST = np.float32(-25)  # refreshed chains share ancestors, so a phrase can flood one sample
_TOO_LIKELY = -10.5  # a long phrase's log rate; the likeliest of real text reach about -11
_SPARE_PARTICLES = 2
_LEAST_PARTICLES = 100
_SETTLING_SHARE = 0.15  # of the words, redrawn between jumps once the weights are fixed


@dataclass
class SaState:
    """All that changes from step to step."""

    weights: Weights
    lookahead: Weights  # see `proposal`
    gaps: NDArray[np.float64]  # (longest,) zeta(l + 1) - zeta(l)
    overlap: NDArray[np.float64]  # (longest,) running mean of the flows up and down across a gap
    chains: Chains

    def arrays(self, name: str) -> Arrays:
        """A copy, under keys that begin with `name`."""
        arrays = self.weights, self.lookahead, self.gaps, self.overlap, *self.chains
        return {f"{name}.{key}": np.array(array) for key, array in zip(_KEYS, arrays, strict=True)}

    @classmethod
    def from_arrays(cls, arrays: Arrays, name: str) -> Self:
        weights, lookahead, gaps, overlap, *chains = (
            arrays[f"{name}.{key}"].copy() for key in _KEYS
        )
        return cls(weights, lookahead, gaps, overlap, Chains(*chains))


class JointSa:
    """What stays fixed during SA, and its steps.

    Without `length_control` the chains follow p(l) = Z(l) / Z, as in a whole-sentence maximum
    entropy model. `damping` slows the features that the text has fewer times than that: chains
    seldom visit a memorised sentence, so every step raises all its rare features together.
    """

    def __init__(
        self,
        features: Features,
        forward: Lists,
        text: Sentences,
        precisions: Weights,
        longest: int,
        *,
        damping: float = 0.0,
        length_control: bool = True,
        team: Team = ALONE,
    ) -> None:
        self.features, self.longest, self.length_control = features, longest, length_control
        self.forward, self.lists = forward, build_lists(features, both_sides=True)
        self.text, self.team = text, team
        self.data_mean, variance = moments(features, text)
        self.l2 = precisions / np.float32(text.size)
        least = _LEAST_SCALE * np.minimum(self.data_mean, 1)
        self.scale = 1 / (np.maximum(variance, least) + self.l2 + np.float32(damping / text.size))
        self.data_lengths = np.bincount(text.lengths, minlength=longest + 1) / text.size
        raised = self.data_lengths.copy()
        raised[: raised.argmax()] = raised.max()
        self.sampling_prior = (1 - _UNIFORM_SHARE) * raised / raised.sum()
        self.sampling_prior += _UNIFORM_SHARE / len(raised)

    def start(
        self, weights: Weights, lookahead: Weights, chains: int, rng: np.random.Generator
    ) -> SaState:
        """Draw chains from the particle filter, and a straight-line zeta from their own jumps."""
        set_weights(self.lists, weights)
        prior = self.sampling_prior if self.length_control else self.data_lengths
        drawn = self._draw(weights, lookahead, resample(prior, chains, rng).astype(np.int64), rng)
        first = jump(self.lists, self.features.index, weights, drawn, np.zeros(len(prior)), rng)
        slope = (first.up.mean() + np.nanmean(first.down)) / 2
        return SaState(
            weights.copy(), lookahead, np.full(self.longest, slope), np.ones(self.longest), drawn
        )

    def _draw(
        self,
        weights: Weights,
        lookahead: Weights,
        lengths: NDArray[np.int64],
        rng: np.random.Generator,
    ) -> Chains:
        proposal = make_proposal(self.features, self.forward, weights, lookahead)
        text = draw_sentences(proposal, lengths, rng, _SPARE_PARTICLES, _LEAST_PARTICLES)
        return Chains.of(self.features, text, self.longest)

    def zeta(self, state: SaState) -> NDArray[np.float64]:
        """zeta(l) from l = 0, where it is exact."""
        empty = self.features.score(state.weights, Sentences.from_lengths([], [0]))
        return np.cumsum(np.concatenate([empty, state.gaps]))

    def refit(self, state: SaState, rng: np.random.Generator) -> None:
        """Bring the lookahead up to date, so that the particle filter can follow the weights.

        It is regressed on the proposal's normalisers, as in the warm start. Each time, that lets
        the filter see further into the phrases of the training text, which may hold most of Z.
        """
        proposal = make_proposal(self.features, self.forward, state.weights, state.lookahead)
        drawn = draw_sentences(proposal, self.text.lengths, rng, 1, _LEAST_PARTICLES)
        marked = self.features.mark(Sentences.join([self.text, drawn]))
        log_z = log_normalisers(proposal.lists, marked)
        predicted = marked.tokens != self.features.start
        log_z[predicted] -= log_z[predicted].mean()
        regression = Regression(self.features, 0.0)
        regression.fit(marked, log_z, rng)
        state.lookahead = regression.lookahead()
        check_weights(state.lookahead)

    def restart(self, state: SaState, rng: np.random.Generator) -> None:
        """Put chains on the training sentences that hold a phrase which has grown too likely.

        Chains seldom find a memorised phrase by changing one word at a time, so its weights grow
        unchecked. Placed on it, they stay until they have pushed it back down.
        """
        rows, lengths = state.chains
        slope = float(self.data_lengths[1:] @ state.gaps)
        rates = likeliest_phrases(self.features, state.weights, self.text, slope)[0].max(axis=0)
        worst = np.argsort(-rates, kind="stable")[: len(lengths) // 10]
        text = self.text.take(worst[rates[worst] > _TOO_LIKELY])
        chosen = rng.permutation(len(lengths))[: text.size]
        rows[chosen], lengths[chosen] = Chains.of(self.features, text, self.longest)

    def move(
        self,
        state: SaState,
        zeta_step: float,
        refresh: float,
        rng: np.random.Generator,
        *,
        settling: bool = False,
    ) -> None:
        """Refresh a share of the chains, sweep and jump them all, and update zeta.

        `self.lists` must have the state's weights, as `start` and `learn` leave them.
        """
        team, count, rng = self.team, len(state.chains.lengths), self.team.own(rng)
        rows, lengths = state.chains
        rows, lengths = rows[team.share].copy(), lengths[team.share].copy()
        if len(chosen := rng.permutation(len(lengths))[: round(refresh * len(lengths))]):
            rows[chosen] = self._draw(state.weights, state.lookahead, lengths[chosen], rng).rows
        chains = sweep(self.lists, Chains(rows, lengths), rng, _SETTLING_SHARE if settling else 1.0)
        log_bias = np.zeros(self.longest + 1)
        if self.length_control:
            log_bias = np.log(self.sampling_prior) - np.cumsum(np.append(0, state.gaps))
        own = jump(self.lists, self.features.index, state.weights, chains, log_bias, rng)
        *moved, up, down = (team.whole(array, count) for array in (*own.chains, own.up, own.down))
        jumped = Jumped(Chains(*moved), up, down)
        _update_gaps(state, state.chains.lengths, jumped, zeta_step)
        state.chains = jumped.chains

    def learn(self, state: SaState, step_size: float) -> None:
        """weights += step (data mean - sample mean - l2 weights) / (variance + l2 + damping)."""
        lengths = state.chains.lengths
        shares = np.full(len(lengths), 1 / len(lengths))
        if self.length_control:
            shares = self.data_lengths[lengths] / np.bincount(lengths)[lengths]
            # A length with no chain would otherwise leave the sample short of words.
            words = self.data_lengths @ np.arange(self.longest + 1)
            shares *= words / (shares @ lengths or 1)
        own = self.team.share
        counts = self.features.count(state.chains.text().take(own), shares[own])
        sample_mean = self.team.total(counts)
        _ascend(state.weights, self.data_mean, sample_mean, self.l2, self.scale, step_size)
        check_weights(state.weights)
        set_weights(self.lists, state.weights)


def _update_gaps(state: SaState, lengths: NDArray[np.int64], jumped: Jumped, step: float) -> None:
    """Balance the flows between neighbouring lengths (Bennett's acceptance ratio).

    At the true gap, E[sigmoid(up - gap) | l] = E[sigmoid(gap - down) | l + 1], however many chains
    each length has. So zeta need not wait for chains to diffuse across all lengths, as it must if
    it is corrected by each length's share of the samples.
    """
    size = len(state.gaps) + 1
    gaps, counts = np.append(state.gaps, 0), np.bincount(lengths, minlength=size)
    ups = np.bincount(lengths, expit(jumped.up - gaps[lengths]), size)[:-1]
    downs = np.bincount(lengths, expit(gaps[lengths - 1] - jumped.down), size)[1:]
    seen = (counts[:-1] > 0) & (counts[1:] > 0)
    if not seen.any():
        return
    up, down = ups[seen] / counts[:-1][seen], downs[seen] / counts[1:][seen]
    change = step * (up - down) / np.maximum(state.overlap[seen], (up + down).mean())
    state.gaps[seen] += np.clip(change, -2, 2)
    state.gaps[~seen] += np.average(change, weights=counts[1:][seen])
    state.overlap[seen] += 0.3 * (up + down - state.overlap[seen])


@kernel
def _ascend(
    weights: Weights, data: Weights, sample: Weights, l2: Weights, scale: Weights, step: float
) -> None:
    for i in range(len(weights)):
        gradient = (data[i] - sample[i] - l2[i] * weights[i]) * scale[i]
        weights[i] += np.float32(step) * max(gradient, _STEEPEST)


def moments(features: Features, text: Sentences) -> tuple[Weights, Weights]:
    """Each feature's mean count in a sentence, and its variance among sentences of one length."""
    totals, squares = np.zeros(features.size, np.float32), np.zeros(features.size)
    scratch, lengths = np.zeros((features.size, 2), np.int32), text.lengths
    for length in np.unique(lengths):
        same = text.take(lengths == length)
        marked = features.mark(same)
        _add_moments(features.locate(marked).reshape(same.size, -1), scratch, totals, squares)
        values = features.embedding_values(marked)
        totals[features.embedded] += values.sum()
        squares[features.embedded] += values.var() * same.size
    return totals / np.float32(text.size), (squares / text.size).astype(np.float32)


@kernel
def _add_moments(
    found: NDArray[np.int32],
    scratch: NDArray[np.int32],
    totals: Weights,
    squares: NDArray[np.float64],
) -> None:
    """`found` has one sentence a row. `scratch` counts within the row, and within all rows."""
    for row in found:
        for feature in row:
            scratch[feature, 0] += feature > 0
        for feature in row:
            if scratch[feature, 0]:
                squares[feature] += float(scratch[feature, 0]) ** 2
                scratch[feature, 1] += scratch[feature, 0]
                scratch[feature, 0] = 0
    for feature in found.ravel():
        if scratch[feature, 1]:
            totals[feature] += scratch[feature, 1]
            squares[feature] -= float(scratch[feature, 1]) ** 2 / len(found)
            scratch[feature, 1] = 0
