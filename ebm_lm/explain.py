"""Show what a tdrf or wsme model has learnt, or why it gives a sentence its score.

With --sentence, a _ stands for a word to fill in.

Example: ebm-lm explain --lm runs/tdrf-001 --sentence "the cat is _ the table"
"""

import argparse
import sys
from typing import Any

lazy import yaml

from ebm_lm import cli
from ebm_lm.tables import format_table
lazy from ebm_lm.loading import load
lazy from ebm_lm.tdrf.explanation import describe, explain_sentence


def add_arguments(parser: argparse.ArgumentParser) -> None:
    cli.add_model_option(parser)
    parser.add_argument("--sentence", metavar="TEXT", help="explain this sentence's score")
    parser.add_argument("--top", type=int, default=3, help="features or words shown (default: 3)")


def _model_text(model: dict[str, Any]) -> str:
    rows = [
        [
            row["template"],
            f"{row['features']:,}",
            "; ".join("{feature} {weight:+.2f}".format_map(each) for each in row["strongest"]),
        ]
        for row in model["templates"]
    ]
    head = "{model}: {features:,} features, {vocabulary:,} word types, log Z by {normaliser}"
    table = format_table(["template", "features", "strongest"], rows)
    return "\n".join([head.format_map(model), "", yaml.safe_dump(model["settings"]), table])


def _sentence_text(result: dict[str, Any]) -> str:
    words = [
        [
            row["word"] + ("" if row["word"] == row["scored_as"] else f" ({row['scored_as']})"),
            f"{row['share']:+.2f}",
            f"{row['probability']:.3g}",
            "  ".join("{word} {probability:.3g}".format_map(each) for each in row["replacements"]),
        ]
        for row in result["words"]
    ]
    words.append(["start and end", f"{result['boundary_share']:+.2f}", "", ""])
    templates = [[pattern, f"{share:+.2f}"] for pattern, share in result["templates"].items()]
    return "\n\n".join(
        [
            f"log_prob {result['log_prob']:.2f} is the sum of the shares, "
            f"and {result['length_term']:+.2f} for the length.",
            format_table(["word", "share", "p given the rest", "likeliest"], words),
            format_table(["template", "share"], templates),
        ]
    )


def run(options: argparse.Namespace) -> None:
    model = load(options.lm)
    if options.sentence is None:
        result = describe(model, options.top)
        cli.print_result(options, result, _model_text(result))
    else:
        result = explain_sentence(model, options.sentence, options.top)
        cli.print_result(options, result, _sentence_text(result))


if __name__ == "__main__":
    sys.exit(cli.run_command("explain"))
