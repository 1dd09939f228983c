"""Read an ARPA file, as SRILM, KenLM and this package write it."""

import logging
import math
import os
import re
from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.baselines.ngram import Ngram
from ebm_lm.baselines.trie import (
    MAX_NGRAMS,
    MAX_ORDER,
    NEVER,
    Level,
    Trie,
    child_ranges,
    find_word,
)
from ebm_lm.compiled import inner, kernel
from ebm_lm.errors import InputError, require
from ebm_lm.text import lookup
from ebm_lm.text.reader import MARKERS, UNKNOWN, UNKNOWN_SPELLINGS, canonical, read_blocks
from ebm_lm.text.vocabulary import MAX_TYPES, Vocabulary
from ebm_lm.threads import map_threads

_HEADING = re.compile(r"\\(data\\|end\\|\d{1,9}-grams:)[ \t]*$", re.MULTILINE)
_COUNT = re.compile(r"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})")
_FIELD = re.compile(r"[^ \t-\r\x1c-\x1f]+")  # split where `lookup` does
_NEWLINE, _SPACE, _MINUS, _POINT, _ZERO = b"\n -.0"
_UNLISTED, _UNREACHABLE = -2, -3
_PIECES_AT_ONCE = 32
_LOG_10 = math.log(10)

log = logging.getLogger(__name__)


class _Piece(NamedTuple):
    """Whole lines that lie under one heading."""

    heading: str
    place: str | os.PathLike[str]
    first_line: int
    text: str


class _Entries(NamedTuple):
    symbols: NDArray[np.int32]  # (entry, order)
    log_probs: NDArray[np.float32]
    backoffs: NDArray[np.float32]
    lines: NDArray[np.int64]


def read_arpa(path: str | os.PathLike[str]) -> Ngram:
    sections = groupby(_pieces(path), key=lambda piece: piece.heading)

    def section(expected: str) -> Iterator[_Piece]:
        heading, pieces = next(sections, ("", iter(())))
        require(heading, f"{path}: ends before \\{expected}. The file is cut short: copy it again.")
        if heading != expected:
            line = next(pieces).first_line
            raise InputError(f"{path}:{line}: expected \\{expected}, found \\{heading}.")
        return pieces

    levels: list[Level] = []
    for order, promised in enumerate(_read_counts(path, list(section("data\\"))), 1):
        pieces = section(f"{order}-grams:")
        if order == 1:
            kept = list(pieces)
            (vocabulary, table), pieces = _read_vocabulary(path, kept), iter(kept)
        entries = _parse_section(pieces, order, table)
        require(
            len(entries.lines) == promised,
            f"{path}: has {len(entries.lines):,} {order}-grams where its header says "
            f"{promised:,}. The file is cut short or was edited: copy it again.",
        )
        if (entries.symbols == _UNREACHABLE).any():
            reachable = (entries.symbols != _UNREACHABLE).all(axis=1)
            entries = _Entries(*(column[reachable] for column in entries))
        level = _level(path, entries, levels)
        levels.append(level if levels else _every_unigram(level, len(vocabulary) + 2))
    section("end\\")
    return Ngram(vocabulary, Trie.from_levels(levels))


def _pieces(path: str | os.PathLike[str]) -> Iterator[_Piece]:
    """Cut the file at its headings, skipping any remarks before `\\data\\`."""
    heading, line = "", 1
    for block in read_blocks(path):
        start = 0
        for match in _HEADING.finditer(block):
            if not block[block.rfind("\n", 0, match.start()) + 1 : match.start()].strip():
                if heading:
                    yield _Piece(heading, path, line, block[start : match.start()])
                line += block.count("\n", start, match.end())
                heading, start = match[1], match.end()
        require(heading, f"{path}: not a model folder, nor an ARPA file: it has no \\data\\ line.")
        yield _Piece(heading, path, line, block[start:])
        line += block.count("\n", start)


