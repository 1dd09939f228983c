"""The commands, as a user runs them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import ebm_lm
from ebm_lm.__main__ import VERBS, main
from ebm_lm.fitting import choose_settings
from ebm_lm.settings import read_config
from ebm_lm.text.corpora import named_corpus
from tests.tiny import QUICK, TRAIN, VALID, tiny_model

ROOT = Path(__file__).parents[1]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run a command in a folder with train.txt, valid.txt and quick.yaml."""
    monkeypatch.chdir(tmp_path)
    Path("train.txt").write_text("\n".join(TRAIN))
    Path("valid.txt").write_text("\n".join(VALID))
    Path("quick.yaml").write_text(yaml.safe_dump(QUICK["tdrf"]))

    def run(line, *more, status=0):
        code = main([*line.split(), *more])
        out, err = capsys.readouterr()
        assert code == status, err
        return json.loads(out) if "--json" in line else err if status else out

    return run


def test_bare_train_and_rescore_work_in_an_empty_folder(command):
    assert "SA's own zeta" in command("train --model tdrf")
    names = {path.name for path in Path("runs/tdrf-001").iterdir()}
    assert {"model.json", "metrics.jsonl", "curve.png"} <= names
    assert not any(name.startswith(("checkpoint", ".")) for name in names)
    shutil.copy(ROOT / "examples" / "nbest.txt", ".")
    references = (ROOT / "examples" / "ref.txt").read_text().splitlines()
    winners = command("rescore nbest.txt").splitlines()
    assert [line.split()[0] for line in winners] == [line.split()[0] for line in references]
    assert len(set(winners) & set(references)) > len(references) / 2


def test_the_commands_give_what_the_python_api_gives(command, monkeypatch):
    model = tiny_model("tdrf")
    expected = model.perplexity(VALID)
    report = command("train --train train.txt --valid valid.txt --config quick.yaml --json")
    assert (Path(report["out"]), report["valid_perplexity"]) == (
        Path("runs/tdrf-001"),
        expected.perplexity,
    )
    result = command("perplexity valid.txt --json")
    assert (result["perplexity"], result["kind"]) == (expected.perplexity, "estimate")
    assert result["interval"][0] < result["perplexity"] < result["interval"][1]
    assert result["signature"].endswith(f"tokens:{expected.tokens}|oov:{expected.oov}|method:smc")
    assert command("sample -n 3 --seed 4").splitlines() == model.sample(3, seed=4)
    assert "likeliest" in command("explain --sentence", "the cat is _ the table")
    assert "w--w" in command("explain")

    lines = ["the cat", "", "the dog sleeps"]
    Path("piped").write_text("\n".join(lines))
    with Path("piped").open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        printed = command("perplexity --per-sentence").split()
    np.testing.assert_allclose(list(map(float, printed)), model.log_prob(lines), atol=1e-6)


def test_normalize_agrees_with_the_exact_value_and_writes_only_when_asked(command):
    command("train --train train.txt --config quick.yaml --set templates=w --out model")
    exact = command("normalize --lm model --method exact --json")
    for method in ("smc", "ais", "reverse"):
        found = command(f"normalize --lm model --method {method} --json")
        assert found["perplexity"] == pytest.approx(exact["perplexity"], rel=0.02)
        assert len(found["stderr"]) == len(exact["log_z"])
    assert command("perplexity valid.txt --lm model --json")["kind"] == "estimate"
    assert "agree." in command("normalize --lm model --method exact --write")
    result = command("perplexity model/valid.txt --lm model --json")
    assert (result["kind"], result["interval"]) == ("exact", None)
    assert result["perplexity"] == exact["perplexity"]


