import numpy as np
import pytest
from scipy.special import softmax

from ebm_lm.tdrf.explanation import describe, explain_sentence
from tests.tiny import tiny_model


@pytest.mark.parametrize("sentence", ["the cat sees a zebra", "", "cat"])
def test_the_shares_add_up_to_the_log_probability(sentence):
    model = tiny_model("tdrf")
    result = explain_sentence(model, sentence)
    expected = model.log_prob([sentence])[0] - result["length_term"]
    assert sum(result["templates"].values()) == pytest.approx(expected)
    assert sum(w["share"] for w in result["words"]) + result["boundary_share"] == pytest.approx(
        expected
    )


def test_a_blank_gets_the_words_that_make_the_likeliest_sentences():
    model = tiny_model("tdrf")
    words = model.vocabulary.words
    odds = softmax(model.log_prob([f"the cat is {word} the table" for word in words]))
    blank = explain_sentence(model, "the cat is _ the table")["words"][3]
    assert blank["scored_as"] in ("on", "under")
    for found, best in zip(blank["replacements"], np.argsort(-odds), strict=False):
        assert (found["word"], found["probability"]) == (
            words[best],
            pytest.approx(odds[best], rel=1e-4),
        )


def test_the_description_counts_every_feature_and_names_the_strongest():
    model = tiny_model("tdrf")
    result = describe(model, top=2)
    assert sum(row["features"] for row in result["templates"]) == len(model.weights) - 1
    assert (
        result["templates"][0]["strongest"][0]["weight"]
        == model.weights[1 : len(model.vocabulary) + 2].max()
    )
    [skip] = [row for row in result["templates"] if row["template"] == "w-w"]
    assert skip["strongest"][0]["feature"].split()[1] == "_"
