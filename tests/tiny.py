"""Small models of the demo grammar, trained once and shared between tests."""

from functools import cache

import ebm_lm
from ebm_lm.text.demo import demo_sentences

TRAIN = demo_sentences(600, 0)
VALID = demo_sentences(60, 1)

_SMALL_FIELD = {
    "classes": {"count": 15, "broad": 5, "fine": 40},
    "warm_start": {"epochs": 2, "batches": 8, "calibration_steps": 3},
    "sa": {"steps": 4, "chains": 200, "validate_every": 2, "zeta_steps": 20},
    "smc": {"particles": 2000, "tolerance": 0.03},
}
_SMALL_CHAIN = {
    "latent": {"states": 4, "hidden": 24, "encoder": 12},
    "training.epochs": 1,
    "bound.samples": 2,
}

# Settings under which each kind trains in a second or two.
QUICK = {
    "tdrf": _SMALL_FIELD,
    "wsme": _SMALL_FIELD,
    "crf-ssm": {**_SMALL_CHAIN, "pairs.rank": 12},
    "ssm": {**_SMALL_CHAIN, "training.learning_rate": 0.03},
    "rnn": {"network": {"states": 24, "embedding": 24}, "training.epochs": 3},
    "ngram": {},
}


@cache
def tiny_model(kind, device="auto"):
    return ebm_lm.fit(kind, TRAIN, VALID, config=QUICK[kind], device=device)
