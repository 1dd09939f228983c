"""Exact inference in a batch of low-rank chain CRFs, in O(rank x vocabulary) a position.

    score(w) = sum_t unary[w_t] . features_t + sum_{t=0..T} log(X[w_t]' S_t Y[w_{t+1}])

Positions 0 and T + 1 hold a boundary symbol, whose X and Y are all ones. A message is a vector of
`rank` logs: all that one side of a chain tells the other.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ebm_lm.crf.transfer import Tables, Transfer, word_weights
from ebm_lm.neural.batches import mirrored, within
from ebm_lm.neural.compute import draw_index

MASKED = -1  # in `known`, a position whose word is not given

# Gradients add up in bf16 over this many positions at most, and from there on in float32.
_BF16_SUMS = 16


class Chain(NamedTuple):
    """Potentials. Entries past a row's length are finite, and have no effect."""

    tables: Tables
    features: Tensor  # (row, time, feature)
    gates: Tensor  # log S: (row, time + 1, rank) if diagonal, else (row, time + 1, rank, rank)
    lengths: Tensor  # (row,)

    def backwards(self) -> Chain:
        """The same distribution, over each row's words in reverse order."""
        gates = mirrored(self.gates, self.lengths + 1)
        return self._replace(
            tables=self.tables._replace(left=self.tables.right, right=self.tables.left),
            features=mirrored(self.features, self.lengths),
            gates=gates.mT if gates.ndim == 4 else gates,
        )


def _through_gate(message: Tensor, gate: Tensor) -> Tensor:
    if gate.ndim == message.ndim:
        return message + gate
    return (message[..., None] + gate).logsumexp(-2)


def _look_up(tables: Tables, words: Tensor, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The words' unary potentials, log X and log Y."""
    unary, left, right = (functional.embedding(words, table) for table in tables)
    return (unary * features).sum(-1), left.log(), right.log()


def score(chain: Chain, words: Tensor) -> Tensor:
    """Return the float64 score of (row, time) words."""
    width = words.shape[1]
    live = within(chain.lengths, width)
    unary, left, right = _look_up(chain.tables, words.where(live, 0), chain.features)
    earlier = functional.pad(left, (0, 0, 1, 0))
    later = functional.pad(right * live[..., None], (0, 0, 0, 1))
    pairs = (_through_gate(earlier, chain.gates) + later).logsumexp(2)
    pairs = pairs * within(chain.lengths + 1, width + 1)
    return (unary * live).double().sum(1) + pairs.double().sum(1)


def sweep(
    chain: Chain, known: Tensor | None = None, precision: torch.dtype | None = None
) -> tuple[Tensor, Tensor]:
    """Sum exp(score) over all sentences, or over those that agree with (row, time) `known`.

    Returns the float64 log of the sum, and the (row, time + 1, rank) messages that enter each
    position and the end from the left. `precision` is that of the products over the vocabulary.
    """
    first, *gates = chain.gates.unbind(1)
    messages = [_through_gate(first.new_zeros(first.shape[:2]), first)]
    scales = [first.new_zeros(len(first))]  # what each message has lost since the one before it
    for t, (features, gate) in enumerate(zip(chain.features.unbind(1), gates, strict=True)):
        if t == 0 or (precision == torch.bfloat16 and t % _BF16_SUMS == 0):
            transfer = Transfer(chain.tables, precision or first.dtype, len(first))
        outgoing, scale = transfer(features, messages[-1])
        if known is not None:
            given = known[:, t] != MASKED
            unary, left, right = _look_up(chain.tables, known[:, t].clamp(min=0), features)
            outgoing = torch.where(given[:, None], left, outgoing)
            scale = torch.where(given, unary + (messages[-1] + right).logsumexp(1), scale)
        messages.append(_through_gate(outgoing, gate))
        scales.append(scale)
    entering = torch.stack(messages, 1)
    totals = torch.stack(scales, 1).double().cumsum(1) + entering.logsumexp(2)
    return totals.gather(1, chain.lengths[:, None])[:, 0], entering


def _from_the_right(chain: Chain, known: Tensor | None) -> Tensor:
    """The (row, time, rank) messages that enter each position from the right."""
    known = None if known is None else mirrored(known, chain.lengths)
    return mirrored(sweep(chain.backwards(), known)[1][:, :-1], chain.lengths)


def marginals(chain: Chain, known: Tensor | None = None) -> Tensor:
    """Return p(w_t = v | known) as (position, word), for each row's masked positions in turn."""
    masked = within(chain.lengths, chain.features.shape[1])
    masked = masked if known is None else masked & (known == MASKED)
    incoming = sweep(chain, known)[1][:, :-1][masked]
    outgoing = _from_the_right(chain, known)[masked]
    weights = word_weights(chain.tables, chain.features[masked], incoming, outgoing)
    return weights.div_(weights.sum(1, keepdim=True))


def sample(chain: Chain, rng: np.random.Generator, known: Tensor | None = None) -> Tensor:
    """Draw (row, time) words from left to right, each given the last and the summed future."""
    tables, outgoing = chain.tables, _from_the_right(chain, known)
    rows, width, rank = outgoing.shape
    words = chain.lengths.new_zeros(rows, width)
    earlier = outgoing.new_zeros(rows, rank)
    for t in range(width):
        incoming = _through_gate(earlier, chain.gates[:, t])
        word = draw_index(word_weights(tables, chain.features[:, t], incoming, outgoing[:, t]), rng)
        words[:, t] = word if known is None else known[:, t].where(known[:, t] != MASKED, word)
        earlier = tables.left[words[:, t]].log()
    return words * within(chain.lengths, width)
