"""Error counts and their significance, against independent tools."""

import random
import re
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ebm_lm.nbest import rescore_nbest
from ebm_lm.nbest.alignment import Metric
from ebm_lm.nbest.significance import paired_bootstrap
from tests.nbest.lists import noisy_list
from tests.tiny import tiny_model

jiwer = pytest.importorskip("jiwer")

sentences = st.lists(st.sampled_from(["a", "b", "ab", "<unk>", "猫"]), max_size=8).map(" ".join)


@given(sentences.filter(bool), sentences)
def test_edits_equal_jiwers_and_the_alignment_shows_them(reference, text):
    theirs = jiwer.process_words(reference, text)
    edits = Metric().count_edits([reference], [text])
    assert edits == (theirs.insertions, theirs.deletions, theirs.substitutions)
    assert Metric().distances([reference], [text]).item() == sum(edits)
    aligned, inserted = Metric().align(reference, text)
    shown = [
        word for extra, one in zip(inserted, [*aligned, ""], strict=True) for word in (*extra, one)
    ]
    assert " ".join(shown).split() == text.split()
    assert (sum(map(len, inserted)), aligned.count("")) == edits[:2]


def test_characters_leave_spaces_out_and_case_counts_unless_ignored():
    assert Metric(cer=True).count_edits(["猫 在桌子上"], ["猫在 椅子"]) == (0, 1, 1)
    assert Metric().count_edits(["A b"], ["a b"]) == (0, 0, 1)
    assert Metric(ignore_case=True).count_edits(["A b"], ["a b"]) == (0, 0, 0)


def test_every_row_equals_jiwer_and_the_oracle_is_the_best_of_each():
    nbest = noisy_list(40, seed=0)
    result = rescore_nbest(nbest, tiny_model("ngram"))
    for system in result.systems:
        texts = [nbest.texts[choice] for choice in system.choices]
        assert system.wer == pytest.approx(100 * jiwer.wer(nbest.references, texts))
    fewest = [
        min(jiwer.wer(reference, text) for text in nbest.texts[span]) * len(reference.split())
        for reference, span in zip(nbest.references, nbest.spans(), strict=True)
    ]
    assert result.systems[1].errors == pytest.approx(sum(fewest))


@pytest.mark.skipif(not shutil.which("sctk"), reason="needs Debian's sctk")
def test_sclite_counts_the_same_errors_in_our_trn(tmp_path):
    nbest = noisy_list(60, seed=1)
    result = rescore_nbest(nbest, tiny_model("ngram"))
    (tmp_path / "hyp").write_text(result.transcripts(trn=True))
    (tmp_path / "ref").write_text(
        "".join(map("{} ({})\n".format, nbest.references, nbest.ids, strict=True))
    )
    command = [
        "sctk",
        "sclite",
        "-r",
        "ref",
        "trn",
        "-h",
        "hyp",
        "trn",
        "-i",
        "rm",
        "-o",
        "dtl",
        "stdout",
    ]
    report = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert int(re.search(r"Total Error.*\(\s*(\d+)\)", report)[1]) == result.systems[2].errors > 0


def test_the_bootstrap_agrees_with_the_paired_t_test_on_many_utterances():
    rng = random.Random(0)
    first = np.array([rng.randint(1, 5) for _ in range(600)])
    second = first + [rng.choice([-1, -1, 0, 0, 0, 1]) * (rng.random() < 0.3) for _ in first]
    errors = np.array([first, second, first])
    change, same = paired_bootstrap(errors, np.full(600, 10), [(1, 0), (2, 0)], seed=0)
    test = stats.ttest_rel(10 * second, 10 * first)
    assert change.change == pytest.approx(10 * (second - first).mean())
    assert change.interval == pytest.approx(tuple(test.confidence_interval()), abs=0.03)
    assert change.p_value == pytest.approx(test.pvalue, abs=0.01)
    assert same == (0, (0, 0), 1)


def test_three_utterances_prove_nothing():
    [found] = paired_bootstrap(np.array([[2, 2, 2], [1, 1, 1]]), np.full(3, 5), [(1, 0)], seed=0)
    assert found.p_value == 0.25
