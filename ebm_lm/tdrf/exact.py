"""Exact log Z(l) by dynamic programming: sparse for word n-grams, dense for small vocabularies."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.errors import require
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.index import Weights
from ebm_lm.tdrf.normaliser import Normaliser
from ebm_lm.tdrf.table import group
from ebm_lm.tdrf.templates import Template
from ebm_lm.text.sentences import Sentences

DENSE_LIMIT = 1 << 27  # entries of the transition table
_ROWS_AT_ONCE = 1 << 18


def exact_log_z(features: Features, weights: Weights, longest: int) -> Normaliser:
    others = [f"template {t.pattern}" for t in features.templates if set(t.pattern) != {"w"}]
    others += ["embedding feature"] * bool(len(features.embeddings.mixes))
    if not others:
        return Normaliser(
            "exact", _sparse(_suffix_tree(features, weights), features, longest)[None]
        )
    span = features.reach + 1
    require(
        (features.end + 1) ** span <= DENSE_LIMIT,
        f"log Z cannot be exact here. The {others[0]} is not a word n-gram, so the sum "
        f"needs every window of {span} words, and {features.end:,} word types make over "
        f"{DENSE_LIMIT:,} of them. Use --method smc or ais, or train with --set templates=w.",
    )
    return Normaliser("exact", _dense(features, weights, longest)[None])


class _Order(NamedTuple):
    """The n-grams of one order, closed under dropping the first or the last word."""

    prefix: NDArray[np.int32]  # the n-gram less its last word, in the order below
    suffix: NDArray[np.int32]  # the n-gram less its first word
    factor: NDArray[np.float64]  # exp of the summed weights of all its suffixes


def _suffix_tree(features: Features, weights: Weights) -> list[_Order]:
    """Orders 1 and up. Unigram i is symbol i, and order 0 is the empty n-gram alone."""
    own = {len(template.pattern): number for number, template in enumerate(features.templates)}
    above = np.zeros((features.reach + 2, 0), np.int32)
    links: list[NDArray[np.int32]] = []
    logs: list[NDArray[np.float64]] = []
    for order in range(features.reach + 1, 0, -1):
        seen = features.instances[own[order]] if order in own else above[1:, :0]
        every = np.arange(features.start + 1, dtype=np.int32)[None] if order == 1 else seen[:, :0]
        columns = np.concatenate([every, seen, above[:-1], above[1:]], axis=1)
        numbers, firsts = group(Template("w" * order).keys(columns))
        numbers = numbers[every.shape[1] :]
        logs.insert(0, np.zeros(len(firsts)))
        if order in own:
            logs[0][numbers[: seen.shape[1]]] = weights[slice(*features.bounds[own[order] :][:2])]
        links.insert(0, numbers[seen.shape[1] :].reshape(2, -1))
        above = columns[:, firsts]
    orders, factor = [], np.ones(1)
    for (prefix, suffix), log in zip(
        [np.zeros((2, len(logs[0])), np.int32), *links], logs, strict=False
    ):
        factor = factor[suffix] * np.exp(log)
        orders.append(_Order(prefix, suffix, factor))
    return orders


def _sparse(orders: list[_Order], features: Features, longest: int) -> NDArray[np.float64]:
    """Carry the mass of the prefixes that end in each n-gram.

    An n-gram's new mass is its prefix's times its factor, corrected by each longer n-gram that
    ends in it and has a factor of its own.
    """
    masses = [np.ones(1), *(np.zeros(len(order.factor)) for order in orders)]
    masses[1][features.start] = 1
    below = [np.ones(1), *(order.factor for order in orders)]
    excess = [order.factor - below[n][order.suffix] for n, order in enumerate(orders)]
    log_z, log_scale = np.empty(longest + 1), 0.0
    for length in range(longest + 1):
        correction: NDArray[Any] = np.zeros(len(masses[-1]))
        for n in range(len(orders) - 1, -1, -1):
            order, before = orders[n], masses[n][orders[n].prefix]
            masses[n + 1] = before * order.factor + correction
            correction = np.bincount(order.suffix, before * excess[n] + correction, len(masses[n]))
        log_z[length] = log_scale + np.log(masses[1][features.end])
        total = masses[1][: features.end].sum()
        masses[1][features.start] = 0
        masses[1:] = [mass / total for mass in masses[1:]]
        log_scale += np.log(total)
    return log_z


def _dense(features: Features, weights: Weights, longest: int) -> NDArray[np.float64]:
    """Carry the mass of the prefixes that end in each run of `reach` words."""
    words, reach = features.end, max(features.reach, 1)
    mass, log_scale, log_z = np.ones(1), 0.0, np.empty(longest + 1)
    for length in range(longest + 1):
        if length <= reach:
            factors = _next_factors(features, weights, length, length < reach)
        log_z[length] = log_scale + np.log(mass @ factors[:, words])
        oldest = words if length >= reach else 1  # summed out once the window is full
        table = factors.reshape(oldest, -1, words + 1)[:, :, :words]
        mass = np.einsum("ah,ahw->hw", mass.reshape(oldest, -1), table).ravel()
        log_scale += np.log(mass.sum())
        mass /= mass.sum()
    return log_z


def _next_factors(
    features: Features, weights: Weights, length: int, at_start: bool
) -> NDArray[np.float64]:
    """Return (every history of `length` words, next symbol): exp of the features that end there."""
    words = features.end
    result = np.empty(words**length * (words + 1))
    for first in range(0, len(result), _ROWS_AT_ONCE):
        numbers = np.arange(first, min(first + _ROWS_AT_ONCE, len(result)))
        columns = np.unravel_index(numbers, (words,) * length + (words + 1,))
        rows = np.stack([np.full(len(numbers), features.start)] * at_start + [*columns], axis=1)
        windows = Sentences.from_lengths(rows.ravel(), np.full(len(rows), rows.shape[1]))
        scores = features.position_scores(weights, windows)
        result[numbers] = np.exp(scores[windows.offsets[1:] - 1])
    return result.reshape(-1, words + 1)
