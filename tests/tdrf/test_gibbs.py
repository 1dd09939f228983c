"""Draws under the envelope, against scores summed by brute force."""

import numpy as np
import pytest
from scipy.special import softmax

from ebm_lm.blocks import LANES
from ebm_lm.tdrf.chains import Chains, sweep
from ebm_lm.tdrf.conditional import weigh, with_enough_range
from ebm_lm.tdrf.envelope import enclose, new_entries, new_found, sort_lists
from ebm_lm.tdrf.lists import SIZE_BITS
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


@pytest.mark.parametrize("templates", ["ww+w-w+cw+www", "w+ws+cpw", "ww:9+www+cw+ccw+w-w|w--w"])
def test_the_envelope_bounds_the_mass_of_every_class(templates):
    field = zipf_field(templates, 700, 1.0, (20, 1, 1))
    lists = field.lists
    bounds, words = lists.bounds, len(lists.cells.word)
    assert {words} < set(bounds.lists[:, 1])  # both dense and sparse
    assert len(bounds.families) <= len(bounds.lists)  # some lists settle others
    work = with_enough_range(lambda new_work: new_work(lists))
    found, entries = new_found(lists, 1), [new_entries(lists), new_entries(lists)]
    envelope, slack = np.zeros(len(bounds.mass), np.float32), []
    for row in field.rows[:100]:
        marked = field.features.mark(encode([row])).tokens
        for position in range(1, len(row) + 1):
            work.previous[0] = -1
            weigh(lists, work, marked, position)
            masses = np.bincount(bounds.class_of[::LANES], work.blocks)[:20]
            values = work.found[:, 0] << SIZE_BITS | work.found[:, 1]
            sort_lists(lists, values, 1, found)
            work.shared[:] = 1
            enclose(lists, work, found, 0, *entries, envelope)
            slack.append(envelope[:20] / masses)
    assert np.min(slack) >= 1 - 1e-5
