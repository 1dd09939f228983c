"""Small models of the demo grammar, trained once and shared between tests."""

from functools import cache

import ebm_lm
from ebm_lm.text.demo import demo_sentences

TRAIN = demo_sentences(600, 0)
VALID = demo_sentences(60, 1)

# Settings under which each kind trains in a second or two.
QUICK = {
    "tdrf": {},
    "crf-ssm": {},
    "ssm": {},
    "rnn": {},
    "ngram": {},
}


@cache
def tiny_model(kind):
    return ebm_lm.fit(kind, TRAIN, VALID, config=QUICK[kind])
