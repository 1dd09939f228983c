"""Draw sentences from a model, one a line.

Example: ebm-lm sample --lm runs/tdrf-001 -n 5 --length 8 --seed 1
"""

import argparse
import sys

from ebm_lm import cli
lazy from ebm_lm.loading import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    cli.add_model_option(parser)
    parser.add_argument("-n", type=int, default=10, metavar="COUNT", help="how many (default: 10)")
    parser.add_argument("--length", type=int, metavar="L", help="words a sentence (default: drawn)")


def run(options: argparse.Namespace) -> None:
    model = load(options.lm, device=options.device)
    samples = model.sample(options.n, seed=options.seed, length=options.length)
    if options.json:
        cli.print_result(options, {"samples": samples}, "")
    else:
        sys.stdout.writelines(f"{sample}\n" for sample in samples)


if __name__ == "__main__":
    sys.exit(cli.run_command("sample"))
