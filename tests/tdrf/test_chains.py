"""Each move starts from exact samples, and must leave their distribution as it is."""

import numpy as np
import pytest

from ebm_lm.tdrf.chains import Chains, jump, sweep
from tests.tdrf.oracle import Field, decode, encode, fits

LONGEST = 4
COUNT = 40_000


@pytest.fixture(scope="module", params=[0, 8], ids=["plain", "embedded"])
def target(request):
    field = Field(words=3, rank=request.param)
    log_bias = np.log([1, 2, 3, 4, 3]) - field.log_z(LONGEST)
    rows = [row for length in range(LONGEST + 1) for row in field.sentences(length)]
    probabilities = np.exp([field.score(row) + log_bias[len(row)] for row in rows]) / 13
    drawn = np.random.default_rng(0).choice(len(rows), COUNT, p=probabilities)
    chains = Chains.of(field.features, encode([rows[i] for i in drawn]), LONGEST)
    return field, log_bias, rows, probabilities, chains


@pytest.mark.parametrize("share", [1.0, 0.5])
def test_a_sweep_keeps_the_distribution(target, share):
    field, _, rows, probabilities, chains = target
    moved = decode(sweep(field.lists, chains, np.random.default_rng(1), share).text())
    assert sum(a != b for a, b in zip(moved, decode(chains.text()), strict=True)) > COUNT / 4
    assert fits(moved, rows, probabilities) > 1e-3


def test_jumps_keep_the_distribution(target):
    field, log_bias, rows, probabilities, chains = target
    moved, lists, rng = chains, field.lists, np.random.default_rng(2)
    for _ in range(5):
        moved = jump(lists, field.features.index, field.weights, moved, log_bias, rng).chains
    assert (moved.lengths != chains.lengths).mean() > 0.3
    assert fits(decode(moved.text()), rows, probabilities) > 1e-3


def test_chains_reach_the_distribution_from_empty_sentences(target):
    field, log_bias, rows, probabilities, _ = target
    chains = Chains.of(field.features, encode([()] * 4000), LONGEST)
    lists, rng = field.lists, np.random.default_rng(3)
    assert fits(decode(chains.text()), rows, probabilities) < 1e-9
    for _ in range(120):
        chains = sweep(lists, chains, rng)
        chains = jump(lists, field.features.index, field.weights, chains, log_bias, rng).chains
    assert fits(decode(chains.text()), rows, probabilities) > 1e-3
