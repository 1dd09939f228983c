"""Train a language model on text with one sentence a line.

Under torchrun, the processes share the work.

Example: ebm-lm train --model tdrf --train train.txt --valid valid.txt --set classes.count=100
"""

import argparse
import logging
import sys
from functools import partial
from pathlib import Path
from typing import Any

from ebm_lm import cli
from ebm_lm.errors import require
from ebm_lm.kinds import KINDS
lazy from ebm_lm import fitting, runs
lazy from ebm_lm.settings import parse_yaml, read_config
lazy from ebm_lm.team import current_team

_TEXT_OPTIONS = ("train", "valid", "corpus", "encoding", "ids")

log = logging.getLogger("ebm_lm.train")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", choices=KINDS, help="default: the configuration's, else tdrf")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--train", nargs="+", action="extend", metavar="FILE", help="training text")
    source.add_argument("--corpus", choices=("demo", "ptb"), help="a named corpus (default: demo)")
    parser.add_argument("--valid", metavar="FILE", help="default: hold a little text out")
    parser.add_argument("--config", metavar="FILE.yaml", help="settings: a file, or a shipped name")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="change one setting"
    )
    parser.add_argument("--out", metavar="DIR", help="default: the next free runs/MODEL-NNN")
    parser.add_argument(
        "--resume", action="store_true", help="go on with --out, or the newest unfinished run"
    )
    cli.add_text_options(parser)
    parser.set_defaults(seed=None)  # so that a configuration's seed holds


def _overrides(options: argparse.Namespace) -> dict[str, Any]:
    overrides = {} if options.seed is None else {"seed": options.seed}
    for item in options.set:
        key, equals, value = item.partition("=")
        require(equals, f"--set {item}: expected KEY=VALUE, as in --set vocabulary.min_count=2.")
        overrides[key.strip()] = parse_yaml(value, f"--set {item}")
    return overrides


def run(options: argparse.Namespace) -> None:
    team, folder = current_team(), Path(options.out) if options.out else None
    if not team.leads:
        logging.getLogger("ebm_lm").setLevel(logging.ERROR)
    config = read_config(options.config) if options.config else {}
    if options.resume:
        folder = folder or team.from_leader(partial(runs.newest_unfinished, options.model))
        plan = team.from_leader(partial(fitting.read_plan, folder))
        config = config or {"model": plan["model"], **plan["settings"]}
        if not (options.train or options.corpus):
            vars(options).update(plan["arguments"] or {})
    model = options.model or config.get("model", "tdrf")
    settings = fitting.choose_settings(model, config, _overrides(options))
    if not (options.train or options.corpus):
        log.warning("No text was named: training on the built-in demo corpus.")
        options.corpus = "demo"

    fitted = fitting.run_training(
        model,
        settings,
        [cli.text_file(path, options) for path in options.train] if options.train else None,
        cli.text_file(options.valid, options) if options.valid else None,
        options.corpus,
        folder,
        options.resume,
        options.device,
        arguments={name: getattr(options, name) for name in _TEXT_OPTIONS},
    )
    lines = [f"Saved {fitted.report['out']} after {fitted.report['seconds']:.0f} s."]
    if fitted.valid:
        lines.append(f"Validation perplexity {fitted.valid}.")
    for split, name in (("valid", "validation"), ("test", "test")):
        if shared := fitted.report.get(f"{split}_sentences_in_train"):
            lines.append(f"{shared:,} of the {name} sentences also occur in the training text.")
    lines.extend(fitted.report.get("notes", []))
    if team.leads:
        cli.print_result(options, fitted.report, "\n".join(lines))


if __name__ == "__main__":
    sys.exit(cli.run_command("train"))
