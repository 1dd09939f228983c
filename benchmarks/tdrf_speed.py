"""The TDRF's parts of `benchmarks.speed`: scoring beside KenLM, and the stages of training."""

from dataclasses import replace

import numpy as np

from benchmarks import common
from benchmarks.nbest_speed import deep_list
from ebm_lm.tdrf.chains import Chains, sweep
from ebm_lm.tdrf.checking import estimate_log_z
from ebm_lm.tdrf.classes import word_classes
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.lists import build_lists
from ebm_lm.tdrf.penalty import precisions
from ebm_lm.tdrf.settings import TdrfSettings
from ebm_lm.tdrf.torch_features import TorchFeatures
from ebm_lm.tdrf.warm_start import WarmStart


def time_scoring(options):
    model, kenlm = common.trained(options, "ptb", "tdrf"), common.kenlm_model(options)
    batched = replace(model, features=TorchFeatures(model.features, "cpu"))
    lines = [*common.corpus_lines(options, "ptb", "valid")]
    lines += common.corpus_lines(options, "ptb", "test")
    np.testing.assert_allclose(batched.log_prob(lines), model.log_prob(lines), rtol=1e-9)
    jobs = {
        "one sentence": (model, lines[:1]),
        "valid and test": (model, lines),
        "a 1000-best list": (model, [text.lower() for text in deep_list(options).texts]),
        "valid and test, in torch on the CPU": (batched, lines),
    }
    rows = []
    for name, (scorer, text) in jobs.items():
        ours = common.best_of(5, lambda scorer=scorer, text=text: scorer.log_prob(text))
        rows.append(
            [name, f"{1000 * ours:,.2f}", f"{ours / common.kenlm_seconds(kenlm, text):.2f}"]
        )
    common.print_table(["log_prob of", "ms", "time / KenLM's"], rows)


def stages(options, corpus):
    model, settings = common.trained(options, corpus, "tdrf"), TdrfSettings()
    features, rng = model.features, np.random.default_rng(0)
    text = model.vocabulary.encode(common.corpus_lines(options, corpus, "train"))
    forward = build_lists(features, both_sides=False)
    penalties = precisions(features, settings.l2)
    warm = WarmStart(features, forward, text, penalties, settings.warm_start)
    drawn, lists, state = model.draw(2000, None, rng), model.lists, warm.start()
    chains = Chains.of(features, drawn, int(drawn.lengths.max()))
    jobs = {
        "three clusterings": lambda: word_classes(
            features.templates, settings.classes, model.vocabulary, text
        ),
        "collect and index the features": lambda: build_lists(
            Features.collect(features.templates, features.classes, text), both_sides=True
        ),
        "an epoch of the warm start": lambda: [
            warm.learn(state, step, 0) for step in range(warm.batches)
        ],
        "a Gibbs sweep of 2,000 chains": lambda: sweep(lists, chains, rng),
        "SMC with 8,000 particles": lambda: estimate_log_z(model, particles=8000),
    }
    repeats = 2 if corpus == "demo" else 1  # the first call also loads the kernels
    return {name: f"{common.best_of(repeats, job):.2f}" for name, job in jobs.items()}


def time_stages(options):
    small, large = stages(options, "demo"), stages(options, "ptb")
    common.print_table(["stage", "demo, s", "PTB, s"], [[k, small[k], large[k]] for k in small])
