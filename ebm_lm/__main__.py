"""`ebm-lm VERB`, the same as `python -m ebm_lm.VERB`."""

import argparse
import sys

from ebm_lm.cli import run_command

VERBS = ("train", "perplexity", "sample", "rescore", "normalize", "evaluate", "explain")


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        "ebm-lm",
        description="Energy-based language models. Each command has its own --help.",
        epilog="Example: ebm-lm train --model tdrf",
    )
    parser.add_argument("command", choices=VERBS)
    return run_command(parser.parse_args(argv[:1]).command, argv[1:])


if __name__ == "__main__":
    sys.exit(main())
