"""The 5-gram's part of `benchmarks.speed`: training, ARPA files and scoring, beside KenLM."""

import argparse

import ebm_lm
from benchmarks import common


def time_ngram(options: argparse.Namespace) -> None:
    model, kenlm = common.trained(options, "ptb", "ngram"), common.kenlm_model(options)
    arpa, train = options.models / "ptb-ngram.arpa", options.data / "ptb" / "train.txt.gz"
    lines = [
        line for part in ("valid", "test") for line in common.corpus_lines(options, "ptb", part)
    ]
    jobs = {
        "train": (lambda: ebm_lm.fit("ngram", train), None),
        "write ARPA": (lambda: model.write_arpa(arpa, overwrite=True), None),
        "read ARPA": (lambda: ebm_lm.load(arpa).log_prob(lines[:1]), common.kenlm_model),
        "open the model's folder": (
            lambda: common.trained(options, "ptb", "ngram").log_prob(lines[:1]),
            None,
        ),
        "draw 10,000 sentences": (lambda: model.sample(10_000), None),
    }
    times = {
        name: (common.best_of(3, ours), peer and common.best_of(3, lambda peer=peer: peer(options)))
        for name, (ours, peer) in jobs.items()
    }
    for name, part in {"score one sentence": lines[:1], "score valid and test": lines}.items():
        ours = common.best_of(5, lambda part=part: model.log_prob(part))
        times[name] = ours, common.kenlm_seconds(kenlm, part)
    rows = [
        [
            name,
            f"{1e3 * ours:.4g}",
            *([f"{1e3 * peer:.4g}", f"{peer / ours:.2f}"] if peer else [""] * 2),
        ]
        for name, (ours, peer) in times.items()
    ]
    common.print_table(["job", "ms", "KenLM, ms", "times as fast"], rows)
