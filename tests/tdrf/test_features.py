from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ebm_lm import InputError
from ebm_lm.tdrf.joint_sa import moments
from ebm_lm.tdrf.templates import GROUPS, parse_templates
from ebm_lm.tdrf.torch_features import TorchFeatures
from tests.tdrf.oracle import EVERY_KIND, Field, encode

patterns = st.from_regex(r"[wcbf](-{0,3}[wcbf]){0,4}", fullmatch=True).filter(lambda p: len(p) < 17)


@given(st.lists(patterns | st.sampled_from(list(GROUPS)), max_size=4), st.integers(0, 99))
def test_scores_and_counts_equal_a_plain_count(names, seed):
    field = Field("+".join(names), seed=seed)
    rng = np.random.default_rng(seed)
    rows = [(), *field.rows[:5], *(rng.integers(4, size=n) for n in (1, 2, 9, 30))]
    scores = field.features.score(field.weights, encode(rows))
    np.testing.assert_allclose(scores, [field.score(row) for row in rows], atol=1e-9)
    np.testing.assert_array_equal(field.features.count(encode(rows)), sum(map(field.counts, rows)))


NO_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_CUDA)])
@given(st.lists(patterns | st.sampled_from(list(GROUPS)), max_size=4), st.integers(0, 99))
def test_the_torch_features_equal_the_kernels(device, names, seed):
    field = Field("+".join(names), seed=seed)
    rng, plain = np.random.default_rng(seed), field.features
    text = encode([(), *field.rows[:5], *(rng.integers(4, size=n) for n in (1, 2, 9, 30))])
    batched, shares = TorchFeatures(plain, device), rng.random(text.size)
    np.testing.assert_array_equal(batched.locate(plain.mark(text)), plain.locate(plain.mark(text)))
    np.testing.assert_allclose(batched.score(field.weights, text), plain.score(field.weights, text))
    np.testing.assert_allclose(batched.count(text, shares), plain.count(text, shares), rtol=1e-5)


@pytest.mark.parametrize("device", [None, "cpu", pytest.param("cuda", marks=NO_CUDA)])
def test_the_embedding_feature_equals_a_plain_sum(device):
    field = Field(rank=24)
    features = TorchFeatures(field.features, device) if device else field.features
    rows, shares = [(), *field.rows], np.random.default_rng(0).random(len(field.rows) + 1)
    scores = features.score(field.weights, encode(rows))
    np.testing.assert_allclose(scores, [field.score(row) for row in rows], atol=1e-5)
    expected = shares @ [field.counts(row) for row in rows]
    np.testing.assert_allclose(features.count(encode(rows), shares), expected, atol=1e-4)
    assert abs(expected[-1]) > 0.1


@pytest.mark.parametrize("device", [None, "cpu", pytest.param("cuda", marks=NO_CUDA)])
@pytest.mark.parametrize("tokens", [1, 7, 40])
def test_the_size_of_pieces_changes_nothing(device, tokens, monkeypatch):
    field = Field(rank=8)
    text, plain = encode([(), *field.rows, (), ()]), field.features
    shares = np.random.default_rng(0).random(text.size)
    scores, counts = plain.score(field.weights, text), plain.count(text, shares)
    monkeypatch.setattr("ebm_lm.tdrf.features._PIECE_TOKENS", tokens)
    features = TorchFeatures(plain, device) if device else plain
    np.testing.assert_allclose(features.score(field.weights, text), scores, atol=1e-5)
    np.testing.assert_allclose(features.count(text, shares), counts, atol=1e-4)
    assert not features.count(encode([])).any()


def test_the_features_are_the_instances_seen_often_enough():
    field = Field("w:3+ww:1+cs:2+tied:4")
    cutoffs = {template.pattern: template.cutoff for template in field.features.templates}
    assert (cutoffs["w"], cutoffs["ww"], cutoffs["www"], cutoffs["c-c"]) == (1, 1, 3, 2)
    seen = Counter(key for row in field.rows for _, key in field.instances(row))
    assert set(field.numbers) == {key for key, count in seen.items() if count >= cutoffs[key[0]]}
    assert len(field.numbers) < len(seen)


def test_moments_are_the_mean_and_the_variance_within_lengths():
    field = Field(EVERY_KIND, rank=8)
    counts = np.array([field.counts(row) for row in field.rows])
    lengths = np.array([len(row) for row in field.rows])
    within = sum((lengths == n).mean() * counts[lengths == n].var(axis=0) for n in set(lengths))
    mean, variance = moments(field.features, encode(field.rows))
    np.testing.assert_allclose(mean, counts.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(variance, within, atol=1e-5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("w+wq", "neither a group"),
        ("-w", "neither a group"),
        ("ww:0", "cutoff"),
        ("ww|wc", "only in their gaps"),
        ("w" * 9, "limit"),
        ("w" + "-" * 20 + "w", "limit"),
    ],
)
def test_bad_templates_name_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_templates(text)


@given(st.text("wcbs-|:+ 019\n\u0663", max_size=20))
def test_any_template_text_is_read_or_refused(text):
    try:
        templates = parse_templates(text)
    except InputError:
        return
    assert all(len(row) == len(t.levels) for t in templates for row in t.placements)
