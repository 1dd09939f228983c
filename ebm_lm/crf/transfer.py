"""One position of the CRF's recursion: the only code that touches the whole vocabulary.

    outgoing[k] = sum_v X[v, k] exp(unary[v] . features) sum_j Y[v, j] incoming[j]

It runs in linear space, as matrix products. No mass is lost to underflow: the unary term and the
incoming message are scaled to a largest entry of 1, and X and Y are at least FLOOR, so
every outgoing entry is at least FLOOR^2, which is 10^16 times the smallest float32.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ebm_lm.neural.compute import product

FLOOR = 1e-11

_LOG_2 = math.log(2)


class Tables(NamedTuple):
    """What each word contributes."""

    unary: Tensor  # (word, feature)
    left: Tensor  # (word, rank), X, from FLOOR to 1
    right: Tensor  # (word, rank), Y, likewise

    def to(self, dtype: torch.dtype) -> "Tables":
        return Tables(*(table.to(dtype) for table in self))


def _unary_weights(bits: Tensor, unary: Tensor, top: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return 2^(logit - top) for each row and word, and `top`, each row's largest logit.

    `bits` is the features over log 2, since exp2 is several times faster than exp.
    """
    logits = product(bits, unary.T)
    top = logits.amax(1, keepdim=True) if top is None else top
    return logits.sub_(top).exp2_(), top


def word_weights(tables: Tables, features: Tensor, incoming: Tensor, outgoing: Tensor) -> Tensor:
    """The (row, word) weights of a position between two log-messages, up to a factor a row."""
    weights, _ = _unary_weights(features / _LOG_2, tables.unary)
    for message, factor in ((incoming, tables.right), (outgoing, tables.left)):
        weights *= product((message - message.amax(1, keepdim=True)).exp(), factor.T)
    return weights


def transfer(tables: Tables, features: Tensor, incoming: Tensor) -> tuple[Tensor, Tensor]:
    """Pass a (row, rank) log-message through one position, in the precision of `tables`.

    Returns the outgoing log-message less a constant for each row, and that constant.
    """
    return _Transfer.apply(features, incoming, *tables)


class _Transfer(torch.autograd.Function):
    """Keeps nothing of the vocabulary's size for the backward pass, which computes it again.

    That costs a seventh product, but the work stays in cache and memory does not grow with length.
    """

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, message: Tensor, unary: Tensor, left: Tensor, right: Tensor
    ) -> tuple[Tensor, Tensor]:
        largest = message.amax(1, keepdim=True)
        bits, incoming = (features / _LOG_2).to(unary), (message - largest).exp_().to(unary)
        weights, top = _unary_weights(bits, unary)
        outgoing = product(weights.mul_(product(incoming, right.T)), left).to(message)
        scale = largest.add_(top.to(message), alpha=_LOG_2)[:, 0]
        ctx.save_for_backward(bits, incoming, unary, left, right, top, outgoing)
        ctx.mark_non_differentiable(scale)
        return outgoing.log(), scale

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_log_outgoing: Tensor, _: Tensor) -> tuple[Tensor, ...]:
        bits, incoming, unary, left, right, top, outgoing = ctx.saved_tensors
        d_outgoing = (d_log_outgoing / outgoing).to(unary)
        weights, _ = _unary_weights(bits, unary, top)
        inflow = product(incoming, right.T)
        d_inflow = product(d_outgoing, left.T).mul_(weights)
        # A transposed first factor is copied, so it is always the small one.
        d_left = product(d_outgoing.T, weights.mul_(inflow)).T
        d_right = product(incoming.T, d_inflow).T
        d_message = product(d_inflow, right).to(outgoing).mul_(incoming)
        d_logits = d_inflow.mul_(inflow)
        d_unary = product(bits.T * _LOG_2, d_logits).T
        return product(d_logits, unary).to(outgoing), d_message, d_unary, d_left, d_right
