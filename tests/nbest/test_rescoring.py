import itertools
from dataclasses import replace

import numpy as np
import pytest

import ebm_lm
from ebm_lm.nbest import NbestList, Weights, rescore_nbest
from ebm_lm.nbest.rescoring import Scored, rescore_scored
from ebm_lm.nbest.scoring import LmScores, fold_case
from ebm_lm.nbest.selection import Options, Selector
from tests.nbest.lists import noisy_list
from tests.tiny import TRAIN, tiny_model

TEST, DEV = noisy_list(80, seed=0), noisy_list(80, seed=1)


@pytest.fixture
def model():
    return tiny_model("ngram")


def test_given_weights_choose_the_highest_total(model):
    other = ebm_lm.fit("ngram", TRAIN[:5], order=1)
    weights = Weights(lm=(0.3, 0.1), word_bonus=0.5, unknown_penalty=(2, 0.25))
    result = rescore_nbest(TEST, {"a": model, "b": other}, weights=weights)

    def total(row):
        words = TEST.texts[row].split()
        value = TEST.scores[row] + 0.5 * len(words)
        for lm, weight, penalty in ((model, 0.3, 2), (other, 0.1, 0.25)):
            unknown = sum(word not in lm.vocabulary.ids for word in words)
            value += weight * lm.log_prob([TEST.texts[row]])[0] - penalty * unknown
        return value

    expected = [max(range(span.start, span.stop), key=total) for span in TEST.spans()]
    assert result.choices.tolist() == expected
    assert [one.name for one in result.systems] == ["first-pass", "oracle", "a", "b", "combined"]
    assert len(result.comparisons) == 4 + 3


def test_tuning_does_as_well_as_a_fine_grid(model):
    tuned = rescore_nbest(replace(TEST, references=None), model, dev=DEV).weights
    result = rescore_nbest(DEV, model)
    selector, every = Selector(DEV, result.lms, result.errors, Options()), np.arange(80)
    grid = itertools.product(np.linspace(0, 2, 21), np.linspace(-2, 6, 17), [0, 3])
    tried = [Weights(lm=lm, word_bonus=bonus, unknown_penalty=unk) for lm, bonus, unk in grid]
    ours, *others = (result.errors[selector.choose(one, every)].sum() for one in (tuned, *tried))
    assert ours <= min(others) + 1 < result.systems[0].errors


@pytest.mark.parametrize("scale", [1e-4, 3000])
def test_the_scale_of_the_scores_does_not_matter(scale, model):
    plain = rescore_nbest(TEST, model, dev=DEV)
    scaled = rescore_nbest(noisy_list(80, 0, scale), model, dev=noisy_list(80, 1, scale))
    assert scaled.winners == plain.winners
    np.testing.assert_allclose(scaled.weights.vector, scale * plain.weights.vector, rtol=1e-4)


def test_a_harmful_model_gets_no_weight():
    def scored(nbest):
        errors = rescore_nbest(nbest, tiny_model("ngram")).errors
        same = np.zeros(len(errors), np.int64)
        return Scored(nbest, [LmScores("worst first", errors.astype(float), same, same, 0)])

    result = rescore_scored(scored(TEST), scored(DEV), None, Options())
    assert result.weights.lm == (0,)
    assert result.systems[2].errors == result.systems[0].errors


def test_no_reference_has_a_say_in_its_own_utterance(model):
    result = rescore_nbest(TEST, model)
    assert result.tuning == "cross-validation"
    assert result.systems[2].errors < result.systems[0].errors
    lasts = [TEST.texts[stop - 1] for stop in TEST.offsets[1:17]]
    misled = rescore_nbest(replace(TEST, references=lasts + TEST.references[16:]), model)
    assert misled.choices[:16].tolist() == result.choices[:16].tolist()
    shuffled = rescore_nbest(TEST.take(np.random.default_rng(0).permutation(80)), model)
    assert (shuffled.winners, shuffled.comparisons) == (result.winners, result.comparisons)


