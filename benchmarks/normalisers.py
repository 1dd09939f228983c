"""Every way to normalise, side by side on PTB.

`exact` compares SMC, AIS and SA's zeta with the exact log Z of a word 4-gram TDRF, and counts how
often 95% intervals cover it. `default` cross-checks the default model, or that of --config.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import common
from ebm_lm.tdrf.checking import estimate_log_z
from ebm_lm.tdrf.normaliser import T_95, Normaliser

CHECKED = 40  # lengths


def with_normalisers(options, model, methods):
    """Print each method's test perplexity, and return its normaliser."""
    test = common.corpus_lines(options, "ptb", "test")
    found = {"SMC, stored": model.normaliser, "SA's zeta": Normaliser("sa", model.zeta[None])}
    seconds = {}
    for method in methods:
        started = time.process_time()
        found[method] = estimate_log_z(model, method, seed=1)
        seconds[method] = f"{time.process_time() - started:.0f}"
    stored, rows = model.perplexity(test).perplexity, []
    for name, normaliser in found.items():
        result = replace(model, normaliser=normaliser).perplexity(test)
        interval = "{:.2f} to {:.2f}".format(*result.interval) if normaliser.stderr.any() else ""
        change = f"{result.perplexity / stored - 1:+.2%}"
        rows.append([name, f"{result.perplexity:.2f}", interval, change, seconds.get(name, "")])
    common.print_table(["normaliser", "perplexity", "95% interval", "change", "CPU s"], rows)
    return found


def coverage(options, model, exact):
    lengths = model.measure(common.corpus_lines(options, "ptb", "test")).words
    by_length, in_total = [], []
    for seed in range(options.trials):
        run = estimate_log_z(model, "smc", seed=100 + seed, particles=4000)
        by_length.append((abs(run.log_z - exact.log_z) <= T_95 * run.stderr)[1 : CHECKED + 1])
        error = (run.at(lengths) - exact.at(lengths)).sum()
        in_total.append(abs(error) <= run.margin(np.bincount(lengths)))
    print(f"In {options.trials} runs of SMC with 4,000 particles, the 95% intervals covered")
    print(f"log Z(l) {np.mean(by_length):.0%} of the time, and perplexity {np.mean(in_total):.0%}.")


def draw(found, path):
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    exact = found["exact"].log_z[: CHECKED + 1]
    left.plot(exact, color="black", label="exact")
    right.axhline(0, color="black")
    for label, name in (("SMC", "SMC, stored"), ("AIS", "ais"), ("SA's zeta", "SA's zeta")):
        values, stderr = found[name].log_z[: CHECKED + 1], found[name].stderr[: CHECKED + 1]
        left.plot(values, ".", label=label)
        right.errorbar(range(CHECKED + 1), values - exact, T_95 * stderr, fmt=".-", linewidth=0.8)
    left.set(xlabel="length", ylabel="log Z")
    right.set(xlabel="length", ylabel="error in nats, with 95% intervals")
    left.legend()
    figure.savefig(path, dpi=100)


def main():
    parser = common.make_parser(__doc__)
    parser.add_argument("part", choices=("exact", "default"))
    parser.add_argument("--config", help="for `default`: a named configuration, such as tdrf-best")
    parser.add_argument("--trials", type=int, default=40, help="of the intervals")
    parser.add_argument("--picture", type=Path, help="write the plot of `exact` here")
    options = common.parse(parser)
    if options.part == "default":
        model = common.trained(options, "ptb", "tdrf", options.config, config=options.config)
        with_normalisers(options, model, ["smc", "reverse", "ais"])
        return
    model = common.trained(options, "ptb", "tdrf", "tdrf-w", templates="w")
    found = with_normalisers(options, model, ["exact", "smc", "reverse", "ais"])
    errors = {name: abs(one.log_z - found["exact"].log_z) for name, one in found.items()}
    rows = [[name, f"{error[: CHECKED + 1].max():.3f}"] for name, error in errors.items()]
    common.print_table(["normaliser", f"greatest error up to length {CHECKED}"], rows)
    if options.picture:
        draw(found, options.picture)
    if options.trials:
        coverage(options, model, found["exact"])


if __name__ == "__main__":
    main()
