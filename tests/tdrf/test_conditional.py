import numpy as np
import pytest
from scipy.special import softmax

from ebm_lm.tdrf.chains import conditionals
from ebm_lm.tdrf.left_to_right import expected_counts, generate, log_normalisers
from ebm_lm.tdrf.lists import build_lists, set_weights
from tests.tdrf.oracle import EVERY_KIND, Field, decode, encode, fits


@pytest.mark.parametrize(
    ("templates", "words", "scale", "rank"),
    [
        (EVERY_KIND, 4, 0.5, 0),
        (EVERY_KIND, 4, 0.5, 16),
        ("w+c+wsh+csh+tied", 4, 0.5, 0),
        (EVERY_KIND, 4, 15.0, 0),  # products overflow float32
        (EVERY_KIND, 4, 15.0, 8),
        ("w+c+cpw+wb", 1100, 0.5, 0),  # several tiles, with sparse and dense lists
        ("ww", 1100, 0.5, 3),
    ],
)
def test_the_conditional_is_exact(templates, words, scale, rank):
    rng = np.random.default_rng(1)
    rows = [[0, int(word), 1, 2] for word in rng.integers(words, size=600)] if words > 4 else None
    field = Field(templates, words, scale, rows=rows, rank=rank)
    for row in [[3], [0, 5 % words, 1, 2], list(field.rows[0])]:
        marked = field.features.mark(encode([row])).tokens
        found = conditionals(field.lists, marked, range(1, len(row) + 1))
        for at in range(len(row)):
            scores = [field.score([*row[:at], word, *row[at + 1 :]]) for word in range(words)]
            np.testing.assert_allclose(found[at], softmax(scores), rtol=1e-4, atol=1e-12)


def test_the_conditional_is_exact_for_250_000_words():
    words, rng = 250_000, np.random.default_rng(0)
    middles = rng.integers(words, size=50).tolist()
    field = Field("ww+www+cw", words, 2.0, rows=[[words - 1, word, 7] for word in middles])
    marked = field.features.mark(encode([[words - 1, 0, 7]])).tokens
    [found] = conditionals(field.lists, marked, [2])
    tried = [*middles, 0, 70_000, words - 1]
    expected = softmax([field.score([words - 1, word, 7]) for word in tried])
    np.testing.assert_allclose(found[tried] / found[tried].sum(), expected, rtol=1e-4)
    assert found.sum() == pytest.approx(1, rel=1e-4)


def next_word_features(field, prefix):
    """(word or end, feature): the counts of the features that end at the next position."""
    table = np.zeros((field.words + 1, field.features.size))
    for word in range(field.words + 1):
        row = [*prefix, word] if word < field.words else prefix
        table[word, field.features.embedded] = field.pairs(row)[len(prefix) + 1]
        for at, key in field.instances(row):
            if at == len(prefix) + 1 and key in field.numbers:
                table[word, field.numbers[key]] += 1
    return table


@pytest.mark.parametrize("rank", [0, 8])
def test_next_word_normalisers_and_expected_counts_are_exact(rank):
    field = Field(rank=rank)
    lists = set_weights(build_lists(field.features, both_sides=False), field.weights)
    rows = [list(row) for row in field.rows[:6]]
    tables = [next_word_features(field, row[:n]) for row in rows for n in range(len(row) + 1)]
    marked = field.features.mark(encode(rows))
    np.testing.assert_allclose(
        np.delete(log_normalisers(lists, marked), marked.offsets[:-1]),
        [np.logaddexp.reduce(table @ field.weights) for table in tables],
        atol=1e-5,
    )
    expected = sum(softmax(table @ field.weights) @ table for table in tables)
    np.testing.assert_allclose(
        expected_counts(field.features, lists, marked)[0], expected, atol=1e-4
    )


def test_left_to_right_samples_follow_the_next_word_distribution():
    field = Field(words=40, rows=[[n, n * 7 % 40] for n in range(40)])
    marked, _ = generate(field.lists, 30_000, 1, np.random.default_rng(0))
    first = [row[1] for row in decode(marked)]
    assert fits(first, range(41), softmax(next_word_features(field, []) @ field.weights)) > 1e-3
