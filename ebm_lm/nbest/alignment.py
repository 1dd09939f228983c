"""Edit distances between hypotheses and references. Every kind of error costs one."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from ebm_lm.nbest.lists import NbestList
from ebm_lm.text.reader import characters


class Metric(NamedTuple):
    """What counts as an error. By default a word must be spelled exactly as in the reference."""

    cer: bool = False  # compare characters, leaving spaces out
    ignore_case: bool = False

    @property
    def name(self) -> str:
        return "CER" if self.cer else "WER"

    @property
    def unit(self) -> str:
        return "characters" if self.cer else "words"

    def split(self, text: str) -> list[str]:
        text = text.lower() if self.ignore_case else text
        return characters(text) if self.cer else text.split()

    def distances(self, rows: Sequence[str], columns: Sequence[str]) -> NDArray[np.int32]:
        """The edit distance of each of `rows` to each of `columns`."""
        first, second = (list(map(self.split, texts)) for texts in (rows, columns))
        return cdist(first, second, scorer=Levenshtein.distance, dtype=np.int32)

    def count_edits(self, references: Sequence[str], texts: Sequence[str]) -> tuple[int, int, int]:
        """The insertions, deletions and substitutions in all."""
        edits = Counter(
            edit.tag
            for reference, text in zip(references, texts, strict=True)
            for edit in Levenshtein.editops(self.split(reference), self.split(text))
        )
        return edits["insert"], edits["delete"], edits["replace"]

    def align(self, reference: str, text: str) -> tuple[list[str], list[list[str]]]:
        """What stands for each reference word, or "", and what is inserted before it or last."""
        wanted, said = self.split(reference), self.split(text)
        aligned = [""] * len(wanted)
        inserted: list[list[str]] = [[] for _ in range(len(wanted) + 1)]
        for tag, start, stop, first, last in Levenshtein.opcodes(wanted, said).as_list():
            if tag == "insert":
                inserted[start] += said[first:last]
            elif tag != "delete":
                aligned[start:stop] = said[first:last]
        return aligned, inserted


def hypothesis_errors(nbest: NbestList, metric: Metric) -> NDArray[np.int32]:
    """Each hypothesis's distance from its reference."""
    pairs = zip(nbest.references or [], nbest.spans(), strict=True)
    return np.concatenate([metric.distances([text], nbest.texts[span])[0] for text, span in pairs])
