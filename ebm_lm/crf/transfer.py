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
    """Pass a (row, rank) log-message whose largest entry is 0 through one position.

    Returns the outgoing log-message less a constant for each row, and that constant in float64.
    The products are in the precision of `tables`.
    """
    narrow = tables.unary.dtype
    bits = (features / _LOG_2).to(narrow)
    outgoing, top = _Transfer.apply(bits, incoming.exp().to(narrow), *tables)
    return outgoing.to(incoming.dtype).log(), top[:, 0].double() * _LOG_2


class _Transfer(torch.autograd.Function):
    """Keeps nothing of the vocabulary's size for the backward pass, which computes it again.

    That costs a seventh product, but the work stays in cache and memory does not grow with length.
    """

    @staticmethod
    def forward(
        ctx: Any, bits: Tensor, incoming: Tensor, unary: Tensor, left: Tensor, right: Tensor
    ) -> tuple[Tensor, Tensor]:
        weights, top = _unary_weights(bits, unary)
        weights *= product(incoming, right.T)
        ctx.save_for_backward(bits, incoming, unary, left, right, top)
        ctx.mark_non_differentiable(top)
        return product(weights, left), top

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_outgoing: Tensor, _: Tensor) -> tuple[Tensor, ...]:
        bits, incoming, unary, left, right, top = ctx.saved_tensors
        weights, _ = _unary_weights(bits, unary, top)
        inflow = product(incoming, right.T)
        d_inflow = product(d_outgoing, left.T).mul_(weights)
        d_left = product(weights.mul_(inflow).T, d_outgoing)
        d_right = product(d_inflow.T, incoming)
        d_incoming = product(d_inflow, right)
        d_logits = d_inflow.mul_(inflow)
        d_bits, d_unary = product(d_logits, unary), product(d_logits.T, bits)
        return d_bits.mul_(_LOG_2), d_incoming, d_unary.mul_(_LOG_2), d_left, d_right
