"""What rescoring found, as values, as a table, and as the files that other tools read."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.errors import require
from ebm_lm.nbest.alignment import Metric
from ebm_lm.nbest.lists import NbestList
from ebm_lm.nbest.scoring import LmScores
from ebm_lm.nbest.significance import Difference
from ebm_lm.nbest.weights import Weights
from ebm_lm.tables import format_table


class System(NamedTuple):
    """A row of the table."""

    name: str
    choices: NDArray[np.int64]  # (utterance,) the hypothesis chosen
    weights: Weights | None  # None for the first pass and the oracle
    errors: int
    wer: float  # per cent; the CER if that is the metric
    insertions: int
    deletions: int
    substitutions: int


class Comparison(NamedTuple):
    system: int  # places in `Rescored.systems`
    baseline: int
    difference: Difference


@dataclass(frozen=True)
class Rescored:
    """Without references, `systems`, `comparisons` and `errors` are empty."""

    nbest: NbestList
    lms: list[LmScores]
    choices: NDArray[np.int64]  # (utterance,) the hypothesis chosen by all the LMs together
    weights: Weights
    tuning: str  # dev, cross-validation, given or default
    notes: list[str]
    metric: Metric
    errors: NDArray[np.int32]  # (hypothesis,)
    words: int  # in the references
    systems: list[System]  # first-pass, oracle, each LM and, for several, combined
    comparisons: list[Comparison]

    @property
    def winners(self) -> dict[str, str]:
        """The chosen text of each utterance, by id."""
        texts = (self.nbest.texts[choice] for choice in self.choices.tolist())
        return dict(zip(self.nbest.ids, texts, strict=True))

    def transcripts(self, *, trn: bool = False) -> str:
        """The winners as Kaldi text, or as sclite's `trn`."""
        line = "{1} ({0})" if trn else "{0} {1}"
        return "".join(line.format(*winner).strip() + "\n" for winner in self.winners.items())

    def lm_costs(self) -> str:
        """`ID-RANK COST` for each hypothesis, as Kaldi's scripts read it: -log p, unweighted."""
        require(len(self.lms) == 1, "LM costs are those of one model. Give just one.")
        ids = np.repeat(np.array(self.nbest.ids, object), np.diff(self.nbest.offsets))
        rows = zip(ids, self.nbest.ranks.tolist(), self.lms[0].log_prob.tolist(), strict=True)
        return "".join(f"{utterance}-{rank} {-value:.6f}\n" for utterance, rank, value in rows)

    def tables(self) -> list[tuple[list[str], list[list[str]]]]:
        """Headers and rows: each system against the first pass, then the LMs against each other."""
        against = ["change", "95% interval", "p"]
        cells = {(one, other): difference.cells() for one, other, difference in self.comparisons}
        main = [
            [
                system.name,
                f"{system.wer:.2f}",
                *(f"{count:,}" for count in (system.errors, *system[-3:])),
                *cells.get((row, 0), ["", "", ""]),
            ]
            for row, system in enumerate(self.systems)
        ]
        between = [
            [f"{self.systems[one].name} against {self.systems[other].name}", *values]
            for (one, other), values in cells.items()
            if other
        ]
        header = ["system", self.metric.name, "errors", "ins", "del", "sub", *against]
        return [(header, main)] + [(["pair", *against], between)] * bool(between)

    def remarks(self) -> list[str]:
        """What a reader of the table, or of the winners, needs to know."""
        size = f"{len(self.nbest.ids):,} utterances, {len(self.nbest.texts):,} hypotheses"
        size += f", {self.words:,} reference {self.metric.unit}" if self.systems else ""
        named = [(system.name, system.weights) for system in self.systems[2:]]
        return [
            f"{size}.",
            *self.notes,
            *(f"{name}: {weights}." for name, weights in named or [("Weights", self.weights)]),
            *(f"{lm.name}: {lm.unknown_percent:.2f}% of words are unknown." for lm in self.lms),
        ]

    def __str__(self) -> str:
        tables = [format_table(*table) for table in self.tables()] if self.systems else []
        return "\n\n".join([*tables, "\n".join(self.remarks())])

    def to_json(self) -> dict[str, Any]:
        values: dict[str, Any] = {
            "utterances": len(self.nbest.ids),
            "hypotheses": len(self.nbest.texts),
            "tuning": self.tuning,
            "weights": self.weights.model_dump(mode="json"),
            "lms": [
                {"name": lm.name, "unknown_percent": lm.unknown_percent, "seconds": lm.seconds}
                for lm in self.lms
            ],
            "notes": self.notes,
        }
        if not self.systems:
            return values | {"winners": self.winners}
        names = [system.name for system in self.systems]
        return values | {
            "metric": self.metric.name,
            "words": self.words,
            "systems": [
                {k: v for k, v in system._asdict().items() if k not in ("choices", "weights")}
                for system in self.systems
            ],
            "comparisons": [
                {"system": names[one], "baseline": names[other], **difference._asdict()}
                for one, other, difference in self.comparisons
            ],
        }
