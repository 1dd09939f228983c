"""Where X and Y start: bigram counts, or a file of word vectors."""

import numpy as np
import pytest

import ebm_lm
from ebm_lm.crf.vectors import read_vectors
from ebm_lm.text.vocabulary import Vocabulary
from tests.tiny import QUICK, TRAIN, VALID

VOCABULARY = Vocabulary(["<unk>", "caf\u00e9", "DOG", "7", "Cat", "absent"])
GLOVE = "cat 9 9\ncafe\u0301 1 -2e0\ndog . . 8 8\ndog 3 4\n7 5 6\nCat 0.5 0\nother 1 1\ndog 7 7\n"
FROZEN = {
    "training": {"learning_rate": 1e-12, "word_learning_rate": 1e-12},
    "factors.learning_rate": 1e-12,
}


@pytest.mark.parametrize(
    "text",
    [GLOVE, "8 2\n" + GLOVE.replace("\n", " \n"), "\ufeff\n" + GLOVE.replace(" ", "\t").rstrip()],
    ids=["glove", "word2vec", "tabs"],
)
def test_each_form_gives_the_same_vectors(text, tmp_path):
    (tmp_path / "vectors").write_text(text, "utf-8", newline="\r\n")
    expected = [[0, 0], [1, -2], [3, 4], [5, 6], [0.5, 0], [0, 0]]
    np.testing.assert_array_equal(read_vectors(tmp_path / "vectors", VOCABULARY), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cat 1 2\ndog 1\n", "vectors:2: 1 numbers, but the first vector has 2"),
        ("cat 1 2\n\ndog 1 nan\n", "vectors:3: expected a finite number, found 'nan'"),
        ("cat 1,5 2\n", "vectors:1: expected a finite number, found '1,5'"),
        ("cat\n", "vectors:1: no numbers"),
        ("zebra 1 2\n", "for no word"),
        ("", "for no word"),
    ],
)
def test_a_fault_is_named_with_its_line(text, message, tmp_path):
    (tmp_path / "vectors").write_text(text)
    with pytest.raises(ebm_lm.InputError, match=message):
        read_vectors(tmp_path / "vectors", VOCABULARY)


def perplexity(kind, **settings):
    return ebm_lm.fit(kind, TRAIN, VALID, **settings).perplexity(VALID).perplexity


@pytest.mark.parametrize("interaction", ["diagonal", "full"])
def test_the_untrained_model_is_near_the_bigram_model(interaction):
    pairs = {"rank": 40, "interaction": interaction}
    found = perplexity("crf-ssm", config=QUICK["crf-ssm"], pairs=pairs, **FROZEN)
    assert found < 1.15 * perplexity("ngram", order=2)


def test_vectors_that_know_the_words_give_a_better_start_than_random_ones(tmp_path):
    words = sorted(set(" ".join(TRAIN).split()))
    followed = np.zeros((len(words), len(words)))
    for sentence in TRAIN:
        ids = [words.index(word) for word in sentence.split()]
        np.add.at(followed, (ids[:-1], ids[1:]), 1)
    found = []
    for vectors in (np.hstack([followed, followed.T]), np.random.default_rng(0).random((200, 50))):
        path = tmp_path / f"{len(found)}.txt"
        rows = zip(words, np.sqrt(vectors), strict=False)
        path.write_text("".join(f"{word} {' '.join(map(str, row))}\n" for word, row in rows))
        options = {"config": QUICK["crf-ssm"], "factors": {"vectors": path}}
        found.append(perplexity("crf-ssm", **options, **FROZEN))
    assert found[0] < 0.8 * found[1]
