"""The default PTB TDRF's calls and commands, with KenLM's 5-gram beside them where it applies."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import torch

import ebm_lm
from benchmarks import common
from benchmarks.nbest_speed import deep_list
from ebm_lm.tdrf.torch_features import TorchFeatures


def command(*words):
    line = [sys.executable, "-m", "ebm_lm", *map(str, words)]
    return lambda: subprocess.run(line, input=b"the market fell", capture_output=True, check=True)


def main():
    options = common.parse(common.make_parser(__doc__))
    model, folder = common.trained(options, "ptb", "tdrf"), options.models / "ptb-tdrf"
    kenlm = common.kenlm_model(options)
    lines = [
        line for split in ("valid", "test") for line in common.corpus_lines(options, "ptb", split)
    ]
    texts = {
        "one sentence": lines[:1],
        "valid and test": lines,
        "a 1000-best list": [text.lower() for text in deep_list(options).texts],
    }
    rows = []
    for name, text in texts.items():
        ours = common.best_of(5, lambda text=text: model.log_prob(text))
        ratio = ours / common.kenlm_seconds(kenlm, text)
        rows.append([f"score {name}", f"{1000 * ours:.3g}", f"{ratio:.2f}"])

    device = "cuda" if torch.cuda.is_available() else "cpu"
    batched = replace(model, features=TorchFeatures(model.features, device))
    np.testing.assert_allclose(batched.log_prob(lines), model.log_prob(lines), rtol=1e-9)
    jobs = {
        f"score valid and test in torch, {device}": lambda: batched.log_prob(lines),
        "open the model and score a sentence": lambda: ebm_lm.load(folder).log_prob(lines[:1]),
        "draw 1,000 sentences": lambda: model.sample(1000),
        "ebm-lm train --help": command("train", "--help"),
        "ebm-lm perplexity, one line": command("perplexity", "--lm", folder),
    }
    rows += [[name, f"{1000 * common.best_of(2, job):,.0f}", ""] for name, job in jobs.items()]
    common.print_table(["job", "ms", "time / KenLM's"], rows)


if __name__ == "__main__":
    main()
