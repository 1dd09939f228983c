"""An exact softmax over a large vocabulary, in two levels, tied to the input embeddings.

Symbols are numbered by falling frequency and cut into bands, each twice as wide as the last. The
first band's softmax also has an entry for each later band, whose own softmax chooses within it.
By Zipf's law the average token then costs a small share of the vocabulary's logits.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ebm_lm.neural.compute import batch_factor, draw_index

_FIRST_BAND = 1024
_ROW_STEP = 32  # oneDNN compiles a kernel for each shape, so row counts are rounded up
_MOST_LOGITS = 1 << 22


class BandedSoftmax(nn.Module):
    """Band i holds the symbols from `edges[i]` up to `edges[i + 1]`."""

    def __init__(self, symbols: int, width: int) -> None:
        super().__init__()
        doubling = (_FIRST_BAND << power for power in range(symbols.bit_length()))
        self.edges = [0, *(edge for edge in doubling if edge < symbols), symbols]
        sizes = [high - low for low, high in pairwise(self.edges)]
        sizes[0] += len(sizes) - 1
        self.tables = nn.ParameterList(torch.empty(size, width) for size in sizes)
        self.biases = nn.ParameterList(torch.empty(size) for size in sizes)

    def start_from(self, counts: Tensor) -> None:
        """Set the biases so that a zero state gives the symbols' relative frequencies."""
        first, *later = (counts[low:high] for low, high in pairwise(self.edges))
        first = torch.cat([first, *(band.sum(0, keepdim=True) for band in later)])
        for bias, band in zip(self.biases, [first, *later], strict=True):
            bias.data.copy_(band.log() - band.log().mean())

    def embed(self, symbols: Tensor) -> Tensor:
        _, order, places = self._by_band(symbols.flatten())
        rows = [  # CUDA adds sparse gradients up in no fixed order
            functional.embedding(place, table, sparse=table.is_cpu)
            for place, table in zip(places, self.tables, strict=True)
        ]
        return torch.cat(rows).index_select(0, order.argsort()).unflatten(0, symbols.shape)

    def log_prob(self, states: Tensor, symbols: Tensor) -> Tensor:
        """Return log p(symbols[i] | states[i]), for states (row, width)."""
        band, order, places = self._by_band(symbols)
        total = self._within(0, states, torch.where(band > 0, self.edges[1] + band - 1, symbols))
        rare = order[len(places[0]) :]
        groups = states.index_select(0, rare).split([len(place) for place in places[1:]])
        inner = [self._within(i, rows, places[i]) for i, rows in enumerate(groups, 1)]
        return total.index_add(0, rare, torch.cat(inner)) if inner else total

    def draw(
        self, states: Tensor, rng: np.random.Generator, *, allow_zero: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Draw a symbol for each state. Also return the log-probability of all but symbol 0."""
        logs = self._logits(0, states).log_softmax(1)
        lowest = 0 if allow_zero else 1
        chosen = lowest + draw_index(logs[:, lowest:].softmax(1), rng)
        symbols = chosen.clone()
        for band in range(1, len(self.tables)):
            rows = chosen == self.edges[1] + band - 1
            inner = draw_index(self._logits(band, states[rows]).softmax(1), rng)
            symbols[rows] = self.edges[band] + inner
        return symbols, logs[:, 1:].logsumexp(1)

    def _by_band(self, symbols: Tensor) -> tuple[Tensor, Tensor, tuple[Tensor, ...]]:
        """Each symbol's band, the order that sorts by band, and the sorted places within bands."""
        edges = symbols.new_tensor(self.edges)
        band = torch.bucketize(symbols, edges, right=True) - 1
        order = band.argsort(stable=True)
        sizes = band.bincount(minlength=len(self.tables)).tolist()
        return band, order, (symbols - edges[band])[order].split(sizes)

    def _logits(self, band: int, states: Tensor) -> Tensor:
        return functional.linear(states, self.tables[band], self.biases[band])

    def _within(self, band: int, states: Tensor, places: Tensor) -> Tensor:
        padding = -len(states) % _ROW_STEP
        logits = _MOST_LOGITS * batch_factor(states.device)
        most = max(logits // len(self.tables[band]) // _ROW_STEP, 1) * _ROW_STEP
        pieces = zip(
            functional.pad(states, (0, 0, 0, padding)).split(most),
            functional.pad(places, (0, padding)).split(most),
            strict=True,
        )
        losses = [
            functional.cross_entropy(self._logits(band, rows), chosen, reduction="none")
            for rows, chosen in pieces
        ]
        return -torch.cat(losses)[: len(states)]
