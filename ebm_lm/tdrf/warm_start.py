"""Train the features as a left-to-right model, and turn the result into a random field."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.compiled import inner
from ebm_lm.progress import progress
from ebm_lm.tdrf.calibration import calibrate
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.index import Weights
from ebm_lm.tdrf.left_to_right import expected_counts, generate, log_normalisers
from ebm_lm.tdrf.lists import Lists, set_weights
from ebm_lm.tdrf.particles import draw_sentences
from ebm_lm.tdrf.penalty import check_weights
from ebm_lm.tdrf.proposal import make_proposal
from ebm_lm.tdrf.regression import STEPS, Regression
from ebm_lm.tdrf.settings import WarmStartSettings
from ebm_lm.tdrf.suspects import ANYWHERE, highest, likeliest_phrases, loops_of, overpaid, runaways
from ebm_lm.team import ALONE, Team
from ebm_lm.text.sentences import Sentences
from ebm_lm.threads import run_ranges

_FIRST_SQUARES = 2.0  # damps Adagrad's first steps on features that the batch did not hold
_WORDS_READ = 12_000_000  # by default; a large text needs fewer epochs
_BATCH_WORDS = 80_000
_SAMPLED_WORDS = 4_000_000  # by default, at most
_MENDING_ROUNDS = 3
_MENDING_STEPS = (0.3, 0.3, 0.2, 0.1)
_MOST_MENDED = 400  # of each kind, in a round
_MOST_STRAY_ROUNDS = 6
_STRAYS_SOUGHT = 1000  # sentences drawn in a round
_PARTICLES = 4, 64  # for each of those, and at least
_RUNAWAYS = 25  # from each filter, in a round
_LEAST_SAMPLES = 2000
_SAMPLES_AT_ONCE = 20_000

_Weighed = tuple[Sentences, NDArray[np.float64]]  # marked sentences, and their `log_normalisers`


class Adagrad(NamedTuple):
    weights: Weights
    squares: Weights  # the sum of each weight's squared gradients


def unigram_weights(features: Features, text: Sentences) -> Weights:
    """The weights under which words, and the end, are independent and as frequent as in `text`."""
    counts = np.append(np.bincount(text.tokens, minlength=features.end), text.size) + 0.1
    weights = np.zeros(features.size, np.float32)
    weights[1 : features.end + 2] = np.log(counts / counts.sum())
    return weights


class WarmStart:
    def __init__(
        self,
        features: Features,
        lists: Lists,
        text: Sentences,
        precisions: Weights,
        settings: WarmStartSettings,
        team: Team = ALONE,
    ) -> None:
        self.features, self.lists, self.text, self.settings = features, lists, text, settings
        self.team, words = team, len(text.tokens)
        self.epochs = settings.epochs or min(max(round(_WORDS_READ / words), 2), 4)
        self.batches = min(settings.batches or max(words // _BATCH_WORDS, 40), text.size)
        self.l2 = precisions / np.float32(self.batches)

    def start(self) -> Adagrad:
        squares = np.full(self.features.size, _FIRST_SQUARES, np.float32)
        return Adagrad(unigram_weights(self.features, self.text), squares)

    def learn(self, state: Adagrad, step: int, seed: int) -> None:
        """Take step number `step`, on one batch. The step size falls over the second half."""
        epoch, batch = divmod(step, self.batches)
        order = np.random.default_rng([seed, epoch]).permutation(self.text.size)
        text = self.text.take(order[batch :: self.batches][self.team.share])
        set_weights(self.lists, state.weights)
        surplus = self.features.count(text)
        surplus -= expected_counts(self.features, self.lists, self.features.mark(text))[0]
        surplus[self.features.embedded] = 0  # it has seen this text, so calibration sets its weight
        size = self.settings.step_size * min(1, 2 * (1 - step / (self.epochs * self.batches)))
        arguments = state, self.team.total(surplus), self.l2, np.float32(size)
        run_ranges(_adagrad, self.features.size, *arguments, grain=1 << 16)
        check_weights(state.weights)

    def calibrate(self, weights: Weights, valid: Sentences) -> Weights:
        counts, steps = self.features.count(self.text), self.settings.calibration_steps
        return calibrate(self.features, self.lists, weights, counts, valid, steps, self.team)

    def perplexity(self, weights: Weights, text: Sentences) -> float:
        """The left-to-right model's exact perplexity."""
        marked = self.features.mark(text)
        log_z = log_normalisers(set_weights(self.lists, weights), marked).sum()
        total = self.features.position_scores(weights, marked).sum() - log_z
        return float(np.exp(-total / (len(text.tokens) + text.size)))

    def fold(self, weights: Weights, rng: np.random.Generator) -> tuple[Weights, float]:
        """Return the lookahead, which makes `weights` a random field, and the residual in nats."""
        set_weights(self.lists, weights)
        ratio = self.settings.samples or min(_SAMPLED_WORDS / len(self.text.tokens), 2)
        count = max(round(ratio * self.text.size), _LEAST_SAMPLES) // self.team.size
        longest, own = int(self.text.lengths.max()), self.team.own(rng)
        parts = self.team.gather(
            [
                generate(self.lists, min(_SAMPLES_AT_ONCE, count - done), longest, own)
                for done in progress(range(0, count, _SAMPLES_AT_ONCE), "sampling")
            ]
        )
        marked, log_z = _joined(parts)
        regression = Regression(self.features, log_z.sum() / (len(log_z) - marked.size))
        regression.fit(marked, log_z, rng, STEPS[:-1])
        # Samples seldom hold a given rare phrase, so its normalisers are not yet paid for. It may
        # then take most of Z, above all if it can follow itself, as in "tete a tete a tete".
        loops = loops_of(self.text, self.features.end)
        for _ in range(_MENDING_ROUNDS):
            field = weights + regression.lookahead()
            worst = self._favourites(field, loops, min(marked.size // 50, _MOST_MENDED))
            parts.append((worst, log_normalisers(self.lists, worst)))
            regression.fit(*parts[-1], rng, _MENDING_STEPS)
        residual = regression.fit(*_joined(parts), rng, STEPS[-1:])
        # The field may also have found a kind of text that no list holds: runs of rare names, say.
        for _ in range(_MOST_STRAY_ROUNDS):
            strays = self._strays(weights, regression.lookahead(), parts[0], rng)
            if not strays.size:
                break
            parts.append((strays, log_normalisers(self.lists, strays)))
            regression.fit(*parts[-1], rng, STEPS[:-1])
            residual = regression.fit(*_joined(parts), rng, STEPS[-1:])
        return regression.lookahead(), residual

    def _strays(
        self, weights: Weights, lookahead: Weights, samples: _Weighed, rng: np.random.Generator
    ) -> Sentences:
        """Those of the field's own sentences that it overpays far more than any of `samples`."""
        proposal = make_proposal(self.features, self.lists, weights + lookahead, lookahead)
        lengths = rng.choice(self.text.lengths, min(self.text.size, _STRAYS_SOUGHT))
        free = draw_sentences(proposal, lengths, rng, *_PARTICLES)
        runs = runaways(proposal, self.text, _RUNAWAYS, rng)
        drawn = self.features.mark(Sentences.join([free, runs]))
        usual = overpaid(self.features, lookahead, *samples)
        gains = overpaid(self.features, lookahead, drawn, log_normalisers(self.lists, drawn))
        return drawn.take(gains > 2 * usual.max() - np.median(usual))

    def _favourites(self, weights: Weights, loops: Sentences, count: int) -> Sentences:
        """The loops, sentences and holders of phrases that these weights like best, each once."""
        rankings = [(text, self.features.score(weights, text)) for text in (loops, self.text)]
        rates, _ = likeliest_phrases(self.features, weights, self.text, 0.0)
        rankings.append((self.text, rates[ANYWHERE]))
        best = [highest(text, values, count) for text, values in rankings]
        return self.features.mark(Sentences.join(best))


def _joined(parts: list[_Weighed]) -> _Weighed:
    return Sentences.join([text for text, _ in parts]), np.concatenate([z for _, z in parts])


@inner
def _adagrad(
    start: int, stop: int, state: Adagrad, surplus: Weights, l2: Weights, size: np.float32
) -> None:
    """`surplus` is each feature's observed count less its expected count."""
    for i in range(np.uint64(start), np.uint64(stop)):
        gradient = surplus[i] - l2[i] * state.weights[i]
        state.squares[i] += gradient * gradient
        state.weights[i] += size * gradient / np.sqrt(state.squares[i])
