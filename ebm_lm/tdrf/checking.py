"""Normalise a trained TDRF anew, by any method."""

import numpy as np

from ebm_lm.errors import InputError, require
from ebm_lm.model import EnergyModel
from ebm_lm.tdrf.annealing import ais
from ebm_lm.tdrf.exact import exact_log_z
from ebm_lm.tdrf.model import Tdrf
from ebm_lm.tdrf.normaliser import METHODS, REPEATS, Normaliser
from ebm_lm.tdrf.settings import MAX_PARTICLES, SmcSettings
from ebm_lm.tdrf.smc import settled_smc, smc

REVERSE_PARTICLES = 64_000
AIS_CHAINS = 1000
AIS_STEPS = 30


def as_tdrf(model: EnergyModel, purpose: str) -> Tdrf:
    if not isinstance(model, Tdrf):
        raise InputError(f"{purpose} is for tdrf and wsme models, and this is {model.kind}.")
    return model


def estimate_log_z(
    model: EnergyModel,
    method: str = "smc",
    *,
    seed: int = 0,
    particles: int | None = None,
    steps: int | None = None,
) -> Normaliser:
    """Return log Z(l) for every trained length. The model is not changed.

    Args:
        method: `smc`, `ais`, `reverse` or `exact`.
        particles: particles, or AIS chains, over all repeats. By default SMC doubles them until
            perplexity holds still.
        steps: AIS's sweeps from the base to the model.
    """
    tdrf = as_tdrf(model, "an estimate of log Z")
    require(method in METHODS, f"unknown method {method!r}. Choose from {', '.join(METHODS)}.")
    require(seed >= 0, f"the seed must be 0 or more, not {seed}.")
    require(steps is None or steps >= 1, f"the steps must be 1 or more, not {steps}.")
    require(
        particles is None or 1 <= particles <= MAX_PARTICLES,
        f"the particles must be from 1 to {MAX_PARTICLES:,}, not {particles}.",
    )
    prior, longest = tdrf.prior, tdrf.normaliser.longest
    rng = np.random.default_rng([seed, METHODS.index(method)])
    if method == "exact":
        return exact_log_z(tdrf.features, tdrf.weights, longest)
    if method == "ais":
        shares = (particles or AIS_CHAINS) / REPEATS * np.exp(prior.log_prob(range(longest + 1)))
        return ais(
            tdrf.lists, tdrf.proposal, np.ceil(shares).astype(np.int64), steps or AIS_STEPS, rng
        )
    if method == "reverse":
        count = particles or REVERSE_PARTICLES
        return smc(tdrf.proposal, prior, longest, count, rng, tdrf.suspects)
    if particles:
        return smc(tdrf.proposal, prior, longest, particles, rng)
    return settled_smc(tdrf.proposal, prior, longest, SmcSettings(), rng)[0]
