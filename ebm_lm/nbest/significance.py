"""The paired bootstrap over utterances (Bisani and Ney, 2004)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_RESAMPLES = 10_000
_DRAWS_AT_ONCE = 1 << 20


class Difference(NamedTuple):
    """One system's error rate less another's, in points of per cent."""

    change: float
    interval: tuple[float, float]  # 95%
    p_value: float  # two-sided

    def cells(self) -> list[str]:
        p_value = "<0.001" if self.p_value < 0.001 else f"{self.p_value:.3f}"
        return [f"{self.change:+.2f}", "{:+.2f} to {:+.2f}".format(*self.interval), p_value]


def paired_bootstrap(
    errors: NDArray[np.integer],
    words: NDArray[np.integer],
    pairs: Sequence[tuple[int, int]],
    seed: int,
) -> list[Difference]:
    """Compare the systems of each pair, all on the same resampled utterances.

    Args:
        errors: (system, utterance).
        words: (utterance,) lengths of the references.
    """
    rng, count = np.random.default_rng(seed), len(words)
    columns = np.vstack([errors, words]).T.astype(np.float64)
    sums, step = np.empty((_RESAMPLES, columns.shape[1])), max(1, _DRAWS_AT_ONCE // count)
    for start in range(0, _RESAMPLES, step):
        drawn = rng.integers(count, size=(min(step, _RESAMPLES - start), count), dtype=np.int32)
        times = np.array([np.bincount(row, minlength=count) for row in drawn], np.float64)
        sums[start : start + step] = times @ columns
    differences = []
    for one, other in pairs:
        changes = 100 * (sums[:, one] - sums[:, other]) / np.maximum(sums[:, -1], 1)
        low, high = np.percentile(changes, [2.5, 97.5]).tolist()
        rarer = int(min((changes <= 0).sum(), (changes >= 0).sum()))
        # Resampling a few utterances says little: n of them all fall one way by chance in 2 of 2^n.
        floor = 2.0 ** (1 - int((errors[one] != errors[other]).sum()))
        p_value = min(1.0, max(floor, 2 * (rarer + 1) / (_RESAMPLES + 1)))
        change = 100 * float(errors[one].sum() - errors[other].sum()) / int(words.sum())
        differences.append(Difference(change, (low, high), p_value))
    return differences
