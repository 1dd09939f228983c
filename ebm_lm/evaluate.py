"""Measure generated text: its perplexity under n-gram models, repeats, length and variety.

Example: ebm-lm evaluate samples.txt --train train.txt --reference test.txt
"""

import argparse
import sys
from dataclasses import asdict

from ebm_lm import cli
from ebm_lm.errors import require
lazy from ebm_lm.sample_quality import Judge
lazy from ebm_lm.tables import format_table

_LABELS = {
    "sentences": "Sentences",
    "ppl2": "Perplexity under the 2-gram (exact)",
    "ppl3": "Perplexity under the 3-gram (exact)",
    "repeats_per_100": "Repeated words per 100 sentences",
    "repeating_percent": "Sentences with a repeat, %",
    "mean_length": "Mean length",
    "unique_percent": "Unique, %",
    "copied_percent": "Copied from the training text, %",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("samples", metavar="SAMPLES", help="one sentence a line; - is stdin")
    parser.add_argument("--train", metavar="FILE", help="for the n-gram models, and to find copies")
    parser.add_argument("--reference", metavar="FILE", help="held-out text, measured alongside")
    parser.add_argument(
        "--min-count",
        type=int,
        default=3,
        help="rarer training words are unknown to the n-gram models (default: %(default)s)",
    )
    parser.add_argument("--unit", choices=("word", "char"), default="word", help="default: word")
    cli.add_text_options(parser)


def run(options: argparse.Namespace) -> None:
    texts = {}
    for role in ("samples", "reference", "train"):
        if path := getattr(options, role):
            texts[role] = list(cli.text_file(path, options))
            require(
                any(map(str.split, texts[role])), f"{path}: has no words. Is it the right file?"
            )
    judge = Judge(texts.pop("train", None), options.min_count, options.unit)
    columns = {
        role: {
            key: value for key, value in asdict(judge.measure(text)).items() if value is not None
        }
        for role, text in texts.items()
    }
    rows = [
        [label, *(format(c[key], "," if key == "sentences" else ".2f") for c in columns.values())]
        for key, label in _LABELS.items()
        if key in columns["samples"]
    ]
    table = format_table(["", *columns], rows)
    cli.print_result(options, columns.pop("samples") | columns, table)


if __name__ == "__main__":
    sys.exit(cli.run_command("evaluate"))
