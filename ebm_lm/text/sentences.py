"""Text as integer arrays."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Sentences(NamedTuple):
    """Word ids, end to end. Sentence i is `tokens[offsets[i]:offsets[i + 1]]`, with no markers."""

    tokens: NDArray[np.int32]  # (word,)
    offsets: NDArray[np.int64]  # (sentence + 1,)

    @classmethod
    def from_lengths(cls, tokens: ArrayLike, lengths: ArrayLike) -> Self:
        offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
        return cls(np.ascontiguousarray(tokens, np.int32), offsets)

    @classmethod
    def from_padded(cls, rows: NDArray[np.integer], lengths: NDArray[np.integer]) -> Self:
        """Take the first `lengths[i]` words of each row."""
        return cls.from_lengths(rows[np.arange(rows.shape[1]) < lengths[:, None]], lengths)

    @classmethod
    def join(cls, parts: Sequence[Sentences]) -> Self:
        return cls.from_lengths(
            np.concatenate([part.tokens for part in parts]),
            np.concatenate([part.lengths for part in parts]),
        )

    @property
    def size(self) -> int:
        """The number of sentences."""
        return len(self.offsets) - 1

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def take(self, chosen: NDArray[np.integer] | NDArray[np.bool_] | slice) -> Self:
        """Select sentences as numpy would select rows: a run of them shares its tokens."""
        if isinstance(chosen, slice) and (run := range(self.size)[chosen]) and run.step == 1:
            offsets = self.offsets[run.start : run.stop + 1]
            return type(self)(self.tokens[offsets[0] : offsets[-1]], offsets - offsets[0])
        starts, lengths = self.offsets[:-1][chosen], self.lengths[chosen]
        shift = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        return self.from_lengths(self.tokens[shift + np.arange(len(shift))], lengths)

    def padded(self, width: int, fill: int = 0) -> NDArray[np.int32]:
        """Return (sentence, width) rows. No sentence may be longer than `width`."""
        rows = np.full((self.size, width), fill, np.int32)
        rows[np.arange(width) < self.lengths[:, None]] = self.tokens
        return rows

    def split(self, longest: int) -> Self:
        """Cut each sentence of over `longest` words into the fewest even pieces that fit."""
        pieces = np.maximum(1, -(-self.lengths // longest))
        number = np.arange(pieces.sum()) - np.repeat(np.cumsum(pieces) - pieces, pieces)
        lengths = (np.repeat(self.lengths, pieces) + number) // np.repeat(pieces, pieces)
        return self.from_lengths(self.tokens, lengths)

    def sum_by_sentence(self, values: NDArray[np.generic]) -> NDArray[np.float64]:
        """Add up one value a word into one value a sentence."""
        owner = np.repeat(np.arange(self.size), self.lengths)
        return np.bincount(owner, values.astype(np.float64), self.size).astype(np.float64)
