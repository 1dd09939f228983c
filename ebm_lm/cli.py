"""What all commands share: common options, messages and exit codes.

A command is a module whose docstring is its help, with `add_arguments(parser)` and `run(options)`.
It imports its work lazily, so that `--help` is quick.
"""

import argparse
import atexit
import gc
import io
import json
import logging
import os
import sys
from importlib import import_module
from typing import Any

lazy from tqdm.contrib.logging import logging_redirect_tqdm

from ebm_lm.errors import InputError
from ebm_lm.kinds import DEVICES
lazy from ebm_lm.text.reader import TextFile
lazy from ebm_lm.threads import set_threads


def add_model_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--lm",
        metavar="MODEL",
        help="a model folder, an ARPA file or hf:NAME (default: the newest finished run in runs/)",
    )


def add_encoding_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoding", default="utf-8", help="of input files (default: utf-8)")


def add_text_options(parser: argparse.ArgumentParser) -> None:
    add_encoding_option(parser)
    parser.add_argument("--ids", action="store_true", help="lines begin with an utterance id")


def text_file(path: str, options: argparse.Namespace) -> TextFile:
    return TextFile(path, options.encoding, options.ids)


def print_result(options: argparse.Namespace, values: dict[str, Any], text: str) -> None:
    """Print `values` as one object under --json, and otherwise `text`."""
    if options.json or text:
        print(json.dumps(values) if options.json else text)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number of 0 or more, not {text!r}")
    return int(text)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # torch loads it, and it reports frozen objects as leaks
        gc.freeze()


def run_command(verb: str, argv: list[str] | None = None) -> int:
    """Run the command `ebm_lm.VERB` and return its exit status."""
    command = import_module(f"ebm_lm.{verb}")
    parser = argparse.ArgumentParser(
        f"ebm-lm {verb}",
        description=command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--seed", type=_count, default=0, help="of all randomness (default: 0)")
    parser.add_argument("--threads", type=_count, help="CPU threads (default: all cores)")
    parser.add_argument("--device", choices=DEVICES, default="auto", help="for torch models")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.add_argument("--quiet", action="store_true", help="show warnings, but no progress")
    command.add_arguments(parser)
    options = parser.parse_args(argv)

    # numba's imports make much that is never garbage. Searching it would slow a short command.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    log = logging.getLogger("ebm_lm")
    level, handler = log.level, logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.WARNING if options.quiet else logging.INFO)
    try:
        set_threads(options.threads)
        with logging_redirect_tqdm([log]):
            command.run(options)
        sys.stdout.flush()
    except InputError as error:
        print(f"ebm-lm {verb}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        hint = " Add --resume to go on from the last checkpoint." if verb == "train" else ""
        print(f"\nebm-lm {verb}: interrupted.{hint}", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        log.setLevel(level)
        log.removeHandler(handler)
    return 0
