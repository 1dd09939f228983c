"""One position of the CRF's recursion, which sums over the whole vocabulary.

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

from ebm_lm.crf.tiles import Tiled
from ebm_lm.neural.compute import add_product, product, repeated_factor

FLOOR = 1e-11

_LOG_2 = math.log(2)  # logits are taken to bits, since exp2 is several times faster than exp
_VECTOR_WIDTH = 64
# Tiles pay once a (word, row) matrix outgrows the cache, and the rows fill the vector registers.
_TILED_ENTRIES, _TILED_ROWS = 1_500_000, 32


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


class Whole:
    """The sums as torch products over the whole vocabulary, on any device and in any precision.

    `bits` is the features over log 2, and `top` each row's largest logit in bits. Matrices have
    words first, so that each thread keeps its own from step to step.
    """

    def __init__(self, tables: list[Tensor], rows: int) -> None:
        self.tables = Tables(*(table.detach() for table in tables))
        self.room = tables[0].new_empty(2, len(tables[0]), rows)  # fresh pages are slow

    @cached_property
    def transposed(self) -> Tables:
        return Tables(*(repeated_factor(table.T) for table in self.tables))

    def forward(self, bits: Tensor, incoming: Tensor, keep: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Return the sums over 2^top, `top`, and what `backward` needs if it is to be kept."""
        weights, top = self._unary_weights(bits)
        mass = product(self.tables.right, incoming.T, None if keep else self.room[1])
        return product(self.transposed.left, mass.mul_(weights)).T, top, mass

    def backward(
        self, inputs: tuple[Tensor, ...], top: Tensor, mass: Tensor, d_tables: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Add to `d_tables`. Return the gradients of the features and of `incoming`."""
        (bits, d_outgoing, incoming), (d_unary, d_left, d_right) = inputs, d_tables
        d_mass = product(self.tables.left, d_outgoing.T, self.room[1])
        d_inflow = self._unary_weights(bits, top)[0].mul_(d_mass)
        add_product(d_right, d_inflow, incoming)
        d_incoming = product(self.transposed.right, d_inflow)
        add_product(d_left, mass, d_outgoing)
        d_logits = d_mass.mul_(mass)
        add_product(d_unary, d_logits, bits * _LOG_2)
        return product(self.transposed.unary, d_logits).T, d_incoming.T

    def _unary_weights(self, bits: Tensor, top: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return 2^(logit - top) as (word, row), and `top`."""
        logits = product(self.tables.unary, bits.T, self.room[0])
        # Several words side by side fill the vector registers, however few the rows are.
        abreast = min(_VECTOR_WIDTH, len(logits))
        body, rest = logits.tensor_split([len(logits) // abreast * abreast])
        body = body.view(len(logits) // abreast, abreast * len(bits))
        if top is None:
            top = torch.cat([body.amax(0).view(abreast, len(bits)), rest]).amax(0)
        body -= top.repeat(abreast)
        rest -= top
        return logits.exp2_(), top


class Transfer:
    """Passes (row, rank) log-messages through positions, with products in one precision."""

    def __init__(self, tables: Tables, precision: torch.dtype, rows: int) -> None:
        self._tables = [table.to(precision) for table in tables]
        large = rows >= _TILED_ROWS and rows * len(tables.unary) >= _TILED_ENTRIES
        tiled = large and tables.unary.is_cpu and precision == torch.float32
        self._sums = (Tiled if tiled else Whole)(self._tables, rows)

    def __call__(self, features: Tensor, message: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outgoing log-message less a constant for each row, and that constant."""
        arguments = self._sums, features, message, *self._tables
        outgoing, scale, *self._tables = _Position.apply(*arguments)
        return outgoing, scale


class _Position(torch.autograd.Function):
    """The tables pass through to the next position, so that their gradients add up in place."""

    @staticmethod
    def forward(
        ctx: Any, sums: Tiled | Whole, features: Tensor, message: Tensor, *tables: Tensor
    ) -> tuple[Tensor, ...]:
        largest = message.amax(1, keepdim=True)
        # Unlike exp and log, exp2 and xlogy leave torch's threads asleep, which would else spin on
        # the cores that the tiles need.
        incoming = ((message - largest) / _LOG_2).exp2_().to(tables[0])
        bits = (features / _LOG_2).to(tables[0])
        outgoing, top, kept = sums.forward(bits, incoming, any(ctx.needs_input_grad))
        outgoing, scale = outgoing.to(message), largest[:, 0] + top.to(message) * _LOG_2
        ctx.sums = sums
        ctx.save_for_backward(bits, incoming, top, kept, outgoing)
        ctx.mark_non_differentiable(scale)
        return torch.xlogy(1, outgoing), scale, *tables

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(
        ctx: Any, d_log_outgoing: Tensor, _: Tensor, *d_tables: Tensor
    ) -> tuple[Tensor | None, ...]:
        bits, incoming, top, kept, outgoing = ctx.saved_tensors
        inputs = bits, (d_log_outgoing / outgoing).to(bits), incoming
        d_features, d_incoming = ctx.sums.backward(inputs, top, kept, list(d_tables))
        return None, d_features.to(outgoing), d_incoming.to(outgoing) * incoming, *d_tables
