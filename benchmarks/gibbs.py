"""The cost of one Gibbs update on PTB with the poster's features, in KenLM yardsticks.

The yardstick is KenLM's time for one token of PTB test, under a PTB 5-gram.
The authors' C++ sampler costs 5,800 yardsticks with the same features.
"""

import numpy as np

import ebm_lm
from benchmarks import common
from benchmarks.poster import poster_model
from ebm_lm.tdrf.chains import Chains, sweep

AUTHORS = 5800
ROUNDS = 9


def main():
    options = common.parse(common.make_parser(__doc__))
    model = poster_model(options, "ptb", "TDRF w+c+ws+cs+cpw, 200")
    rng = np.random.default_rng(0)
    text = model.draw(2000, None, rng)
    chains = Chains.of(model.features, text, int(text.lengths.max()))
    lists, kenlm = model.lists, common.kenlm_model(options)
    lines = common.corpus_lines(options, "ptb", "test")

    def update(threads):
        ebm_lm.set_threads(threads)
        return common.best_of(5, lambda: sweep(lists, chains, rng)) / len(text.tokens)

    rows = []
    for _ in range(ROUNDS):  # a shared machine's speed drifts, so each ratio has its own readings
        yardstick = common.kenlm_seconds(kenlm, lines) / common.count_tokens(lines)
        one, two = update(1), update(2)
        rows.append(
            [yardstick * 1e6, one * 1e6, one / yardstick, AUTHORS * yardstick / one, one / two]
        )
    summary = {"least": np.min, "median": np.median, "most": np.max}
    print(f"{model.features.size - 1:,} features, {ROUNDS} rounds.")
    common.print_table(
        ["", "yardstick, us", "one thread, us", "yardsticks", "times the C++", "two threads"],
        [[name, *(f"{x:.3g}" for x in of(rows, axis=0))] for name, of in summary.items()],
    )


if __name__ == "__main__":
    main()
