"""Embeddings in a trained model. Their sums meet enumeration in the tests of each part."""

import numpy as np
import pytest
import torch

import ebm_lm
from ebm_lm import storage
from ebm_lm.runs import Run
from ebm_lm.tdrf.checking import estimate_log_z
from ebm_lm.tdrf.embeddings import exponentiate
from ebm_lm.tdrf.explanation import describe, explain_sentence
from tests.tiny import QUICK, TRAIN, VALID

EMBEDDINGS = {"rank": 8, "words": 30, "epochs": 3}


def fit(**options):
    """The one template sees classes two apart, so only the embeddings can see neighbours."""
    settings = {"templates": "c-c", "embeddings": EMBEDDINGS} | options
    return ebm_lm.fit("tdrf", TRAIN, VALID, config=QUICK["tdrf"], **settings)


@pytest.fixture(scope="module")
def model():
    return fit()


def test_the_series_is_exp():
    scores, factors = np.linspace(-100, 100, 10_001, dtype=np.float32), np.empty(10_001)
    exponentiate(scores, np.float32(0.5), factors)
    np.testing.assert_allclose(factors, np.exp(scores.astype(float) / 2), rtol=1e-5)


def test_embeddings_learn_what_the_templates_cannot_see(model):
    plain = fit(embeddings={"rank": 0})
    assert model.perplexity(VALID).perplexity < 0.8 * plain.perplexity(VALID).perplexity
    assert len(set(model.features.embeddings.owner)) < len(model.vocabulary)  # rare words share
    lengths = np.arange(4, 12)  # the text has none shorter, where standard errors reach 0.1
    errors = model.normaliser.at(lengths) - estimate_log_z(model, "exact").at(lengths)
    assert np.abs(errors / lengths).max() < 0.07


def test_a_run_resumed_on_other_threads_saves_the_same_model(model, tmp_path, monkeypatch):
    save, state = Run.save_checkpoint, (torch.get_num_threads(), torch.get_rng_state().tolist())

    def save_then_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "save_checkpoint", save_then_stop)
        patch.setattr("ebm_lm.threads._limit", 3)
        fit(out=tmp_path)
    monkeypatch.delattr("ebm_lm.tdrf.bilinear.train_embeddings")
    fit(out=tmp_path, resume=True)
    np.testing.assert_array_equal(ebm_lm.load(tmp_path).log_prob(VALID), model.log_prob(VALID))
    assert state == (torch.get_num_threads(), torch.get_rng_state().tolist())


def test_explain_gives_the_embeddings_their_share(model):
    result = explain_sentence(model, VALID[0])
    expected = pytest.approx(model.log_prob(VALID[:1])[0] - result["length_term"], abs=1e-4)
    assert result["templates"]["embeddings"] > 1
    assert sum(result["templates"].values()) == expected
    assert sum(word["share"] for word in result["words"]) + result["boundary_share"] == expected
    assert describe(model)["templates"][-1]["strongest"][0]["weight"] == model.weights[-1]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("embedding_owner", lambda array: array + 1),
        ("embedding_owner", lambda array: array[:-1]),
        ("embedding_vectors", lambda array: array[:, :-1]),
        ("embedding_vectors", lambda array: array[..., :-1]),
        ("embedding_mixes", lambda array: np.vstack([array, array])),
        ("embedding_mixes", lambda array: array * np.inf),
        ("embedding_mixes", lambda array: array * 1e36),
        ("weights", lambda array: array[:-1]),
    ],
)
def test_damaged_embeddings_are_refused(model, tmp_path, name, change):
    model.save(tmp_path)
    metadata, arrays = storage.read_record(tmp_path, "model")
    storage.write_record(tmp_path, "model", metadata, arrays | {name: change(arrays[name])})
    with pytest.raises(ebm_lm.InputError, match="damaged"):
        ebm_lm.load(tmp_path)


def test_embeddings_need_a_template_that_looks_back():
    with pytest.raises(ebm_lm.InputError, match="add one such as ww"):
        fit(templates="b")


def test_embeddings_train_on_one_word():
    model = ebm_lm.fit("tdrf", ["hello"], embeddings={"rank": 8})
    assert np.isfinite(model.log_prob(["hello", "", "a b"])).all()
