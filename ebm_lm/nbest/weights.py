"""How scores combine into a hypothesis's total.

total = score + old_lm * (old LM's score) + graph * (rest of the graph's score)
        + word_bonus * words
            + sum over i of (lm[i] * log p_i - unknown_penalty[i] * words unknown to LM i)
"""

import os
from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
import yaml
from numpy.typing import NDArray
from pydantic import Field, field_validator

from ebm_lm.errors import InputError
from ebm_lm.nbest.lists import NbestList
from ebm_lm.nbest.scoring import LmScores
from ebm_lm.settings import Section, read_yaml, resolve

COLUMNS = ("old_lm", "graph")

# For a recogniser whose score is a log-probability; chosen on LibriSpeech dev lists.
_LM_WEIGHT, _WORD_BONUS, _UNKNOWN_PENALTY = 0.2, -0.5, 3.0

Weight = Annotated[float, Field(gt=-1e100, lt=1e100)]


class Weights(Section):
    lm: tuple[Weight, ...] = ()
    word_bonus: Weight = 0.0
    unknown_penalty: tuple[Weight, ...] = (0.0,)  # one for each LM, or one to share
    old_lm: Weight = 0.0
    graph: Weight = 0.0
    posterior_scale: Annotated[Weight, Field(gt=0)] | None = None  # for minimum Bayes risk
    alone: tuple[Weights, ...] = ()  # of a combination: the weights of each LM by itself
    tuned_on: str | None = None  # a hash of the references

    @field_validator("lm", "unknown_penalty", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [value]

    @classmethod
    def default(cls, nbest: NbestList, models: int, *, replace_old_lm: bool) -> Self:
        """Weights for want of tuning. New LMs take their share from an old one, if there is one."""
        used = nbest.first_pass_weight
        if not used:
            lm = (_LM_WEIGHT / models,) * models
            return cls(lm=lm, word_bonus=_WORD_BONUS, unknown_penalty=(_UNKNOWN_PENALTY,))
        kept = used / 2 if "old_lm" in nbest.columns and not replace_old_lm else 0.0
        graph = used if "graph" in nbest.columns else 0.0
        return cls(lm=((used - kept) / models,) * models, old_lm=kept, graph=graph)

    @classmethod
    def from_vector(cls, vector: NDArray[np.float64]) -> Self:
        """The inverse of `vector`, to the six digits that a file shows."""
        *own, bonus, old_lm, graph = (float(f"{value:.6g}") + 0.0 for value in vector)
        lm, penalty = tuple(own[: len(own) // 2]), tuple(own[len(own) // 2 :])
        return cls(lm=lm, word_bonus=bonus, unknown_penalty=penalty, old_lm=old_lm, graph=graph)

    @property
    def vector(self) -> NDArray[np.float64]:
        """One weight for each column of `features`."""
        sharers = len(self.lm) // len(self.unknown_penalty)
        penalties = np.repeat(self.unknown_penalty, sharers) / sharers
        return np.array([*self.lm, *penalties, self.word_bonus, self.old_lm, self.graph])

    def for_one(self, model: int) -> Weights:
        """The weights of one LM by itself: as saved, or else with the weight of them all."""
        if self.alone:
            return self.alone[model]
        sums = {"lm": (sum(self.lm),), "unknown_penalty": (sum(self.unknown_penalty),)}
        return self.model_copy(update=sums)

    def fit(self, models: int) -> bool:
        """Whether these are weights for so many LMs."""
        return (
            len(self.lm) == models
            and len(self.unknown_penalty) in (1, models)
            and len(self.alone) in (0, models)
            and all(one.fit(1) for one in self.alone)
        )

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        values = read_yaml(path)
        try:
            return resolve(cls, values)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def to_yaml(self) -> str:
        values = self.model_dump(mode="json", exclude_defaults=True)
        return yaml.safe_dump(values, sort_keys=False, default_flow_style=None)

    def __str__(self) -> str:
        parts = [
            "LM " + " + ".join(f"{weight:.3g}" for weight in self.lm),
            f"word bonus {self.word_bonus:.3g}",
            "unknown-word penalty " + " + ".join(f"{one:.3g}" for one in self.unknown_penalty),
        ]
        rare = {"old LM": self.old_lm, "graph": self.graph, "posterior scale": self.posterior_scale}
        return ", ".join(parts + [f"{name} {value:.3g}" for name, value in rare.items() if value])


def features(nbest: NbestList, lms: Sequence[LmScores]) -> NDArray[np.float64]:
    """(hypothesis, weight), such that the totals are `nbest.scores + features @ weights.vector`."""
    absent = np.zeros(len(nbest.texts))
    return np.column_stack(
        [
            *(lm.log_prob for lm in lms),
            *(-lm.unknown for lm in lms),
            np.max([lm.words for lm in lms], axis=0),
            *(nbest.columns.get(name, absent) for name in COLUMNS),
        ]
    )
