"""A back-off n-gram model as flat, sorted arrays.

    p(w | h) = exp(log_probs[h w])                     if the n-gram `h w` is listed,
             = exp(backoffs[h]) p(w | h less its first)  otherwise; an unlisted h has backoff 0.

Symbols are the vocabulary's ids, then the end of a sentence, then its start.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ebm_lm import storage
from ebm_lm.compiled import inner
from ebm_lm.errors import require

MAX_ORDER = 20
MAX_NGRAMS = 1_000_000_000  # so that a hash table's slots fit in int32
NEVER = -99 * float(np.log(10))  # the log-probability that ARPA files use for zero


class Level(NamedTuple):
    """The n-grams of one order, sorted by context and then by word."""

    contexts: NDArray[np.int32]  # where its first n - 1 words are in the level below; 0 at order 1
    words: NDArray[np.int32]  # its last symbol
    log_probs: NDArray[np.float32]
    backoffs: NDArray[np.float32]


class Trie(NamedTuple):
    """Every level, end to end. Node s is the unigram of symbol s, and its context is -1."""

    contexts: NDArray[np.int32]  # (node,) sorted
    words: NDArray[np.int32]  # (node,)
    log_probs: NDArray[np.float32]  # (node,)
    backoffs: NDArray[np.float32]  # (node,)
    starts: NDArray[np.int64]  # (order + 1,) the first node of each level

    @classmethod
    def from_levels(cls, levels: Sequence[Level]) -> Self:
        levels = [level for level in levels if len(level.words)]
        starts = np.cumsum([0, *(len(level.words) for level in levels)])
        contexts, *others = (np.concatenate(parts) for parts in zip(*levels, strict=True))
        contexts += np.repeat(np.int32([-1, *starts[:-2]]), np.diff(starts))  # type: ignore[arg-type]
        words, log_probs, backoffs = others
        return cls(contexts, words, log_probs, backoffs, starts)

    @classmethod
    def checked(cls, arrays: storage.Arrays, symbols: int) -> Self:
        """Take a stranger's arrays, once no kernel can be led out of bounds by them."""
        contexts = storage.stored_array(arrays, "contexts", np.int32, (None,))
        shape = contexts.shape
        words = storage.stored_array(arrays, "words", np.int32, shape, below=symbols)
        log_probs = storage.stored_array(arrays, "log_probs", np.float32, shape)
        backoffs = storage.stored_array(arrays, "backoffs", np.float32, shape)
        starts = storage.stored_array(arrays, "starts", np.int64, (None,), below=MAX_NGRAMS + 1)
        require(
            starts[:2].tolist() == [0, symbols]
            and len(starts) <= MAX_ORDER + 1
            and starts[-1] == len(words)
            and (np.diff(starts) > 0).all(),
            "its orders do not add up",
        )
        steps = np.diff(contexts.astype(np.int64) << 32 | words)
        require(not len(steps) or steps.min() > 0, "its n-grams are out of order")
        allowed = pairwise([-1, *starts.tolist()])
        for (first, stop), (low, high) in zip(pairwise(starts), allowed, strict=False):
            inside = low <= contexts[first] <= contexts[stop - 1] < high
            require(inside, "an n-gram's context is out of range")
        return cls(contexts, words, log_probs, backoffs, starts)

    @property
    def order(self) -> int:
        return len(self.starts) - 1


def child_ranges(contexts: NDArray[np.int32], parents: int) -> NDArray[np.int64]:
    """The n-grams with context c are those from `result[c]` up to `result[c + 1]`."""
    return np.concatenate([[0], np.cumsum(np.bincount(contexts, minlength=parents))])


@inner
def find_word(words: NDArray[np.int32], low: int, stop: int, word: int) -> int:
    """Return where `word` is in the sorted `words[low:stop]`, or -1."""
    high = stop
    while low < high:
        middle = (low + high) >> 1
        if words[middle] < word:
            low = middle + 1
        else:
            high = middle
    return low if low < stop and words[low] == word else -1
