"""One position of the CRF's recursion: the only code that touches the whole vocabulary.

    outgoing[k] = sum_v X[v, k] exp(unary[v] . features) sum_j Y[v, j] incoming[j]

It runs in linear space, as matrix products. No mass is lost to underflow: the unary term and the
incoming message are scaled to a largest entry of 1, and X and Y are at least exp(LOG_FLOOR), so
every outgoing entry is at least exp(2 LOG_FLOOR), which is 10^16 times the smallest float32.
"""

import math
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from ebm_lm.neural.compute import product

LOG_FLOOR = -25.0


class Tables(NamedTuple):
    """What each word contributes, in linear space but for `unary`."""

    unary: Tensor  # (word, feature), in bits, since exp2 is several times faster than exp
    left: Tensor  # (word, rank), X
    right: Tensor  # (word, rank), Y

    @classmethod
    def of(cls, unary: Tensor, log_left: Tensor, log_right: Tensor) -> Self:
        return cls(unary / math.log(2), log_left.exp(), log_right.exp())

    def cast(self, dtype: torch.dtype) -> "Tables":
        """Copies in the precision of the products, outside autograd."""
        return Tables(*(table.detach().to(dtype) for table in self))


def _unary_weights(
    features: Tensor, unary: Tensor, top: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return 2^(bits - top) for each row and word, and `top`, which is each row's largest bits."""
    bits = product(features, unary.T)
    top = bits.amax(1, keepdim=True) if top is None else top
    return bits.sub_(top).exp2_(), top


def word_weights(tables: Tables, features: Tensor, incoming: Tensor, outgoing: Tensor) -> Tensor:
    """The (row, word) weights of a position between two log-messages, up to a factor a row."""
    weights, _ = _unary_weights(features, tables.unary)
    for message, factor in ((incoming, tables.right), (outgoing, tables.left)):
        weights *= product((message - message.amax(1, keepdim=True)).exp(), factor.T)
    return weights


def transfer(
    tables: Tables, cast: Tables, features: Tensor, incoming: Tensor
) -> tuple[Tensor, Tensor]:
    """Pass a (row, rank) log-message whose largest entry is 0 through one position.

    Returns the outgoing log-message less a constant for each row, and that constant in float64.
    The products use `cast`, and the gradients go to `tables`.
    """
    outgoing, top = _Transfer.apply(cast, features, incoming.exp(), *tables)
    return outgoing.log(), top[:, 0].double() * math.log(2)


class _Transfer(torch.autograd.Function):
    """Keeps nothing of the vocabulary's size for the backward pass, which computes it again.

    That costs a seventh product, but the work stays in cache and memory does not grow with length.
    """

    @staticmethod
    def forward(
        ctx: Any, cast: Tables, features: Tensor, incoming: Tensor, *tables: Tensor
    ) -> tuple[Tensor, Tensor]:
        wide, narrow = incoming.dtype, cast.unary.dtype
        features, incoming = features.to(narrow), incoming.to(narrow)
        weights, top = _unary_weights(features, cast.unary)
        weights *= product(incoming, cast.right.T)
        ctx.save_for_backward(features, incoming, top, *cast)
        ctx.mark_non_differentiable(top)
        return product(weights, cast.left).to(wide), top

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_outgoing: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        features, incoming, top, unary, left, right = ctx.saved_tensors
        wide, d_outgoing = d_outgoing.dtype, d_outgoing.to(unary.dtype)
        weights, _ = _unary_weights(features, unary, top)
        inflow = product(incoming, right.T)
        d_inflow = product(d_outgoing, left.T).mul_(weights)
        d_left = product(weights.mul_(inflow).T, d_outgoing)
        d_right = product(d_inflow.T, incoming)
        d_incoming = product(d_inflow, right)
        d_logits = d_inflow.mul_(inflow)
        d_features = product(d_logits, unary).to(wide) * math.log(2)
        d_unary = product(d_logits.T, features).to(wide) * math.log(2)
        return None, d_features, d_incoming.to(wide), d_unary, d_left.to(wide), d_right.to(wide)
