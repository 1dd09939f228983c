"""Table 2 of Schmidt et al. (2019) on the captions: judge each model's samples by n-gram models.

Example: python -m benchmarks.generation --data DATA
Samples and each model's own perplexity are kept beside the models, so a second run is quick.
"""

import argparse
import json
import time
from typing import Any

from benchmarks import common
from ebm_lm import storage
from ebm_lm.sample_quality import Judge, Quality
from ebm_lm.text.vocabulary import Vocabulary

MIN_COUNT = 3
# Each row's kind, the name of its folder, and its settings.
SYSTEMS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "SSM+CRF": ("crf-ssm", "crf-ssm", {}),
    "SSM": ("ssm", "ssm", {}),
    "DRNN-16": ("rnn", "rnn-16", {"config": "rnn-paper"}),
    "DRNN-256": ("rnn", "rnn", {}),
    "2-GRAM": ("ngram", "ngram-2", {"order": 2}),
    "TDRF": ("tdrf", "tdrf", {}),
}
HEADER = [
    *("System", "PPL2", "Ratio", "PPL3", "Ratio", "Repeats per 100", "With a repeat %"),
    *("Length", "Unique %", "Copied %", "Own test perplexity", "Samples a CPU second"),
]


def outputs(options: argparse.Namespace, system: str, test: list[str]) -> dict[str, Any]:
    """The system's samples and its own perplexity, made unless this very model's are kept."""
    kind, name, settings = SYSTEMS[system]
    vocabulary = {"min_count": MIN_COUNT}
    model = common.trained(options, "captions", kind, name, vocabulary=vocabulary, **settings)
    header = json.loads((options.models / f"captions-{name}" / "model.json").read_text())
    path = options.models / f"captions-{name}-{header['checksum']}-{options.samples}.json"
    if not path.exists():
        started = time.process_time()
        samples = model.sample(options.samples, seed=0)
        rate = options.samples / (time.process_time() - started)
        own = model.perplexity(test)
        made = {"own": f"{own.perplexity:.1f} ({own.kind})", "rate": rate, "samples": samples}
        storage.write_text(path, json.dumps(made))
    return json.loads(path.read_text())


def cells(quality: Quality, real: Quality) -> list[str]:
    return [
        *(f"{quality.ppl2:.1f}", f"{quality.ppl2 / real.ppl2:.2f}"),
        *(f"{quality.ppl3:.1f}", f"{quality.ppl3 / real.ppl3:.2f}"),
        *(f"{quality.repeats_per_100:.2f}", f"{quality.repeating_percent:.2f}"),
        *(f"{quality.mean_length:.1f}", f"{quality.unique_percent:.1f}"),
        f"{quality.copied_percent:.1f}",
    ]


def main() -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("--samples", type=int, default=100_000, help="default: %(default)s")
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    options = common.parse(parser)
    train, test = (common.corpus_lines(options, "captions", split) for split in ("train", "test"))
    # Real text is spelt as the samples are, with <unk> for each rare word.
    vocabulary = Vocabulary.build(train, MIN_COUNT)
    train, test = (vocabulary.decode(vocabulary.encode(lines)) for lines in (train, test))
    judge = Judge(train, MIN_COUNT)
    real, rows = judge.measure(test), []
    for system in options.systems:
        made = outputs(options, system, test)
        quality = judge.measure(made["samples"])
        rows.append([system, *cells(quality, real), made["own"], f"{made['rate']:,.0f}"])
    common.print_table(HEADER, [*rows, ["Held-out text", *cells(real, real), "", ""]])


if __name__ == "__main__":
    main()
