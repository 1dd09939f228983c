import numpy as np
import pytest
import torch

from ebm_lm.neural import weights
from ebm_lm.neural.softmax import BandedSoftmax


def banded(symbols):
    return weights.fresh(lambda: BandedSoftmax(symbols, 3), np.random.default_rng(0))


@pytest.mark.parametrize("symbols", [2, 1024, 1025, 5000])
def test_it_sums_to_one_and_starts_at_the_counts(symbols):
    softmax, every = banded(symbols), torch.arange(symbols).flip(0)
    counts = 1 / torch.arange(1.0, symbols + 1)
    softmax.start_from(counts)
    at_zero = softmax.log_prob(torch.zeros(symbols, 3), every).exp()
    torch.testing.assert_close(at_zero, counts[every] / counts.sum())
    elsewhere = softmax.log_prob(torch.tensor([[2.0, -1, 3]]).expand(symbols, 3), every)
    assert elsewhere.exp().sum().item() == pytest.approx(1, rel=1e-5)


@torch.no_grad()
def test_draws_follow_the_probabilities_in_every_band():
    softmax, state = banded(2100), torch.tensor([[4.0, -4, 4]])
    softmax.start_from(torch.ones(2100))
    expected = 10_000 * softmax.log_prob(state.expand(2100, 3), torch.arange(2100)).exp()
    drawn, _ = softmax.draw(state.expand(10_000, 3), np.random.default_rng(0))
    assert ((drawn.bincount(minlength=2100) - expected).abs() < 5 * (expected + 1).sqrt()).all()


def test_a_symbols_embedding_is_its_output_vector():
    softmax = banded(2100)
    found = softmax.embed(torch.tensor([[2099, 5], [1024, 5]]))
    first, second, third = softmax.tables
    expected = torch.stack([third[51], first[5], second[0], first[5]])
    torch.testing.assert_close(found.flatten(0, 1), expected)
