"""Odd corpora, dying processes, and the package inside other people's programs."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import ebm_lm
from ebm_lm import compiled
from ebm_lm.__main__ import main
from ebm_lm.kinds import KINDS
from ebm_lm.runs import Run
from tests.tiny import QUICK, TRAIN, VALID, tiny_model

ODD = {
    "four lines": ["the cat sat", "a dog ran away", "the dog sat down", "birds sing"],
    "not ASCII": ["the cat sat", "a dog ran off", "the dog sat", "die Größe zählt"],
    "one word": ["hello"],
    "every line the same": ["to be or not to be"] * 40,
    "no singletons": ["a b c", "c b a", "b b"] * 3,
}


@pytest.mark.parametrize("corpus", ODD)
@pytest.mark.parametrize("kind", KINDS)
def test_odd_corpora_train_with_the_defaults(kind, corpus):
    model = ebm_lm.fit(kind, ODD[corpus])
    seen = ODD[corpus][0]
    known, unknown, empty = model.log_prob(
        [seen, " ".join(["zebra"] * (1 + len(seen.split()))), ""]
    )
    assert 0 > known > unknown > -np.inf
    assert 0 > empty > -np.inf
    assert model.perplexity(ODD[corpus]).perplexity < len(model.vocabulary) + 1
    assert np.isfinite(model.log_prob(model.sample(3))).sum() == 3


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_command_resumes_to_the_same_model(stop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    Path("train").write_text("\n".join(TRAIN))
    Path("valid").write_text("\n".join(VALID))
    Path("quick").write_text(yaml.safe_dump(QUICK["tdrf"]))
    expected = tiny_model("tdrf").log_prob(VALID)
    arguments = ["-m", "ebm_lm.train", "--train", "train", "--valid", "valid", "--config", "quick"]
    with subprocess.Popen(
        [sys.executable, *arguments],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not Path("runs/tdrf-001/checkpoint.json").exists():
            time.sleep(0.002)
        process.send_signal(stop)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode in (-signal.SIGKILL, 130)
    with pytest.raises(ebm_lm.InputError, match="--resume"):
        ebm_lm.load("runs/tdrf-001")
    assert main(["train", "--resume"]) == 0
    np.testing.assert_array_equal(ebm_lm.load().log_prob(VALID), expected)


def test_a_run_in_progress_is_not_joined(tmp_path, monkeypatch):
    save, refused = Run.save_checkpoint, []

    def intrude(run, *arguments):
        save(run, *arguments)
        with pytest.raises(ebm_lm.InputError, match="another process is training here"):
            ebm_lm.fit("rnn", TRAIN, VALID, config=QUICK["rnn"], out=tmp_path, resume=True)
        refused.append(run)

    monkeypatch.setattr(Run, "save_checkpoint", intrude)
    ebm_lm.fit("rnn", TRAIN, VALID, config=QUICK["rnn"], out=tmp_path)
    assert refused
    assert not list(tmp_path.glob(".*"))


def test_a_run_that_ends_while_another_reads_its_text_is_not_overwritten(tmp_path):
    def slow_text():
        ebm_lm.fit("ngram", TRAIN, out=tmp_path)
        yield "another text"

    with pytest.raises(ebm_lm.InputError, match="exists already"):
        ebm_lm.fit("ngram", slow_text(), out=tmp_path)
    assert "another" not in ebm_lm.load(tmp_path).vocabulary.ids


def score_valid(kind):
    return tiny_model(kind, "cpu").log_prob(VALID * 20)  # CUDA does not outlive a fork


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_scoring_works_from_threads_and_after_a_fork(kind, monkeypatch):
    monkeypatch.setattr("ebm_lm.threads._limit", 2)  # the parent must have worker threads to lose
    expected = score_valid(kind)
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(score_valid, [kind] * 3))
    # These threads are still exiting, and may hold a library's lock.
    with multiprocessing.get_context("fork").Pool(2) as pool:
        results += pool.map_async(score_valid, [kind] * 2).get(timeout=120)
    for result in results:
        np.testing.assert_allclose(result, expected, rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_the_callers_threads_and_random_state_are_left_alone(kind):
    def state():
        legacy = np.random.get_state()  # noqa: NPY002
        generators = (
            random.getstate(),
            legacy[1].tobytes(),
            legacy[2],
            torch.get_rng_state().tolist(),
        )
        return torch.get_num_threads(), generators

    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        before = state()
        ebm_lm.fit(kind, TRAIN[:60], VALID, config=QUICK[kind]).sample(3)
        assert state() == before
    finally:
        torch.set_num_threads(threads)


def test_kernels_compile_where_no_cache_can_be_written(monkeypatch):
    from numba.core.caching import _CacheLocator

    def read_only(locator):
        raise PermissionError

    monkeypatch.setattr(_CacheLocator, "ensure_cache_path", read_only)
    assert compiled.kernel(lambda x: x + 1)(2) == 3


def test_two_processes_share_a_cold_cache(tmp_path, monkeypatch):
    tiny_model("tdrf").save(tmp_path / "model")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    code = "import ebm_lm, sys; print(ebm_lm.load(sys.argv[1]).log_prob(['the cat'])[0])"
    command, root = [sys.executable, "-c", code, tmp_path / "model"], Path(__file__).parents[1]
    pair = [subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE) for _ in range(2)]
    values = [float(process.communicate()[0]) for process in pair]
    assert values == [tiny_model("tdrf").log_prob(["the cat"])[0]] * 2
