from collections import Counter
from itertools import pairwise
from math import log

import numpy as np
import pytest

from ebm_lm import InputError
from ebm_lm.tdrf.classes import cluster, read_classes, word_classes
from ebm_lm.tdrf.settings import ClassSettings
from ebm_lm.tdrf.templates import parse_templates
from ebm_lm.text.vocabulary import Vocabulary
from tests.tdrf.oracle import encode


def likelihood(rows, classes):
    pairs = Counter(p for row in rows for p in pairwise([-1, *classes[row], -1]))
    singles = Counter(c for row in rows for c in classes[row])
    return sum(n * log(n) for n in pairs.values()) - 2 * sum(n * log(n) for n in singles.values())


def test_no_single_move_improves_the_clustering():
    rng = np.random.default_rng(0)
    rows = [np.cumsum(rng.geometric(0.5, 6) - 1) % 12 for _ in range(80)]
    classes = cluster(encode(rows), 12, 4, 0)
    assert len(set(classes)) == 4
    for word in range(12):
        for other in range(4):
            moved = np.where(np.arange(12) == word, other, classes)
            assert likelihood(rows, moved) <= likelihood(rows, classes) + 1e-6


def test_a_class_file_is_read_with_one_class_for_what_it_lacks(tmp_path):
    vocabulary = Vocabulary(["<unk>", "cat", "dog", "runs", "the"])
    path = tmp_path / "classes.txt"
    path.write_text("\ufeffcat\tnoun\r\n\ndog  noun\nruns verb\nzebra noun", "utf-8")
    unknown, cat, dog, runs, the = read_classes(str(path), vocabulary)
    assert cat == dog and unknown == the and len({cat, runs, the}) == 3
    for text, cause in [("cat a b", ":1: expected"), ("cat a\ncat b", ":2:"), ("1 cat", "none of")]:
        path.write_text(text)
        with pytest.raises(InputError, match=cause):
            read_classes(str(path), vocabulary)


def test_rare_words_share_the_classes_of_their_ending():
    verbs = [f"{stem}ing" for stem in "abcdef"] + [f"{stem}ed" for stem in "abcde"]
    vocabulary = Vocabulary(["<unk>", "king", "the", *verbs, "odd"])
    rows = [[1, 2] * 3, [0], *([i % 2 + 1, 3 + i, i // 2 % 2 + 1] for i in range(12))]
    text, templates = encode(rows), parse_templates("cc+bw+fw")
    for level in word_classes(templates, ClassSettings(rare=1), vocabulary, text):
        assert len(set(level[3:9])) == len(set(level[9:14])) == 1
        assert len({*level[:4], level[9], level[14]}) == 6
    assert word_classes(templates, ClassSettings(rare=0), vocabulary, text).max() == 14
