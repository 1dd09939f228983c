"""Feature lookup, scores and counts as batched tensor operations, for CUDA or the CPU."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ebm_lm.tdrf.embeddings import LATER
from ebm_lm.tdrf.features import Features, Scorer, pieces
from ebm_lm.tdrf.index import Weights
from ebm_lm.text.sentences import Sentences


class _Text(NamedTuple):
    """Marked sentences."""

    tokens: Tensor
    offsets: Tensor
    sentence: Tensor  # (token,) its number
    position: Tensor  # (token,) within it


class _Keys(NamedTuple):
    """Keys are int64 here, which wraps as the kernels' uint64 does."""

    symbols: Tensor  # (level, word)
    salt: Tensor  # (probe, 1)
    depth: Tensor  # (probe, 1) how many tokens must come before
    probe: Tensor  # (term,)
    level: Tensor  # (term,)
    shift: Tensor  # (term,) its offset plus the reach
    multiplier: Tensor  # (term, 1)
    known: Tensor  # (feature,) every key, in order
    numbers: Tensor  # (feature,) of those


class TorchFeatures(Features):
    """The same features and keys."""

    def __init__(self, features: Features, device: str) -> None:
        super().__init__(
            features.templates, features.classes, features.instances, features.embeddings
        )
        self.device = torch.device(device)

    def _tensor(self, array: NDArray[np.generic]) -> Tensor:
        signed = array.view(np.int64) if array.dtype == np.uint64 else array
        return torch.as_tensor(signed, device=self.device)

    @cached_property
    def _keys(self) -> _Keys:
        probes = self.probes
        recipe = (
            self.symbols.astype(np.int64),
            probes.salt[:, None],
            np.maximum(-probes.first, 1)[:, None],
            np.repeat(np.arange(len(probes.salt)), np.diff(probes.terms)),
            probes.level,
            probes.offset + self.reach,
            probes.multiplier[:, None],
        )
        keys = [t.keys(c) for t, c in zip(self.templates, self.instances, strict=True)]
        known, places = self._tensor(np.concatenate(keys)).sort()
        return _Keys._make([*map(self._tensor, recipe), known, places.int() + 1])

    @cached_property
    def _vectors(self) -> list[Tensor]:
        owner, vectors, _, pulls = self.pairs
        return [self._tensor(each) for each in (owner, vectors[LATER], pulls[LATER])]

    def _text(self, marked: Sentences) -> _Text:
        tokens, offsets = self._tensor(marked.tokens), self._tensor(marked.offsets)
        sentence = torch.repeat_interleave(offsets.diff(), output_size=len(tokens))
        position = torch.arange(len(tokens), device=self.device) - offsets[sentence]
        return _Text(tokens, offsets, sentence, position)

    def _found(self, text: _Text) -> Tensor:
        """`locate`, as (probe, token)."""
        own, size = self._keys, len(text.tokens)
        streams = functional.pad(own.symbols[:, text.tokens], (self.reach, 0))
        terms = streams.unfold(1, size, 1)[own.level, own.shift].mul_(own.multiplier)
        keys = own.salt.expand(-1, size).index_add(0, own.probe, terms)
        place = torch.searchsorted(own.known[:-1], keys, out_int32=True)
        return own.numbers[place] * ((own.known[place] == keys) & (text.position >= own.depth))

    def _embedded(self, text: _Text) -> Tensor:
        """What the pairs that end at each token add to the embedding feature."""
        owner, vectors, pulls = self._vectors
        owners = owner[text.tokens]
        later, total = vectors[owners], torch.zeros_like(owners, dtype=torch.float64)
        for distance, pull in enumerate(pulls, 1):
            total += (pull[owners.roll(distance)] * later).sum(1) * (text.position >= distance)
        return total

    def locate(self, marked: Sentences) -> NDArray[np.int32]:
        return self._found(self._text(marked)).T.contiguous().cpu().numpy()

    def scorer(self, weights: Weights) -> Scorer:
        return partial(self._score, self._tensor(weights))

    def _score(self, weights: Tensor, text: Sentences) -> NDArray[np.float64]:
        sums = [weights.new_zeros(0, dtype=torch.float64)]
        for piece in pieces(text):
            part = self._text(self.mark(text.take(piece)))
            scores = weights[self._found(part)].sum(0, dtype=torch.float64)
            if len(self.embeddings.mixes):
                scores += weights[-1] * self._embedded(part)
            sums.append(torch.segment_reduce(scores, "sum", offsets=part.offsets, unsafe=True))
        return torch.cat(sums).cpu().numpy()

    def _counts(self, text: Sentences, shares: NDArray[np.float64]) -> Weights:
        counts = torch.zeros(self.size, dtype=torch.float64, device=self.device)
        for piece in pieces(text):
            part = self._text(self.mark(text.take(piece)))
            found, values = self._found(part), self._tensor(shares[piece])[part.sentence]
            probe, token = found.nonzero(as_tuple=True)
            # Unlike index_add_, this adds in a fixed order on CUDA.
            counts.index_put_((found[probe, token],), values[token], accumulate=True)
            if len(self.embeddings.mixes):
                counts[-1] += values @ self._embedded(part)
        return counts.float().cpu().numpy()
