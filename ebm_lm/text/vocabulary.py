"""The mapping between words and ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, Self

import numpy as np
import xxhash

from ebm_lm.errors import InputError, require
from ebm_lm.text import lookup
from ebm_lm.text.reader import (
    MARKERS,
    UNKNOWN,
    UNKNOWN_SPELLINGS,
    batches_of,
    canonical,
    characters,
)
from ebm_lm.text.sentences import Sentences
from ebm_lm.threads import map_threads

MAX_SENTENCE_WORDS = 100_000
MAX_TYPES = 2_000_000
_THREAD_SENTENCES = 4096

Unit = Literal["word", "char"]


def _one_text(sentences: Sequence[str], unit: Unit) -> str:
    """Join sentences into canonical text with one newline after each, and no other."""
    try:
        if unit == "char":
            sentences = [" ".join(characters(sentence)) for sentence in sentences]
        text = "\n".join([*sentences, ""])
    except TypeError:
        raise InputError("each sentence must be one string, with spaces between words.") from None
    if text.count("\n") != len(sentences):
        text = "\n".join([*(sentence.replace("\n", " ") for sentence in sentences), ""])
    return canonical(text)


class Vocabulary:
    """Word `words[i]` has id i. One of the words is `<unk>`; sentence markers have no id."""

    def __init__(self, words: Sequence[str], unit: Unit = "word") -> None:
        require(
            len(words) <= MAX_TYPES,
            f"{len(words):,} word types are over the limit of {MAX_TYPES:,}. "
            "Set vocabulary.min_count or vocabulary.max_size.",
        )
        self.words = list(words)
        self.unit: Unit = unit
        self.ids = {word: number for number, word in enumerate(self.words)}
        require(
            len(self.ids) == len(self.words)
            and UNKNOWN in self.ids
            and " ".join(self.words).split() == self.words,
            f"a vocabulary must hold {UNKNOWN}, and no word twice, empty or with a space in it.",
        )
        self.unknown = self.ids[UNKNOWN]
        self._table = lookup.word_table(
            self.ids
            | dict.fromkeys(UNKNOWN_SPELLINGS, self.unknown)
            | dict.fromkeys(MARKERS, lookup.DROPPED)
        )

    @classmethod
    def build(
        cls,
        sentences: Iterable[str],
        min_count: int = 1,
        max_size: int | None = None,
        unit: Unit = "word",
    ) -> Self:
        """`<unk>`, then the words by falling count. `max_size` counts `<unk>` too."""
        counts: Counter[str] = Counter()
        for batch in batches_of(sentences):
            counts.update(_one_text(batch, unit).split())
        for special in MARKERS + UNKNOWN_SPELLINGS:
            del counts[special]
        kept = sorted(word for word, count in counts.items() if count >= min_count)
        kept.sort(key=counts.__getitem__, reverse=True)
        return cls([UNKNOWN, *kept][:max_size], unit)

    def __len__(self) -> int:
        return len(self.words)

    @property
    def signature(self) -> str:
        """The size and a hash of the word set: equal for vocabularies that are comparable."""
        digest = xxhash.xxh3_64_hexdigest(lookup.utf8(" ".join(sorted(self.words))).data)
        return f"{len(self)}-{self.unit}-{digest[:8]}"

    def split(self, sentence: str) -> list[str]:
        """The words that `encode` finds, as they are written."""
        return [word for word in _one_text([sentence], self.unit).split() if word not in MARKERS]

    def encode(self, sentences: Sequence[str]) -> Sentences:
        """Split at white space, drop `<s>` and `</s>`, and give other words the unknown id."""
        if len(sentences) > _THREAD_SENTENCES:
            batches = batches_of(sentences, _THREAD_SENTENCES)
            return Sentences.join(map_threads(self.encode, batches))
        text = lookup.utf8(_one_text(sentences, self.unit))
        encoded = Sentences(*lookup.look_up(self._table, text, len(sentences), self.unknown))
        if len(encoded.tokens) > MAX_SENTENCE_WORDS and encoded.lengths.max() > MAX_SENTENCE_WORDS:
            start = sentences[int(np.argmax(encoded.lengths))][:40]
            raise InputError(
                f"the sentence that starts {start!r} has over {MAX_SENTENCE_WORDS:,} words. "
                "Put one sentence on each line."
            )
        return encoded

    def decode(self, sentences: Sentences) -> list[str]:
        words = [self.words[token] for token in sentences.tokens.tolist()]
        glue = " " if self.unit == "word" else ""
        offsets = sentences.offsets.tolist()
        return [glue.join(words[offsets[i] : offsets[i + 1]]) for i in range(sentences.size)]
