"""One list, written in every form, must read the same."""

import contextlib
import gzip
import json
import math
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebm_lm import InputError
from ebm_lm.nbest import NbestList, files, read_nbest
from tests.nbest.damage import damaged

# Ranks pass 9, and one hypothesis is empty and one repeated.
TEXTS = [
    ["the café rose", "", "the café rose", *(f"null {n} nan" for n in range(8))],
    ['a "gull" cried', *(f"gull {n}" for n in range(10))],
]
SCORES = [[-1.5 - rank for rank in range(11)], [-0.25 - 2 * rank for rank in range(11)]]
REFERENCES = ["the café rose", "a gull cried"]
ROWS = [(u, k + 1, TEXTS[u][k], SCORES[u][k]) for k in range(11) for u in (0, 1)]  # interleaved
GROUPED = sorted(ROWS)


def lines(pattern, rows=ROWS):
    named = ({"u": u, "k": k, "text": t, "score": s, "cost": -s} for u, k, t, s in rows)
    return "".join(pattern.format(**row) + "\n" for row in named)


def kaldi(text, cost, rows=ROWS):
    return {text: lines("s-{u}-{k} {text} ", rows), cost: lines("s-{u}-{k} {cost}", rows[::-1])}


def espnet():
    tree = {}
    for row in ROWS:
        folder = f"logdir/output.{row[0] + 1}/{row[1]}best_recog"
        score = ["{score}", "tensor({score})", "tensor({score}, device='cuda:0')"][row[1] % 3]
        tree[f"{folder}/text"] = lines("s-{u} {text}", [row])
        tree[f"{folder}/score"] = lines("s-{u} " + score, [row])
    return tree


def mlm_scoring():
    tree = {f"s-{u}": {"ref": text} for u, text in enumerate(REFERENCES)}
    for u, k, text, score in ROWS[::-1]:
        tree[f"s-{u}"][f"hyp_{k}"] = {"score": score, "text": f" {text}"}
    return json.dumps(tree, indent=1)


def hyporadise():
    entries = []
    for texts, scores, reference in zip(TEXTS, SCORES, REFERENCES, strict=True):
        tokens = np.mean([len(text.split()) + 1 for text in texts])
        means = [score / tokens for score in scores]
        entries.append(
            {"input": [t or "<UNK>" for t in texts], "output": reference, "score": means}
        )
    return json.dumps(entries)


KEYED = "s-0 the café rose\ns-1 a gull cried\n"
SRILM = {
    f"list/s-{u}.score": "".join(
        f"{score / math.log(10)} 0 {len(text.split())} <s> {text} -pau- </s>\n"
        for text, score in zip(TEXTS[u], SCORES[u], strict=True)
    )
    for u in (0, 1)
}
FORMS = {
    "plain": {"list": lines("s-{u} {score} {text}"), "ref": KEYED},
    "kaldi": kaldi("list/words_text", "list/ac_cost") | {"ref": KEYED},
    "archives": kaldi("list/archives.2/words_text", "list/archives.2/acwt", GROUPED[:11])
    | kaldi("list/archives.10/words_text", "list/archives.10/acwt", GROUPED[11:])
    | {"ref": KEYED},
    "spmilm": kaldi("list/1000best.sent", "list/1000best.acscore") | {"ref": KEYED},
    "espnet": {f"list/{name}": text for name, text in espnet().items()} | {"ref": KEYED},
    "nemo": {
        "list": lines("{text}\t{score}", GROUPED),
        "ref": "".join(json.dumps({"duration": 1.5, "text": text}) + "\n" for text in REFERENCES),
    },
    "mlm-scoring": {"list": mlm_scoring(), "ref": mlm_scoring()},
    "hyporadise": {"list": hyporadise(), "ref": hyporadise()},
    "moses": {
        "list": lines("{u} ||| {text}  ||| TM0= {score} 1 ||| {score} ||| 0-0"),
        "ref": "\n".join(REFERENCES),
    },
    "srilm": SRILM | {"ref": ";; a remark\na gull cried\t(s-1)\nthe café rose (s-0)\n"},
}
SAVED = {
    "clean": str.encode,
    "windows": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "loose": lambda text: text.replace(" ", "  ").replace("\n", " \n").rstrip().encode(),
    "blank end": lambda text: (text + "\n\n").encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def read(folder, tree, save=str.encode, **options):
    for name, text in tree.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else save(text))
    return read_nbest(folder / "list", folder / "ref" if "ref" in tree else None, **options)


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_list(form, saved, tmp_path):
    nbest = read(tmp_path, FORMS[form], SAVED[saved])
    assert [name.removeprefix("s-") for name in nbest.ids] == ["0", "1"]
    assert [nbest.texts[span] for span in nbest.spans()] == TEXTS
    np.testing.assert_allclose(nbest.scores, np.ravel(SCORES))
    assert nbest.references == REFERENCES


