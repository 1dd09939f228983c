"""Work out log Z for every length of a tdrf or wsme model, and the perplexity that follows.

smc and ais are independent estimators that err low, and so flatter the model. reverse errs high.
exact is for word n-gram models of any size, and for any model with a small vocabulary.

Example: ebm-lm normalize --lm runs/tdrf-001 --method ais
"""

import argparse
import sys
from dataclasses import replace
lazy from pathlib import Path

from ebm_lm import cli
from ebm_lm.errors import require
lazy from ebm_lm import runs
lazy from ebm_lm.loading import load
lazy from ebm_lm.tables import format_table
lazy from ebm_lm.tdrf.checking import as_tdrf, estimate_log_z
lazy from ebm_lm.tdrf.smc import AGREEMENT
lazy from ebm_lm.text.reader import TextFile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    cli.add_model_option(parser)
    methods = ("smc", "ais", "reverse", "exact")
    parser.add_argument("--method", choices=methods, default="smc", help="default: smc")
    parser.add_argument("--particles", type=int, metavar="N", help="particles, or AIS chains")
    parser.add_argument("--steps", type=int, metavar="N", help="AIS sweeps")
    parser.add_argument("--text", metavar="FILE", help="default: the run's validation text")
    parser.add_argument("--write", action="store_true", help="make the model score with the result")
    cli.add_text_options(parser)


def run(options: argparse.Namespace) -> None:
    require(
        not (options.write and options.method == "reverse"),
        "the reverse check errs high on purpose. Use --write with smc, ais or exact.",
    )
    source = options.lm or runs.newest_finished()
    model = as_tdrf(load(source), "normalize")
    kept = Path(source) / runs.VALID_TEXT
    text = cli.text_file(options.text, options) if options.text else TextFile(kept)
    lines = list(text) if options.text or kept.exists() else None
    before = None if lines is None else model.perplexity(iter(lines))
    normaliser = estimate_log_z(
        model, options.method, seed=options.seed, particles=options.particles, steps=options.steps
    )
    renormalised = replace(model, normaliser=normaliser)
    after = None if lines is None else renormalised.perplexity(iter(lines))

    columns = normaliser.log_z, normaliser.stderr, model.normaliser.smoothed
    rows = [[n, *(f"{x:.3f}" for x in row)] for n, row in enumerate(zip(*columns, strict=True))]
    report = [format_table(["length", "log Z", "stderr", "in the model"], rows)]
    agrees = None
    if before and after:
        change = after.perplexity / before.perplexity - 1
        agrees = abs(change) <= AGREEMENT
        report += [
            f"Perplexity {after}",
            after.signature,
            f"That is {change:+.2%} from the model's own {before.perplexity:.2f}: the two "
            + ("agree." if agrees else "DISAGREE. Trust the higher, or raise --particles."),
        ]
    if options.write:
        renormalised.save(source, overwrite=True)
        report.append(f"Wrote the new normaliser to {source}.")
    values = {
        "method": options.method,
        "log_z": normaliser.log_z.tolist(),
        "stderr": normaliser.stderr.tolist(),
        "perplexity": after and after.perplexity,
        "kind": renormalised.exactness,
        "interval": after and after.interval,
        "model_perplexity": before and before.perplexity,
        "agrees": agrees,
    }
    cli.print_result(options, values, "\n".join(report))


if __name__ == "__main__":
    sys.exit(cli.run_command("normalize"))
