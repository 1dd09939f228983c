"""What keeps weights small: their Gaussian prior, and a hard limit."""

import numpy as np

from ebm_lm.errors import DivergedError
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.index import Weights
from ebm_lm.tdrf.templates import WORD
lazy from ebm_lm.tdrf.settings import PenaltySettings

_LIMIT = 40.0  # the exp of the difference of two such weights still fits a float32


def precisions(features: Features, settings: PenaltySettings) -> Weights:
    """Training maximises the text's log-likelihood less sum(precisions * weights^2) / 2."""
    by_template = [
        settings.weight
        * (settings.skip_factor if "-" in template.pattern else 1)
        * settings.class_factor ** sum(level != WORD for level in template.levels)
        for template in features.templates
    ]
    sizes = np.diff(features.bounds, prepend=0, append=features.size)
    return np.repeat(np.array([1, *by_template, settings.weight], np.float32), sizes)


def in_range(weights: Weights) -> bool:
    return bool(weights.min() > -_LIMIT and weights.max() < _LIMIT)


def check_weights(weights: Weights) -> None:
    if not in_range(weights):
        raise DivergedError(f"a weight passed {_LIMIT:.0f}")
