"""What the models that share the training loop must do, whatever their user does."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

import ebm_lm
from ebm_lm import storage
from ebm_lm.errors import DivergedError
from ebm_lm.neural.compute import own_modes
from ebm_lm.runs import Run
from tests.tiny import QUICK, TRAIN, VALID, tiny_model

kinds = pytest.mark.parametrize("kind", ["rnn", "crf-ssm"])
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def fit(kind, **options):
    return ebm_lm.fit(kind, TRAIN[:30], VALID[:10], config=QUICK[kind], **options)


def after_each_checkpoint(monkeypatch, action):
    save = Run.save_checkpoint

    def save_and_act(run, *arguments):
        save(run, *arguments)
        action(len(run.metrics))

    monkeypatch.setattr(Run, "save_checkpoint", save_and_act)


def curve(folder):
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [(row["step"], row["train_perplexity"], row["valid_perplexity"]) for row in rows]


@kinds
def test_a_run_resumed_after_each_epoch_ends_as_an_unbroken_one(kind, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    whole = fit(kind, training={"epochs": 3}, out=tmp_path / "whole")
    after_each_checkpoint(monkeypatch, interrupt)
    for epoch in range(3):
        with pytest.raises(KeyboardInterrupt):
            fit(kind, training={"epochs": 3}, out=tmp_path / "broken", resume=epoch > 0)
    resumed = fit(kind, training={"epochs": 3}, out=tmp_path / "broken", resume=True)
    np.testing.assert_array_equal(resumed.log_prob(VALID), whole.log_prob(VALID))
    assert curve(tmp_path / "broken") == curve(tmp_path / "whole")
    assert (tmp_path / "broken" / "curve.png").exists()


def test_the_best_weights_are_kept_across_a_resume(tmp_path, monkeypatch):
    def interrupt(epoch):
        if epoch == 3:
            raise KeyboardInterrupt

    # The better the model learns its training text, the worse it is on this validation text.
    arguments = ("rnn", ["a b"] * 100, ["b a"])
    options = {"config": QUICK["rnn"], "training": {"epochs": 4}, "out": tmp_path}
    after_each_checkpoint(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        ebm_lm.fit(*arguments, **options)
    model = ebm_lm.fit(*arguments, **options, resume=True)
    valid = [row[2] for row in curve(tmp_path)]
    assert model.perplexity(["b a"]).perplexity == pytest.approx(min(valid))
    assert min(valid) < min(valid[2:])


@kinds
def test_a_wild_learning_rate_stops_training(kind):
    with pytest.raises(DivergedError, match=r"smaller training\.learning_rate"):
        fit(kind, training={"learning_rate": 1e6})


def test_divergence_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    def spoil(optimiser):
        optimiser.param_groups[0]["params"][0].data.fill_(torch.nan)

    after_each_checkpoint(
        monkeypatch, lambda _: monkeypatch.setattr(torch.optim.AdamW, "step", spoil)
    )
    with pytest.raises(DivergedError):
        fit("rnn", out=tmp_path)
    metadata, arrays = storage.read_record(tmp_path, "checkpoint")
    assert len(metadata["metrics"]) == 1
    assert all(np.isfinite(array).all() for array in arrays.values())


@kinds
def test_a_text_of_one_long_line_trains(kind):
    line = " ".join(TRAIN[:50])
    model = ebm_lm.fit(kind, [line], config=QUICK[kind])
    assert model.perplexity([line]).perplexity < 2 * len(model.vocabulary)


@kinds
def test_the_callers_torch_state_is_neither_used_nor_changed(kind, tmp_path):
    expected = fit(kind).log_prob(VALID)
    threads, random = torch.get_num_threads(), torch.get_rng_state()
    torch.set_num_threads(3)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            fit(kind).save(tmp_path)
            model = ebm_lm.load(tmp_path)
            model.sample(2)
            np.testing.assert_array_equal(model.log_prob(VALID), expected)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(torch.get_rng_state(), random)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("rnn", {"network": {"states": 8192, "layers": 8}}),
        ("rnn", {"network": {"states": 10**12}}),
        ("rnn", {"network": [1]}),
        ("crf-ssm", {"pairs": {"rank": 256, "interaction": "full"}, "latent": {"hidden": 4096}}),
        ("crf-ssm", {"pairs": None}),
        ("crf-ssm", {"bound": {"samples": 10**9}}),
        ("crf-ssm", {"kind": "ssm"}),
    ],
)
def test_metadata_that_does_not_fit_the_weights_is_refused(kind, change, tmp_path):
    tiny_model(kind).save(tmp_path)
    metadata, arrays = storage.read_record(tmp_path, "model")
    storage.write_record(tmp_path, "model", metadata | change, arrays)
    with pytest.raises(ebm_lm.InputError, match="damaged"):
        ebm_lm.load(tmp_path)


@kinds
@needs_cuda
def test_a_model_trained_on_cuda_is_the_same_on_the_cpu(kind, tmp_path):
    model = fit(kind, device="cuda", out=tmp_path)
    assert model.device.type == "cuda"
    on_cpu = ebm_lm.load(tmp_path, device="cpu")
    np.testing.assert_allclose(model.log_prob(VALID), on_cpu.log_prob(VALID), rtol=1e-5)
    assert len(model.sample(5)) == 5
    assert [len(sample.split()) for sample in model.sample(2, length=4)] == [4, 4]


@needs_cuda
@pytest.mark.parametrize("precision", ["bf16", "float32"])
def test_cuda_graphs_train_the_same_model_as_plain_steps(precision, monkeypatch):
    replay, replays = torch.cuda.CUDAGraph.replay, []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    options = {"device": "cuda", "training": {"epochs": 4, "precision": precision}}
    replayed = fit("crf-ssm", **options).log_prob(VALID)
    assert len(replays) > 10
    monkeypatch.setattr("ebm_lm.neural.loop.Replayed", lambda step: step)
    np.testing.assert_array_equal(fit("crf-ssm", **options).log_prob(VALID), replayed)


def test_products_are_in_full_precision_until_the_last_thread_is_done(request):
    matmul = torch.backends.mkldnn.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "bf16"
    with ThreadPoolExecutor(1) as thread:
        other = own_modes()
        with own_modes():
            thread.submit(other.__enter__).result()
        assert matmul.fp32_precision == "ieee"
        thread.submit(other.__exit__, None, None, None).result()
    assert matmul.fp32_precision == "bf16"
