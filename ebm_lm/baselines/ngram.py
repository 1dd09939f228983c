"""The back-off n-gram model, whether trained here or read from an ARPA file."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ebm_lm import storage
from ebm_lm.baselines.arpa_writer import write_arpa
from ebm_lm.baselines.ngram_sampling import Children, draw_sentences, index_children
from ebm_lm.baselines.ngram_scoring import HashedNgrams, hash_ngrams, score_sentences
from ebm_lm.baselines.trie import Trie
from ebm_lm.errors import require
from ebm_lm.model import MAX_SAMPLE_LENGTH, WordModel
from ebm_lm.text.sentences import Sentences
from ebm_lm.text.vocabulary import Vocabulary
from ebm_lm.threads import run_ranges


class Ngram(WordModel):
    kind = "ngram"
    exactness = "exact"

    def __init__(self, vocabulary: Vocabulary, trie: Trie) -> None:
        self.vocabulary = vocabulary
        self.trie = trie

    @cached_property
    def _hashed(self) -> HashedNgrams:
        return hash_ngrams(self.trie)

    @cached_property
    def _children(self) -> Children:
        return index_children(self.trie)

    def score(self, sentences: Sentences) -> NDArray[np.float64]:
        out = np.empty(sentences.size)
        run_ranges(score_sentences, sentences.size, self._hashed, sentences, out, grain=1000)
        return out

    def draw(self, count: int, length: int | None, rng: np.random.Generator) -> Sentences:
        exact, unknown = length is not None, self.vocabulary.unknown
        most = MAX_SAMPLE_LENGTH if length is None else length
        drawn = draw_sentences(self.trie, self._children, count, most, exact, unknown, rng)
        return Sentences.from_lengths(*drawn)

    def write_arpa(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model as an ARPA file, compressed if its name ends in `.gz` or the like."""
        path = Path(path)
        require(
            overwrite or not path.exists(),
            f"{path}: exists already. Name a new file, or pass overwrite=True.",
        )
        write_arpa(path, self.vocabulary.words, self.trie)

    def pack(self) -> tuple[dict[str, Any], storage.Arrays]:
        return {}, self.trie._asdict()

    @classmethod
    def unpack(
        cls, vocabulary: Vocabulary, metadata: dict[str, Any], arrays: storage.Arrays, device: str
    ) -> Self:
        return cls(vocabulary, Trie.checked(arrays, len(vocabulary) + 2))
