"""log Z by particle filters, from both sides.

A filter that misses a pocket of mass reads low, and so flatters the model. The reverse check is
conditional SMC: some particles are led through the phrases that the model favours most.
If those phrases hold mass that free particles miss, it reads high.
"""

import logging

import numpy as np

from ebm_lm.lengths import LengthPrior
from ebm_lm.progress import progress
from ebm_lm.tdrf.normaliser import REPEATS, Normaliser
from ebm_lm.tdrf.particles import NO_GUIDES, filter_log_z
from ebm_lm.tdrf.proposal import Proposal
from ebm_lm.tdrf.settings import SmcSettings
from ebm_lm.tdrf.suspects import SUSPECTS
from ebm_lm.team import ALONE, Team
from ebm_lm.text.sentences import Sentences

AGREEMENT = 0.02  # of perplexity, between two ways to normalise
_LEAST_SHARE = 0.25  # of the particles, at lengths that few sentences reach

log = logging.getLogger(__name__)


def smc(
    proposal: Proposal,
    prior: LengthPrior,
    longest: int,
    particles: int,
    rng: np.random.Generator,
    suspects: Sentences | None = None,
    repeats: int = REPEATS,
    team: Team = ALONE,
) -> Normaliser:
    """Share `particles` among independent filters. With `suspects`, run the reverse check.

    Fewer particles go on to lengths that few sentences reach, since those matter less.
    """
    mass = np.exp(prior.log_prob(np.arange(longest + 1)))
    share = np.sqrt(np.maximum(1 - np.cumsum(mass) + mass, _LEAST_SHARE**2))
    counts = np.maximum(share * particles / repeats, 2 * SUSPECTS).astype(np.int64)
    method, rows, rng = "smc" if suspects is None else "reverse", [], team.own(rng)
    for repeat in progress(range(repeats)[team.share], f"{method}, {particles:,} particles"):
        guides = NO_GUIDES if suspects is None else suspects.take(slice(repeat, None, repeats))
        rows.append(filter_log_z(proposal, counts, rng, guides))
    return Normaliser(method, team.whole(np.reshape(rows, (-1, longest + 1)), repeats))


def settled_smc(
    proposal: Proposal,
    prior: LengthPrior,
    longest: int,
    settings: SmcSettings,
    rng: np.random.Generator,
    team: Team = ALONE,
) -> tuple[Normaliser, int]:
    """Double the particles until perplexity holds still. Return the last estimate, and its count.

    That is, until the change in perplexity and its 95% margin are both within the tolerance, for
    text whose lengths follow `prior`.
    """
    lengths = np.arange(longest + 1)
    share = np.exp(prior.log_prob(lengths))
    share /= share @ (lengths + 1)  # sentences of each length, for each token
    count = settings.particles
    last = smc(proposal, prior, longest, count, rng, team=team)
    while 2 * count <= settings.most_particles:
        count *= 2
        before, last = last, smc(proposal, prior, longest, count, rng, team=team)
        change = abs(float(share @ (last.smoothed - before.smoothed)))
        if max(change, last.margin(share)) <= settings.tolerance:
            break
    else:
        log.warning("SMC had not settled at %d particles. Raise smc.most_particles.", count)
    return last, count
