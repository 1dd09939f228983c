"""log Z(l) by annealed importance sampling (AIS).

The base draws each word from the model's own next-word distribution, so it is exactly normalised
at every length, and close to the model. With N(h) the next-word normaliser and E(x) the mass of the
end symbol,

    exp(score(x)) = base(x) exp(gap(x)),    gap(x) = sum_t log N(x[:t]) + log E(x),

and the path is base(x) exp(beta gap(x)). A move proposes a word from the model's conditional, and
accepts it with probability exp((beta - 1) (new gap - old gap)).
"""

import numpy as np
from numpy.typing import NDArray

from ebm_lm.compiled import inner, kernel
from ebm_lm.progress import progress
from ebm_lm.tdrf.conditional import Work, choose, run_conditionals, weigh
from ebm_lm.tdrf.lists import Lists
from ebm_lm.tdrf.normaliser import REPEATS, Normaliser
from ebm_lm.tdrf.table import Row


def ais(
    lists: Lists,
    chains: NDArray[np.int64],
    steps: int,
    rng: np.random.Generator,
) -> Normaliser:
    """Anneal `chains[l]` chains of each length l for each repeat, sweeping at each step."""
    repeats, reach = np.empty((REPEATS, len(chains))), -int(lists.probes.first.min())
    for length in progress(range(len(chains)), "AIS"):
        count = REPEATS * int(chains[length])
        seeds, log_weights = rng.integers(1 << 32, size=count), np.empty(count)
        run_conditionals(_anneal, count, lists, length, reach, steps, seeds, log_weights, grain=1)
        repeats[:, length] = np.logaddexp.reduce(log_weights.reshape(REPEATS, -1), axis=1)
    return Normaliser("ais", repeats - np.log(chains))


@inner
def _gap_term(lists: Lists, work: Work, row: Row, position: int) -> float:
    total, end = weigh(lists, work, row[: position + 1], position)
    return np.log(end if position == len(row) - 1 else total)


@kernel
def _anneal(
    start: int,
    stop: int,
    lists: Lists,
    work: Work,
    length: int,
    reach: int,
    steps: int,
    seeds: NDArray[np.int64],
    log_weights: NDArray[np.float64],
) -> None:
    """Each chain seeds numba's generator, which is private to the thread and apart from numpy's."""
    row = np.full(length + 2, len(lists.cells.of_word) - 1, np.int32)
    row[0] += 1
    terms, proposed = np.zeros(length + 2), np.zeros(length + 2)
    for chain in range(start, stop):
        np.random.seed(seeds[chain])  # noqa: NPY002
        for position in range(1, length + 2):
            terms[position] = _gap_term(lists, work, row, position)
            if position <= length:
                target = np.random.random() * np.exp(terms[position])  # noqa: NPY002
                row[position] = choose(lists, work, target)
        log_weights[chain] = terms.sum() / steps
        for step in range(1, steps):
            for position in range(1, length + 1):
                old, (total, _) = row[position], weigh(lists, work, row, position)
                row[position] = choose(lists, work, np.random.random() * total)  # noqa: NPY002
                if row[position] == old:
                    continue
                change, touched = 0.0, range(position + 1, min(position + reach, length + 1) + 1)
                for later in touched:
                    proposed[later] = _gap_term(lists, work, row, later)
                    change += proposed[later] - terms[later]
                if np.random.random() < np.exp((step / steps - 1) * change):  # noqa: NPY002
                    for later in touched:
                        terms[later] = proposed[later]
                else:
                    row[position] = old
            log_weights[chain] += terms.sum() / steps
