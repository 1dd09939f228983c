"""The low-rank CRF as an output layer for any torch model."""

import numpy as np
import torch
from torch import Tensor, nn

from ebm_lm.crf import chain
from ebm_lm.crf.chain import MASKED, Chain
from ebm_lm.crf.transfer import FLOOR, Tables
from ebm_lm.errors import require
from ebm_lm.neural.batches import within
from ebm_lm.neural.replay import recording

__all__ = ["MASKED", "LowRankCrf"]


class LowRankCrf(nn.Module):
    """An exactly normalised chain CRF over a large vocabulary, given states and gates.

        log p(w) = sum_t (unary[w_t] . states_t + bias[w_t])
                   + sum_{t=0..T} log(X[w_t]' exp(gates_t) Y[w_{t+1}]) - log Z

    A word's X is the softmax of its row of `left`, and its Y that of `right`, each plus 1e-11.
    The boundary symbol at positions 0 and T + 1 has X and Y of all ones, so the first and last
    gates choose how a sentence starts and ends.

    Every method takes:
        states: (row, time, features).
        gates: log S, as (row, time + 1, rank) diagonals or (row, time + 1, rank, rank) matrices.
        lengths: (row,), by default `time`. Whatever lies past a row's length is ignored.
    Some take `known`, (row, time) word ids with `MASKED` where the word is not given.

    Under bf16 autocast, `forward` and `log_z` multiply in bf16 and keep messages in float32.
    """

    def __init__(self, words: int, features: int, rank: int) -> None:
        super().__init__()
        self.unary = nn.Parameter(torch.empty(words, features).uniform_(-0.1, 0.1))
        self.bias = nn.Parameter(torch.zeros(words))
        self.left = nn.Parameter(torch.empty(words, rank).uniform_(-1, 1))
        self.right = nn.Parameter(torch.empty(words, rank).uniform_(-1, 1))

    def forward(
        self, words: Tensor, states: Tensor, gates: Tensor, lengths: Tensor | None = None
    ) -> Tensor:
        """Return log p(words | states, gates) for (row, time) word ids."""
        precision = self._precision()
        with self._no_autocast():
            potentials = self._chain(states, gates, lengths)
            self._check_words(words, potentials, lowest=0)
            # In this order, the sweep's memory is free before the score's gradients take theirs.
            score = chain.score(potentials, words)
            return (score - chain.sweep(potentials, precision=precision)[0]).to(self.bias.dtype)

    def log_z(
        self,
        states: Tensor,
        gates: Tensor,
        lengths: Tensor | None = None,
        known: Tensor | None = None,
    ) -> Tensor:
        """Return the log-normaliser; with `known`, that of the sentences which agree with it."""
        precision = self._precision()
        with self._no_autocast():
            potentials = self._chain(states, gates, lengths)
            known = self._known(known, potentials)
            return chain.sweep(potentials, known, precision)[0].to(self.bias.dtype)

    @torch.no_grad()
    def marginals(
        self,
        states: Tensor,
        gates: Tensor,
        lengths: Tensor | None = None,
        known: Tensor | None = None,
    ) -> Tensor:
        """Return p(word | known) as (position, words): each row's masked positions in turn.

        Without `known`, every position before a row's length is masked.
        """
        with self._no_autocast():
            potentials = self._chain(states, gates, lengths)
            return chain.marginals(potentials, self._known(known, potentials))

    @torch.no_grad()
    def sample(
        self,
        states: Tensor,
        gates: Tensor,
        lengths: Tensor | None = None,
        known: Tensor | None = None,
        *,
        rng: np.random.Generator | int | None = None,
    ) -> Tensor:
        """Draw (row, time) words exactly, zero past each length; with `known`, fill in the rest."""
        with self._no_autocast():
            potentials = self._chain(states, gates, lengths)
            known = self._known(known, potentials)
            return chain.sample(potentials, np.random.default_rng(rng), known)

    def _precision(self) -> torch.dtype:
        device = self.bias.device.type
        # float16 has too small a range for the recursion.
        narrow = torch.is_autocast_enabled(device) and self.bias.dtype == torch.float32
        bf16 = narrow and torch.get_autocast_dtype(device) == torch.bfloat16
        return torch.bfloat16 if bf16 else self.bias.dtype

    def _no_autocast(self) -> torch.autocast:
        return torch.autocast(self.bias.device.type, enabled=False)

    def _chain(self, states: Tensor, gates: Tensor, lengths: Tensor | None) -> Chain:
        features, rank = self.unary.shape[1], self.left.shape[1]
        require(
            states.ndim == 3 and states.shape[2] == features,
            f"states must be (row, time, {features}), not {tuple(states.shape)}.",
        )
        rows, time, _ = states.shape
        diagonal = (rows, time + 1, rank)
        require(
            gates.shape in (diagonal, (*diagonal, rank)),
            f"gates must be {diagonal} or {(*diagonal, rank)}, not {tuple(gates.shape)}: "
            "one for each pair of neighbours, and one at each end.",
        )
        lengths = torch.full((rows,), time, device=states.device) if lengths is None else lengths
        require(
            lengths.shape == (rows,) and _all_in_range(lengths, 0, time),
            f"lengths must be {rows} numbers from 0 to {time}.",
        )
        lengths = lengths.to(states.device, torch.long)
        states = states.to(self.bias.dtype).where(within(lengths, time)[..., None], 0)
        used = within(lengths + 1, time + 1).view(rows, time + 1, *[1] * (gates.ndim - 2))
        unary = torch.cat([self.unary, self.bias[:, None]], 1)
        return Chain(
            tables=Tables(unary, self.left.softmax(1) + FLOOR, self.right.softmax(1) + FLOOR),
            features=nn.functional.pad(states, (0, 1), value=1.0),
            gates=gates.to(self.bias.dtype).where(used, 0),
            lengths=lengths,
        )

    def _known(self, known: Tensor | None, potentials: Chain) -> Tensor | None:
        if known is None:
            return None
        self._check_words(known, potentials, lowest=MASKED)
        return known.long().where(within(potentials.lengths, known.shape[1]), 0)

    def _check_words(self, words: Tensor, potentials: Chain, lowest: int) -> None:
        shape = potentials.features.shape[:2]
        require(words.shape == shape, f"words must be {tuple(shape)}, not {tuple(words.shape)}.")
        used = words.where(within(potentials.lengths, shape[1]), 0)
        require(
            _all_in_range(used, lowest, len(self.bias) - 1),
            f"word ids must be from {lowest} to {len(self.bias) - 1}.",
        )


def _all_in_range(values: Tensor, least: int, most: int) -> bool:
    return recording(values) or torch.equal(values, values.clamp(least, most))
