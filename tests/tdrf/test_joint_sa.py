import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from ebm_lm.tdrf.exact import exact_log_z
from ebm_lm.tdrf.joint_sa import JointSa
from ebm_lm.tdrf.particles import filter_log_z
from ebm_lm.tdrf.proposal import make_proposal
from tests.tdrf.oracle import Field, encode

LONGEST = 4
_RNG = np.random.default_rng(0)
ROWS = [tuple(np.cumsum(_RNG.geometric(0.6, _RNG.integers(1, 5))) % 3) for _ in range(200)]


@pytest.mark.parametrize("full_stop", [False, True])
def test_zeta_reaches_the_true_log_z(full_stop):
    field, rng = Field(words=3, rows=ROWS), np.random.default_rng(1)
    if full_stop:  # word 0 comes at the end, and nowhere else
        field.weights[field.numbers["w", (0,)]] = -10
        field.weights[field.numbers["ww", (0, 3)]] = 20
    sa = JointSa(field.features, field.proposal.lists, encode(ROWS), np.ones_like(field.weights), 6)
    state = sa.start(field.weights, 0 * field.weights, 1000, rng)
    state.gaps[:] = -4
    for step in range(1, 200):
        sa.move(state, min(1, 10 / step), 0.0, rng)
    np.testing.assert_allclose(sa.zeta(state), field.log_z(6), atol=0.08)


@pytest.mark.parametrize(
    ("templates", "rank", "damping", "gain"), [("ww+c-c+cw", 0, 0, 20), ("b-b", 8, 20, 5)]
)
def test_sa_reaches_the_true_optimum(templates, rank, damping, gain):
    field = Field(templates, words=3, scale=0, rows=ROWS, classes=(3, 1, 3), rank=rank)
    rng = np.random.default_rng(2)
    tables = [np.array([field.counts(x) for x in field.sentences(n)]) for n in range(LONGEST + 1)]
    lengths, data = np.bincount([len(row) for row in ROWS]), sum(map(field.counts, ROWS))

    def loss(weights):
        pairs = list(zip(lengths, tables, strict=True))
        value = sum(n * logsumexp(table @ weights) for n, table in pairs) - data @ weights
        gradient = sum(n * softmax(table @ weights) @ table for n, table in pairs) - data
        return value + 2 * weights @ weights, gradient + 4 * weights

    best = minimize(loss, np.zeros(field.features.size), jac=True)
    text, l2 = encode(ROWS), np.full_like(field.weights, 4)
    sa = JointSa(field.features, field.proposal.lists, text, l2, LONGEST, damping=damping)
    state = sa.start(field.weights, 0 * field.weights, 500, rng)
    for step in range(1, 1500):
        sa.move(state, step**-0.6, 0.25 * (step % 20 == 0), rng)
        sa.learn(state, 0.2 / (1 + max(0, step - 600) / 30))
    assert loss(0 * best.x)[0] - best.fun > gain
    assert loss(state.weights.astype(float))[0] - best.fun < 0.1
    field.weights = state.weights
    np.testing.assert_allclose(sa.zeta(state), field.log_z(LONGEST), atol=0.08)


def test_damping_slows_rare_features_and_spares_common_ones():
    rows = [*ROWS, (3, 3)]
    field = Field("ww", words=4, scale=0, rows=rows)

    def first_step(damping):
        l2 = np.ones_like(field.weights)
        sa = JointSa(field.features, field.proposal.lists, encode(rows), l2, 6, damping=damping)
        state = sa.start(field.weights, 0 * field.weights, 500, np.random.default_rng(0))
        sa.learn(state, 0.01)
        return state.weights[[field.numbers["ww", pair] for pair in [(3, 3), (0, 1)]]]

    rare, common = first_step(10) / first_step(0)
    assert 0 < rare < 0.25 and 0.75 < common < 1


def test_refitting_the_lookahead_makes_the_filter_more_precise():
    field, rng = Field("w", words=4, scale=1.5), np.random.default_rng(0)
    text = encode(list(field.rows) * 30)
    sa = JointSa(field.features, field.proposal.lists, text, np.ones_like(field.weights), 11)
    state = sa.start(field.weights, 0 * field.weights, 10, rng)
    truth = exact_log_z(field.features, field.weights, 10).log_z[10]

    def error():
        proposal = make_proposal(field.features, sa.forward, state.weights, state.lookahead)
        runs = [filter_log_z(proposal, np.full(11, 20), rng)[10] for _ in range(100)]
        return np.abs(runs - truth).mean()

    before = error()
    for _ in range(6):
        sa.refit(state, rng)
    assert error() < before / 2
