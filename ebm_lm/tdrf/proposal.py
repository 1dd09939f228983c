"""The left-to-right guide of particle filters and of annealing.

The warm start's weights are those of a left-to-right model plus a `lookahead`, which charges each
word for the normalisers of the words after it. A filter that drew from the full weights would pay
that charge one word before its reward, and its particles' weights would swing widely. So words are
drawn from `weights - lookahead`, and the lookahead is paid with the next normaliser. Any lookahead
gives the same Z: only the variance changes.
"""

from typing import NamedTuple

from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.index import Index, Weights
from ebm_lm.tdrf.lists import Lists, set_weights


class Proposal(NamedTuple):
    lists: Lists  # last slots, with the weights less the lookahead
    finder: Index
    lookahead: Weights


def make_proposal(
    features: Features, forward: Lists, weights: Weights, lookahead: Weights
) -> Proposal:
    """This takes over the factors of `forward`."""
    return Proposal(set_weights(forward, weights - lookahead), features.index, lookahead)
