"""What every kind of model must do. A new kind adds one row to `QUICK` in `tests/tiny.py`."""

import itertools

import numpy as np
import pytest

import ebm_lm
from ebm_lm.kinds import KINDS
from tests.tiny import QUICK, TRAIN, VALID, tiny_model


@pytest.fixture(params=KINDS)
def model(request):
    return tiny_model(request.param)


def test_every_sentence_has_a_finite_log_probability(model):
    values = model.log_prob(["", "the cat is on the table", "zebra quux", "the cat " * 300])
    assert values.dtype == np.float64
    assert np.isfinite(values).all()
    assert (values < 0).all()
    assert model.log_prob([]).shape == (0,)


def test_a_score_does_not_depend_on_its_batch(model):
    sentences = ["", *VALID[:12]]
    alone = [model.log_prob([sentence])[0] for sentence in sentences]
    np.testing.assert_allclose(model.log_prob(sentences), alone, rtol=1e-5)
    np.testing.assert_allclose(model.log_prob(sentences[::-1])[::-1], alone, rtol=1e-5)


def test_real_text_has_lower_energy_than_its_reverse(model):
    backwards = [" ".join(sentence.split()[::-1]) for sentence in VALID]
    assert model.energy(VALID).sum() < model.energy(backwards).sum()


def test_short_sentences_hold_no_more_than_all_the_mass(model):
    words = model.vocabulary.words
    short = [" ".join(row) for size in range(3) for row in itertools.product(words, repeat=size)]
    assert np.exp(model.log_prob(short)).sum() < 1


def test_perplexity_counts_words_and_ends_and_skips_blank_lines(model):
    result = model.perplexity(["the cat", "", "zebra <unk> dog"])
    assert (result.sentences, result.tokens, result.oov) == (2, 7, 2)
    expected = np.exp(-model.log_prob(["the cat", "zebra <unk> dog"]).sum() / 7)
    assert result.perplexity == pytest.approx(expected, rel=1e-5)
    assert result.kind in ("exact", "bound", "estimate")


def test_spelling_of_spaces_markers_and_unknown_words_does_not_matter(model):
    forms = ["the <unk> eats", "<s> the\tzebra  eats </s>\r\n", " the\u00a0<UNK> eats "]
    np.testing.assert_allclose(model.log_prob(forms), model.log_prob(forms[:1])[0], rtol=1e-5)


def test_samples_repeat_with_the_seed_and_have_the_length_asked_for(model):
    samples = model.sample(20, seed=1)
    assert samples == model.sample(20, seed=1) != model.sample(20, seed=2)
    assert set(" ".join(samples).split()) <= set(model.vocabulary.words)
    for length in (0, 1, 5):
        assert [len(sample.split()) for sample in model.sample(3, length=length)] == [length] * 3


def test_a_saved_model_is_the_same_model(model, tmp_path):
    model.save(tmp_path / "saved")
    again = ebm_lm.load(tmp_path / "saved")
    assert again.kind == model.kind
    np.testing.assert_array_equal(again.log_prob(VALID), model.log_prob(VALID))
    assert again.sample(5, seed=3) == model.sample(5, seed=3)
    with pytest.raises(ebm_lm.InputError, match="exists already"):
        model.save(tmp_path / "saved")


def test_one_seed_gives_one_model(model):
    again = ebm_lm.fit(model.kind, TRAIN, VALID, config=QUICK[model.kind])
    np.testing.assert_array_equal(again.log_prob(VALID), model.log_prob(VALID))
