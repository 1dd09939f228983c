"""Turn a left-to-right model into a random field that is nearly self-normalised.

log p(x) = weights . f(x) - sum_t log Z(history_t). Regressing -log Z(history) on the features that
end 1, 2, ... positions earlier moves the second term into the weights.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.compiled import kernel, prefetch
from ebm_lm.tdrf.features import Features, pieces
from ebm_lm.tdrf.index import Weights
from ebm_lm.text.sentences import Sentences

STEPS = (0.1, 0.05, 0.03)  # of each pass
_PRIOR = 0.5  # Adagrad's starting sum of squares


class _Design(NamedTuple):
    """The predictors: each is the feature of one placement that ends `lag` positions earlier."""

    column: NDArray[np.int64]  # (predictor,) of `Features.locate`
    lag: NDArray[np.int64]  # (predictor,)
    shift: NDArray[np.int64]  # (predictor,) from a feature's number to its coefficient's
    reach: int


class Regression:
    """`mean` is about the mean of log Z(history), and is where the fit starts."""

    def __init__(self, features: Features, mean: float) -> None:
        self.features, self.mean = features, mean
        self.blocks: list[tuple[slice, slice]] = []  # a template's features, and their coefficients
        predictors, size = [], features.reach + 1  # the first few are intercepts
        # Farther back than the templates with several words of history, only single words matter.
        near = max([3, *(each.span - 1 for each in features.templates if len(each.levels) > 2)])
        for number, template in enumerate(features.templates):
            reach = features.reach if template.span == 1 else min(near, features.reach)
            first, stop = features.bounds[number : number + 2]
            for lag in range(1, reach + 2 - template.span):
                columns = np.flatnonzero(features.probe_templates == number)
                predictors += [(column, lag, size - first) for column in columns]
                self.blocks.append((slice(first, stop), slice(size, size + stop - first)))
                size += stop - first
        column, lag_of, shift = np.array(predictors, np.int64).reshape(-1, 3).T.copy()
        self.design = _Design(column, lag_of, shift, features.reach)
        # Each row is a coefficient, and its sum of squared gradients.
        self.state = np.tile(np.array([0, _PRIOR], np.float32), (size, 1))

    def fit(
        self,
        marked: Sentences,
        log_z: NDArray[np.float64],
        rng: np.random.Generator,
        steps: Sequence[float] = STEPS,
    ) -> float:
        """Make a pass for each step size. Return the last one's root mean square residual.

        `log_z` has log Z(history) for each token of `marked`.
        """
        tokens = Sentences(np.arange(len(log_z), dtype=np.int32), marked.offsets)
        for step in steps:
            order, squares = tokens.take(rng.permutation(marked.size)), 0.0
            for piece in pieces(order):
                places, offsets = order.take(piece)
                found = self.features.locate(Sentences(marked.tokens[places], offsets))
                targets = self.mean - log_z[places]
                squares += _descend(self.design, found, offsets, targets, step, self.state)
        return float(np.sqrt(squares / (len(log_z) - marked.size)))

    def lookahead(self) -> Weights:
        """What to add to the weights."""
        change = np.zeros(self.features.size, np.float32)
        change[1 : self.features.end + 1] = self.state[0, 0] - self.mean  # an intercept a word
        for own, coefficients in self.blocks:
            change[own] += self.state[coefficients, 0]
        return change


@kernel
def _descend(
    design: _Design,
    found: NDArray[np.int32],
    offsets: NDArray[np.int64],
    targets: NDArray[np.float64],
    step: float,
    state: NDArray[np.float32],
) -> float:
    """One Adagrad pass. Return the summed squared residuals.

    A weight counts at every lag, even past the sentence's end, so those positions have target 0.
    The intercepts depend on position alone, and so only change Z(l).
    """
    active, squares = np.empty(len(design.lag) + 1, np.int64), 0.0
    for i in range(len(offsets) - 1):
        first, size = offsets[i], offsets[i + 1] - offsets[i]
        for at in range(2, size + design.reach):
            active[0], count = max(0, at - size + 1), 1
            for predictor in range(len(design.lag)):
                source, column = at - design.lag[predictor], design.column[predictor]
                ahead = found[min(first + source + 4, len(found) - 1), column]
                prefetch(state, 2 * (ahead + design.shift[predictor]) * (ahead > 0))
                if 1 <= source < size:
                    active[count] = found[first + source, column] + design.shift[predictor]
                    count += found[first + source, column] > 0
            residual = np.float32(targets[first + at] if at < size else 0.0)
            for j in range(count):
                residual -= state[active[j], 0]
            squares += float(residual) ** 2
            for j in range(count):
                state[active[j], 1] += residual**2
                state[active[j], 0] += np.float32(step) * residual / np.sqrt(state[active[j], 1])
    return squares
