"""The cost of one Gibbs update on PTB with the poster's features, in KenLM yardsticks.

The authors' C++ sampler costs 5,800 yardsticks with the same features.
"""

import numpy as np

import ebm_lm
from benchmarks import common
from benchmarks.poster import poster_model
from ebm_lm.tdrf.chains import Chains, sweep

AUTHORS = 5800


def main():
    options = common.parse(common.make_parser(__doc__))
    model = poster_model(options, "ptb", "TDRF w+c+ws+cs+cpw, 200")
    rng = np.random.default_rng(0)
    text = model.draw(2000, None, rng)
    chains = Chains.of(model.features, text, int(text.lengths.max()))
    lists, yardstick = model.lists, common.yardstick(options)
    rows, single = [], None
    for threads in (1, 2):
        ebm_lm.set_threads(threads)
        update = common.best_of(5, lambda: sweep(lists, chains, rng)) / len(text.tokens)
        single, cost = single or update, update / yardstick
        figures = update * 1e6, cost, AUTHORS / cost, single / update
        rows.append([threads, *(f"{figure:.2f}" for figure in figures)])
    print(f"{model.features.size - 1:,} features. The yardstick is {yardstick * 1e6:.3f} us.")
    common.print_table(["threads", "us", "yardsticks", "times the C++", "times one thread"], rows)


if __name__ == "__main__":
    main()
