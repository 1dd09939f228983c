import gzip
import json

import pytest

import ebm_lm
from ebm_lm.cli import run_command
from ebm_lm.sample_quality import Judge
from tests.tiny import TRAIN, VALID

SAMPLES = ["a a a b", "b c", "b c", "c d d", "e"]  # the last word of one starts the next


def test_counts():
    quality = Judge(["b c", "e f"]).measure(SAMPLES)
    assert (quality.sentences, quality.mean_length, quality.unique_percent) == (5, 2.4, 80)
    assert (quality.repeats_per_100, quality.repeating_percent) == (60, 40)
    assert quality.copied_percent == 40


def test_spaces_markers_accents_and_blank_lines_do_not_matter():
    judge = Judge(["caf\u00e9 <unk>"])
    untidy = judge.measure(["", "<s> cafe\u0301\t<UNK> </s>", "<s> </s>", " caf\u00e9  <unk> "])
    assert untidy == judge.measure(["caf\u00e9 <unk>"] * 2)
    assert (untidy.unique_percent, untidy.copied_percent) == (50, 100)


def test_characters_can_be_the_unit():
    quality = Judge(unit="char").measure(["谢谢你", "你好"])
    assert (quality.mean_length, quality.repeats_per_100) == (2.5, 50)


def test_perplexities_are_those_of_the_training_texts_ngram_models():
    quality = Judge(TRAIN, min_count=30).measure(VALID)
    for order, found in ((2, quality.ppl2), (3, quality.ppl3)):
        model = ebm_lm.fit("ngram", TRAIN, order=order, vocabulary={"min_count": 30})
        assert found == model.perplexity(VALID).perplexity


def test_the_command_measures_samples_beside_a_reference(tmp_path, capsys):
    samples, train, valid = (str(tmp_path / name) for name in ("samples.gz", "train", "valid"))
    (tmp_path / "samples.gz").write_bytes(gzip.compress("\r\n".join(SAMPLES).encode("utf-8-sig")))
    (tmp_path / "train").write_text("\n".join(TRAIN))
    (tmp_path / "valid").write_text("\n".join(VALID))
    assert run_command("evaluate", [samples, "--json"]) == 0
    alone = json.loads(capsys.readouterr().out)
    assert (alone["repeats_per_100"], "ppl2" in alone) == (60, False)
    both = [samples, "--train", train, "--reference", valid]
    assert run_command("evaluate", [*both, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["reference"]["ppl3"] == pytest.approx(Judge(TRAIN).measure(VALID).ppl3)
    assert result["ppl2"] != result["reference"]["ppl2"]
    assert run_command("evaluate", both) == 0
    assert f"{result['reference']['ppl3']:.2f}" in capsys.readouterr().out


def test_an_empty_file_is_named(tmp_path, capsys):
    (tmp_path / "empty.txt").write_text("\n")
    assert run_command("evaluate", [str(tmp_path / "empty.txt")]) == 2
    assert "empty.txt: has no words" in capsys.readouterr().err
