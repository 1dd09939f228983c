"""Starting values of X, Y and S, under which the CRF is a low-rank bigram model of the text.

That model is p(v | u) = sum_k p(k | u) p(v | k) = p(v) sum_k p(k | u) p(k | v) / p(k). So X is
p(k | earlier word), Y is p(k | later word), S is 1 / p(k), and the unary bias is log p(v).
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax
lazy from sklearn.cluster import kmeans_plusplus
lazy from sklearn.decomposition import non_negative_factorization

from ebm_lm.text.sentences import Sentences

Matrix = NDArray[np.floating]

_NMF_STEPS = 60
_PSEUDO_COUNT = 0.5  # tokens a word, spread over the components as the whole text is
_SHARPNESS = 12.0  # of a word's membership in clusters, per unit of cosine


class Factors(NamedTuple):
    left: Matrix  # (word, rank), log X
    right: Matrix  # (word, rank), log Y
    gates: Matrix  # (3, rank), log S at the start, inside and at the end

    @classmethod
    def from_counts(cls, earlier: Matrix, later: Matrix) -> Self:
        """From how often each symbol stands before, and after, each component."""
        share = later.sum(0) + 1.0
        share /= share.sum()
        smoothed = (counts + _PSEUDO_COUNT * share for counts in (earlier, later))
        left, right = (np.log(counts / counts.sum(1, keepdims=True)) for counts in smoothed)
        gates = np.stack([left[-1], np.zeros_like(share), right[-1]]) - np.log(share)
        return cls(left[:-1], right[:-1], gates)


def bigram_counts(sentences: Sentences, words: int) -> sparse.csr_array:
    """Counts of (earlier, later) symbols. The last symbol is the sentence boundary."""
    stream = np.insert(sentences.tokens, sentences.offsets, words)
    ones = np.ones(len(stream) - 1, np.float32)
    return sparse.csr_array((ones, (stream[:-1], stream[1:])), (words + 1, words + 1))


def from_bigrams(counts: sparse.csr_array, rank: int, seed: int) -> Factors:
    """Maximise the likelihood, which is non-negative factorisation under the KL divergence."""
    earlier, later, _ = non_negative_factorization(
        counts,
        n_components=rank,
        init="random",
        solver="mu",
        beta_loss="kullback-leibler",
        max_iter=_NMF_STEPS,
        tol=0,
        random_state=seed,
    )
    return Factors.from_counts(earlier * later.sum(1), later.T * earlier.sum(0))


def from_vectors(counts: sparse.csr_array, vectors: Matrix, rank: int, seed: int) -> Factors:
    """Make the components soft clusters of (word, dimension) vectors; a row of zeros has none.

    Y is a word's membership, and X is what follows the word's clusters in the text.
    """
    frequency = np.asarray(counts.sum(1), np.float64)
    found = np.count_nonzero(vectors, axis=1) > 0
    centred = (vectors - vectors[found].mean(0)) * found[:, None]
    unit = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-30)
    clusters = min(rank - 1, int(found.sum()))
    centres, _ = kmeans_plusplus(
        unit[found], clusters, sample_weight=frequency[:-1][found] + 1, random_state=seed
    )
    member = np.zeros((len(frequency), rank))
    member[:-1, :clusters] = softmax(_SHARPNESS * unit @ centres.T, axis=1)
    member[-1, -1] = 1  # the boundary is a cluster of its own
    following = member.T @ (counts @ member)
    following /= np.maximum(following.sum(1, keepdims=True), 1e-30)
    weighted = member * frequency[:, None]
    return Factors.from_counts(weighted @ following, weighted)
