import contextlib
import gzip
import math

import numpy as np
import pytest
from hypothesis import given, settings

import ebm_lm
from tests.nbest.damage import damaged
from tests.tiny import VALID, tiny_model

# Pruned: `a b </s>` is listed though `b </s>` is not.
ARPA = """\
\\data\\
ngram 1=5
ngram 2=3
ngram 3=2

\\1-grams:
-2\t<unk>
-99\t<s>\t-0.5
-0.6\tb\t-0.25
-0.3\ta\t-1e-1
-0.9\t</s>

\\2-grams:
-0.2\ta b\t0.05
-0.1\t<s> a\t-0.4
-.7\tb a

\\3-grams:
-0.15\ta b </s>
-0.05\t<s> a b

\\end\\
"""
LOG10 = {
    "a b": -0.1 - 0.05 - 0.15,
    "": -0.5 - 0.9,
    "b a": (-0.5 - 0.6) - 0.7 + (-0.1 - 0.9),
    "a b z": -0.1 - 0.05 + (0.05 - 0.25 - 2) - 0.9,
}


def opened(tmp_path, content):
    path = tmp_path / "model.arpa"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return ebm_lm.load(path)


@pytest.mark.parametrize(
    "content",
    [
        ARPA,
        "\ufeff" + ARPA.replace("\n", "\r\n"),
        "Made by a tool, see \\data\\ below.\n\n" + ARPA.rstrip(),
        ARPA.replace("\t", "  ").replace("\n", " \n ").replace("=", "= "),
        ARPA.replace("<unk>", "<UNK>").replace("-99", "-inf").replace("s>", "S>"),
        ARPA.replace("1=5", "1=7").replace("-2\t", "-8\t<UNK>\n-3\tx\u00a0y\n-2\t"),
        gzip.compress(ARPA.encode()),
    ],
    ids=["clean", "windows", "remarks", "spaces", "capitals", "unspellable", "gzip"],
)
def test_scores_follow_the_backoff_rule(content, tmp_path):
    scores = opened(tmp_path, content).log_prob(list(LOG10))
    np.testing.assert_allclose(scores / math.log(10), list(LOG10.values()), rtol=1e-6)


def test_a_closed_vocabulary_gives_unknown_words_next_to_nothing(tmp_path, caplog):
    model = opened(tmp_path, ARPA.replace("1=5", "1=4").replace("-2\t<unk>\n", ""))
    assert model.log_prob(["z"])[0] / math.log(10) == pytest.approx(-0.5 - 99 - 0.9)
    assert "no <unk>" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (ARPA, "", "ends before"),
        (ARPA, "some text", "nor an ARPA file"),
        ("\\end\\", "", "cut short"),
        ("2=3", "2=4", "3 2-grams where its header says 4"),
        ("2=3", "2=99999999999", "over the limits"),
        ("2=3", "2", ":3: expected a line like"),
        ("\\2-", "\\4-", ":13: expected .2-grams"),
        ("-.7", "nan", ":16: a log-probability"),
        ("-.7", "0.7", ":16: a log-probability"),
        ("0.05\n", "x\n", ":14: a backoff"),
        ("b a", "b", ":16: expected a log-probability, 2 word"),
        ("b a", "b c", ":16: a word is not among"),
        ("b a", "a b", ":16: repeats the n-gram of line 14"),
        ("<s> a b", "b b a", ":20: this n-gram less its last word"),
    ],
)
def test_faults_are_named_with_their_line(old, new, message, tmp_path):
    with pytest.raises(ebm_lm.InputError, match=message):
        opened(tmp_path, ARPA.replace(old, new))


@settings(max_examples=200)
@given(content=damaged(ARPA))
def test_a_damaged_file_is_refused_or_gives_a_sound_model(content, tmp_path_factory):
    with contextlib.suppress(ebm_lm.InputError):
        model = opened(tmp_path_factory.getbasetemp(), content)
        assert np.isfinite(model.log_prob([*LOG10, *model.sample(1, length=4)])).all()


@pytest.mark.parametrize("name", ["kn.arpa", "kn.arpa.gz"])
def test_a_written_file_reads_back_and_is_not_overwritten(name, tmp_path):
    model = tiny_model("ngram")
    model.write_arpa(tmp_path / name)
    again = ebm_lm.load(tmp_path / name)
    np.testing.assert_allclose(again.log_prob(VALID), model.log_prob(VALID), rtol=1e-6)
    assert ((tmp_path / name).read_bytes()[:2] == b"\x1f\x8b") == name.endswith(".gz")
    with pytest.raises(ebm_lm.InputError, match="exists already"):
        model.write_arpa(tmp_path / name)


def test_words_that_look_like_numbers_or_headings_survive(tmp_path):
    lines = ["-1.5 0 nan", "\\end\\ größe 0", "ngram \\2-grams: \\end\\"]
    model = ebm_lm.fit("ngram", lines, order=2)
    model.write_arpa(tmp_path / "odd.arpa")
    again = ebm_lm.load(tmp_path / "odd.arpa")
    np.testing.assert_allclose(again.log_prob(lines), model.log_prob(lines), rtol=1e-6)


def test_kenlm_gives_the_same_scores(tmp_path):
    kenlm = pytest.importorskip("kenlm")
    model, lines = tiny_model("ngram"), ["", "the zebra sleeps", *VALID]
    model.write_arpa(tmp_path / "kn.arpa")
    scores = list(map(kenlm.Model(str(tmp_path / "kn.arpa")).score, lines))
    np.testing.assert_allclose(model.log_prob(lines) / math.log(10), scores, rtol=1e-5)
