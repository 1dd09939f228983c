"""One position of the CRF's recursion: the only code that touches the whole vocabulary.

    outgoing[k] = sum_v X[v, k] exp(unary[v] . features) sum_j Y[v, j] incoming[j]

It runs in linear space, as matrix products. No mass is lost to underflow: the unary term and the
incoming message are scaled to a largest entry of 1, and X and Y are at least FLOOR, so every
outgoing entry is at least FLOOR^2, which is 10^16 times the smallest float32.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ebm_lm.neural.compute import product

FLOOR = 1e-11

_LOG_2 = math.log(2)  # logits are taken to bits, since exp2 is several times faster than exp
_VECTOR_WIDTH = 64


class Tables(NamedTuple):
    """What each word contributes."""

    unary: Tensor  # (word, feature)
    left: Tensor  # (word, rank), X, from FLOOR to 1
    right: Tensor  # (word, rank), Y, likewise


def word_weights(tables: Tables, features: Tensor, incoming: Tensor, outgoing: Tensor) -> Tensor:
    """The (row, word) weights of a position between two log-messages, up to a factor a row."""
    weights = product(features, tables.unary.T).softmax(1)
    for message, factor in ((incoming, tables.right), (outgoing, tables.left)):
        weights *= product(message.softmax(1), factor.T)
    return weights


class Transfer:
    """Passes (row, rank) log-messages through positions, with products in one precision."""

    def __init__(self, tables: Tables, precision: torch.dtype) -> None:
        self.tables = Tables(*(table.to(precision) for table in tables))

    def __call__(self, features: Tensor, message: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outgoing log-message less a constant for each row, and that constant."""
        return _Position.apply(self, features, message, *self.tables)

    # A product would copy a transposed first factor at every position.
    @cached_property
    def left_transposed(self) -> Tensor:
        return self.tables.left.detach().T.contiguous()

    @cached_property
    def right_transposed(self) -> Tensor:
        return self.tables.right.detach().T.contiguous()

    @cached_property
    def unary_transposed(self) -> Tensor:
        return self.tables.unary.detach().T.contiguous()


def _unary_weights(unary: Tensor, bits: Tensor, top: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return 2^(logit - top) as (word, row), and `top`, which is each row's largest logit."""
    logits = product(unary, bits.T)
    # Several words side by side fill the vector registers, however few the rows are.
    abreast = min(_VECTOR_WIDTH, len(logits))
    body, rest = logits.tensor_split([len(logits) // abreast * abreast])
    body = body.view(len(logits) // abreast, abreast * len(bits))
    if top is None:
        top = torch.cat([body.amax(0).view(abreast, len(bits)), rest]).amax(0)
    body -= top.repeat(abreast)
    rest -= top
    return logits.exp2_(), top


class _Position(torch.autograd.Function):
    """Keeps nothing of the vocabulary's size for the backward pass, which computes it again.

    That costs a seventh product, but the work stays in cache and memory does not grow with length.
    The large matrices are (word, row), so that each thread keeps its own words from step to step.
    """

    @staticmethod
    def forward(
        ctx: Any, transfer: Transfer, features: Tensor, message: Tensor, *tables: Tensor
    ) -> tuple[Tensor, Tensor]:
        unary, _, right = tables
        largest = message.amax(1, keepdim=True)
        bits, incoming = (features / _LOG_2).to(unary), (message - largest).exp_().to(unary)
        weights, top = _unary_weights(unary, bits)
        weights *= product(right, incoming.T)
        outgoing = product(transfer.left_transposed, weights).T.to(message)
        scale = largest[:, 0] + top.to(message) * _LOG_2
        ctx.transfer = transfer
        ctx.save_for_backward(bits, incoming, top, outgoing)
        ctx.mark_non_differentiable(scale)
        return outgoing.log(), scale

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_log_outgoing: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        bits, incoming, top, outgoing = ctx.saved_tensors
        unary, left, right = ctx.transfer.tables
        d_outgoing = (d_log_outgoing / outgoing).to(unary)
        weights, _ = _unary_weights(unary, bits, top)
        inflow = product(right, incoming.T)
        d_inflow = product(left, d_outgoing.T).mul_(weights)
        d_left = product(weights.mul_(inflow), d_outgoing)
        d_right = product(d_inflow, incoming)
        d_message = product(ctx.transfer.right_transposed, d_inflow).T.to(outgoing) * incoming
        d_logits = d_inflow.mul_(inflow)
        d_features = product(ctx.transfer.unary_transposed, d_logits).T.to(outgoing)
        return None, d_features, d_message, product(d_logits, bits * _LOG_2), d_left, d_right
