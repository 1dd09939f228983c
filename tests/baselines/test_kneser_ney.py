"""Kneser-Ney against its textbook recursion, written here with dictionaries."""

import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

import ebm_lm
from ebm_lm import storage


def zipf_text(sentences, types, seed):
    rng, words = random.Random(seed), [f"w{i}" for i in range(types)]
    weights = [(rank + 1) ** -1.3 for rank in range(types)]
    return [" ".join(rng.choices(words, weights, k=rng.randint(1, 7))) for _ in range(sentences)]


def textbook(lines, order):
    """Return log p(sentence)."""
    raw = Counter()
    for line in lines:
        row = ("<s>", *line.split(), "</s>")
        raw.update(row[i : i + n] for n in range(1, order + 1) for i in range(len(row) - n + 1))
    del raw["<s>",]
    before = Counter(gram[1:] for gram in raw)
    counts = {g: n if len(g) == order or g[0] == "<s>" else before[g] for g, n in raw.items()}
    known = {gram[0] for gram in raw if len(gram) == 1} | {"<unk>"}
    discounts = {}
    for size in range(1, order + 1):
        n = Counter(count for gram, count in counts.items() if len(gram) == size)
        discounts[size] = [0, 0.5, 1, 1.5]
        if n[1] and n[2] and n[3] and n[4]:
            found = [k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k] for k in (1, 2, 3)]
            discounts[size] = [0, *found] if min(found) > 0 else discounts[size]

    def probability(history, word):
        lower = probability(history[1:], word) if history else 1 / len(known)
        seen = {w: counts[*history, w] for w in known if (*history, w) in counts}
        taken = {w: discounts[len(history) + 1][min(n, 3)] for w, n in seen.items()}
        own = seen.get(word, 0) - taken.get(word, 0)
        return (own + sum(taken.values()) * lower) / sum(seen.values()) if seen else lower

    def log_prob(line):
        row = ("<s>", *(word if word in known else "<unk>" for word in line.split()), "</s>")
        ends = range(1, len(row))
        return sum(math.log(probability(row[max(0, i - order + 1) : i], row[i])) for i in ends)

    return log_prob


@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_scores_equal_the_textbook_recursion(order):
    train, test = zipf_text(500, 200, 0), ["", "zebra w0", *zipf_text(60, 200, 1)]
    expected = list(map(textbook(train, order), test + train[:20]))
    model = ebm_lm.fit("ngram", train, order=order)
    np.testing.assert_allclose(model.log_prob(test + train[:20]), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "lines",
    [["a"], ["a b c"] * 500, ["a b", "b c", "c a d", "d"], ["a b", "b a"] * 3, ["<unk>"]],
    ids=["one word", "all the same", "four lines", "no singletons", "only unknown"],
)
def test_odd_corpora_train_with_fixed_discounts_and_say_so(lines, caplog):
    model = ebm_lm.fit("ngram", lines)
    assert "estimate discounts" in caplog.text
    test = ["", "a", "a b c", "z a a b"]
    np.testing.assert_allclose(model.log_prob(test), list(map(textbook(lines, 5), test)), atol=1e-5)
    assert [len(sample.split()) for sample in model.sample(2, length=9)] == [9, 9]


def short_sentences(model, longest):
    rows = (itertools.product(model.vocabulary.words, repeat=n) for n in range(longest + 1))
    return [" ".join(row) for row in itertools.chain(*rows)]


def test_all_sentences_add_up_to_one():
    model = ebm_lm.fit("ngram", ["a"] * 9 + ["a a"], order=3)
    assert np.exp(model.log_prob(short_sentences(model, 15))).sum() == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize("length", [None, 3])
def test_samples_follow_the_probabilities(length):
    model = ebm_lm.fit("ngram", zipf_text(12, 3, 0), order=3)
    sentences = [s for s in short_sentences(model, 3) if length in (None, len(s.split()))]
    expected = np.exp(model.log_prob(sentences))
    expected = 30_000 * expected / (expected.sum() if length else 1)
    drawn = Counter(model.sample(30_000, length=length))
    common = expected > 10
    found, expected = np.array([drawn[s] for s in sentences])[common], expected[common]
    if (rest := 30_000 - expected.sum()) > 1e-3:
        found, expected = [*found, 30_000 - found.sum()], [*expected, rest]
    assert chisquare(found, expected).pvalue > 0.001


def test_a_quarter_of_a_million_types():
    lines = [" ".join(f"w{i + j}" for j in range(10)) for i in range(0, 250_000, 10)]
    model = ebm_lm.fit("ngram", lines, order=3)
    seen, unseen = model.log_prob(["w249990 w249991 w249992", "w249990 w249992 w249991"])
    assert len(model.vocabulary) == 250_001
    assert seen > unseen + 10


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("contexts", -1, 10**6),
        ("contexts", 0, -5),
        ("contexts", 7, -1),
        ("words", -1, 10**6),
        ("words", 0, 1),
        ("starts", 1, 2),
        ("starts", 2, 3),
        ("starts", -1, 10**6),
        ("log_probs", 3, np.nan),
    ],
)
def test_arrays_that_would_mislead_a_kernel_are_refused(name, place, value, tmp_path):
    ebm_lm.fit("ngram", ["a b c", "b a"], order=3).save(tmp_path)
    metadata, arrays = storage.read_record(tmp_path, "model")
    arrays[name] = arrays[name].copy()
    arrays[name][place] = value
    storage.write_record(tmp_path, "model", metadata, arrays)
    with pytest.raises(ebm_lm.InputError, match="damaged"):
        ebm_lm.load(tmp_path)
