"""The whole model against integration over the prior, with a vocabulary of three words."""

from collections import Counter
from copy import deepcopy
from itertools import product

import numpy as np
import pytest
import torch

import ebm_lm
from ebm_lm.neural.batches import Batch
from tests.tiny import VALID, tiny_model

# The third word repeats the first, which only the latent state can carry.
TEXT = ["a a a", "a b a", "b a b", "b b b", "a b a", "a", "b a"] * 20
SMALL = {"latent": {"states": 2, "hidden": 16, "encoder": 8}, "training": {"epochs": 2}}


@pytest.fixture(scope="module", params=["diagonal", "full", "ssm"])
def model(request):
    if request.param == "ssm":
        return ebm_lm.fit("ssm", TEXT, **SMALL)
    return ebm_lm.fit("crf-ssm", TEXT, pairs={"rank": 3, "interaction": request.param}, **SMALL)


@pytest.fixture(scope="module")
@torch.no_grad()
def truth(model):
    """p(w) of each sentence of three words, as a mean over draws from the prior."""
    network, lengths = deepcopy(model.network).cpu(), torch.full((20_000,), 3)
    noise = torch.randn(20_000, 3, 2, generator=torch.Generator().manual_seed(0))
    states = network.latent.prior(lengths, noise)
    gates, prior = network.gates(states, lengths), np.exp(model.lengths.log_prob(3))
    return {
        " ".join(model.vocabulary.words[word] for word in row): prior
        * network.crf(torch.tensor(row).expand(20_000, 3), states, gates).exp().mean().item()
        for row in product(range(3), repeat=3)
    }


def test_the_bound_rises_to_the_integral(model, truth):
    sentences = [sentence for sentence in truth if "<unk>" not in sentence]
    expected = np.log([truth[sentence] for sentence in sentences])
    np.testing.assert_allclose(model.with_samples(1000).log_prob(sentences), expected, atol=0.1)
    assert model.perplexity(sentences).kind == "bound"


def test_more_trajectories_tighten_the_bound():
    model = tiny_model("ssm")
    assert (
        model.with_samples(1).log_prob(VALID).sum() < model.with_samples(50).log_prob(VALID).sum()
    )


def test_sample_frequencies_are_the_integral(model, truth):
    seen = Counter(model.sample(20_000))
    for sentence, p in truth.items():
        assert abs(seen[sentence] - 20_000 * p) < 5 * np.sqrt(20_000 * p + 1)


def test_filling_in_gives_the_conditional_probabilities(model, truth):
    joint = np.array(list(truth.values())).reshape(3, 3, 3)[:, model.vocabulary.ids["b"]]
    found = model.fill_in("<mask> b <mask>", trajectories=4000)
    for guesses, expected in zip(found, [joint.sum(1), joint.sum(0)], strict=True):
        assert list(guesses.values()) == sorted(guesses.values(), reverse=True)
        in_order = [guesses[word] for word in model.vocabulary.words]
        np.testing.assert_allclose(in_order, expected / joint.sum(), atol=0.03)
    with pytest.raises(ebm_lm.InputError, match="no <mask>"):
        model.fill_in("a b")


@torch.no_grad()
def test_the_kl_term_is_the_mean_log_ratio(model):
    batch = Batch(torch.tensor([[1, 2, 0]]).expand(20_000, 3), torch.full((20_000,), 2))
    noise = torch.randn(20_000, 3, 2, generator=torch.Generator().manual_seed(0))
    drawn = deepcopy(model.network).cpu().latent.posterior(batch, noise)
    gap = drawn.log_ratio - drawn.kl
    assert gap.mean().abs() < 4 * gap.std() / np.sqrt(len(gap))


def test_pair_potentials_beat_unary_ones_alone():
    with_pairs, without = (tiny_model(kind).perplexity(VALID) for kind in ("crf-ssm", "ssm"))
    assert with_pairs.perplexity < 0.7 * without.perplexity


def test_five_thousand_words_have_a_finite_score():
    assert np.isfinite(tiny_model("crf-ssm").log_prob(["the cat " * 2500])).all()
