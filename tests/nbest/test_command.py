import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

import ebm_lm
from ebm_lm.cli import run_command
from tests.nbest.lists import noisy_list
from tests.tiny import TRAIN, tiny_model

EXAMPLES = Path(__file__).parents[2] / "examples"
NBEST, REF = str(EXAMPLES / "nbest.txt"), str(EXAMPLES / "ref.txt")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_model("ngram").save("runs/ngram-001")
    dev = noisy_list(40, seed=0)
    rows = [
        f"{name} {score} {text}\n"
        for name, span in zip(dev.ids, dev.spans(), strict=True)
        for score, text in zip(dev.scores[span], dev.texts[span], strict=True)
    ]
    Path("dev").write_text("".join(rows))
    Path("dev-ref").write_text("".join(map("{} {}\n".format, dev.ids, dev.references, strict=True)))


@pytest.fixture
def rescore(capsys):
    def run(*arguments, status=0):
        found = run_command("rescore", list(arguments))
        captured = capsys.readouterr()
        assert found == status, captured.err
        return captured

    return run


def test_the_bare_command_prints_winners_and_its_defaults_without_torch():
    script = "import sys, ebm_lm.__main__ as m; sys.exit(m.main() or 'torch' in sys.modules)"
    command = [sys.executable, "-c", script, "rescore", "-"]
    done = subprocess.run(command, input=Path(NBEST).read_text(), capture_output=True, text=True)
    assert done.returncode == 0
    assert done.stdout.splitlines()[:7] == Path(REF).read_text().splitlines()[:7]
    assert "runs/ngram-001" in done.stderr
    assert "defaults" in done.stderr
    assert "word bonus" in done.stderr


def test_references_give_the_table_and_say_how_it_was_tuned(rescore):
    table = rescore(NBEST, "--ref", REF).out
    assert "5-fold cross-validation" in table
    row = next(line for line in table.splitlines() if "first-pass" in line)
    assert row.replace("|", "").split() == ["first-pass", "11.11", "7", "0", "0", "7"]


def test_saved_weights_give_the_same_rows(rescore):
    ebm_lm.fit("ngram", TRAIN, order=2).write_arpa("kn2.arpa")
    common = [NBEST, "--ref", REF, "--lm", "runs/ngram-001", "--lm", "kn2.arpa", "--json"]
    tuning = ["--dev", "dev", "--dev-ref", "dev-ref", "--save-weights", "w.yaml"]
    tuned = json.loads(rescore(*common, *tuning).out)
    names = ["first-pass", "oracle", "runs/ngram-001", "kn2.arpa", "combined"]
    assert ([row["name"] for row in tuned["systems"]], tuned["words"]) == (names, 63)
    applied = json.loads(rescore(*common, "--weights", "w.yaml").out)
    assert (applied["systems"], applied["weights"]) == (tuned["systems"], tuned["weights"])


def test_output_files(rescore):
    Path("zero.yaml").write_text("lm: 0\n")
    outputs = ["--out", "best", "--trn", "--lm-costs", "costs"]
    assert not rescore(NBEST, "--weights", "zero.yaml", *outputs).out
    assert Path("best").read_text().startswith("the cat is in the table (demo-01)\n")
    key, cost = Path("costs").read_text().splitlines()[1].split()
    assert key == "demo-01-2"
    assert float(cost) == pytest.approx(tiny_model("ngram").energy(["the cat is on the table"])[0])
    rescore(NBEST, "--out", "best", "--overwrite")
    assert Path("best").read_text().startswith("demo-01 the cat is on the table\n")


def test_text_in_the_report_stays_text(rescore):
    Path("list").write_text("<i>u -1 the <script>x</script> &amp;\n<i>u -1.1 the cat <b>\n")
    Path("ref").write_text("<i>u the cat <img/src=x>\n")
    tiny_model("ngram").save("<u>$^$")
    rescore("list", "--ref", "ref", "--lm", "<u>$^$", "--html", "report.html")
    parser, tags, texts = HTMLParser(), set(), set()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.add
    parser.feed(Path("report.html").read_text("utf-8"))
    assert {"svg", "table"} <= tags
    assert not tags & {"script", "i", "b", "u", "img", "link"}
    assert {"<script>x</script>", "&amp;", "<b>", "<img/src=x>", "<u>$^$"} <= texts


@pytest.mark.parametrize(
    ("arguments", "weights", "message"),
    [
        ("--out dev", "", "exists already"),
        ("--out no/such", "", "cannot be written"),
        ("--out a --lm-costs a", "", "named twice"),
        ("--ref dev-ref --out dev-ref --overwrite", "", "named twice"),
        ("--dev dev", "", "--dev-ref"),
        ("--html a", "", "--ref"),
        ("--ref dev-ref", "", "no reference for the utterance demo-01"),
        ("--lm missing", "", "no such model"),
        ("--replace-old-lm", "", "keeps its score apart"),
        ("--weights w", "lm: [1, 2]", "not for 1 LM"),
        ("--weights w", "word_bonus: 1", "not for 1 LM"),
        ("--weights w", "", "is empty"),
        ("--weights w", "lm: .nan", "w: setting lm"),
        ("--weights w", "lm: 1\nword_bonsu: 2", "Did you mean 'word_bonus'"),
        ("--weights w --dev dev --dev-ref dev-ref", "lm: 1", "not both"),
    ],
)
def test_a_mistake_exits_2_and_changes_nothing(arguments, weights, message, rescore):
    Path("w").write_text(weights)
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    captured = rescore(NBEST, *arguments.split(), status=2)
    assert message in captured.err
    assert not captured.out
    assert before == {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
