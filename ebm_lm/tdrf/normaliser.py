"""log Z(l) with its error, smoothed and extended to every length."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ebm_lm.errors import require
from ebm_lm.storage import stored_array

REPEATS = 8
T_95 = 2.365  # Student's t at 97.5%, with REPEATS - 1 degrees of freedom
LONGEST_LIMIT = 1000
METHODS = ("smc", "ais", "reverse", "exact")

_STIFF_FROM = 6.0  # log Z(l) bends at lengths near the templates' reach, and then runs straight
_STIFFEST = 1e4


@dataclass(frozen=True)
class Normaliser:
    """`REPEATS` independent estimates of log Z(l) from l = 0, or one row that is taken as it is."""

    method: str
    repeats: NDArray[np.float64]  # (repeat, length)

    @property
    def longest(self) -> int:
        return self.repeats.shape[1] - 1

    @cached_property
    def _ratios(self) -> NDArray[np.float64]:
        """Each repeat's Z over the mean Z. The estimators are unbiased for Z, not for log Z."""
        ratios = np.exp(self.repeats - self.repeats.max(axis=0))
        return ratios / ratios.mean(axis=0)

    @cached_property
    def log_z(self) -> NDArray[np.float64]:
        return self.repeats.max(axis=0) - np.log(self._ratios.max(axis=0))

    @cached_property
    def stderr(self) -> NDArray[np.float64]:
        count = len(self.repeats)
        return self._ratios.std(axis=0) / np.sqrt(max(count - 1, 1))

    @cached_property
    def smoothed(self) -> NDArray[np.float64]:
        """Penalise second differences, but move no value by over two standard errors.

        Noise from one length to the next would favour some hypotheses of an n-best list at random.
        """
        identity = np.eye(self.longest + 1)
        bend = np.diff(identity, 2, axis=0)
        stiffness = np.minimum((np.arange(len(bend)) / _STIFF_FROM) ** 6, _STIFFEST)
        smooth = np.linalg.solve(identity + bend.T @ (stiffness[:, None] * bend), self.log_z)
        return np.clip(smooth, self.log_z - 2 * self.stderr, self.log_z + 2 * self.stderr)

    @property
    def slope(self) -> float:
        """The growth of log Z for each word, past the table."""
        return float(self.at(self.longest + 1) - self.at(self.longest))

    def _extend(self, values: NDArray[np.float64], lengths: ArrayLike) -> NDArray[np.float64]:
        """Look lengths up, going on past the table with the slope of its second half."""
        lengths, half = np.asarray(lengths), self.longest // 2
        slope = (values[-1] - values[half]) / (self.longest - half)
        inside = np.minimum(lengths, self.longest)
        return values[inside] + slope * (lengths - inside)

    def at(self, lengths: ArrayLike) -> NDArray[np.float64]:
        """The log Z that scores use."""
        return self._extend(self.smoothed, lengths)

    def margin(self, counts: NDArray[Any]) -> float:
        """Half the 95% interval of the sum of log Z over `counts[l]` sentences of each length."""
        totals = [counts @ self._extend(row, np.arange(len(counts))) for row in self._ratios]
        return float(T_95 * np.std(totals) / np.sqrt(max(len(totals) - 1, 1)))

    @classmethod
    def from_arrays(cls, method: str, arrays: Mapping[str, NDArray[Any]]) -> Self:
        repeats = stored_array(arrays, "log_z", np.float64, (None, None))
        require(
            method in METHODS
            and len(repeats) in (1, REPEATS)
            and 2 < repeats.shape[1] <= LONGEST_LIMIT + 1,
            "the normaliser is malformed",
        )
        return cls(method, repeats)
