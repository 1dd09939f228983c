"""Judge generated text as Schmidt et al. (2019, Table 2) do: by n-gram models and by counts."""

from dataclasses import dataclass, replace

import numpy as np

from ebm_lm.errors import require
from ebm_lm.fitting import fit
from ebm_lm.text.reader import Text, lines_of
from ebm_lm.text.sentences import Sentences
from ebm_lm.text.vocabulary import Unit, Vocabulary


@dataclass(frozen=True)
class Quality:
    """Blank lines do not count. The last three figures need the training text."""

    sentences: int
    mean_length: float
    unique_percent: float  # distinct sentences; it falls as the sample grows
    repeats_per_100: float  # words that equal the word before, per 100 sentences
    repeating_percent: float  # sentences with at least one such word
    copied_percent: float | None = None  # sentences that the training text has too
    ppl2: float | None = None  # exact perplexity under the training text's Kneser-Ney 2-gram
    ppl3: float | None = None


class Judge:
    """Measures any number of texts against one training text.

    The n-gram models take the words seen under `min_count` times as the unknown word. So they give
    it a fair probability, and samples are comparable whether or not their model had a cutoff.
    """

    def __init__(self, train: Text | None = None, min_count: int = 3, unit: Unit = "word") -> None:
        self._unit = unit
        self._train: set[str] = set()
        self._models = {}
        if train is not None:
            lines = list(lines_of(train))
            vocabulary = {"min_count": min_count, "unit": unit}
            self._models = {
                f"ppl{order}": fit("ngram", iter(lines), order=order, vocabulary=vocabulary)
                for order in (2, 3)
            }
            self._train = set(self._normalised(lines)[1])

    def measure(self, samples: Text) -> Quality:
        encoded, lines = self._normalised(list(lines_of(samples)))
        require(lines, "the text has no words. Give a text with one sentence on each line.")
        repeated = np.append(False, encoded.tokens[1:] == encoded.tokens[:-1])
        repeated[encoded.offsets[:-1]] = False
        repeats = encoded.sum_by_sentence(repeated)
        quality = Quality(
            sentences=len(lines),
            mean_length=float(encoded.lengths.mean()),
            unique_percent=100 * len(set(lines)) / len(lines),
            repeats_per_100=100 * float(repeats.mean()),
            repeating_percent=100 * float((repeats > 0).mean()),
        )
        if not self._models:
            return quality
        return replace(
            quality,
            copied_percent=100 * sum(line in self._train for line in lines) / len(lines),
            **{name: lm.perplexity(iter(lines)).perplexity for name, lm in self._models.items()},
        )

    def _normalised(self, lines: list[str]) -> tuple[Sentences, list[str]]:
        """The sentences that have words: as ids, and with one spelling of spaces and markers."""
        vocabulary = Vocabulary.build(lines, unit=self._unit)
        encoded = vocabulary.encode(lines)
        encoded = encoded.take(encoded.lengths > 0)
        return encoded, vocabulary.decode(encoded)