def _read_counts(path: str | os.PathLike[str], pieces: list[_Piece]) -> list[int]:
    counts: list[int] = []
    for piece in pieces:
        for number, line in enumerate(piece.text.split("\n"), piece.first_line):
            if line.strip():
                match, order = _COUNT.fullmatch(line.strip()), len(counts) + 1
                if not match or int(match[1]) != order:
                    raise InputError(f"{path}:{number}: expected a line like `ngram {order}=100`.")
                counts.append(int(match[2]))
    require(counts, f"{path}: no line like `ngram 1=100` follows \\data\\.")
    require(
        len(counts) <= MAX_ORDER and sum(counts) <= MAX_NGRAMS and counts[0] <= MAX_TYPES,
        f"{path}: is over the limits of order {MAX_ORDER}, {MAX_NGRAMS:,} n-grams and "
        f"{MAX_TYPES:,} words. Prune the model.",
    )
    return counts


def _read_vocabulary(
    path: str | os.PathLike[str], pieces: list[_Piece]
) -> tuple[Vocabulary, lookup.WordTable]:
    """Return the vocabulary, and the symbol of each spelling in the file.

    Text cannot tell apart some spellings that a file can, such as `<unk>` and `<UNK>`. Of those
    the likeliest is kept.
    """
    rows = [_FIELD.findall(line) for piece in pieces for line in piece.text.split("\n")]
    listed = {row[1]: _number(row[0]) for row in rows if len(row) > 1}
    special = dict.fromkeys(UNKNOWN_SPELLINGS, UNKNOWN) | {mark: mark.lower() for mark in MARKERS}
    spellings: dict[str, str] = {}
    for spelling, log_prob in listed.items():
        word = special.get(canonical(spelling), canonical(spelling))
        if word.split() == [word] and (word not in spellings or log_prob > listed[spellings[word]]):
            spellings[word] = spelling
    if lost := len(listed) - len(spellings):
        log.warning("%s: left out %d words that no text can spell, with their n-grams.", path, lost)
    require("</s>" in spellings, f"{path}: has no unigram </s>, so no sentence could end.")
    if UNKNOWN not in spellings:
        log.warning("%s: has no <unk>, so an unknown word gets a probability of 1e-99.", path)
    vocabulary = Vocabulary([word for word in spellings | {UNKNOWN: ""} if word not in MARKERS])
    symbols = vocabulary.ids | {"</s>": len(vocabulary), "<s>": len(vocabulary) + 1}
    found = {spelling: symbols[word] for word, spelling in spellings.items()}
    return vocabulary, lookup.word_table(dict.fromkeys(listed, _UNREACHABLE) | found)


def _parse_section(pieces: Iterator[_Piece], order: int, table: lookup.WordTable) -> _Entries:
    parts: list[_Entries] = []
    while batch := list(islice(pieces, _PIECES_AT_ONCE)):
        parts += map_threads(lambda piece: _parse(piece, order, table), batch)
    return _Entries(*map(np.concatenate, zip(*parts, strict=True)))


def _parse(piece: _Piece, order: int, table: lookup.WordTable) -> _Entries:
    text = lookup.utf8(piece.text + "\n")
    ends = np.flatnonzero(text == _NEWLINE)
    fields, offsets = lookup.look_up(table, text, len(ends), _UNLISTED)
    used = np.flatnonzero(np.diff(offsets))
    widths = np.diff(offsets)[used]

    def refuse(faulty: NDArray[np.bool_], cause: str) -> None:
        if faulty.any():
            row = used[np.argmax(faulty)]
            shown = piece.text.split("\n")[row][:80]
            raise InputError(f"{piece.place}:{piece.first_line + row}: {cause}, in {shown!r}.")

    refuse(
        (widths <= order) | (widths > order + 2),
        f"expected a log-probability, {order} word(s) and perhaps a backoff",
    )
    symbols = fields[offsets[used, None] + np.arange(1, order + 1)]
    if (symbols == _UNLISTED).any():
        refuse((symbols == _UNLISTED).any(axis=1), "a word is not among the unigrams")
    numbers = _outer_numbers(text, ends, used)
    numbers[widths == order + 1, 1] = 0
    for entry, side in np.argwhere(np.isnan(numbers)).tolist():  # such as 1e-05
        row = used[entry]
        line = text[ends[row - 1] if row else 0 : ends[row]].tobytes().decode()
        numbers[entry, side] = _number(_FIELD.findall(line)[-side])
    refuse(~(numbers[:, 0] <= 0), "a log-probability must be a number of 0 or less")
    refuse(~(numbers[:, 1] < 99), "a backoff must be a number below 99")
    log_probs, backoffs = np.maximum(numbers.T * _LOG_10, NEVER).astype(np.float32)
    return _Entries(symbols, log_probs, backoffs, used + piece.first_line)


