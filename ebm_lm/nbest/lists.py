"""An n-best list in memory, the same whatever form it came in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ebm_lm.errors import InputError, require
from ebm_lm.text.reader import MARKERS, canonical
from ebm_lm.text.sentences import Sentences

MAX_HYPOTHESES = 10_000_000
MAX_SCORE = 1e30


@dataclass(frozen=True)
class NbestList:
    """Utterance u has the hypotheses `offsets[u]` to `offsets[u + 1]`, the first pass's first.

    Scores are natural logs, and higher is better. The recogniser's total was
    `scores + first_pass_weight * sum(columns.values())`.
    """

    ids: list[str]  # (utterance,)
    offsets: NDArray[np.int64]  # (utterance + 1,)
    texts: list[str]  # (hypothesis,)
    ranks: NDArray[np.int64]  # (hypothesis,) the N of a Kaldi key `ID-N`
    scores: NDArray[np.float64]  # (hypothesis,) less any part that `columns` holds
    columns: dict[str, NDArray[np.float64]] = field(default_factory=dict)  # `old_lm`, `graph`
    first_pass_weight: float = 0.0
    references: list[str] | None = None  # (utterance,)
    unused_references: int = 0  # in the reference file, with no hypothesis

    @classmethod
    def from_rows(
        cls,
        ids: Sequence[str],
        texts: Sequence[str],
        scores: ArrayLike,
        *,
        ranks: ArrayLike | None = None,
        columns: Mapping[str, ArrayLike] | None = None,
        first_pass_weight: float | None = None,
    ) -> Self:
        """Gather one row for each hypothesis, in any order.

        The first pass is the lowest rank or, without `ranks`, the highest total. Without
        `first_pass_weight`, it is the weight that best explains that order.
        """
        scores = np.asarray(scores, np.float64)
        parts = {name: np.asarray(values, np.float64) for name, values in (columns or {}).items()}
        require(0 < len(ids) <= MAX_HYPOTHESES, f"a list holds 1 to {MAX_HYPOTHESES:,} hypotheses.")
        require(len(texts) == len(ids), "each hypothesis needs one id and one text.")
        for values in (scores, *parts.values()):
            require(values.shape == (len(ids),), "each hypothesis needs one score in each column.")
            if not (sound := np.abs(values) < MAX_SCORE).all():
                raise InputError(f"a score of {ids[int(np.argmin(sound))]} is not a finite number.")
        numbers = {utterance: number for number, utterance in enumerate(dict.fromkeys(ids))}
        owners = np.fromiter(map(numbers.__getitem__, ids), np.int64, len(ids))
        offsets = np.concatenate([[0], np.cumsum(np.bincount(owners))])
        apart = sum(parts.values(), np.zeros(len(ids)))
        if ranks is None:
            ranks = np.empty_like(owners)
            ranks[np.argsort(owners, stable=True)] = np.arange(1, len(ids) + 1)
            ranks -= offsets[owners]
            order = np.lexsort((-scores - (first_pass_weight or 0) * apart, owners))
        else:
            ranks = np.asarray(ranks, np.int64)
            order = np.lexsort((ranks, owners))
        if first_pass_weight is None:
            first_pass_weight = _weight_behind(owners[order], scores[order], apart[order])
        return cls(
            list(numbers),
            offsets,
            [tidy(texts[row]) for row in order.tolist()],
            ranks[order],
            scores[order],
            {name: values[order] for name, values in parts.items()},
            first_pass_weight,
        )

    def with_references(self, references: Mapping[str, str]) -> Self:
        """Give each utterance its transcript, by id."""
        if missing := [utterance for utterance in self.ids if utterance not in references]:
            others = f" and {len(missing) - 1:,} more" if missing[1:] else ""
            raise InputError(
                f"no reference for the utterance {missing[0]}{others}. "
                "Give the references that belong to this list."
            )
        texts = [tidy(references[utterance]) for utterance in self.ids]
        require(any(texts), "the references have no words.")
        return replace(self, references=texts, unused_references=len(references) - len(texts))

    def take(self, utterances: NDArray[np.int64]) -> Self:
        """The list of these utterances alone."""
        every = Sentences(np.arange(len(self.texts), dtype=np.int32), self.offsets)
        rows, offsets = every.take(utterances)
        return replace(
            self,
            ids=[self.ids[u] for u in utterances],
            offsets=offsets,
            texts=[self.texts[row] for row in rows.tolist()],
            ranks=self.ranks[rows],
            scores=self.scores[rows],
            columns={name: values[rows] for name, values in self.columns.items()},
            references=self.references and [self.references[u] for u in utterances],
        )

    def spans(self) -> Iterator[slice]:
        """Each utterance's hypotheses."""
        return (slice(*bounds) for bounds in pairwise(self.offsets.tolist()))

    def best(self, values: NDArray[np.number]) -> NDArray[np.int64]:
        """Each utterance's hypothesis of the highest value; of equals, the first."""
        starts = self.offsets[:-1]
        highest = np.repeat(np.maximum.reduceat(values, starts), np.diff(self.offsets))
        tops = np.flatnonzero(values == highest)
        return tops[np.searchsorted(tops, starts)]

    def sorted_utterances(self) -> NDArray[np.int64]:
        """The utterances by id, so that no result depends on the order of a file's lines."""
        keys = [name.zfill(20) if name.isdecimal() else name for name in self.ids]
        return np.array(sorted(range(len(keys)), key=keys.__getitem__))


class Rows(NamedTuple):
    """What a reader collects, with one entry for each hypothesis."""

    ids: list[str]
    texts: list[str]
    scores: list[float]

    def add(self, utterance: str, text: str, score: float) -> None:
        self.ids.append(utterance)
        self.texts.append(text)
        self.scores.append(score)


def tidy(text: str) -> str:
    """The words, with one space between them and no sentence markers."""
    words = canonical(text).split()
    return " ".join([word for word in words if word not in MARKERS] if "<" in text else words)


def _weight_behind(
    owners: NDArray[np.int64], scores: NDArray[np.float64], apart: NDArray[np.float64]
) -> float:
    """The w >= 0 under which `scores + w * apart` falls from rank to rank most often.

    Kaldi and SRILM undo the LM weight before they write a list, but its order gives it away.
    """
    if not apart.any():
        return 0.0
    pairs = (np.diff(owners) == 0) & (np.diff(apart) != 0)
    slopes = -np.diff(apart)[pairs]
    crossings = np.diff(scores)[pairs] / slopes  # a pair is in order on one side of its crossing
    order = np.argsort(crossings)
    order = order[crossings[order] > 0]
    if not len(order):
        return 1.0
    in_order = np.concatenate([[0], np.cumsum(np.sign(slopes[order]))])
    bounds = np.concatenate([crossings[order[:1]] / 4, crossings[order], crossings[order[-1:]] * 4])
    best = int(np.argmax(in_order))
    return float(np.sqrt(bounds[best] * bounds[best + 1]))
