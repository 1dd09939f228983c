"""All the weights of the model: the latent chain, the network S, and the CRF layer."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ebm_lm.crf.latent import LatentChain, Places, Trajectory
from ebm_lm.crf.layer import LowRankCrf
from ebm_lm.crf.settings import LatentShape, PairShape
from ebm_lm.neural.batches import Batch, within

_OFF_DIAGONAL = 4.0  # a full S starts with exp(-this) of each row's weight off the diagonal


class Interaction(nn.Module):
    """log S(h_{t-1}, h_t) at each place of a sentence. The state outside the sentence is zero."""

    def __init__(self, latent: LatentShape, pairs: PairShape) -> None:
        super().__init__()
        self.shape = (pairs.rank,) * (2 if pairs.interaction == "full" else 1)
        self.places = Places(latent.hidden)
        self.first = nn.Linear(2 * latent.states, latent.hidden, bias=False)
        self.hidden = nn.Linear(latent.hidden, latent.hidden)
        self.out = nn.Linear(latent.hidden, int(np.prod(self.shape)), bias=False)
        self.base = nn.Parameter(torch.empty(3, self.out.out_features))  # start, inside, end

    def start_from(self, diagonals: Tensor) -> None:
        """Make S the same for all states, with these (3, rank) log-diagonals."""
        if len(self.shape) == 2:
            rank = self.shape[0]
            elsewhere = (1 - torch.eye(rank)) * (_OFF_DIAGONAL + np.log(rank))
            diagonals = diagonals[:, None, :] - elsewhere
        self.base.data.copy_(diagonals.flatten(1))
        self.out.weight.data.zero_()

    def forward(self, states: Tensor, lengths: Tensor) -> Tensor:
        time = states.shape[1]
        framed = functional.pad(states * within(lengths, time)[..., None], (0, 0, 1, 1))
        pairs = torch.cat([framed[:, :-1], framed[:, 1:]], 2)
        hidden = functional.silu(self.first(pairs) + self.places(lengths, time))
        change = self.out(functional.silu(self.hidden(hidden)))
        role = torch.where(within(lengths, time + 1), 1, 2)
        role[:, 0] = 0
        return (functional.embedding(role, self.base) + change).unflatten(2, self.shape)


class CrfSsmNetwork(nn.Module):
    """Without `pairs` the rank is 1. Then X and Y are 1, and the words are independent given h."""

    def __init__(self, words: int, latent: LatentShape, pairs: PairShape | None) -> None:
        super().__init__()
        self.latent_shape, self.pair_shape = latent, pairs
        self.latent = LatentChain(words, latent)
        self.interaction = Interaction(latent, pairs) if pairs else None
        self.crf = LowRankCrf(words, latent.states, pairs.rank if pairs else 1)

    def gates(self, states: Tensor, lengths: Tensor) -> Tensor:
        if self.interaction is None:
            return states.new_zeros(len(states), states.shape[1] + 1, 1)
        return self.interaction(states, lengths)

    def forward(self, batch: Batch, noise: Tensor) -> tuple[Tensor, Trajectory]:
        """Draw h from the posterior. Return log p(w | h), and the draw."""
        drawn = self.latent.posterior(batch, noise)
        gates = self.gates(drawn.states, batch.lengths)
        return self.crf(batch.words, drawn.states, gates, batch.lengths), drawn