def test_the_list_reported_is_never_tuned_on(model, caplog):
    assert rescore_nbest(TEST, model, dev=TEST).tuning == "cross-validation"
    part, rest = TEST.take(np.arange(30)), TEST.take(np.arange(30, 80))
    weights = rescore_nbest(part, model, dev=TEST).weights
    assert weights == rescore_nbest(part, model, dev=rest).weights
    assert "30 of the 80 dev utterances" in caplog.text
    with pytest.raises(ebm_lm.InputError, match="tuned on this very list"):
        rescore_nbest(rest, model, weights=weights)
    assert rescore_nbest(TEST.take(np.arange(1)), model).tuning == "default"


def test_an_old_lm_is_shared_or_replaced_and_never_counted_twice(model):
    def with_old_lm(nbest):
        columns = {"old_lm": model.log_prob(nbest.texts)}
        return replace(nbest, columns=columns, first_pass_weight=0.8)

    nbest = replace(with_old_lm(TEST), references=None)
    once = nbest.best(nbest.scores + 0.8 * nbest.columns["old_lm"]).tolist()
    assert rescore_nbest(nbest, model).choices.tolist() == once
    replaced = rescore_nbest(nbest, model, replace_old_lm=True)
    assert (replaced.choices.tolist(), replaced.weights.old_lm) == (once, 0)
    tuned = rescore_nbest(nbest, model, dev=with_old_lm(DEV), replace_old_lm=True)
    assert tuned.weights == rescore_nbest(TEST, model, dev=DEV).weights
    with pytest.raises(ebm_lm.InputError, match="score columns"):
        rescore_nbest(nbest, model, dev=DEV)


def test_minimum_bayes_risk_takes_the_consensus(model):
    texts = ["x y z", "a b c", "a b d", "a e c"]
    nbest = NbestList.from_rows(["u"] * 4, texts, np.log([0.31, 0.23, 0.23, 0.23]))
    assert rescore_nbest(nbest, model, weights=Weights(lm=0)).winners == {"u": "x y z"}
    assert rescore_nbest(nbest, model, weights=Weights(lm=0), mbr=True).winners == {"u": "a b c"}
    sharp = Weights(lm=0, posterior_scale=50)
    assert rescore_nbest(nbest, model, weights=sharp, mbr=True).winners == {"u": "x y z"}
    result = rescore_nbest(TEST, model, mbr=True)
    assert result.weights.posterior_scale > 0
    assert result.systems[2].errors < result.systems[0].errors


def test_case_is_folded_for_scoring_only(model):
    shouted = replace(TEST, texts=[text.upper() for text in TEST.texts], references=None)
    plain, result = (rescore_nbest(one, model, dev=DEV) for one in (TEST, shouted))
    assert result.winners == {name: text.upper() for name, text in plain.winners.items()}
    unknown = " ".join(TEST.texts).split().count("zebra")
    assert result.lms[0].unknown.sum() == unknown > 0


def test_a_vocabulary_keeps_its_odd_capital_and_a_mixed_one_is_left_alone():
    assert fold_case(["The N CATS"], ebm_lm.fit("ngram", [*TRAIN, "N"])) == ["the N cats"]
    assert fold_case(["The cat"], ebm_lm.fit("ngram", ["THE DOG"])) == ["THE CAT"]
    assert fold_case(["The CAT"], ebm_lm.fit("ngram", ["The dog"])) == ["The CAT"]


def test_references_in_another_case_are_pointed_out(model, caplog):
    shouted = replace(TEST, references=[text.upper() for text in TEST.references])
    assert rescore_nbest(shouted, model).systems[0].wer >= 100
    assert "--ignore-case" in caplog.text
    forgiven = rescore_nbest(shouted, model, ignore_case=True)
    assert forgiven.winners == rescore_nbest(TEST, model).winners


def test_a_character_model_serves_chinese():
    model = ebm_lm.fit("ngram", ["猫在桌子上", "狗在椅子上"] * 3, vocabulary={"unit": "char"})
    nbest = NbestList.from_rows(["u", "u"], ["猫再桌子上", "猫在 桌子上"], [-1, -1.2])
    result = rescore_nbest(nbest.with_references({"u": "猫在桌子上"}), model, cer=True)
    assert [system.wer for system in result.systems] == [20, 0, 0]
