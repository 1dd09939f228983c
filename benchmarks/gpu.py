"""Run the tests on a GPU, and time each job that it can do. It needs no data and no network.

Example: python -m benchmarks.gpu
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import ebm_lm
from benchmarks import common, crf_speed
from ebm_lm.kinds import check_device
from ebm_lm.lengths import LengthPrior
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.model import Tdrf
from ebm_lm.tdrf.normaliser import Normaliser
from ebm_lm.tdrf.settings import TdrfSettings
from ebm_lm.tdrf.templates import parse_templates
from ebm_lm.tdrf.torch_features import TorchFeatures
from ebm_lm.text.sentences import Sentences
from ebm_lm.text.vocabulary import Vocabulary
from ebm_lm.threads import thread_count

WORDS, LENGTH, SENTENCES = 10_000, 21, 42_000  # as in PTB
VOCABULARY = Vocabulary(["<unk>", *(f"w{number}" for number in range(1, WORDS))])
NEURAL = {"rnn": (6000, 5000), "crf-ssm": (3000, 200)}  # sentences to train on, and to score
MOST_WORKERS = 12


def zipf_text(sentences, rng):
    shares = 1 / np.arange(1, WORDS + 1)
    tokens = rng.choice(WORDS, sentences * LENGTH, p=shares / shares.sum())
    return Sentences.from_lengths(tokens, np.full(sentences, LENGTH))


def random_field(rng):
    """The default templates, with random weights and no normaliser to speak of."""
    settings, text = TdrfSettings(), zipf_text(SENTENCES, rng)
    counts = settings.classes.count, settings.classes.broad, settings.classes.fine
    classes = np.array([np.arange(WORDS) % count for count in counts], np.int32)
    features = Features.collect(parse_templates(settings.templates), classes, text)
    weights, log_z = rng.normal(size=features.size).astype(np.float32), np.zeros(2 * LENGTH)
    weights[0] = 0
    rest = LengthPrior.fit(text.lengths), Normaliser("sa", log_z[None]), log_z, text, {}
    return Tdrf(VOCABULARY, features, weights, weights, *rest)


def timed(jobs, repeats):
    return [common.best_of(repeats, job) for job in jobs]


def field_rows(device, sentences, rng):
    plain, text = random_field(rng), zipf_text(sentences, rng)
    both = plain, replace(plain, features=TorchFeatures(plain.features, device))
    lines = VOCABULARY.decode(text)
    np.testing.assert_allclose(*(model.log_prob(lines) for model in both), atol=1e-9)
    yield f"tdrf: score {sentences:,}, as ids", timed([partial(m.score, text) for m in both], 3)
    for part, repeats in ((lines, 3), (lines[:1000], 20), (lines[:1], 100)):
        jobs = [partial(model.log_prob, part) for model in both]
        yield f"tdrf: score {len(part):,}", timed(jobs, repeats)
    jobs = [partial(model.features.count, text) for model in both]
    yield f"tdrf: count the features of {sentences:,}", timed(jobs, 2)


def last_epoch(folder):
    *_, before, last = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return last["seconds"] - before["seconds"]


def neural_rows(device, kind, rng):
    train, test = (VOCABULARY.decode(zipf_text(count, rng)) for count in NEURAL[kind])
    with tempfile.TemporaryDirectory() as root:
        folders = Path(root, "cores"), Path(root, "device")
        both = [
            ebm_lm.fit(kind, train, test[:10], out=folder, device=where, training={"epochs": 2})
            for folder, where in zip(folders, ("cpu", device), strict=True)
        ]
        yield f"{kind}: the second epoch of {len(train):,}", list(map(last_epoch, folders))
    yield f"{kind}: score {len(test):,}", timed([partial(m.log_prob, test) for m in both], 2)
    yield f"{kind}: draw 1,000", timed([partial(model.sample, 1000) for model in both], 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries this script without a GPU")
    parser.add_argument("--sentences", type=int, default=200_000, help="for the TDRF")
    parser.add_argument("--no-tests", action="store_true")
    options = parser.parse_args()
    check_device(options.device)
    tests = [sys.executable, "-m", "pytest", "-q", f"-n{min(thread_count(), MOST_WORKERS)}"]
    status = 0 if options.no_tests else subprocess.call(tests, cwd=Path(__file__).parents[1])
    ebm_lm.set_threads(2)
    rng = np.random.default_rng(0)
    timings = list(field_rows(options.device, options.sentences, rng))
    timings += [row for kind in NEURAL for row in neural_rows(options.device, kind, rng)]
    common.print_table(
        ["job, in sentences", "two cores, ms", f"{options.device}, ms", "times as fast"],
        [[name, f"{1e3 * a:,.2f}", f"{1e3 * b:,.2f}", f"{a / b:.2f}"] for name, (a, b) in timings],
    )
    crf_speed.compare_sizes(options.device)
    return status


if __name__ == "__main__":
    sys.exit(main())
