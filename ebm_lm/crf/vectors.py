"""Read word vectors in the text forms of word2vec, fastText and GloVe."""

import logging
import os

import numpy as np
from numpy.typing import NDArray

from ebm_lm.errors import InputError, require
from ebm_lm.text.reader import canonical, read_lines
from ebm_lm.text.vocabulary import Vocabulary

_FORM = "Each line must be a word and its numbers, as word2vec writes with -binary 0."

log = logging.getLogger(__name__)


def read_vectors(path: str | os.PathLike[str], vocabulary: Vocabulary) -> NDArray[np.float64]:
    """Return a (word, dimension) row for each word of the vocabulary, zero if the file has none.

    A word takes the file's first entry of its own spelling, or else the first that differs from it
    in letter case alone. Only those entries' numbers are parsed, since such files are large.
    """
    folded: dict[str, list[int]] = {}
    for word, number in vocabulary.ids.items():
        folded.setdefault(word.casefold(), []).append(number)
    exact: dict[int, NDArray[np.float64]] = {}
    near: dict[int, NDArray[np.float64]] = {}
    width = 0
    for number, line in enumerate(read_lines(path), 1):
        head = line.split(maxsplit=1)
        if not head or (not width and _is_header(line)):
            continue
        width = width or len(_numbers(line.split()[1:], f"{path}:{number}"))
        word = canonical(head[0])
        if word.casefold() not in folded:
            continue
        fields = line.split()[1:]
        if len(fields) > width and not _is_number(fields[0]):  # a phrase, as GloVe has a few
            continue
        vector = _numbers(fields, f"{path}:{number}")
        require(
            len(vector) == width,
            f"{path}:{number}: {len(vector)} numbers, but the first vector has {width}. {_FORM}",
        )
        for match in folded[word.casefold()]:
            (exact if vocabulary.words[match] == word else near).setdefault(match, vector)
    vectors = np.zeros((len(vocabulary), width))
    for match, vector in (near | exact).items():
        vectors[match] = vector
    found = int(vectors.any(1).sum())
    require(found, f"{path}: has a vector for no word of the training text. {_FORM}")
    log.info("%s has vectors for %d of the %d word types.", path, found, len(vocabulary))
    return vectors


def _is_header(line: str) -> bool:
    """word2vec starts with the number of words and of dimensions."""
    fields = line.split()
    return len(fields) == 2 and all(field.isdecimal() for field in fields)


def _is_number(field: str) -> bool:
    try:
        return bool(np.isfinite(float(field)))
    except ValueError:
        return False


def _numbers(fields: list[str], place: str) -> NDArray[np.float64]:
    require(fields, f"{place}: no numbers follow the word. {_FORM}")
    try:
        return np.asarray_chkfinite(fields, np.float64)
    except ValueError:
        wrong = next(field for field in fields if not _is_number(field))
        raise InputError(f"{place}: expected a finite number, found {wrong!r}. {_FORM}") from None
