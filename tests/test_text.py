import bz2
import gzip
import lzma
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebm_lm import InputError, TextFile
from ebm_lm.lengths import LengthPrior
from ebm_lm.settings import VocabularySettings
from ebm_lm.text.corpora import named_corpus
from ebm_lm.text.reader import MAX_LINE_CHARACTERS
from ebm_lm.text.sentences import Sentences
from ebm_lm.text.training_text import prepare
from ebm_lm.text.vocabulary import MAX_SENTENCE_WORDS, Vocabulary

CLEAN = 'the café is "null"\nnan is <unk> here\nthe end\n'
FORMS = {
    "bom": ("\ufeff" + CLEAN).encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "tabs": CLEAN.replace(" ", "\t").encode(),
    "spaces": CLEAN.replace(" ", "  \u00a0").replace("\n", " \n ").encode(),
    "no final newline": CLEAN.rstrip().encode(),
    "blank lines": CLEAN.replace("\n", "\n\n<s> </s>\n \n").encode(),
    "decomposed": unicodedata.normalize("NFD", CLEAN).encode(),
    "markers": "".join(f"<s> {line} </s>\n" for line in CLEAN.splitlines()).encode(),
    "upper unknown": CLEAN.replace("<unk>", "<UNK>").encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


def prepared(text, **settings):
    return prepare(text, None, VocabularySettings(**settings), needs_valid=False)


def read(text):
    result = prepared(text)
    return result.vocabulary.decode(result.train)


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(form, tmp_path):
    (tmp_path / "text").write_bytes(FORMS[form])
    assert read(tmp_path / "text") == CLEAN.splitlines()


@pytest.mark.parametrize(("encoding", "line"), [("latin-1", 3), ("utf-16", 1), ("utf-16-le", 2)])
def test_another_encoding_is_named_by_line_and_read_on_request(encoding, line, tmp_path):
    path = tmp_path / "text"
    path.write_text("\n\n" + CLEAN, encoding)
    with pytest.raises(InputError, match=f"text:{line}: .*--encoding"):
        read(path)
    assert read(TextFile(path, encoding)) == CLEAN.splitlines()


def test_utterance_ids_are_pointed_out_and_dropped_on_request(tmp_path, caplog):
    path = tmp_path / "text"
    path.write_text(
        "".join(f"u-{n} {line}\n" for n, line in enumerate(CLEAN.splitlines())), "utf-8"
    )
    assert read(TextFile(path, ids=True)) == CLEAN.splitlines()
    assert not caplog.text
    read(path)
    assert "--ids" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no words"),
        (b" \n\n", "no words"),
        (gzip.compress(CLEAN.encode())[:-12], "cannot be read"),
        (b"a " * 2 * MAX_LINE_CHARACTERS, "characters"),
        (b"a " * (MAX_SENTENCE_WORDS + 1), "words. Put one"),
    ],
    ids=["empty", "blank", "truncated", "long line", "many words"],
)
def test_bad_files_name_the_cause(content, cause, tmp_path):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "text")


def test_file_names_in_a_list_are_not_taken_for_sentences(tmp_path):
    (tmp_path / "a.txt").write_text("one two\n")
    assert read([tmp_path / "a.txt", "three"]) == ["one two", "three"]
    with pytest.raises(InputError, match="Path objects"):
        read([str(tmp_path / "a.txt")])


@given(st.lists(st.text(st.sampled_from("ab é\t\n\x1f\x85\u3000\u0301语\0") | st.characters())))
def test_encoding_splits_as_python_does(sentences):
    plain = [unicodedata.normalize("NFC", s.replace("\ufeff", "")).split() for s in sentences]
    vocabulary = Vocabulary.build(sentences)
    assert vocabulary.decode(vocabulary.encode(sentences)) == [" ".join(row) for row in plain]


def test_the_vocabulary_has_a_minimum_count_a_maximum_size_and_characters():
    text = ["a a a b b c", "d"]
    assert prepared(text, min_count=2).vocabulary.words == ["<unk>", "a", "b"]
    assert prepared(text, max_size=2).vocabulary.words == ["<unk>", "a"]
    chinese = prepared(["猫在 桌上<unk>"], unit="char")
    assert chinese.train.lengths.tolist() == [5]


@pytest.mark.parametrize("text", [["a b", "a b"], ["a"], [f"a b c w{n}" for n in range(200)]])
def test_the_unknown_word_is_always_in_the_training_text(text):
    result = prepared(text)
    assert 1 <= (result.train_with_unknown().tokens == result.vocabulary.unknown).sum() <= 8


def test_the_unknown_word_takes_no_words_only_place():
    result = prepared([f"a b c once{n} twice{n // 2}" for n in range(200)])
    counts = np.bincount(result.train_with_unknown().tokens, minlength=len(result.vocabulary))
    assert counts[result.vocabulary.unknown] == 10
    assert counts.min() == 1
    assert counts[result.vocabulary.ids["a"]] == 200


def test_held_out_text_is_not_trained_on():
    result = prepare([f"w{n}" for n in range(100)], None, VocabularySettings(), needs_valid=True)
    assert (result.train.size, result.valid.size, result.count_in_train(result.valid)) == (95, 5, 0)


def test_holding_out_leaves_every_word_to_train_on():
    lines = [f"pair{n // 2} " + ("common" if n % 3 else f"once{n}") for n in range(2000)]
    whole, split = (prepare(lines, None, VocabularySettings(), needs_valid=n) for n in (0, 1))
    assert split.vocabulary.words == whole.vocabulary.words
    assert (split.train.size, split.valid.size) == (1900, 100)
    assert set(split.train.tokens) == set(whole.train.tokens)


@given(st.lists(st.lists(st.integers(0, 9)), max_size=8), st.slices(8))
def test_a_slice_of_sentences_is_that_of_a_list(rows, chosen):
    def joined(rows):
        return Sentences.from_lengths([word for row in rows for word in row], list(map(len, rows)))

    np.testing.assert_equal(joined(rows).take(chosen), joined(rows[chosen]))


def test_many_sentences_keep_their_order_across_threads(monkeypatch):
    monkeypatch.setattr("ebm_lm.threads._limit", 2)
    sentences = [" ".join(str(number)) for number in range(10_000)]
    vocabulary = Vocabulary.build(sentences)
    assert vocabulary.decode(vocabulary.encode(sentences)) == sentences


@given(st.lists(st.integers(0, 30), min_size=1), st.integers(1, 9))
def test_splitting_keeps_every_word(lengths, longest):
    pieces = Sentences.from_lengths(np.arange(sum(lengths)), lengths).split(longest)
    assert pieces.lengths.max() <= longest
    assert set(np.cumsum(lengths)) <= set(pieces.offsets)


@pytest.mark.parametrize("lengths", [[1], [7] * 50, [1, 2, 30, 4000]])
def test_the_length_prior_covers_every_length_and_its_samples_follow_it(lengths):
    prior = LengthPrior.fit(np.array(lengths))
    log_prob = prior.log_prob(np.arange(100_000))
    assert np.isfinite(log_prob).all()
    assert np.exp(log_prob).sum() == pytest.approx(1)
    drawn = np.bincount(prior.sample(20_000, np.random.default_rng(0)), minlength=50) / 20_000
    np.testing.assert_allclose(drawn[:50], np.exp(log_prob[:50]), atol=0.012)


def test_ptb_is_the_standard_split():
    pytest.importorskip("treebank")
    corpus = named_corpus("ptb")
    assert sum(len(line.split()) for line in corpus.train) == 887_521
    assert sum(len(line.split()) + 1 for line in corpus.test) == 82_430
