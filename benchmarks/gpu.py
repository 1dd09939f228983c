"""Run every CUDA test, and time each job that a GPU can do. It needs no data and no network.

Example: python -m benchmarks.gpu
"""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import ebm_lm
from benchmarks import common, crf_speed
from ebm_lm.kinds import check_device
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.settings import TdrfSettings
from ebm_lm.tdrf.templates import parse_templates
from ebm_lm.tdrf.torch_features import TorchFeatures
from ebm_lm.text.sentences import Sentences

WORDS, LENGTH = 10_000, 21  # as in PTB


def zipf_text(sentences, rng):
    shares = 1 / np.arange(1, WORDS + 1)
    tokens = rng.choice(WORDS, sentences * LENGTH, p=shares / shares.sum())
    return Sentences.from_lengths(tokens, np.full(sentences, LENGTH))


def feature_jobs(device, sentences):
    """Pairs of the same job, in the kernels and in torch."""
    rng, settings = np.random.default_rng(0), TdrfSettings()
    counts = settings.classes.count, settings.classes.broad, settings.classes.fine
    classes = np.array([np.arange(WORDS) % count for count in counts], np.int32)
    features = Features.collect(
        parse_templates(settings.templates), classes, zipf_text(42_000, rng)
    )
    weights, text = rng.normal(size=features.size).astype(np.float32), zipf_text(sentences, rng)
    weights[0] = 0
    both = features, TorchFeatures(features, device)
    np.testing.assert_allclose(*(each.score(weights, text) for each in both), atol=1e-9)
    yield f"TDRF: score {sentences:,} sentences", [partial(f.score, weights, text) for f in both]
    yield "TDRF: count their features", [partial(f.count, text) for f in both]


def neural_jobs(device):
    for kind in ("rnn", "crf-ssm"):
        fit = partial(ebm_lm.fit, kind, corpus="demo", training={"epochs": 1})
        fits = [partial(fit, device=where) for where in ("cpu", device)]
        yield f"{kind}: an epoch of the demo corpus", fits
        yield f"{kind}: 1,000 samples", [partial(each().sample, 1000) for each in fits]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries this script without a GPU")
    parser.add_argument("--sentences", type=int, default=500_000, help="for the TDRF")
    options = parser.parse_args()
    check_device(options.device)
    tests = [sys.executable, "-m", "pytest", "-q", "-k", "cuda"]
    status = subprocess.run(tests, cwd=Path(__file__).parents[1]).returncode
    ebm_lm.set_threads(2)
    rows = []
    for name, pair in [
        *feature_jobs(options.device, options.sentences),
        *neural_jobs(options.device),
    ]:
        cores, device = (common.best_of(2, job) for job in pair)
        rows.append([name, f"{cores:.3f}", f"{device:.3f}", f"{cores / device:.1f}"])
    common.print_table(["job", "two cores, s", f"{options.device}, s", "times as fast"], rows)
    crf_speed.compare_sizes(options.device)
    return status


if __name__ == "__main__":
    sys.exit(main())
