import numpy as np
import pytest

from ebm_lm import InputError
from ebm_lm.lengths import LengthPrior
from ebm_lm.tdrf.annealing import ais
from ebm_lm.tdrf.exact import exact_log_z
from ebm_lm.tdrf.normaliser import T_95, Normaliser
from ebm_lm.tdrf.particles import draw_sentences, filter_log_z
from ebm_lm.tdrf.proposal import make_proposal
from ebm_lm.tdrf.smc import smc
from ebm_lm.tdrf.suspects import find_suspects, most_overpaid, runaways
from tests.tdrf.oracle import EVERY_KIND, Field, decode, encode, fits

PRIOR = LengthPrior.fit(np.arange(1, 13))


@pytest.mark.parametrize("templates", ["", "w", "w:2", "wwww+ww:3", "wwwww", "c", "wc", EVERY_KIND])
def test_exact_log_z_equals_enumeration(templates):
    field = Field(templates, words=3, scale=1.0)
    found = exact_log_z(field.features, field.weights, 6)
    np.testing.assert_allclose(found.log_z, field.log_z(6), atol=1e-6)
    np.testing.assert_array_equal(found.smoothed, found.log_z)


def test_exact_log_z_counts_the_embedding_feature():
    field = Field("w", words=3, rank=8)
    found = exact_log_z(field.features, field.weights, 6)
    np.testing.assert_allclose(found.log_z, field.log_z(6), atol=1e-5)


def test_exact_says_why_it_cannot_apply():
    field = Field("w+c", words=200)
    with pytest.raises(InputError, match="not a word n-gram"):
        exact_log_z(field.features, field.weights, 6)


@pytest.mark.parametrize("method", ["smc", "reverse", "ais"])
@pytest.mark.parametrize(("rank", "chains"), [(0, 60), (8, 300)])
def test_estimators_reach_the_true_log_z(method, rank, chains):
    field, rng = Field(words=3, rank=rank), np.random.default_rng(0)
    if method == "ais":
        found = ais(field.lists, field.proposal, np.full(7, chains), 20, rng)
    else:
        suspects = encode(field.rows[:8]) if method == "reverse" else None
        found = smc(field.proposal, PRIOR, 6, 40_000, rng, suspects)
    np.testing.assert_allclose(found.log_z, field.log_z(6), atol=0.05)


def test_the_filter_is_unbiased_for_z_with_very_few_particles():
    field, rng = Field(words=3, scale=0.2), np.random.default_rng(0)
    proposal = field.proposal
    ratios = np.exp(
        [filter_log_z(proposal, np.array([3, 5, 2, 3, 4]), rng) for _ in range(1500)]
        - field.log_z(4)
    )
    assert (abs(ratios.mean(axis=0) - 1) <= 4 * ratios.std(axis=0) / np.sqrt(1500) + 1e-5).all()


def test_intervals_cover_the_truth_about_as_often_as_they_claim():
    field, rng = Field(words=3), np.random.default_rng(0)
    proposal, truth, counts = field.proposal, field.log_z(6), np.array([0, 0, 1, 3, 4, 2, 1])
    runs = [smc(proposal, PRIOR, 6, 800, rng) for _ in range(150)]
    at_six = np.mean([abs(run.log_z[6] - truth[6]) <= T_95 * run.stderr[6] for run in runs])
    in_total = np.mean([abs(counts @ (run.smoothed - truth)) <= run.margin(counts) for run in runs])
    assert 0.88 <= at_six <= 0.995
    assert 0.88 <= in_total <= 0.995


def test_filter_samples_follow_the_model():
    field, lengths = Field(words=3), np.tile([3, 0, 1, 4], 1500)
    rows = decode(draw_sentences(field.proposal, lengths, np.random.default_rng(0), 16, 64))
    assert [len(row) for row in rows] == lengths.tolist()
    for start, length in ((0, 3), (3, 4)):
        assert fits(rows[start::4], field.sentences(length), field.probabilities(length)) > 1e-3


def test_the_reverse_check_finds_mass_that_is_spread_over_many_variations():
    rng = np.random.default_rng(0)
    rows = [rng.integers(2, size=12) for _ in range(200)]
    rows += [rng.integers(2, 12, size=12) for _ in range(100)]
    field = Field("ww", words=12, scale=0, rows=rows)
    for (pattern, words), number in field.numbers.items():
        if min(words) >= 2 and max(words) < 12:  # any such word is rare, but calls up any other
            field.weights[number] = {"w": -14, "ww": 14.5}[pattern]
    proposal = make_proposal(field.features, field.proposal.lists, field.weights, 0 * field.weights)
    truth = exact_log_z(field.features, field.weights, 12).log_z[12]
    suspects = most_overpaid(field.features, field.weights, proposal, encode(rows))
    assert min(decode(suspects)[0]) >= 2
    assert smc(proposal, PRIOR, 12, 800, rng).log_z[12] < truth - 3
    assert smc(proposal, PRIOR, 12, 800, rng, suspects).log_z[12] > truth


