"""The sums of `transfer` in float32 on a CPU, a tile of words at a time.

A tile goes through every step while it is in cache, so no matrix of all words and rows is ever
written out. The backward pass computes each tile again.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ebm_lm.blocks import LANES
from ebm_lm.compiled import aligned_zeros, inner, kernel
from ebm_lm.crf.products import Matrix, multiply
from ebm_lm.threads import map_threads

Floats = NDArray[np.float32]

_WORDS, _ROWS = 96, 64  # of a tile
_LEAST_EXPONENT = np.float32(-125)
_EXP2_SERIES = tuple(np.float32(math.log(2) ** n / math.factorial(n)) for n in range(6, -1, -1))


class _ByTable(NamedTuple):
    """A matrix for each of the three tables."""

    unary: Matrix
    left: Matrix
    right: Matrix


def _padded(matrix: Matrix) -> Matrix:
    """Rows of whole vectors. An odd number of them spreads a column over the cache's sets."""
    height, width = matrix.shape
    stride = (-(-width // LANES) | 1) * LANES
    result = _zeros(height, stride)
    result[:, :width] = matrix
    return result


class Tiled:
    """As `transfer.Whole`. Each thread takes a range of words."""

    def __init__(self, tables: list[Tensor], rows: int) -> None:
        self.tables = _ByTable(*(table.detach().contiguous().numpy() for table in tables))
        self.rows, self.columns = rows, -(-rows // LANES) * LANES
        words = len(self.tables.unary)
        threads = min(torch.get_num_threads(), -(-words // _WORDS))
        self.parts = [
            slice(words * i // threads, words * (i + 1) // threads) for i in range(threads)
        ]

    def forward(self, bits: Tensor, incoming: Tensor, _: bool) -> tuple[Tensor, Tensor, None]:
        columns = _padded(bits.numpy().T), _padded(incoming.numpy().T)

        def one_part(part: slice) -> tuple[Floats, Matrix]:
            top, outgoing = _forward(_words(self.tables, part), *columns, self.columns)
            return top[: self.rows], outgoing[:, : self.rows]

        tops, sums = map(np.array, zip(*map_threads(one_part, self.parts), strict=True))
        top = tops.max(0)
        outgoing = (sums * np.exp2(tops - top)[:, None]).sum(0)
        return torch.from_numpy(outgoing).T, torch.from_numpy(top), None

    def backward(
        self, inputs: tuple[Tensor, ...], top: Tensor, _: object, d_tables: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        bits, d_outgoing, incoming = (tensor.numpy() for tensor in inputs)
        columns = _ByTable(*map(_padded, (bits.T, d_outgoing.T, incoming.T)))
        rows = _ByTable(*map(_padded, (bits * np.float32(math.log(2)), d_outgoing, incoming)))
        lowered = _padded(-top.numpy()[None])[0]
        totals = _ByTable(*(table.numpy() for table in d_tables))

        def one_part(part: slice) -> tuple[Matrix, Matrix]:
            return _backward(
                _words(self.tables, part), columns, rows, lowered, _words(totals, part)
            )

        d_features, d_incoming = (
            torch.from_numpy(np.sum(parts, 0)[:, : self.rows]).T
            for parts in zip(*map_threads(one_part, self.parts), strict=True)
        )
        return d_features, d_incoming


def _words(tables: _ByTable, part: slice) -> _ByTable:
    return _ByTable(*(table[part] for table in tables))


@inner
def _exp2(x: np.float32) -> np.float32:
    """2^x for x up to 0, to float32's precision, in steps that can be vectorised."""
    whole = np.floor(max(_LEAST_EXPONENT, x) + np.float32(0.5))
    value = np.float32(0)
    for coefficient in _EXP2_SERIES:
        value = value * (x - whole) + coefficient
    power = np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)
    return np.float32(0) if x < _LEAST_EXPONENT else value * power


@inner
def _raise(tops: Floats, values: Floats) -> None:
    for i in range(len(values)):
        tops[i] = max(tops[i], values[i])


@inner
def _weigh(mass: Floats, logits: Floats) -> None:
    for i in range(len(mass)):
        mass[i] *= _exp2(logits[i])


@inner
def _weigh_back(mass: Floats, logits: Floats, d_mass: Floats) -> None:
    """Also turn `logits` into the gradient of the inflow, and `d_mass` into that of the logits."""
    for i in range(len(mass)):
        weight, gradient = _exp2(logits[i]), d_mass[i]
        mass[i] *= weight
        logits[i], d_mass[i] = gradient * weight, gradient * mass[i]


@kernel
def _zeros(height: int, width: int) -> Matrix:
    return aligned_zeros(height * width, np.float32).reshape(height, width)


@kernel
def _repeated(row: Floats, like: Matrix) -> Matrix:
    return np.lib.stride_tricks.as_strided(row, like.shape, (0, row.itemsize))


@kernel
def _product(room: Floats, start: Floats, table: Matrix, columns: Matrix) -> Matrix:
    """Return `start + table @ columns`, which is put in `room`."""
    result = room[: len(table) * columns.shape[1]].reshape(len(table), columns.shape[1])
    multiply(result, _repeated(start, result), table, columns)
    return result


@kernel
def _forward(tables: _ByTable, bits: Matrix, incoming: Matrix, size: int) -> tuple[Floats, Matrix]:
    """Return each row's largest logit among these words, and the sums relative to it."""
    room, zero = _zeros(3, _WORDS * _ROWS), _zeros(1, _ROWS)[0]
    top, outgoing = np.empty(size, np.float32), _zeros(len(incoming), incoming.shape[1])
    for first in range(0, size, _ROWS):
        rows = slice(first, min(first + _ROWS, size))
        room[2] = -np.inf
        for at in range(0, len(tables.unary), _WORDS):
            logits = _product(room[0], zero, tables.unary[at : at + _WORDS], bits[:, rows])
            _raise(room[2], logits.ravel())
        top[rows] = -np.inf
        for word in range(_WORDS):
            _raise(top[rows], room[2, word * len(top[rows]) :][: len(top[rows])])
    lowered = -top
    for at in range(0, len(tables.unary), _WORDS):
        words = slice(at, at + _WORDS)
        for first in range(0, size, _ROWS):
            rows = slice(first, min(first + _ROWS, size))
            logits = _product(room[0], lowered[rows], tables.unary[words], bits[:, rows])
            mass = _product(room[1], zero, tables.right[words], incoming[:, rows])
            _weigh(mass.ravel(), logits.ravel())
            multiply(outgoing[:, rows], outgoing[:, rows], tables.left[words].T, mass)
    return top, outgoing


@kernel
def _backward(
    tables: _ByTable, columns: _ByTable, inputs: _ByTable, lowered: Floats, d_tables: _ByTable
) -> tuple[Matrix, Matrix]:
    """Add to `d_tables`, and return these words' part of the two inputs' gradients."""
    count = len(inputs.unary)
    size, room = -(-count // LANES) * LANES, _zeros(3, _WORDS * _ROWS)
    zero = _zeros(1, max(_ROWS, inputs.unary.shape[1], inputs.left.shape[1]))[0]
    d_features = _zeros(len(columns.unary), len(lowered))
    d_incoming = _zeros(len(columns.right), len(lowered))
    sums = [_zeros(_WORDS, -(-table.shape[1] // LANES) * LANES) for table in tables]
    for at in range(0, len(tables.unary), _WORDS):
        words = slice(at, at + _WORDS)
        for first in range(0, size, _ROWS):
            rows = slice(first, min(first + _ROWS, size))
            logits = _product(room[0], lowered[rows], tables.unary[words], columns.unary[:, rows])
            mass = _product(room[1], zero, tables.right[words], columns.right[:, rows])
            d_mass = _product(room[2], zero, tables.left[words], columns.left[:, rows])
            _weigh_back(mass.ravel(), logits.ravel(), d_mass.ravel())
            d_inflow, d_logits = logits, d_mass
            multiply(d_features[:, rows], d_features[:, rows], tables.unary[words].T, d_logits)
            multiply(d_incoming[:, rows], d_incoming[:, rows], tables.right[words].T, d_inflow)
            for table, tile in enumerate((d_logits, mass, d_inflow)):
                start = sums[table][:, :] if first else _repeated(zero, sums[table])
                multiply(sums[table], start, tile[:, : count - first], inputs[table][rows])
        for table in range(3):
            _add(d_tables[table][words], sums[table])
    return d_features, d_incoming


@inner
def _add(total: Matrix, sums: Matrix) -> None:
    for word in range(len(total)):
        for i in range(total.shape[1]):
            total[word, i] += sums[word, i]
