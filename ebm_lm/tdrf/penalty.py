"""What keeps weights small: their Gaussian prior, and a hard limit."""

import numpy as np

from ebm_lm.errors import DivergedError
from ebm_lm.tdrf.features import WEIGHT_LIMIT, Features, Weights
from ebm_lm.tdrf.settings import PenaltySettings
from ebm_lm.tdrf.templates import WORD


def precisions(features: Features, settings: PenaltySettings) -> Weights:
    """Training maximises the text's log-likelihood less sum(precisions * weights^2) / 2."""
    by_template = [
        settings.weight
        * (settings.skip_factor if "-" in template.pattern else 1)
        * (settings.class_factor if WORD not in template.levels else 1)
        for template in features.templates
    ]
    return np.repeat(np.float32([1, *by_template]), np.diff(features.bounds, prepend=0))


def check_weights(weights: Weights) -> None:
    if not (weights.min() > -WEIGHT_LIMIT and weights.max() < WEIGHT_LIMIT):
        raise DivergedError(f"a weight passed {WEIGHT_LIMIT:.0f}")
