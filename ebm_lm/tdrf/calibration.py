"""Regularisation by template and count, fitted to validation text.

One Gaussian prior cannot suit both a word pair and a class 4-gram that were each seen once. So
after training, the weights of each template and range of counts are scaled together. The embedding
feature gets its weight here too.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.index import Weights
from ebm_lm.tdrf.left_to_right import expected_counts
from ebm_lm.tdrf.lists import Lists, set_weights
from ebm_lm.team import Team
from ebm_lm.text.sentences import Sentences

_COUNT_EDGES = (2, 3, 6, 20)
_PRIOR = 10.0  # the precision of each scale around 1, which decides where the text says little
_EMBEDDING_UNIT = 0.5  # its weight starts at half this, and ends between -1 and 2 times it
_MOST_TOKENS = 40_000


def calibrate(
    features: Features,
    lists: Lists,
    weights: Weights,
    counts: Weights,
    valid: Sentences,
    steps: int,
    team: Team,
) -> Weights:
    """Return the scaled weights that the left-to-right model likes best on `valid`.

    `counts` are those of the training text. Word unigrams are left as they are.
    """
    text = valid.take(slice(None, None, 1 + len(valid.tokens) // _MOST_TOKENS))
    marked, observed = features.mark(text.take(team.share)), features.count(text)
    ranges = len(_COUNT_EDGES) + 1
    firsts = np.arange(-1, len(features.templates) + 1, dtype=np.int16).clip(0) * np.int16(ranges)
    groups = np.repeat(firsts, np.diff(features.bounds, prepend=0, append=features.size))
    for edge in _COUNT_EDGES:
        groups += counts >= edge
    free = np.where(groups < ranges, 0, weights)
    free[features.embedded] = _EMBEDDING_UNIT

    def by_group(values: Weights) -> NDArray[np.float64]:
        return np.bincount(groups, values, firsts[-1] + ranges).astype(np.float64)

    units = (by_group(abs(observed) * free**2) + _PRIOR) ** -0.5  # in which curvature is about 1
    seen = by_group(observed * free)

    def scaled(point: NDArray[np.float64]) -> Weights:
        return weights + free * (point * units).astype(np.float32)[groups]

    def loss(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        trial, change = scaled(point), point * units
        expected, log_z = expected_counts(features, set_weights(lists, trial), marked)
        own = log_z - features.position_scores(trial, marked).sum()
        sums = team.total(np.append(own, by_group(expected * free)))
        return sums[0] + _PRIOR * change @ change / 2, (sums[1:] - seen + _PRIOR * change) * units

    bounds = [(-1 / unit, 2 / unit) for unit in units]
    options = {"maxfun": steps, "maxiter": steps}
    start = np.zeros(len(units))
    start[groups[features.embedded]] = 0.5
    return scaled(minimize(loss, start / units, jac=True, bounds=bounds, options=options).x)
