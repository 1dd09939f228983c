"""Sentences as padded tensors, grouped by length so that little of a batch is padding."""

from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ebm_lm.text.sentences import Sentences


class Batch(NamedTuple):
    words: Tensor  # (sentence, time) ids, zero past a sentence's end
    lengths: Tensor  # (sentence,)

    @classmethod
    def of(cls, sentences: Sentences, device: torch.device) -> Self:
        lengths = sentences.lengths
        words = sentences.padded(int(lengths.max()))
        return cls(*(torch.from_numpy(array).long().to(device) for array in (words, lengths)))


def within(lengths: Tensor, width: int) -> Tensor:
    """The (sentence, width) mask of the positions before each length."""
    return torch.arange(width, device=lengths.device) < lengths[:, None]


def mirrored(values: Tensor, lengths: Tensor) -> Tensor:
    """Reverse the first `lengths[i]` entries of each row of (sentence, time, ...) `values`."""
    time = torch.arange(values.shape[1], device=values.device)
    source = torch.where(time < lengths[:, None], lengths[:, None] - 1 - time, time)
    return values.gather(1, source.view(source.shape + (1,) * (values.ndim - 2)).expand_as(values))


def group_by_length(
    lengths: NDArray[np.int64],
    tokens: int,
    most_rows: int | None = None,
    rng: np.random.Generator | None = None,
) -> list[NDArray[np.int64]]:
    """Cut the sentence numbers into groups of at most `tokens` padded words and ends.

    A longer sentence is a group of its own. `rng` shuffles the members and the order of the groups,
    and leaves their sizes as they are.
    """
    order = np.arange(len(lengths)) if rng is None else rng.permutation(len(lengths))
    order = order[np.argsort(-lengths[order], kind="stable")]
    falling = -lengths[order]
    groups, start = [], 0
    while start < len(order):
        width = 1 - int(falling[start])
        # Short sentences never pay for the padding of one far longer.
        similar = int(np.searchsorted(falling, 4 - width // 2, side="right"))
        rows = max(1, min(tokens // width, most_rows or tokens, similar - start))
        groups.append(order[start : start + rows])
        start += rows
    return groups if rng is None else [groups[i] for i in rng.permutation(len(groups))]
