"""The length prior pi(l) of the energy models, positive for every l >= 0."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ebm_lm.errors import require
from ebm_lm.storage import stored_array

_TABLE_LIMIT = 1000  # longer sentences count towards the tail alone
_BANDWIDTHS = (0.02, 0.04, 0.07, 0.1, 0.15, 0.25, 0.4, 0.7)  # in units of sqrt(length)


@dataclass(frozen=True)
class LengthPrior:
    """pi(l) = (1 - tail) table[l] + tail (1 - decay) decay^l."""

    table: NDArray[np.float64]  # sums to one; zero past its end
    tail: float
    decay: float

    @classmethod
    def fit(cls, lengths: NDArray[np.integer]) -> Self:
        """Smooth the histogram with the Gaussian kernel that is best by leave-one-out."""
        total, mean = len(lengths), max(float(lengths.mean()), 1.0)
        decay = mean / (1 + mean)
        tail = (1 + int((lengths > _TABLE_LIMIT).sum())) / (total + 2)
        seen, counts = np.unique(np.minimum(lengths, _TABLE_LIMIT), return_counts=True)
        grid = np.arange(seen[-1] + 3 + int(np.sqrt(seen[-1])))
        floor = tail * (1 - decay) * decay**seen

        def smooth(bandwidth: float) -> tuple[float, NDArray[np.float64]]:
            spread = np.exp(-0.5 * ((np.sqrt(grid) - np.sqrt(seen)[:, None]) / bandwidth) ** 2)
            spread /= spread.sum(axis=1, keepdims=True)
            table = counts @ spread
            others = np.maximum(table[seen] - spread[np.arange(len(seen)), seen], 0)
            return counts @ np.log(others / max(total - 1, 1) + floor + 1e-300), table / total

        return cls(max(map(smooth, _BANDWIDTHS), key=lambda pair: pair[0])[1], tail, decay)

    def log_prob(self, lengths: ArrayLike) -> NDArray[np.float64]:
        lengths = np.asarray(lengths)
        table = np.append(self.table, 0.0)[np.minimum(lengths, len(self.table))]
        geometric = np.log(self.tail * (1 - self.decay)) + lengths * np.log(self.decay)
        with np.errstate(divide="ignore"):
            return np.logaddexp(np.log((1 - self.tail) * table), geometric)

    def sample(self, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        from_tail = rng.random(count) < self.tail
        geometric = rng.geometric(1 - self.decay, count) - 1
        return np.where(from_tail, geometric, rng.choice(len(self.table), count, p=self.table))

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"length_table": self.table, "length_tail": np.array([self.tail, self.decay])}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        table = stored_array(arrays, "length_table", np.float64, (None,))
        tail, decay = stored_array(arrays, "length_tail", np.float64, (2,)).tolist()
        require(
            (table >= 0).all() and abs(table.sum() - 1) < 1e-9 and 0 < tail < 1 and 0 < decay < 1,
            "the length prior is not a distribution",
        )
        return cls(table, tail, decay)