def test_the_reverse_check_finds_a_phrase_that_is_unlikely_at_its_start():
    phrase = [3, 4, 5, 6, 7]
    field = Field("w", words=8, scale=0, rows=[[0, 1, 2], [1, 0, 2, 2], [0, *phrase, 1]])
    for word in phrase:
        field.weights[field.numbers["w", (word,)]] = -16
    for order, weight in ((2, 16), (3, 10)):
        for at in range(len(phrase) - order + 1):
            field.weights[field.numbers["w" * order, tuple(phrase[at : at + order])]] = weight
    rng, truth = np.random.default_rng(0), exact_log_z(field.features, field.weights, 12).log_z
    forward = smc(field.proposal, PRIOR, 12, 16_000, rng)
    assert forward.log_z[10] < truth[10] - 5
    assert forward.stderr[10] < 0.1  # so its own error bars hide the fault
    suspects = find_suspects(field.features, field.weights, encode(field.rows), forward)
    assert smc(field.proposal, PRIOR, 12, 16_000, rng, suspects).log_z[10] > forward.log_z[10] + 5


def test_the_reverse_check_finds_a_phrase_that_is_likely_only_at_a_sentences_start():
    rng, phrase, start = np.random.default_rng(0), [3, 4, 5, 6, 7], 9
    rows = [[*phrase, 1], *(rng.integers(3, size=9) for _ in range(300))]
    field = Field("ww+wwwwww", words=8, scale=0, rows=rows)
    field.weights[field.numbers["w", (3,)]] = -16
    for word in phrase[1:]:
        field.weights[field.numbers["w", (word,)]] = -16
        field.weights[field.numbers["ww", (word - 1, word)]] = 16
    field.weights[field.numbers["wwwwww", (start, *phrase)]] = 34
    proposal = make_proposal(field.features, field.proposal.lists, field.weights, 0 * field.weights)
    truth = exact_log_z(field.features, field.weights, 8).log_z[8]
    forward = smc(proposal, PRIOR, 8, 4000, rng)
    assert forward.log_z[8] < truth - 5
    suspects = find_suspects(field.features, field.weights, encode(rows), forward)
    assert smc(proposal, PRIOR, 8, 4000, rng, suspects).log_z[8] > truth


def test_the_reverse_check_finds_a_loop_that_no_training_sentence_has():
    field = Field("w-w|w--w", words=4, scale=0, rows=[[0, 1, 2], [3, 0, 3], [2, 1, 0, 0]])
    field.weights[field.numbers["w", (3,)]] = -16
    field.weights[field.numbers["w-w|w--w", (3, 3)]] = 11
    rng, truth = np.random.default_rng(0), exact_log_z(field.features, field.weights, 20).log_z
    forward = smc(field.proposal, PRIOR, 20, 16_000, rng)
    assert forward.log_z[20] < truth[20] - 5
    suspects = find_suspects(field.features, field.weights, encode(field.rows), forward)
    assert smc(field.proposal, PRIOR, 20, 16_000, rng, suspects).log_z[20] > forward.log_z[20] + 5


def test_the_reverse_check_finds_words_that_call_one_another_up_in_any_order():
    cities = range(2, 12)
    rows = [[0, 1, 1, 0], *([0, a, b, 1] for a in cities for b in cities if a != b)]
    field, rng = Field("ww", words=12, scale=0, rows=rows), np.random.default_rng(0)
    for (pattern, words), number in field.numbers.items():
        if set(words) <= set(cities):
            field.weights[number] = {"w": -14, "ww": 13.6}[pattern]
    proposal = make_proposal(field.features, field.proposal.lists, field.weights, 0 * field.weights)
    truth = exact_log_z(field.features, field.weights, 24).log_z[24]
    assert smc(proposal, PRIOR, 24, 4000, rng).log_z[24] < truth - 5
    suspects = runaways(proposal, encode(rows), 1, rng)
    assert smc(proposal, PRIOR, 24, 4000, rng, suspects).log_z[24] > truth


def test_smoothing_removes_noise_and_keeps_real_bumps():
    truth = 0.3 * np.arange(61.0)
    truth[30] += 5
    noisy = Normaliser("smc", truth + 0.1 * np.random.default_rng(0).standard_normal((8, 61)))
    assert np.diff(noisy.smoothed[42:], 2).std() < np.diff(noisy.log_z[42:], 2).std()
    assert abs(noisy.smoothed - truth).max() < 0.25
    straight = Normaliser("exact", 0.3 * np.arange(61.0)[None])
    assert straight.at([1000]) == pytest.approx(300)
