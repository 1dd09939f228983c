"""Choose each utterance's winner under given weights, and tune those weights."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.nbest.alignment import Metric
from ebm_lm.nbest.lists import NbestList
from ebm_lm.nbest.scoring import LmScores
from ebm_lm.nbest.tuning import Tuner
from ebm_lm.nbest.weights import Weights, features

FOLDS = 5
MBR_HYPOTHESES = 50

_POSTERIOR_SHARPNESS = 2.0 ** np.arange(6, -4, -1)  # the sharpest first, so that it wins ties


class Options(NamedTuple):
    metric: Metric = Metric()
    mbr: bool = False  # choose the least expected errors, and not the highest total
    replace_old_lm: bool = False  # hold the old LM's weight at zero
    seed: int = 0


class Selector:
    """A list under some LMs. Tuning needs `errors`, one count for each hypothesis."""

    def __init__(
        self,
        nbest: NbestList,
        lms: Sequence[LmScores],
        errors: NDArray[np.int32],
        options: Options,
    ) -> None:
        self._nbest, self._errors, self._options = nbest, errors, options
        self._features, self._models = features(nbest, lms), len(lms)

    def totals(self, weights: Weights) -> NDArray[np.float64]:
        return self._nbest.scores + self._features @ weights.vector

    def choose(self, weights: Weights, utterances: NDArray[np.int64]) -> NDArray[np.int64]:
        """The winning hypothesis of each of these utterances."""
        totals = self.totals(weights)
        if not self._options.mbr:
            return self._nbest.best(totals)[utterances]
        # Where the LMs outweigh the acoustic score, custom divides the total by their weight.
        scale = weights.posterior_scale or 1 / max(1, sum(weights.lm) + weights.old_lm)
        return self._least_risk(totals, utterances, np.array([scale]))[:, 0]

    def tune(self, utterances: NDArray[np.int64]) -> Weights:
        nbest, used = self._nbest, self._nbest.first_pass_weight
        first_pass = Weights(
            lm=(0.0,) * self._models,
            old_lm=used * ("old_lm" in nbest.columns and not self._options.replace_old_lm),
            graph=used * ("graph" in nbest.columns),
        )
        weights = Weights.from_vector(self._tuner.tune(utterances, first_pass.vector))
        if not self._options.mbr:
            return weights
        totals = self.totals(weights)
        gaps = np.repeat(totals[nbest.best(totals)], np.diff(nbest.offsets)) - totals
        scales = _POSTERIOR_SHARPNESS / (np.median(gaps[gaps > 0]) if gaps.any() else 1)
        errors = self._errors[self._least_risk(totals, utterances, scales)].sum(axis=0)
        return weights.model_copy(update={"posterior_scale": float(scales[np.argmin(errors)])})

    def cross_validate(self) -> tuple[NDArray[np.int64], Weights]:
        """Choose in each fold with weights tuned on the others. Also return their mean.

        Folds are runs of sorted ids, which keeps a speaker's utterances together.
        """
        ordered = self._nbest.sorted_utterances()
        winners, found = np.empty(len(ordered), np.int64), []
        for fold in np.array_split(ordered, min(FOLDS, len(ordered))):
            found.append(self.tune(np.setdiff1d(ordered, fold)))
            winners[fold] = self.choose(found[-1], fold)
        mean = Weights.from_vector(np.mean([weights.vector for weights in found], axis=0))
        scales = [weights.posterior_scale for weights in found if weights.posterior_scale]
        scale = float(np.median(scales)) if scales else None
        return winners, mean.model_copy(update={"posterior_scale": scale})

    @cached_property
    def _tuner(self) -> Tuner:
        models, columns = self._models, self._features.copy()
        columns[:, -2] *= not self._options.replace_old_lm
        for one, later in combinations(range(models, 2 * models), 2):
            if np.array_equal(columns[:, one], columns[:, later]):
                columns[:, later] = 0  # LMs with one vocabulary need one penalty
        signed = np.repeat([False, True, False], [models, models + 1, 2])
        return Tuner(self._nbest, columns, self._errors, signed, self._options.seed)

    def _least_risk(
        self,
        totals: NDArray[np.float64],
        utterances: NDArray[np.int64],
        scales: NDArray[np.float64],
    ) -> NDArray[np.int64]:
        """(utterance, scale): argmin over h of the sum over g of p(g) distance(g, h).

        p is proportional to exp(scale * total), over the hypotheses of the highest totals.
        """
        winners = np.empty((len(utterances), len(scales)), np.int64)
        offsets = self._nbest.offsets
        for row, utterance in enumerate(utterances):
            first, stop = offsets[utterance : utterance + 2]
            top = first + np.argsort(-totals[first:stop], stable=True)[:MBR_HYPOTHESES]
            texts = [self._nbest.texts[hypothesis] for hypothesis in top]
            posteriors = np.exp(np.outer(scales, totals[top] - totals[top[0]]))
            risks = posteriors @ self._options.metric.distances(texts, texts)
            winners[row] = top[np.argmin(risks, axis=1)]
        return winners
