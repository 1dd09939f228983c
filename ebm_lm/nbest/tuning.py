"""Search for the weights that make the fewest errors, by the cross-entropy method.

Each round draws candidates around the best so far. Errors are a ragged staircase in the weights,
so the answer is the centre of the best candidates, which carries over to new lists better than
the lowest step does. Every column is measured in its own spread within an utterance, so the
search is the same at any scale of score.
"""

import numpy as np
from numpy.typing import NDArray

from ebm_lm.compiled import kernel
from ebm_lm.nbest.lists import NbestList
from ebm_lm.threads import run_ranges

_FIRST_CANDIDATES = 512
_CANDIDATES = 128
_ELITE = 24
_ROUNDS = 8


class Tuner:
    """The search on one list, or on any of its utterances."""

    def __init__(
        self,
        nbest: NbestList,
        features: NDArray[np.float64],
        errors: NDArray[np.int32],
        signed: NDArray[np.bool_],
        seed: int,
    ) -> None:
        """`signed` marks the weights that may be negative. A constant feature gets the weight 0."""
        columns = np.column_stack([nbest.scores, features])
        columns -= np.repeat(columns[nbest.offsets[:-1]], np.diff(nbest.offsets), axis=0)
        spreads = np.array([_spread(column) for column in columns.T])
        spreads[0] = spreads[0] or 1.0
        used = spreads > 0
        self._free = used[1:]
        self._units = spreads[0] / spreads[1:][self._free]
        scaled = np.clip(columns[:, used] / spreads[used], -1e20, 1e20)
        self._columns = np.ascontiguousarray(scaled, np.float32)
        self._signed = signed[self._free]
        self._offsets, self._errors, self._seed = nbest.offsets, errors, seed
        self._first = self._first_candidates()
        self._first_errors = self._errors_of(self._first, np.arange(len(nbest.ids)))

    def tune(
        self, utterances: NDArray[np.int64], start: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """The best weights for these utterances: `start`, unless others make fewer errors."""
        if not self._free.any():
            return start
        rng = np.random.default_rng([self._seed, 1])
        elite, errors = _fewest(self._first, self._first_errors[utterances].sum(axis=0))
        for _ in range(_ROUNDS):
            # A random mix of the elite's deviations has the elite's covariance.
            centre = np.median(elite, axis=0)
            mixes = rng.normal(size=(_CANDIDATES, _ELITE)) / np.sqrt(_ELITE)
            drawn = centre + mixes @ (elite - centre)
            drawn = np.where(self._signed, drawn, np.maximum(drawn, 0))
            counts = self._errors_of(drawn, utterances).sum(axis=0)
            elite, errors = _fewest(np.vstack([elite, drawn]), np.concatenate([errors, counts]))
        finalists = np.vstack([start[self._free] / self._units, elite.mean(axis=0)])
        at_start, at_centre = self._errors_of(finalists, utterances).sum(axis=0)
        # The centre may lie off the elite's valley, by more than the staircase's own roughness.
        usable = at_centre <= errors[-1] + np.sqrt(errors[-1]) / 10 and at_centre < at_start
        if not usable and errors[0] >= at_start:
            return start
        weights = np.zeros(len(start))
        weights[self._free] = self._units * (finalists[1] if usable else elite[0])
        return weights

    def _first_candidates(self) -> NDArray[np.float64]:
        """Random directions at sizes from 0.01 to 30 spreads, with some of their weights zero."""
        rng = np.random.default_rng([self._seed, 0])
        drawn = rng.normal(size=(_FIRST_CANDIDATES, len(self._units)))
        drawn *= rng.random(drawn.shape) > 0.2
        drawn *= 10 ** rng.uniform(-2, 1.5, (_FIRST_CANDIDATES, 1))
        return np.where(self._signed, drawn, np.abs(drawn))

    def _errors_of(
        self, candidates: NDArray[np.float64], utterances: NDArray[np.int64]
    ) -> NDArray[np.int32]:
        """(utterance, candidate): the errors of the hypothesis that each candidate would choose."""
        out = np.empty((len(utterances), len(candidates)), np.int32)
        weights = np.ascontiguousarray(candidates.T, np.float32)
        arrays = self._columns, self._errors, self._offsets, utterances, weights, out
        run_ranges(_winners_errors, len(utterances), *arrays, grain=32)
        return out


def _spread(differences: NDArray[np.float64]) -> float:
    """The typical size of those that are not zero. A median, so that no wild score sets it."""
    sizes = np.abs(differences[differences != 0])
    return float(np.median(sizes)) if len(sizes) else 0.0


def _fewest(
    candidates: NDArray[np.float64], errors: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    best = np.argsort(errors, stable=True)[:_ELITE]
    return candidates[best], errors[best]


@kernel
def _winners_errors(
    start: int,
    stop: int,
    columns: NDArray[np.float32],
    errors: NDArray[np.int32],
    offsets: NDArray[np.int64],
    utterances: NDArray[np.int64],
    weights: NDArray[np.float32],
    out: NDArray[np.int32],
) -> None:
    """The inner loops run over candidates, so that they are vectorised."""
    count = weights.shape[1]
    totals, highest = np.empty(count, np.float32), np.empty(count, np.float32)
    chosen = np.zeros(count, np.int32)
    for row in range(start, stop):
        highest[:] = -np.inf
        for hypothesis in range(offsets[utterances[row]], offsets[utterances[row] + 1]):
            score, wrong = columns[hypothesis, 0], errors[hypothesis]
            for candidate in range(count):
                totals[candidate] = score
            for feature in range(len(weights)):
                value = columns[hypothesis, feature + 1]
                for candidate in range(count):
                    totals[candidate] += value * weights[feature, candidate]
            for candidate in range(count):
                better = totals[candidate] > highest[candidate]
                highest[candidate] = totals[candidate] if better else highest[candidate]
                chosen[candidate] = wrong if better else chosen[candidate]
        for candidate in range(count):
            out[row, candidate] = chosen[candidate]
