"""Score a list's hypotheses with a language model."""

import logging
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.errors import InputError
from ebm_lm.model import EnergyModel
from ebm_lm.nbest.lists import NbestList
from ebm_lm.text.reader import batches_of

_ONE_CASE = 0.98  # not 1, since lower-case text has the likes of N for a number and [NOISE]
_MANY_UNKNOWN = 0.3

log = logging.getLogger(__name__)


class LmScores(NamedTuple):
    """One model's view of each hypothesis."""

    name: str
    log_prob: NDArray[np.float64]
    words: NDArray[np.int64]  # in the model's unit
    unknown: NDArray[np.int64]
    seconds: float

    @property
    def unknown_percent(self) -> float:
        return 100 * float(self.unknown.sum()) / max(1, int(self.words.sum()))


def score_list(nbest: NbestList, model: EnergyModel, name: str) -> LmScores:
    """Score each distinct hypothesis once, in the model's letter case."""
    started = time.perf_counter()
    numbers = {text: number for number, text in enumerate(dict.fromkeys(nbest.texts))}
    rows = np.fromiter(map(numbers.__getitem__, nbest.texts), np.int64, len(nbest.texts))
    texts = fold_case(list(numbers), model)
    parts = zip(*map(model.measure, batches_of(texts)), strict=True)
    log_prob, words, unknown = map(np.concatenate, parts)
    if not np.isfinite(log_prob).all():
        text = texts[int(np.argmin(np.isfinite(log_prob)))]
        raise InputError(f"{name}: gives no finite score to {text[:60]!r}. Train it anew.")
    seconds = time.perf_counter() - started
    scores = LmScores(name, log_prob[rows], words[rows], unknown[rows], seconds)
    if scores.unknown_percent > 100 * _MANY_UNKNOWN:
        log.warning(
            "%s: does not know %.0f%% of the list's words. Was it trained on text like this?",
            *(name, scores.unknown_percent),
        )
    return scores


def fold_case(texts: list[str], model: EnergyModel) -> list[str]:
    """Put `texts` in the case of the model's vocabulary, if it has one case.

    A model with an open vocabulary has read little text in capitals, so such a list is lowered.
    """
    if model.vocabulary is None:
        capitals = sum(map(str.isupper, texts))
        return list(map(str.lower, texts)) if 2 * capitals > len(texts) else texts
    words = model.vocabulary.words
    cased = [word for word in words if word.lower() != word.upper() and word[0] not in "<["]
    fold: Callable[[str], str]
    for fold in (str.lower, str.upper):
        if cased and sum(fold(word) == word for word in cased) >= _ONE_CASE * len(cased):
            kept = {word for word in words if fold(word) != word} - {"<unk>"}
            if not kept:
                return list(map(fold, texts))
            return [
                fold(text)
                if kept.isdisjoint(split := text.split())
                else " ".join(word if word in kept else fold(word) for word in split)
                for text in texts
            ]
    return texts
