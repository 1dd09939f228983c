"""Choose the best hypothesis of each utterance in an n-best list, or with --ref compare WERs.

Example: ebm-lm rescore test/ --ref test.txt --dev dev/ --dev-ref dev.txt --lm my-tdrf --lm kn5.arpa
"""

import argparse
import logging
import os
import sys
from pathlib import Path

from ebm_lm import cli
from ebm_lm.errors import require
from ebm_lm.nbest import FORMATS
lazy from ebm_lm import runs, storage
lazy from ebm_lm.loading import load
lazy from ebm_lm.nbest import Weights, html_report, read_nbest, rescore_nbest

log = logging.getLogger("ebm_lm.rescore")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("input").add_argument
    add("nbest", metavar="NBEST", help="a file, or a Kaldi, ESPnet2 or SRILM folder")
    add(
        "--lm",
        action="append",
        metavar="MODEL",
        help="a model folder, an ARPA file or hf:NAME; give several to compare and combine them "
        "(default: the newest finished run in runs/)",
    )
    add("--ref", metavar="FILE", help="references, as Kaldi text or trn: print the WER table")
    add("--format", choices=FORMATS, metavar="NAME", help=f"{', '.join(FORMATS)} (default: detect)")
    add("--beam-size", type=int, metavar="N", help="of a NeMo list (default: from the references)")
    cli.add_encoding_option(parser)

    add = parser.add_argument_group("weights").add_argument
    add("--dev", metavar="NBEST", help="a list to tune on (default: with --ref, cross-validate)")
    add("--dev-ref", metavar="FILE", help="its references")
    add("--weights", metavar="FILE.yaml", help="apply these, and tune nothing")
    add("--replace-old-lm", action="store_true", help="give the recogniser's LM score no weight")
    add("--mbr", action="store_true", help="choose by minimum Bayes risk")
    add("--cer", action="store_true", help="count errors in characters, leaving spaces out")
    add("--ignore-case", action="store_true", help="when counting errors")

    add = parser.add_argument_group("output").add_argument
    add("--out", type=Path, metavar="FILE", help="write the winners here")
    add("--trn", action="store_true", help="winners as sclite's `WORDS (ID)`, not `ID WORDS`")
    add("--save-weights", type=Path, metavar="FILE.yaml", help="for --weights")
    add("--lm-costs", type=Path, metavar="FILE", help="each hypothesis's -log p, for Kaldi")
    add("--html", type=Path, metavar="FILE", help="a report with a plot and what changed")
    add("--overwrite", action="store_true", help="replace output files that exist")


def _check(options: argparse.Namespace) -> None:
    names = options.lm or []
    require(len(set(names)) == len(names), "the same --lm is given twice. Give each once.")
    require(options.dev or not options.dev_ref, "--dev-ref needs its list. Name it with --dev.")
    require(
        options.dev_ref or not options.dev,
        "--dev needs references. Name them with --dev-ref: for a JSON list, the list itself.",
    )
    require(options.ref or not options.html, "--html needs references. Name them with --ref.")
    require(len(names) < 2 or not options.lm_costs, "--lm-costs takes one --lm at a time.")
    outputs = [options.out, options.save_weights, options.lm_costs, options.html]
    inputs = [options.nbest, options.ref, options.dev, options.dev_ref, *names]
    taken = [Path(path).resolve() for path in inputs if path]
    for path in filter(None, outputs):
        require(path.resolve() not in taken, f"{path}: is named twice. Name a new file to write.")
        taken.append(path.resolve())
        require(
            not path.exists() or (options.overwrite and path.is_file()),
            f"{path}: exists already. Name a new file{', or pass --overwrite' * path.is_file()}.",
        )
        require(
            path.parent.is_dir() and os.access(path.parent, os.W_OK),
            f"{path}: cannot be written, since {path.parent} is no folder that you may write in.",
        )


def run(options: argparse.Namespace) -> None:
    _check(options)
    form = {name: getattr(options, name) for name in ("format", "encoding", "beam_size")}
    nbest = read_nbest(options.nbest, options.ref, **form)
    dev = read_nbest(options.dev, options.dev_ref, **form) if options.dev else None
    weights = Weights.read(options.weights) if options.weights else None
    names = options.lm or [str(runs.newest_finished())]
    result = rescore_nbest(
        nbest,
        {name: load(name, device=options.device) for name in names},
        dev=dev,
        weights=weights,
        cer=options.cer,
        ignore_case=options.ignore_case,
        mbr=options.mbr,
        replace_old_lm=options.replace_old_lm,
        seed=options.seed,
    )
    if options.out:
        storage.write_text(options.out, result.transcripts(trn=options.trn))
    if options.save_weights:
        storage.write_text(options.save_weights, result.weights.to_yaml())
    if options.lm_costs:
        storage.write_text(options.lm_costs, result.lm_costs())
    if options.html:
        storage.write_text(options.html, html_report(result))
    if options.ref:
        shown = str(result)
    else:
        log.info("%s", result)
        shown = "" if options.out else result.transcripts(trn=options.trn).removesuffix("\n")
    cli.print_result(options, result.to_json(), shown)


if __name__ == "__main__":
    sys.exit(cli.run_command("rescore"))
