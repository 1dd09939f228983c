import itertools
import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

import ebm_lm
from ebm_lm.errors import DivergedError
from ebm_lm.runs import Run
from ebm_lm.tdrf import memory, training
from ebm_lm.tdrf.checking import estimate_log_z
from ebm_lm.tdrf.left_to_right import log_normalisers
from ebm_lm.tdrf.settings import WarmStartSettings
from ebm_lm.tdrf.warm_start import WarmStart
from tests.tdrf.oracle import Field, encode
from tests.tiny import QUICK, TRAIN, VALID, tiny_model


def fit(**options):
    return ebm_lm.fit("tdrf", TRAIN, VALID, config=QUICK["tdrf"], **options)


@pytest.mark.parametrize("kind", ["tdrf", "wsme"])
def test_probabilities_over_all_lengths_add_up_to_one(kind):
    rng = np.random.default_rng(0)
    text = [" ".join(rng.choice(["a", "a", "<unk>"], rng.integers(1, 4))) for _ in range(400)]
    model = ebm_lm.fit(kind, text, config=QUICK[kind], templates="w+c+ws", smc={"tolerance": 0.004})
    rows = [" ".join(x) for n in range(15) for x in itertools.product(["a", "b"], repeat=n)]
    assert np.exp(model.log_prob(rows)).sum() == pytest.approx(1, abs=0.01)
    exact = replace(model, normaliser=estimate_log_z(model, "exact"))
    assert np.exp(exact.log_prob(rows)).sum() == pytest.approx(1, abs=1e-4)
    assert (model.perplexity(text).kind, exact.perplexity(text).kind) == ("estimate", "exact")


def test_log_z_goes_on_correctly_past_the_longest_trained_length():
    from ebm_lm.tdrf.exact import exact_log_z

    model = fit(templates="w")
    lengths = np.array([model.normaliser.longest + 10, 200])
    truth = exact_log_z(model.features, model.weights, 200).log_z[lengths]
    assert (abs(model.normaliser.at(lengths) - truth) / lengths < 0.02).all()


def test_the_regression_makes_the_field_follow_the_left_to_right_model():
    field = Field("w+c+cpw", words=4, scale=0.5)
    features, text = field.features, encode(field.rows)
    warm = WarmStart(features, field.lists, text, field.weights, WarmStartSettings(samples=100))
    lookahead, residual = warm.fold(field.weights, np.random.default_rng(0))
    same_length = encode(field.sentences(4))
    marked = features.mark(same_length)
    before = features.score(field.weights, same_length)
    target = before - np.add.reduceat(log_normalisers(field.lists, marked), marked.offsets[:-1])
    shares = np.exp(target)

    def spread(scores):
        return np.sqrt(np.cov(scores - target, aweights=shares))

    assert spread(features.score(field.weights + lookahead, same_length)) < spread(before) / 4
    assert residual < 0.3


@pytest.mark.parametrize(("rounds", "rarity"), [(0, 8), (6, 8), (0, 16), (6, 16)])
def test_the_regression_mends_what_only_the_fields_own_samples_hold(rounds, rarity, monkeypatch):
    """At a rarity of 16 nats, no free particle enters the run either."""
    for name, value in {
        "MOST_STRAY_ROUNDS": rounds,
        "MENDING_ROUNDS": 0,
        "LEAST_SAMPLES": 50,
    }.items():
        monkeypatch.setattr(f"ebm_lm.tdrf.warm_start._{name}", value)
    field = Field("ww", words=2, scale=0, rows=[[0] * 12] * 999 + [[1, 1]])
    field.weights[field.numbers["w", (1,)]] = -rarity  # so rare that no sample has it,
    field.weights[field.numbers["ww", (1, 1)]] = rarity + 2  # but it then calls itself up
    settings, text = WarmStartSettings(samples=0.01), encode(field.rows)
    warm = WarmStart(field.features, field.lists, text, field.weights, settings)
    field.weights += warm.fold(field.weights, np.random.default_rng(0))[0]
    assert (field.probabilities(12)[0] > 0.9) == bool(rounds)


@pytest.mark.parametrize("threads", [1, 3])
def test_the_thread_count_does_not_change_the_model(threads):
    ebm_lm.set_threads(threads)
    try:
        model = fit()
    finally:
        ebm_lm.set_threads(None)
    np.testing.assert_array_equal(model.weights, tiny_model("tdrf").weights)
    np.testing.assert_array_equal(model.normaliser.repeats, tiny_model("tdrf").normaliser.repeats)
    assert not np.array_equal(fit(seed=threads).weights, model.weights)


