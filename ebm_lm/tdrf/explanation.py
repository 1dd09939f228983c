"""What a TDRF has learnt, and why it gives a sentence its score."""

from collections import defaultdict
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ebm_lm.errors import require
from ebm_lm.model import EnergyModel
from ebm_lm.tdrf.chains import conditionals
from ebm_lm.tdrf.checking import as_tdrf
from ebm_lm.tdrf.model import Tdrf
from ebm_lm.tdrf.templates import LEVELS, WORD

BLANK = "_"
MAX_EXPLAINED_WORDS = 1000
_EMBEDDINGS = "embeddings"
_EXAMPLES = 2  # words shown for a class


def _namer(model: Tdrf) -> Callable[[int, int], str]:
    """Name a word by itself, and a class by its level and its most frequent words."""
    words = [*model.vocabulary.words, "</s>", "<s>"]

    def name(level: int, symbol: int) -> str:
        members = np.flatnonzero(model.features.symbols[level] == symbol)
        if level == WORD or (len(members) and members[0] >= model.features.end):
            return words[members[0]]
        return f"{LEVELS[level]}{{{','.join(words[word] for word in members[:_EXAMPLES])}}}"

    return name


def _largest(values: NDArray[np.floating[Any]], count: int) -> list[int]:
    best = (
        np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
    )
    return sorted(best.tolist(), key=lambda i: (-values[i], i))


def describe(model: EnergyModel, top: int = 3) -> dict[str, Any]:
    """The settings, and for each template its number of features and its `top` strongest."""
    tdrf = as_tdrf(model, "explain")
    require(top >= 0, f"top must be 0 or more, not {top}.")
    features, name, rows = tdrf.features, _namer(tdrf), []
    for number, template in enumerate(features.templates):
        weights = tdrf.weights[features.bounds[number] : features.bounds[number + 1]]
        strongest = []
        for i in _largest(weights, top):
            names = map(name, template.levels, features.instances[number][:, i], strict=True)
            slots = template.pattern.split("|")[0]
            text = " ".join(BLANK if slot == "-" else next(names) for slot in slots)
            strongest.append({"feature": text, "weight": float(weights[i])})
        rows.append(
            {"template": template.pattern, "features": len(weights), "strongest": strongest}
        )
    for weight in tdrf.weights[features.embedded]:
        text = "pairs up to {} apart, of rank {}".format(*features.embeddings.mixes.shape)
        strongest = [{"feature": text, "weight": float(weight)}][:top]
        rows.append({"template": _EMBEDDINGS, "features": 1, "strongest": strongest})
    return {
        "model": tdrf.kind,
        "vocabulary": len(tdrf.vocabulary),
        "features": features.size - 1,
        "normaliser": tdrf.method,
        "settings": tdrf.settings,
        "templates": rows,
    }


def explain_sentence(model: EnergyModel, sentence: str, top: int = 3) -> dict[str, Any]:
    """Split log_prob among words and among templates, and give each word's `top` replacements.

    A feature's weight is shared evenly among its slots, the start and end symbols included.
    Each `_` is first filled with its likeliest word.
    """
    tdrf = as_tdrf(model, "explain")
    require(top >= 0, f"top must be 0 or more, not {top}.")
    features, words = tdrf.features, tdrf.vocabulary.words
    text, typed = tdrf.vocabulary.encode([sentence]), tdrf.vocabulary.split(sentence)
    require(
        len(typed) <= MAX_EXPLAINED_WORDS, f"explain takes {MAX_EXPLAINED_WORDS} words at most."
    )
    blanks = [
        at for at, word in enumerate(typed) if word == BLANK and BLANK not in tdrf.vocabulary.ids
    ]
    for at in blanks * 3:  # neighbouring blanks need a few rounds to suit each other
        [odds] = conditionals(tdrf.lists, features.mark(text).tokens, [at + 1])
        odds[tdrf.vocabulary.unknown] = 0
        text.tokens[at] = odds.argmax()

    marked = features.mark(text)
    found = features.terms(tdrf.weights, marked).astype(np.float64)
    shares = np.zeros(len(marked.tokens))
    for column, offsets in enumerate(features.term_offsets):
        for offset in offsets:
            shares += np.roll(found[:, column], offset) / len(offsets)
    rows = []
    for at, odds in enumerate(conditionals(tdrf.lists, marked.tokens, range(1, len(typed) + 1))):
        best = [{"word": words[i], "probability": float(odds[i])} for i in _largest(odds, top)]
        token = text.tokens[at]
        rows.append(
            {
                "word": typed[at],
                "scored_as": words[token],
                "share": float(shares[at + 1]),
                "probability": float(odds[token]),
                "replacements": best,
            }
        )
    names = [features.templates[number].pattern for number in features.probe_templates]
    by_template: defaultdict[str, float] = defaultdict(float)
    for name, share in zip_longest(names, found.sum(axis=0), fillvalue=_EMBEDDINGS):
        by_template[name] += float(share)
    return {
        "log_prob": float(tdrf.score(text)[0]),
        "length_term": float(tdrf.length_term(text.lengths)[0]),
        "boundary_share": float(shares[0] + shares[-1]),
        "words": rows,
        "templates": dict(by_template),
    }
