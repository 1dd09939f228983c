"""Perplexity on a corpus's test text, with each system's scoring speed.

A product of models has no known normaliser, so A+B is here their even mixture by sentence.

Example: python -m benchmarks.perplexity --data DATA --systems KN4 KN5 TDRF
"""

import numpy as np
from scipy.special import logsumexp

from benchmarks import common, systems


def log_probs(system: systems.System, lines: list[str]) -> np.ndarray:
    return system.kept(lines, lambda: {"log_prob": system.model.log_prob(lines)})["log_prob"]


def seconds_a_token(system: systems.System, lines: list[str]) -> float:
    tokens = np.cumsum([common.count_tokens([line]) for line in lines])

    def work(size: int) -> int:
        system.model.log_prob(lines[:size])
        return int(tokens[size - 1])

    return systems.seconds_for_one(work, len(lines))


def main() -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("--corpus", default="ptb", help="or captions")
    systems.add_option(parser)
    options = common.parse(parser)
    lines = common.corpus_lines(options, options.corpus, "test")
    tokens = common.count_tokens(lines)
    opened = systems.open_systems(options, options.corpus)
    scores = {name: log_probs(system, lines) for name, system in opened.items()}
    seconds = {name: seconds_a_token(system, lines) for name, system in opened.items()}
    kenlm = common.kenlm_model(options, options.corpus)
    yardstick = common.kenlm_seconds(kenlm, lines) / tokens

    def row(name: str, log_prob: float, kind: str, spent: float) -> list[str]:
        speed = [f"{1 / spent:,.0f}", f"{spent / yardstick:,.2f}"]
        return [name, f"{np.exp(-log_prob / tokens):.2f}", kind, *speed]

    rows = [row("KN5 in KenLM", np.log(10) * sum(map(kenlm.score, lines)), "exact", yardstick)]
    for joined in options.systems:
        names = joined.split("+")
        mixed = logsumexp([scores[name] for name in names], axis=0) - np.log(len(names))
        kind = min((opened[name].model.exactness for name in names), key="exact".__eq__)
        rows.append(row(joined, mixed.sum(), kind, sum(seconds[name] for name in names)))
    common.print_table(["system", "perplexity", "kind", "tokens/s", "time / KenLM's"], rows)


if __name__ == "__main__":
    main()