def test_runs_are_numbered_and_the_newest_is_the_default(command):
    command("train --model ngram --set order=1")
    second = command("train --model ngram --json")
    assert Path(second["out"]) == Path("runs/ngram-002")
    demo = named_corpus("demo")
    for split, lines in (("valid", demo.valid), ("test", demo.test)):
        assert (
            second[f"{split}_sentences_in_train"] == sum(line in demo.train for line in lines) > 0
        )
    assert (
        command("perplexity runs/ngram-002/valid.txt --json")["perplexity"]
        == second["valid_perplexity"]
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train --train empty.txt", "has no words"),
        ("train --train missing.txt", "missing.txt: cannot be read"),
        ("train --set sa.stpes=3", "Did you mean 'sa.steps'"),
        ("train --set sa.refresh=2", "sa.refresh = 2"),
        ("train --set sa.step_size=.nan", "sa.step_size"),
        ("train --set sa=3", "sa"),
        ("train --set templates=wq", "neither a group"),
        ("train --set classes.file=missing.txt", "missing.txt"),
        ("train --set seed", "KEY=VALUE"),
        ("train --config nothing.yaml", "tdrf-paper"),
        ("train --config empty.txt", "is empty"),
        ("train --config train.txt", "key: value"),
        ("train --model ngram --config tdrf-paper", "is for the model tdrf"),
        ("train --out .", "exists already"),
        ("train --out train.txt/model", "cannot make"),
        ("train --resume", "no unfinished run"),
        ("train --threads 0", "threads"),
        ("perplexity valid.txt", "no finished run"),
        ("perplexity valid.txt --lm .", "not a model folder"),
        ("perplexity empty.txt --lm saved", "no words"),
        ("perplexity valid.txt --lm saved --encoding klingon", "unknown encoding"),
        ("perplexity valid.txt --lm saved --encoding hex", "encoding"),
        ("sample --lm saved -n -1", "0 or more"),
        ("sample --lm saved --length 99999999", "length"),
        ("normalize --lm saved", "for tdrf and wsme"),
        ("explain --lm saved", "for tdrf and wsme"),
    ],
)
def test_a_mistake_exits_2_with_its_cause_and_changes_nothing(command, line, cause):
    Path("empty.txt").touch()
    tiny_model("ngram").save("saved")
    before = {path for path in Path().rglob("*") if path.name != "runs"}
    assert cause in command(line, status=2).splitlines()[-1]
    assert {path for path in Path().rglob("*") if path.name != "runs"} == before


def test_a_configuration_as_people_save_it(tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_bytes(b"\xef\xbb\xbfsa:\r\n  step_size: 1e-4\r\nsa.steps: 7\r\ntemplates: [w, c]")
    settings = choose_settings("tdrf", path, {"sa.chains": 50})
    assert (settings.sa.step_size, settings.sa.steps, settings.sa.chains) == (1e-4, 7, 50)
    assert settings.templates == "w+c"


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda p: p.stem)
def test_every_shipped_configuration_is_found_by_name_and_changes_something(path):
    kind = read_config(path.stem)["model"]
    assert choose_settings(kind, path.name, {}) != choose_settings(kind, None, {})


def imported_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, check=True)
    return set(done.stderr.decode().split()), done.stdout.decode()


def test_help_has_an_example_and_imports_nothing_heavy():
    modules, out = imported_by(
        "from contextlib import suppress\nfrom ebm_lm.__main__ import VERBS, main\n"
        "for verb in VERBS:\n  with suppress(SystemExit): main([verb, '--help'])"
    )
    assert out.count("Example") >= len(VERBS)
    assert not modules & {"numpy", "numba", "torch", "pydantic"}


def test_scoring_with_a_tdrf_does_not_import_torch(tmp_path):
    tiny_model("tdrf").save(tmp_path)
    modules, _ = imported_by(f"import ebm_lm\nebm_lm.load({str(tmp_path)!r}).log_prob(['a cat'])")
    assert "numba" in modules
    assert "torch" not in modules


def test_training_with_torch_ends_without_reports_of_leaks(command):
    Path("rnn.yaml").write_text(yaml.safe_dump(QUICK["rnn"]))
    line = "-m ebm_lm train --model rnn --config rnn.yaml --train train.txt --valid valid.txt"
    done = subprocess.run([sys.executable, *line.split()], capture_output=True, check=True)
    assert b"leaked" not in done.stderr


def test_a_string_is_not_taken_for_a_list_of_sentences():
    with pytest.raises(ebm_lm.InputError, match="list of sentences"):
        tiny_model("ngram").log_prob("the cat")
