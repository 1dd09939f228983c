"""log Z(l) by annealed importance sampling (AIS).

The base draws each word from the proposal's next-word distribution, so it is exactly normalised at
every length, and close to the model. With N(h) its normaliser and E(x) its mass of the end symbol,

    exp(score(x)) = base(x) exp(gap(x)),  gap(x) = lookahead . f(x) + sum_t log N(x[:t]) + log E(x),

and the path is base(x) exp(beta gap(x)). A move proposes a word from the model's conditional, and
accepts it with probability exp((beta - 1) (new gap - old gap)).
"""

import numpy as np
from numpy.typing import NDArray

from ebm_lm.compiled import inner, kernel
from ebm_lm.progress import progress
from ebm_lm.tdrf.conditional import NewWork, Work, choose, weigh, with_enough_range
from ebm_lm.tdrf.index import score_at
from ebm_lm.tdrf.lists import Lists
from ebm_lm.tdrf.normaliser import REPEATS, Normaliser
from ebm_lm.tdrf.proposal import Proposal
from ebm_lm.tdrf.table import Row
from ebm_lm.threads import map_threads


def ais(
    lists: Lists,
    proposal: Proposal,
    chains: NDArray[np.int64],
    steps: int,
    rng: np.random.Generator,
) -> Normaliser:
    """Anneal `chains[l]` chains of each length l for each repeat, sweeping at each step."""
    repeats = np.empty((REPEATS, len(chains)))
    for length in progress(range(len(chains)), "AIS"):
        seeds = rng.integers(1 << 62, size=(REPEATS, chains[length]))
        log_weights = _log_weights(lists, proposal, length, steps, seeds.ravel())
        repeats[:, length] = np.logaddexp.reduce(log_weights.reshape(seeds.shape), axis=1)
    return Normaliser("ais", repeats - np.log(chains))


def _log_weights(
    lists: Lists, proposal: Proposal, length: int, steps: int, seeds: NDArray[np.int64]
) -> NDArray[np.float64]:
    def attempt(new_work: NewWork) -> NDArray[np.float64]:
        def one_chain(seed: int) -> float:
            uniforms = np.random.default_rng(seed).random((steps, length + 2, 2))
            works = new_work(lists), new_work(proposal.lists)
            return float(_anneal(lists, proposal, *works, lists.reach, uniforms))

        return np.array(map_threads(one_chain, seeds.tolist()))

    return with_enough_range(attempt)


@inner
def _gap_term(proposal: Proposal, work: Work, row: Row, position: int) -> float:
    total, end = weigh(proposal.lists, work, row[: position + 1], position)
    owed = score_at(proposal.finder, proposal.lookahead, row, position, work.keys)
    return np.log(end if position == len(row) - 1 else total) + owed


@kernel
def _anneal(
    lists: Lists,
    proposal: Proposal,
    work: Work,
    forward: Work,
    reach: int,
    uniforms: NDArray[np.float64],
) -> float:
    """Return one chain's log weight. `uniforms` is (step, marked position, 2)."""
    steps, length = len(uniforms), uniforms.shape[1] - 2
    row = np.full(length + 2, len(lists.cells.of_word) - 1, np.int32)
    row[0] += 1
    terms, proposed = np.zeros(length + 2), np.zeros(length + 2)
    for at in range(1, length + 2):
        if at <= length:
            total, _ = weigh(proposal.lists, forward, row[: at + 1], at)
            row[at] = choose(proposal.lists, forward, uniforms[0, at, 0] * total)
        terms[at] = _gap_term(proposal, forward, row, at)
    log_weight = terms.sum() / steps
    for step in range(1, steps):
        for at in range(1, length + 1):
            old, (total, _) = row[at], weigh(lists, work, row, at)
            row[at] = choose(lists, work, uniforms[step, at, 0] * total)
            if row[at] == old:
                continue
            change, touched = 0.0, range(at, min(at + reach, length + 1) + 1)
            for later in touched:
                proposed[later] = _gap_term(proposal, forward, row, later)
                change += proposed[later] - terms[later]
            if uniforms[step, at, 1] < np.exp((step / steps - 1) * change):
                for later in touched:
                    terms[later] = proposed[later]
            else:
                row[at] = old
        log_weight += terms.sum() / steps
    return log_weight
