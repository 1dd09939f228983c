"""The embedding feature: the sum of v(b) . M_k u(a) over the words a and b that stand k apart.

The vectors and matrices are fixed before the field is trained (see `bilinear`), and the feature has
one weight. Rare words share their class's vectors, which bounds the conditional's matrix product.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.blocks import WIDE, add_products
from ebm_lm.compiled import inner, kernel
from ebm_lm.errors import require
from ebm_lm.storage import Arrays, stored_array
from ebm_lm.tdrf.table import Row
from ebm_lm.text.sentences import Sentences

EARLIER, LATER = range(2)  # the sides of a pair
MAX_RANK = 512
_HALVINGS = 6
_LARGEST_MIX = 1e6  # so that no score overflows


class Embeddings(NamedTuple):
    """Vectors have 8 bits an entry, since each conditional reads all of them."""

    owner: NDArray[np.int32]  # (symbol,) whose vectors it has
    vectors: NDArray[np.int8]  # (side, owner, rank): u, then v
    mixes: NDArray[np.float32]  # (distance, rank of v, rank of u), from distance 1

    def arrays(self) -> Arrays:
        named = {f"embedding_{name}": array for name, array in self._asdict().items()}
        return named if len(self.mixes) else {}


NO_EMBEDDINGS = Embeddings(
    np.zeros(0, np.int32), np.zeros((2, 0, 0), np.int8), np.zeros((0, 0, 0), np.float32)
)


def stored_embeddings(arrays: Arrays, symbols: int, reach: int) -> Embeddings:
    """Those in `arrays`, if any, once they are safe for the kernels."""
    if "embedding_vectors" not in arrays:
        return NO_EMBEDDINGS
    vectors = stored_array(arrays, "embedding_vectors", np.int8, (2, None, None))
    _, owners, rank = vectors.shape
    require(
        0 < rank <= MAX_RANK and owners <= symbols and reach,
        "the embeddings are malformed",
    )
    mixes = stored_array(arrays, "embedding_mixes", np.float32, (reach, rank, rank))
    require(np.abs(mixes).max() < _LARGEST_MIX, "embedding_mixes is out of range")
    owner = stored_array(arrays, "embedding_owner", np.int32, (symbols,), owners)
    return Embeddings(owner, vectors, mixes)


class Pairs(NamedTuple):
    """Embeddings, laid out for kernels."""

    owner: NDArray[np.int32]
    vectors: NDArray[np.int8]
    columns: NDArray[np.int8]  # (side, group of owners, rank, WIDE)
    # (side, distance, owner, rank): what a word on the other side multiplies this side's vectors by
    pulls: NDArray[np.float32]


def lay_out(embeddings: Embeddings) -> Pairs:
    owner, vectors, mixes = embeddings
    earlier, later = vectors.astype(np.float32)
    pulls = np.stack([later @ mixes, earlier @ mixes.transpose(0, 2, 1)])
    _, owners, rank = vectors.shape
    padded = np.pad(vectors, [(0, 0), (0, -owners % WIDE), (0, 0)])
    groups = padded.reshape(2, padded.shape[1] // WIDE, WIDE, rank)
    return Pairs(owner, vectors, groups.swapaxes(2, 3).copy(), pulls)


@inner
def _pair_score(pairs: Pairs, row: Row, position: int, distance: int) -> float:
    pull = pairs.pulls[LATER, distance - 1, pairs.owner[row[position - distance]]]
    vector, total = pairs.vectors[LATER, pairs.owner[row[position]]], np.float32(0)
    for i in range(len(pull)):
        total += pull[i] * np.float32(vector[i])
    return total  # type: ignore[return-value]


@inner
def pairs_at(pairs: Pairs, row: Row, position: int) -> float:
    """The summed scores of the pairs that end at one position."""
    total = 0.0
    for distance in range(1, min(position, pairs.pulls.shape[1]) + 1):
        total += _pair_score(pairs, row, position, distance)
    return total


@kernel
def score_pairs(
    start: int, stop: int, pairs: Pairs, marked: Sentences, scores: NDArray[np.float32]
) -> None:
    """Fill the rows of `scores`, which is (token, distance), for a range of sentences."""
    for sentence in range(start, stop):
        first = marked.offsets[sentence]
        for token in range(first, marked.offsets[sentence + 1]):
            for distance in range(1, min(token - first, scores.shape[1]) + 1):
                scores[token, distance - 1] = _pair_score(pairs, marked.tokens, token, distance)


@inner
def candidate_scores(
    pairs: Pairs, row: Row, position: int, pull: NDArray[np.float32], scores: NDArray[np.float32]
) -> None:
    """Write for each owner the summed scores of the pairs that it would make at `position`."""
    scores[:] = 0
    for side, step, room in ((LATER, -1, position), (EARLIER, 1, len(row) - 1 - position)):
        pull[:] = 0
        for distance in range(1, min(room, pairs.pulls.shape[1]) + 1):
            other = pairs.pulls[side, distance - 1, pairs.owner[row[position + step * distance]]]
            for i in range(len(pull)):
                pull[i] += other[i]
        for group in range(pairs.columns.shape[1] if room else 0):
            add_products(scores, group * WIDE, pull, pairs.columns[side, group])


@inner
def exponentiate(scores: NDArray[np.float32], weight: np.float32, factors: NDArray[Any]) -> None:
    """exp(weight * scores), as a power of a series, which unlike numba's own is vectorised.

    Its relative error is under 1e-5 within e^±50. Below e^-64, it gives that.
    """
    one, scale = np.float32(1), weight * np.float32(0.5**_HALVINGS)
    for i in range(len(scores)):
        small, value = max(scores[i] * scale, -one), one
        for term in range(9, 0, -1):
            value = one + value * small * np.float32(1 / term)
        for _ in range(_HALVINGS):
            value *= value
        factors[i] = value
