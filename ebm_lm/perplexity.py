"""Measure a model's perplexity on text with one sentence a line.

Example: ebm-lm perplexity test.txt --lm runs/tdrf-001
"""

import argparse
import sys
from dataclasses import asdict

from ebm_lm import cli
from ebm_lm.errors import require
lazy from ebm_lm.loading import load
lazy from ebm_lm.text.corpora import named_corpus
lazy from ebm_lm.text.reader import batches_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("text", nargs="?", metavar="TEXT", help="a file (default: standard input)")
    source.add_argument("--corpus", choices=("demo", "ptb"), help="this corpus's test text")
    cli.add_model_option(parser)
    parser.add_argument(
        "--per-sentence", action="store_true", help="print the log-probability of each input line"
    )
    cli.add_text_options(parser)


def run(options: argparse.Namespace) -> None:
    require(
        options.text or options.corpus or not sys.stdin.isatty(),
        "name a text file, or a corpus with --corpus, or pipe text in.",
    )
    model = load(options.lm, device=options.device)
    lines = iter(
        named_corpus(options.corpus).test
        if options.corpus
        else cli.text_file(options.text or "-", options)
    )
    if options.per_sentence and not options.json:
        for batch in batches_of(lines):
            print("\n".join(f"{value:.6f}" for value in model.log_prob(batch).tolist()))
        return
    extra = {}
    if options.per_sentence:
        kept = list(lines)
        extra, lines = {"per_sentence": model.log_prob(kept).tolist()}, iter(kept)
    result = model.perplexity(lines)
    cli.print_result(options, asdict(result) | extra, f"Perplexity {result}\n{result.signature}")


if __name__ == "__main__":
    sys.exit(cli.run_command("perplexity"))
