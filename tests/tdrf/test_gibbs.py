"""Draws under the envelope, against scores summed by brute force."""

import numpy as np
import pytest
from scipy.special import softmax

from ebm_lm.tdrf.chains import Chains, sweep
from tests.tdrf.oracle import EVERY_KIND, Field, encode, fits

DRAWS = 60_000


def zipf_field(templates, words, scale, classes):
    """Its frequent words have dense and long lists, and its rare words short ones."""
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(1, words + 1)
    rows = rng.choice(words, (1500, 6), p=shares / shares.sum()).tolist()
    return Field(templates, words, scale, rows=rows, classes=classes)


@pytest.mark.parametrize(
    ("templates", "words", "scale", "classes"),
    [
        (EVERY_KIND, 700, 0.5, (20, 5, 60)),
        ("w+cpw+ws+wc", 700, 1.0, (1, 1, 1)),  # a class of more blocks than a block has lanes
        ("w+c+cw+w-w|w--w", 700, 1.0, (300, 1, 1)),  # likewise the envelope
        (EVERY_KIND, 40, 12.0, (7, 2, 9)),  # products overflow float32
    ],
)
@pytest.mark.parametrize("row", [[0, 0, 1], [3, 0, 30, 0]], ids=["frequent", "rare"])
def test_a_redrawn_word_follows_its_conditional(templates, words, scale, classes, row):
    field = zipf_field(templates, words, scale, classes)
    chains = Chains.of(field.features, encode([[5, 0, *row]] * DRAWS), len(row) + 2)
    assert field.features.reach == 3  # so the fourth word is the first to be redrawn
    drawn = sweep(field.lists, chains, np.random.default_rng(1)).rows[:, 4]
    expected = softmax([field.score([5, 0, row[0], word, *row[2:]]) for word in range(words)])
    if expected.max() > 1 - 5 / DRAWS:
        assert np.mean(drawn == expected.argmax()) > 1 - 20 / DRAWS
    else:
        assert fits(drawn.tolist(), range(words), expected) > 1e-4


def test_headers_bound_the_mass_of_every_class():
    field = zipf_field("ww+w-w+cw+www", 700, 1.0, (20, 1, 1))
    lists, rng = field.lists, np.random.default_rng(0)
    bounds, words = lists.bounds, len(lists.cells.word)
    header, slack = len(bounds.mass), []
    assert {words} < set(bounds.lists[:, 1])  # both dense and sparse
    for _ in range(200):
        masses, bound = lists.factor[:words].astype(float), bounds.mass.astype(float)
        for template, probes in ((1, 2), (2, 2), (3, 1), (4, 3)):
            for first, size, _ in rng.choice(bounds.lists[bounds.lists[:, 2] == template], probes):
                cells = np.arange(words) if size == words else lists.cell[first : first + size]
                masses[cells] *= lists.factor[first : first + size]
                bound *= lists.factor[first - header : first]
        slack.append(bound[:20] / np.bincount(bounds.class_of, masses)[:20])
    assert np.min(slack) >= 1