@pytest.mark.parametrize("form", FORMS)
@given(data=st.data())
def test_a_damaged_list_is_refused_or_sound(form, data, tmp_path_factory):
    name = data.draw(st.sampled_from(sorted(FORMS[form])))
    tree = FORMS[form] | {name: data.draw(damaged(FORMS[form][name]))}
    with contextlib.suppress(InputError):
        nbest = read(tmp_path_factory.getbasetemp() / form, tree)
        assert np.isfinite([*nbest.scores, nbest.first_pass_weight]).all()
        assert (np.diff(nbest.offsets) > 0).all()
        assert len(nbest.references) == len(nbest.ids)
        assert "\n".join(nbest.ids + nbest.texts).encode().count(b"\n") < len(
            nbest.ids + nbest.texts
        )


def test_the_first_pass_is_the_best_score_and_ranks_are_places_in_the_file(tmp_path):
    nbest = read(tmp_path, {"list": "b -3 x\na -1\nb -2 y\nb -2 z\n"})
    assert (nbest.ids, nbest.texts) == (["b", "a"], ["y", "z", "x", ""])
    assert nbest.ranks.tolist() == [2, 3, 1, 1]


@pytest.mark.parametrize(
    ("costs", "expected"),
    [
        ({"lm_cost": "u-1 5"}, {"old_lm": -5}),
        ({"lmwt.withlm": "u-1 5", "lmwt.nolm": "u-1 2"}, {"old_lm": -3, "graph": -2}),
        ({"lmwt.lmonly": "u-1 3", "lmwt.nolm": "u-1 2"}, {"old_lm": -3, "graph": -2}),
        ({"lmwt.lmonly": "u-1 3", "lmwt.withlm": "u-1 5"}, {"old_lm": -3, "graph": -2}),
        ({"lm_cost": "sent=0 2"}, {"old_lm": -2 * math.log(10)}),
    ],
)
def test_kaldi_costs_stay_apart(costs, expected, tmp_path):
    tree = {"words_text": "u-1 a", "acwt": "u-1 -80", **costs}
    nbest = read(tmp_path, {f"list/{name}": text for name, text in tree.items()})
    assert nbest.scores.tolist() == [80]
    assert {name: column[0] for name, column in nbest.columns.items()} == pytest.approx(expected)


def test_srilm_and_moses_keep_their_lm_apart(tmp_path):
    nbest = read(tmp_path, {"list": "-40 -2 1 a\n-41 -3 0\n"})
    np.testing.assert_allclose(nbest.columns["old_lm"] / math.log(10), [-2, -3])
    lm, tm = np.random.default_rng(0).normal(-9, 2, (2, 8))
    rows = (
        f"0 ||| a ||| LM0= {x} TM0= {y} ||| {0.5 * x + 0.2 * y}\n"
        for x, y in zip(lm, tm, strict=True)
    )
    nbest = read(tmp_path, {"list": "".join(rows)})
    assert nbest.first_pass_weight == pytest.approx(0.5)
    np.testing.assert_allclose(nbest.columns["old_lm"], lm[nbest.ranks - 1])
    np.testing.assert_allclose(nbest.scores, 0.2 * tm[nbest.ranks - 1])