def _number(field: str) -> float:
    try:
        return float(field)
    except ValueError:
        return math.nan


@inner
def _decimal(text: NDArray[np.uint8], at: int) -> float:
    """The plain decimal that starts at `at`, or NaN."""
    sign = -1.0 if text[at] == _MINUS else 1.0
    at += text[at] == _MINUS
    whole, digits, scale, step = 0, 0, 1, 1
    while text[np.uint64(at)] > _SPACE and digits < 18:
        byte = text[np.uint64(at)]
        if _ZERO <= byte <= _ZERO + 9:
            whole, digits, scale = 10 * whole + byte - _ZERO, digits + 1, scale * step
        elif byte == _POINT and step == 1:
            step = 10
        else:
            return np.nan
        at += 1
    return sign * whole / scale if 0 < digits < 18 else np.nan


@kernel
def _outer_numbers(
    text: NDArray[np.uint8], ends: NDArray[np.int64], rows: NDArray[np.int64]
) -> NDArray[np.float64]:
    """The first and the last field of each of these lines, where they are plain decimals."""
    numbers = np.empty((len(rows), 2))
    for entry, row in enumerate(rows):
        first, last = ends[row - 1] + 1 if row else 0, ends[row]
        while last > first and text[last] <= _SPACE:
            last -= 1
        while last > first and text[last - 1] > _SPACE:
            last -= 1
        numbers[entry, 0], numbers[entry, 1] = _decimal(text, first), _decimal(text, last)
    return numbers


@kernel
def _descend(
    nodes: NDArray[np.int32],
    symbols: NDArray[np.int32],
    ranges: NDArray[np.int64],
    words: NDArray[np.int32],
) -> None:
    """Replace each node by its child with that symbol, or by -1."""
    for i, node in enumerate(nodes):
        if node >= 0:
            nodes[i] = find_word(words, ranges[node], ranges[node + 1], symbols[i])


def _level(path: str | os.PathLike[str], entries: _Entries, below: list[Level]) -> Level:
    contexts, parents = np.zeros(len(entries.lines), np.int32), 1
    for column, level in enumerate(below):
        symbols = np.ascontiguousarray(entries.symbols[:, column])
        _descend(contexts, symbols, child_ranges(level.contexts, parents), level.words)
        parents = len(level.words)
    if (contexts < 0).any():
        raise InputError(
            f"{path}:{entries.lines[np.argmin(contexts)]}: this n-gram less its last word is not "
            "listed. Write the model again with the tool that made it."
        )
    words = entries.symbols[:, -1]
    keys = contexts.astype(np.int64) << 32 | words
    ranking = np.argsort(keys)
    if len(repeats := np.flatnonzero(np.diff(keys[ranking]) == 0)):
        first, second = sorted(entries.lines[ranking[repeats[0] : repeats[0] + 2]])
        raise InputError(f"{path}:{second}: repeats the n-gram of line {first}. Remove one.")
    log_probs, backoffs = entries.log_probs[ranking], entries.backoffs[ranking]
    return Level(contexts[ranking], words[ranking], log_probs, backoffs)


def _every_unigram(listed: Level, symbols: int) -> Level:
    """Give `<unk>` and `<s>` a place even where the file leaves them out."""
    log_probs, backoffs = np.full(symbols, NEVER, np.float32), np.zeros(symbols, np.float32)
    log_probs[listed.words], backoffs[listed.words] = listed.log_probs, listed.backoffs
    words = np.arange(symbols, dtype=np.int32)
    return Level(np.zeros_like(words), words, log_probs, backoffs)
