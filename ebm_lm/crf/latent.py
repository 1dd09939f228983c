"""The latent chain: a Gaussian Markov prior that never sees a word, and its posterior.

    p(h | l) = prod_t p(h_t | h_{t-1}, t, l - t)     q(h | w) = prod_t q(h_t | h_{t-1}, w_{t..l})

The posterior is a correction of the prior, in units of the prior's scale. So a coordinate that it
leaves alone costs no KL divergence, and can serve the prior as memory.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ebm_lm.crf.settings import LatentShape
from ebm_lm.neural.batches import Batch, mirrored, within

_PLACES = 32  # positions from either end that are told apart
_LIMIT = 4.0  # of means and log-scales, by tanh; unbounded, training ends in NaN


class Trajectory(NamedTuple):
    states: Tensor  # (row, time, state)
    log_ratio: Tensor  # (row,) log q(h | w) - log p(h), at these states
    kl: Tensor  # (row,) the same with each step's noise integrated out, so of less variance


class Places(nn.Module):
    """Embeds each of the places 0 to `time`, by the words before it and the words after it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.before = nn.Parameter(torch.empty(_PLACES, width))
        self.after = nn.Parameter(torch.empty(_PLACES, width))

    def forward(self, lengths: Tensor, time: int) -> Tensor:
        place = torch.arange(time + 1, device=lengths.device)
        after = functional.embedding((lengths[:, None] - place).clamp(0, _PLACES - 1), self.after)
        return after + functional.embedding(place.clamp(max=_PLACES - 1), self.before)


def _bounded(values: Tensor, limit: float) -> Tensor:
    return limit * torch.tanh(values / limit)


class LatentChain(nn.Module):
    def __init__(self, words: int, shape: LatentShape) -> None:
        super().__init__()
        states, hidden, encoder = shape.states, shape.hidden, shape.encoder
        self.places = Places(hidden)
        self.prior_in = nn.Linear(states, hidden, bias=False)
        self.prior_hidden = nn.Linear(hidden, hidden)
        self.prior_out = nn.Linear(hidden, 3 * states)
        self.embedding = nn.Parameter(torch.empty(words, encoder))
        self.encoder = nn.LSTM(encoder, encoder, batch_first=True)
        self.evidence = nn.Linear(3 * encoder, hidden)
        self.posterior_in = nn.Linear(hidden, hidden, bias=False)
        self.posterior_out = nn.Linear(hidden, 2 * states)

    def prior(self, lengths: Tensor, noise: Tensor) -> Tensor:
        """Turn (row, time, state) standard normal noise into a draw of p(h | length)."""
        places = self.places(lengths, noise.shape[1]).unbind(1)
        states = [noise.new_zeros(len(noise), noise.shape[2])]
        for place, step in zip(places, noise.unbind(1), strict=False):
            _, mean, scale = self._prior_step(states[-1], place)
            states.append(mean + scale * step)
        return torch.stack(states, 1)[:, 1:]

    def posterior(self, batch: Batch, noise: Tensor) -> Trajectory:
        """Turn noise into a draw of q(h | w). The batch has at least one column."""
        places = self.places(batch.lengths, noise.shape[1]).unbind(1)
        state, steps = torch.zeros_like(noise[:, 0]), []
        for place, evidence, step in zip(
            places, self._read(batch).unbind(1), noise.unbind(1), strict=False
        ):
            hidden, mean, scale = self._prior_step(state, place)
            correction = self.posterior_out(functional.silu(self.posterior_in(hidden) + evidence))
            shift, log_scale = _bounded(correction.to(noise.dtype), _LIMIT).chunk(2, 1)
            standard = shift + log_scale.exp() * step
            state = mean + scale * standard
            steps.append(torch.stack([state, standard, shift, log_scale]))
        states, standard, shift, log_scale = torch.stack(steps, 2)
        live = within(batch.lengths, noise.shape[1])
        log_ratio = (standard.square() - noise.square()) / 2 - log_scale
        kl = (shift.square() + (2 * log_scale).exp() - 1) / 2 - log_scale
        return Trajectory(states, *((terms.sum(2) * live).sum(1) for terms in (log_ratio, kl)))

    def _prior_step(self, state: Tensor, place: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        hidden = functional.silu(self.prior_hidden(functional.silu(self.prior_in(state) + place)))
        outputs = _bounded(self.prior_out(hidden).to(state.dtype), _LIMIT)
        target, keep, log_scale = outputs.chunk(3, 1)
        return hidden, torch.lerp(target, state, torch.sigmoid(2 * keep)), (log_scale - 1).exp()

    def _read(self, batch: Batch) -> Tensor:
        """What each position knows of the words from the one before it to the end.

        The paper starts at the position's own word. But S(h_{t-1}, h_t) ties h_t to w_{t-1} too.
        """
        embedded = functional.embedding(mirrored(batch.words, batch.lengths), self.embedding)
        memory = self.encoder(embedded)[0]
        own = torch.cat([embedded.to(memory.dtype), memory], 2)
        own = mirrored(own, batch.lengths)
        earlier = functional.pad(own[:, :-1, : embedded.shape[2]], (0, 0, 1, 0))
        return self.evidence(torch.cat([earlier, own], 2))