def test_the_order_of_a_list_gives_its_lm_weight_away():
    acoustic, lm = np.random.default_rng(0).normal(size=(2, 40, 10)) * [[[30]], [[3]]]
    ranks = np.argsort(np.argsort(-acoustic - 12 * lm)).ravel()
    ids = [str(row // 10) for row in range(400)]
    columns = {"old_lm": lm.ravel()}
    nbest = NbestList.from_rows(ids, ids, acoustic.ravel(), ranks=ranks, columns=columns)
    assert nbest.first_pass_weight == pytest.approx(12, rel=0.05)


def test_hyporadise_without_scores_goes_by_rank(tmp_path, caplog):
    nbest = read(tmp_path, {"list": '[{"input": ["a", "b"], "id": "x"}]'})
    assert (nbest.ids, nbest.scores.tolist()) == (["x"], [-1, -2])
    assert "no scores" in caplog.text


def test_references_may_be_empty_or_spare(tmp_path):
    nbest = read(tmp_path, {"list": "a 0 x\nb 0 y\n", "ref": "a\nb y (laughs)\nc z (laughs)\n"})
    assert (nbest.references, nbest.unused_references) == (["", "y (laughs)"], 1)


@pytest.mark.parametrize(
    ("form", "name", "old", "new", "message"),
    [
        ("plain", "list", "-0.25", "nan", "list:2: expected a finite score for s-1, found 'nan'"),
        ("plain", "list", "-0.25 ", "", "list:2: expected a finite score for s-1, found 'a'"),
        ("plain", "list", FORMS["plain"]["list"], "\n", "holds no hypotheses"),
        ("plain", "ref", "s-1", "s-2", "ref: no reference for the utterance s-1"),
        ("plain", "ref", "s-1", "s-0", "ref:2: s-0 is on line 1 as well"),
        ("kaldi", "list/ac_cost", "s-1-2 2.25\n", "", "has no score for s-1-2"),
        ("kaldi", "list/ac_cost", "s-1-2 2.25", "s-1-2 inf", "finite score for s-1-2"),
        ("kaldi", "list/words_text", "s-1-2 gull 0 \n", "", "has no hypothesis s-1-2"),
        ("kaldi", "list/words_text", "s-1-2", "s-1-b", "words_text:4: expected a key"),
        ("archives", "list/archives.10/words_text", "s-1", "s-0", "s-0-1 is in another job"),
        ("espnet", "list/logdir/output.2/1best_recog/score", "-0.25", "nan", "score for s-1"),
        ("nemo", "list", "gull 0\t-2.25\n", "", "21 lines are not 2 utterances"),
        ("mlm-scoring", "list", "-0.25", "NaN", "s-1, hyp_1: expected a finite score"),
        ("mlm-scoring", "list", '"s-1"', '"s-0"', "the key 's-0' twice"),
        ("mlm-scoring", "list", "-0.25", "[" * 10**5, "too deep"),
        ("hyporadise", "list", '"gull 0", ', "", "utterance 1: expected one score for each"),
        ("moses", "ref", "\na gull cried", "", "no reference for the utterance 1"),
        ("moses", "ref", "rose", "rose\nand more", "3 references for 2 utterances"),
        ("srilm", "ref", "gull", "{ gull / girl }", "ref:2: s-1 has alternatives"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_names_its_place(form, name, old, new, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, FORMS[form] | {name: FORMS[form][name].replace(old, new)})


def test_nemo_without_references_needs_its_beam_size(tmp_path):
    tree = {"list": FORMS["nemo"]["list"]}
    assert read(tmp_path, tree, beam_size=11).offsets.tolist() == [0, 11, 22]
    with pytest.raises(InputError, match="--beam-size"):
        read(tmp_path, tree)


def test_ids_are_not_taken_for_words_where_references_pair_by_line(tmp_path):
    with pytest.raises(InputError, match="seem to hold utterance ids"):
        read(tmp_path, {"list": "a\t-1\nb\t-1\nc\t-1\n", "ref": "u1 a\nu2 b\nu3 c\n"})


def test_limits_and_encodings(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"list:2: the line has over"):
        read(tmp_path, {"list": "a 0 x\na 0 " + "x " * 10**6})
    latin = {"list": "a 0 x\na 1 café".encode("latin-1")}
    assert read(tmp_path, latin, encoding="latin-1").texts[0] == "café"
    with pytest.raises(InputError, match=r"list:2: .*--encoding"):
        read(tmp_path, latin)
    monkeypatch.setattr(files, "MAX_HYPOTHESES", 21)
    with pytest.raises(InputError, match="over the limit"):
        read(tmp_path, FORMS["plain"])
