"""Time every model's calls and commands on a small and a large input, then the TDRF's stages.

Example: python -m benchmarks.speed --data DATA --parts scoring commands
"""

import subprocess
import sys
import tempfile
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import ebm_lm
from benchmarks import common, ngram_speed, systems, tdrf_speed
from benchmarks.generation import MIN_COUNT
from benchmarks.poster import ROWS as POSTER
from ebm_lm.nbest import NbestList, rescore_nbest

MILLION = 1_000_000
_PATIENCE = 20  # seconds; a longer job is worked out from a part of it
_CAPTIONS = {"vocabulary": {"min_count": MIN_COUNT}}
_, _WSME_NAME, _WSME = POSTER["WSME w+c+ws+cs+cpw, 200"]

# Each kind's large model: its corpus, its name in the models' folder and its settings.
LARGE = {
    "tdrf": ("ptb", "tdrf", {}),
    "wsme": ("ptb", _WSME_NAME, _WSME),
    "ngram": ("ptb", "ngram", {}),
    "rnn": ("ptb", "rnn", {}),
    "crf-ssm": ("captions", "crf-ssm", _CAPTIONS),
    "ssm": ("captions", "ssm", _CAPTIONS),
}


def command(*words):
    line = [sys.executable, "-m", "ebm_lm", *map(str, words)]
    return partial(subprocess.run, line, input=b"the man fell", capture_output=True, check=True)


def a_million(model, lines):
    def work(size):
        return len(model.log_prob(islice(cycle(lines), size)))

    seconds = MILLION * systems.seconds_for_one(work, MILLION)
    if seconds > _PATIENCE:
        return f"~{seconds:,.0f}"
    return f"{common.best_of(1, lambda: work(MILLION)):.1f}"


def time_model(options, kind, corpus, name, settings, scratch):
    model = common.trained(options, corpus, kind, name, **settings)
    folder, lines = (
        options.models / f"{corpus}-{name}",
        common.corpus_lines(options, corpus, "test"),
    )
    ids = [f"utterance-{number // 10}" for number in range(100)]
    nbest = NbestList.from_rows(ids, lines[:100], [0.0] * 100)
    scratch.write_text("".join(map("{} 0 {}\n".format, ids, lines[:100], strict=True)))
    calls = [
        lambda: ebm_lm.load(folder).log_prob(lines[:1]),
        lambda: model.log_prob(lines[:1]),
        lambda: model.sample(100),
        lambda: rescore_nbest(nbest, {kind: model}),
    ]
    commands = [["perplexity"], ["sample"], ["rescore", scratch]]
    return [
        f"{kind}, {corpus}",
        *(f"{1000 * common.best_of(2, call):,.2f}" for call in calls),
        a_million(model, lines),
        *(f"{common.best_of(1, command(*words, '--lm', folder)):.1f}" for words in commands),
    ]


def time_models(options):
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            time_model(options, kind, *choice, Path(folder) / "nbest.txt")
            for kind, large in LARGE.items()
            for choice in (("demo", kind, {}), large)
        ]
    calls = ["load, ms", "1 sentence, ms", "100 samples, ms", "100 hypotheses, ms", "a million, s"]
    common.print_table(["model", *calls, "perplexity, s", "sample, s", "rescore, s"], rows)


def time_commands(options):
    common.trained(options, "ptb", "tdrf")
    model, ptb = ["--lm", options.models / "ptb-tdrf"], options.data / "ptb"
    jobs = {
        "train --help": (5, command("train", "--help")),
        "perplexity, one line": (5, command("perplexity", *model)),
        "perplexity, test text": (1, command("perplexity", ptb / "test.txt.gz", *model)),
        "explain --sentence": (1, command("explain", "--sentence", "the _ fell", *model)),
        "normalize --particles 2000": (1, command("normalize", "--particles", 2000, *model)),
        "evaluate, test text": (
            1,
            command("evaluate", ptb / "test.txt.gz", "--train", ptb / "train.txt.gz"),
        ),
    }
    rows = [[name, f"{common.best_of(*job):.2f}"] for name, job in jobs.items()]
    common.print_table(["command, with the PTB TDRF", "s"], rows)


PARTS = {
    "models": time_models,
    "commands": time_commands,
    "scoring": tdrf_speed.time_scoring,
    "stages": tdrf_speed.time_stages,
    "ngram": ngram_speed.time_ngram,
}


def main():
    parser = common.make_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = common.parse(parser)
    for part in options.parts:
        PARTS[part](options)


if __name__ == "__main__":
    main()
