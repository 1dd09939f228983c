"""The interface that every language model has."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ebm_lm import storage
from ebm_lm.errors import InputError, require
from ebm_lm.text.reader import Text, batches_of, lines_of
from ebm_lm.text.sentences import Sentences
lazy from ebm_lm.text.vocabulary import Vocabulary

MAX_SAMPLE_LENGTH = 10_000

Exactness = Literal["exact", "bound", "estimate"]


@dataclass(frozen=True)
class Perplexity:
    """exp(-log_prob / tokens), where `tokens` counts each word and one end a sentence."""

    perplexity: float
    kind: Exactness  # a bound is an upper bound
    interval: tuple[float, float] | None  # 95%, for the error of an estimated normaliser
    log_prob: float
    sentences: int
    tokens: int
    oov: int  # words scored as the unknown word, a literal <unk> included
    signature: str

    def __str__(self) -> str:
        spread = ", 95% interval {:.2f} to {:.2f}".format(*self.interval) if self.interval else ""
        return (
            f"{self.perplexity:.2f} ({self.kind}{spread}) over {self.tokens:,} tokens in "
            f"{self.sentences:,} sentences, {self.oov:,} unknown"
        )


class Measures(NamedTuple):
    """Of each sentence."""

    log_prob: NDArray[np.float64]
    words: NDArray[np.int64]  # in the model's unit
    unknown: NDArray[np.int64]


class EnergyModel(ABC):
    """A distribution over all sentences. Logs are natural."""

    kind: str  # the name that `fit` takes
    exactness: Exactness  # what `log_prob` is
    method: str = "exact"  # how it is normalised, for the signature
    vocabulary: Vocabulary | None = None  # None if the model has no closed set of words

    @abstractmethod
    def _log_prob(self, sentences: list[str]) -> NDArray[np.float64]: ...

    @abstractmethod
    def _sample(self, count: int, length: int | None, rng: np.random.Generator) -> list[str]: ...

    @abstractmethod
    def measure(self, sentences: list[str]) -> Measures:
        """`log_prob` of one batch, with the counts of its words."""

    @abstractmethod
    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model to a new or empty folder; with `overwrite`, over the model there."""

    def log_prob(self, sentences: Iterable[str]) -> NDArray[np.float64]:
        """Return log p(sentence), its end included, for each sentence."""
        require(
            not isinstance(sentences, str | os.PathLike),
            "expected a list of sentences. Write [sentence] for one, or TextFile(path) for a file.",
        )
        return np.concatenate([np.zeros(0), *map(self._log_prob, batches_of(sentences))])

    def energy(self, sentences: Iterable[str]) -> NDArray[np.float64]:
        """Return -log p(sentence): lower is likelier, and lengths are comparable."""
        return -self.log_prob(sentences)

    def perplexity(self, text: Text) -> Perplexity:
        """Measure a file, or sentences, as a stream. Blank lines do not count."""
        total, oov, parts = 0.0, 0, [np.zeros(0, np.int64)]
        for batch in batches_of(lines_of(text)):
            log_prob, lengths, unknown = self.measure(batch)
            total += float(log_prob[lengths > 0].sum())
            oov += int(unknown.sum())
            parts.append(lengths[lengths > 0])
        lengths = np.concatenate(parts)
        require(len(lengths), "the text has no words. Give a text with one sentence on each line.")
        tokens = int(lengths.sum()) + len(lengths)
        value, margin = float(np.exp(-total / tokens)), self._margin(lengths)
        factor = math.exp((margin or 0) / tokens)
        words = self.vocabulary.signature if self.vocabulary else "open"
        return Perplexity(
            perplexity=value,
            kind=self.exactness,
            interval=None if margin is None else (value / factor, value * factor),
            log_prob=total,
            sentences=len(lengths),
            tokens=tokens,
            oov=oov,
            signature=f"vocabulary:{words}|tokens:{tokens}|oov:{oov}|method:{self.method}",
        )

    def _margin(self, lengths: NDArray[np.int64]) -> float | None:
        """Half the 95% interval of the summed log_prob of sentences of these lengths, if any."""
        return None

    def sample(self, count: int = 1, *, seed: int = 0, length: int | None = None) -> list[str]:
        """Draw `count` sentences; with `length`, sentences of that many words."""
        require(count >= 0, f"the number of samples must be 0 or more, not {count}.")
        require(seed >= 0, f"the seed must be 0 or more, not {seed}.")
        require(
            length is None or 0 <= length <= MAX_SAMPLE_LENGTH,
            f"the length must be from 0 to {MAX_SAMPLE_LENGTH:,}, not {length}.",
        )
        return self._sample(count, length, np.random.default_rng(seed)) if count else []


class WordModel(EnergyModel):
    """A model over a closed vocabulary. Subclasses see word ids and arrays, never text or files."""

    vocabulary: Vocabulary

    @abstractmethod
    def score(self, sentences: Sentences) -> NDArray[np.float64]:
        """`log_prob` of encoded sentences."""

    @abstractmethod
    def draw(self, count: int, length: int | None, rng: np.random.Generator) -> Sentences:
        """`sample`, as word ids."""

    @abstractmethod
    def pack(self) -> tuple[dict[str, Any], storage.Arrays]:
        """Return all that `unpack` needs but the vocabulary: JSON values, and arrays."""

    @classmethod
    @abstractmethod
    def unpack(
        cls, vocabulary: Vocabulary, metadata: dict[str, Any], arrays: storage.Arrays, device: str
    ) -> Self:
        """Rebuild a model from a stranger's data: raise `InputError` on any that is unsafe.

        `metadata` also holds `kind`.
        """

    def _log_prob(self, sentences: list[str]) -> NDArray[np.float64]:
        return self.score(self.vocabulary.encode(sentences))

    def _sample(self, count: int, length: int | None, rng: np.random.Generator) -> list[str]:
        return self.vocabulary.decode(self.draw(count, length, rng))

    def measure(self, sentences: list[str]) -> Measures:
        encoded = self.vocabulary.encode(sentences)
        unknown = encoded.sum_by_sentence(encoded.tokens == self.vocabulary.unknown)
        return Measures(self.score(encoded), encoded.lengths, unknown.astype(np.int64))

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        folder = Path(folder)
        if not (overwrite or storage.is_vacant(folder)):
            raise InputError(
                f"{folder}: exists already. Name a new folder, or pass overwrite=True."
            )
        storage.make_folder(folder)
        metadata, arrays = self.pack()
        words = "\n".join(self.vocabulary.words).encode("utf-8", "surrogatepass")
        storage.write_record(
            folder,
            "model",
            {"kind": self.kind, "unit": self.vocabulary.unit, **metadata},
            {"vocabulary": np.frombuffer(words, np.uint8), **arrays},
        )
