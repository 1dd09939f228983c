"""Feature lookup, scores and counts as batched tensor operations, for CUDA or the CPU."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ebm_lm.tdrf.embeddings import LATER
from ebm_lm.tdrf.features import Features, pieces
from ebm_lm.tdrf.index import Weights
from ebm_lm.text.sentences import Sentences


class TorchFeatures(Features):
    """The same features and keys. Keys are int64 here, which wraps as the kernels' uint64 does."""

    def __init__(self, features: Features, device: str) -> None:
        super().__init__(
            features.templates, features.classes, features.instances, features.embeddings
        )
        self.device = torch.device(device)

    def _tensor(self, array: NDArray[np.generic]) -> Tensor:
        return torch.tensor(
            array.view(np.int64) if array.dtype == np.uint64 else array, device=self.device
        )

    @cached_property
    def _sorted_keys(self) -> tuple[Tensor, Tensor]:
        """Every feature's key in order, and its number."""
        keys = np.concatenate(
            [t.keys(c) for t, c in zip(self.templates, self.instances, strict=True)]
        )
        ordered, places = self._tensor(keys).sort()
        return ordered, places + 1

    def _placed(self, marked: Sentences) -> tuple[Tensor, Tensor, Tensor]:
        """The tokens, their numbers, and their positions in their sentences."""
        tokens, offsets = self._tensor(marked.tokens), self._tensor(marked.offsets)
        at = torch.arange(len(tokens), device=self.device)
        starts = offsets[:-1].repeat_interleave(offsets.diff(), output_size=len(tokens))
        return tokens, at, at - starts

    def _found(self, marked: Sentences) -> Tensor:
        probes, (known, numbers) = self.probes, self._sorted_keys
        tokens, at, position = self._placed(marked)
        streams = self._tensor(self.symbols)[:, tokens].long()  # (level, token)
        levels = self._tensor(probes.level)
        terms = streams[levels, (at[:, None] + self._tensor(probes.offset)).clamp(min=0)]
        running = (terms * self._tensor(probes.multiplier)).cumsum(dim=1)  # (token, term)
        ends = running[:, self._tensor(probes.terms[1:] - 1)]
        keys = self._tensor(probes.salt) + ends.diff(dim=1, prepend=torch.zeros_like(ends[:, :1]))
        place = torch.searchsorted(known, keys).clamp(max=len(known) - 1)
        inside = position[:, None] >= (-self._tensor(probes.first)).clamp(min=1)
        return torch.where(inside & (known[place] == keys), numbers[place], 0)

    def locate(self, marked: Sentences) -> NDArray[np.int32]:
        return self._found(marked).int().cpu().numpy()

    def pair_scores(self, marked: Sentences) -> NDArray[np.float32]:
        owner, vectors, _, pulls = self.pairs
        scores = np.zeros((len(marked.tokens), pulls.shape[1]), np.float32)
        tables = [self._tensor(each) for each in (owner, vectors[LATER], pulls[LATER])]
        for piece in pieces(marked) if scores.size else ():
            tokens, _, position = self._placed(marked.take(piece))
            owners, own = tables[0][tokens], scores[marked.offsets[piece.start] :][: len(tokens)]
            later = tables[1][owners]
            for distance, pull in enumerate(tables[2], 1):
                products = (pull[owners.roll(distance)] * later).sum(dim=1)
                own[:, distance - 1] = (products * (position >= distance)).cpu().numpy()
        return scores

    def _template_scores(self, weights: Weights, marked: Sentences) -> NDArray[np.float64]:
        table = self._tensor(weights)
        parts = [
            table[self._found(marked.take(piece))].double().sum(dim=1) for piece in pieces(marked)
        ]
        return torch.cat(parts).cpu().numpy()

    def _template_counts(self, text: Sentences, shares: NDArray[np.float64]) -> Weights:
        counts = torch.zeros(self.size, dtype=torch.float64, device=self.device)
        for piece in pieces(text):
            marked = self.mark(text.take(piece))
            found = self._found(marked)
            token, column = found.nonzero(as_tuple=True)
            values = self._tensor(np.repeat(shares[piece], marked.lengths))[token]
            # Unlike index_add_, this adds in a fixed order on CUDA.
            counts.index_put_((found[token, column],), values, accumulate=True)
        return counts.float().cpu().numpy()