@pytest.mark.parametrize("saves", [1, 2, 3, 4, 5])
def test_a_resumed_run_ends_as_the_uninterrupted_one(saves, tmp_path, monkeypatch):
    save, calls = Run.save_checkpoint, itertools.count(1)

    def save_then_stop(*arguments):
        save(*arguments)
        if next(calls) == saves:
            raise KeyboardInterrupt

    monkeypatch.setattr(Run, "save_checkpoint", save_then_stop)
    with pytest.raises(KeyboardInterrupt):
        fit(out=tmp_path)
    with pytest.raises(ebm_lm.InputError, match="have changed: seed"):
        fit(out=tmp_path, resume=True, seed=5)
    model, whole = fit(out=tmp_path, resume=True), tiny_model("tdrf")
    np.testing.assert_array_equal(model.log_prob(VALID), whole.log_prob(VALID))
    np.testing.assert_array_equal(model.zeta, whole.zeta)
    rows = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in rows if row["stage"] == "joint SA"] == [0, 2, 4]


def test_divergence_keeps_a_checkpoint_from_which_a_smaller_step_goes_on(tmp_path):
    with pytest.raises(DivergedError, match=r"Lower sa\.step_size.*last good checkpoint"):
        fit(out=tmp_path, sa={"step_size": 30})
    model = fit(out=tmp_path, resume=True)
    np.testing.assert_array_equal(model.weights, tiny_model("tdrf").weights)


def test_sa_alone_learns_from_unigrams():
    model = fit(
        warm_start={"epochs": 0},
        sa={"steps": 60, "step_size": 0.02, "validate_every": 30}
        | {"restart_every": 10, "refit_every": 30},
    )
    unigram = fit(templates="", warm_start={"epochs": 0}, sa={"steps": 0})
    assert model.perplexity(VALID).perplexity < unigram.perplexity(VALID).perplexity / 3


def test_a_checkpoint_with_hidden_mass_is_not_handed_over(tmp_path, monkeypatch):
    phrase = ["q", "r", "s", "t", "u"]
    finish = training._Trainer.finish

    def plant_then_finish(trainer):
        features, ids = trainer.features, trainer.text.vocabulary.ids
        found = features.locate(features.mark(encode([[ids[word] for word in phrase]])))
        weights = trainer.arrays["0.weights"].copy()
        weights[found[1:6, 0]] -= 20
        weights[found[2:6, 1]] += 20
        weights[found[3:6, 2]] += 24
        for key in ("lookahead", "gaps", "overlap", "rows", "lengths"):
            trainer.arrays[f"99.{key}"] = trainer.arrays[f"0.{key}"]
        trainer.arrays["99.weights"] = weights
        trainer.resumed["kept"].append([99, 1.0])
        return finish(trainer)

    monkeypatch.setattr(training._Trainer, "finish", plant_then_finish)
    text = [*TRAIN, *["the " + " ".join(phrase) + " today"] * 2]
    model = ebm_lm.fit("tdrf", text, VALID, config=QUICK["tdrf"], templates="w", out=tmp_path)
    assert (
        "Passed over SA step 99" in json.loads((tmp_path / "report.json").read_text())["notes"][0]
    )
    exact = replace(model, normaliser=estimate_log_z(model, "exact"))
    expected = exact.perplexity(VALID).perplexity
    assert model.perplexity(VALID).perplexity == pytest.approx(expected, rel=0.02)


def test_a_users_class_file_is_used(tmp_path):
    (tmp_path / "classes").write_text("cat animal\ndog animal\nthe article\n")
    model = fit(classes={"file": tmp_path / "classes"})
    cat, dog, the = (
        model.features.classes[0, model.vocabulary.ids[w]] for w in ("cat", "dog", "the")
    )
    assert cat == dog != the
    assert model.features.classes[0].max() == 2


def test_a_run_that_will_not_fit_names_a_cutoff_that_does(monkeypatch):
    needed = memory.peak_bytes(
        tiny_model("tdrf").features, tiny_model("tdrf").vocabulary.encode(TRAIN)
    )
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=0.8 * needed))
    with pytest.raises(ebm_lm.InputError, match="--set cutoff=2"):
        fit()
    assert fit(cutoff=2).features.size < tiny_model("tdrf").features.size


def test_a_large_text_loses_its_rarest_features_unless_a_cutoff_is_given(monkeypatch):
    monkeypatch.setattr(training, "_LARGE_TEXT", 100)
    for given, expected in ((None, [1, 1, 2, 5]), (1, [1, 1, 1, 5])):
        model = fit(templates="ww+w-w+w--w:5", cutoff=given, sa={"steps": 0, "zeta_steps": 0})
        assert [template.cutoff for template in model.features.templates] == expected


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_field_trained_on_cuda_is_as_good_and_the_same_on_the_cpu(tmp_path):
    model, expected = fit(device="cuda", out=tmp_path), tiny_model("tdrf").perplexity(VALID)
    assert model.perplexity(VALID).perplexity == pytest.approx(expected.perplexity, rel=0.02)
    np.testing.assert_allclose(model.log_prob(VALID), ebm_lm.load(tmp_path).log_prob(VALID))
