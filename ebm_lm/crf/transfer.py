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

from ebm_lm.neural.compute import add_product, product, repeated_factor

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


class _Shared:
    """What all positions use, outside autograd."""

    def __init__(self, tables: Tables, rows: int) -> None:
        self.tables = Tables(*(table.detach() for table in tables))
        self.room = tables.unary.new_empty(2, len(tables.unary), rows)  # fresh pages are slow

    @cached_property
    def transposed(self) -> Tables:
        return Tables(*(repeated_factor(table.T) for table in self.tables))


class Transfer:
    """Passes (row, rank) log-messages through positions, with products in one precision."""

    def __init__(self, tables: Tables, precision: torch.dtype, rows: int) -> None:
        self._tables = [table.to(precision) for table in tables]
        self._shared = _Shared(Tables(*self._tables), rows)

    def __call__(self, features: Tensor, message: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outgoing log-message less a constant for each row, and that constant."""
        arguments = self._shared, features, message, *self._tables
        outgoing, scale, *self._tables = _Position.apply(*arguments)
        return outgoing, scale


def _unary_weights(
    shared: _Shared, bits: Tensor, top: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return 2^(logit - top) as (word, row), and `top`, which is each row's largest logit."""
    logits = product(shared.tables.unary, bits.T, shared.room[0])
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
    """Keeps one (word, row) matrix for the backward pass, which computes the unary term again.

    Words come first, so that each thread keeps its own from step to step. The tables pass through
    to the next position, so that their gradients add up in place.
    """

    @staticmethod
    def forward(
        ctx: Any, shared: _Shared, features: Tensor, message: Tensor, *tables: Tensor
    ) -> tuple[Tensor, ...]:
        unary, _, right = shared.tables
        largest = message.amax(1, keepdim=True)
        bits, incoming = (features / _LOG_2).to(unary), (message - largest).exp_().to(unary)
        weights, top = _unary_weights(shared, bits)
        room = None if any(ctx.needs_input_grad) else shared.room[1]
        mass = product(right, incoming.T, room).mul_(weights)
        outgoing = product(shared.transposed.left, mass).T.to(message)
        scale = largest[:, 0] + top.to(message) * _LOG_2
        ctx.shared = shared
        ctx.save_for_backward(bits, incoming, top, mass, outgoing)
        ctx.mark_non_differentiable(scale)
        return outgoing.log(), scale, *tables

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(
        ctx: Any,
        d_log_outgoing: Tensor,
        _: Tensor,
        d_unary: Tensor,
        d_left: Tensor,
        d_right: Tensor,
    ) -> tuple[Tensor | None, ...]:
        shared, (bits, incoming, top, mass, outgoing) = ctx.shared, ctx.saved_tensors
        d_outgoing = (d_log_outgoing / outgoing).to(bits)
        d_mass = product(shared.tables.left, d_outgoing.T, shared.room[1])
        d_inflow = _unary_weights(shared, bits, top)[0].mul_(d_mass)
        add_product(d_right, d_inflow, incoming)
        d_message = product(shared.transposed.right, d_inflow).T.to(outgoing) * incoming
        add_product(d_left, mass, d_outgoing)
        d_logits = d_mass.mul_(mass)
        add_product(d_unary, d_logits, bits * _LOG_2)
        d_features = product(shared.transposed.unary, d_logits).T.to(outgoing)
        return None, d_features, d_message, d_unary, d_left, d_right
