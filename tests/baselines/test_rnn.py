from collections import Counter
from itertools import product

import numpy as np
import pytest

import ebm_lm
from tests.tiny import TRAIN, VALID, tiny_model

SHAPES = [{"cell": "lstm", "embedding": 8}, {"cell": "gru", "embedding": 5, "layers": 2}]


@pytest.fixture(scope="module", params=SHAPES, ids=["lstm", "gru"])
def model(request):
    # How likely a sentence is to end depends on its words, so a fixed length changes their odds.
    text = ["a", "a", "a", "b b", "b a", "b b", "a b", "b b a"] * 20
    training = {"epochs": 2, "learning_rate": 0.05}
    return ebm_lm.fit("rnn", text, network={"states": 8, **request.param}, training=training)


def of_length(model, length):
    sentences = [" ".join(row) for row in product(model.vocabulary.words, repeat=length)]
    return dict(zip(sentences, np.exp(model.log_prob(sentences)), strict=True))


def test_all_sentences_together_have_probability_one(model):
    total = sum(sum(of_length(model, length).values()) for length in range(9))
    assert 0.995 < total < 1 + 1e-6


def test_sample_frequencies_are_the_models_probabilities(model):
    seen = Counter(model.sample(20_000))
    for length in range(4):
        for sentence, p in of_length(model, length).items():
            assert abs(seen[sentence] - 20_000 * p) < 4.5 * np.sqrt(20_000 * p + 1)


def test_samples_of_one_length_follow_the_conditional_distribution(model):
    seen, joint = Counter(model.sample(3000, length=2)), of_length(model, 2)
    for sentence, p in joint.items():
        assert seen[sentence] / 3000 == pytest.approx(p / sum(joint.values()), abs=0.03)


def test_it_beats_the_unigram_model():
    unigram = ebm_lm.fit("ngram", TRAIN, order=1).perplexity(VALID).perplexity
    assert tiny_model("rnn").perplexity(VALID).perplexity < 0.8 * unigram
