"""Draw from a back-off model by rejection, at a cost that does not grow with the vocabulary."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.baselines.trie import Trie, child_ranges, find_word
from ebm_lm.compiled import inner, kernel

_WORD_TRIES = 10_000
_LENGTH_TRIES = 5_000


class Children(NamedTuple):
    """The continuations of node c, or with c = -1 the unigrams, start at `ranges[c + 1]`."""

    ranges: NDArray[np.int64]  # (node + 2,)
    mass: NDArray[np.float64]  # (node,) running sum of the probabilities within a range


def index_children(trie: Trie) -> Children:
    ranges = child_ranges(trie.contexts + 1, len(trie.words) + 1)
    return Children(ranges, _running_mass(trie))


@kernel
def _running_mass(trie: Trie) -> NDArray[np.float64]:
    mass = np.exp(trie.log_probs.astype(np.float64))
    mass[trie.words == trie.starts[1] - 1] = 0  # the start symbol is never drawn
    for node in range(1, len(mass)):
        if trie.contexts[node] == trie.contexts[node - 1]:
            mass[node] += mass[node - 1]
    return mass


@inner
def _child(trie: Trie, children: Children, context: int, word: int) -> int:
    if context < 0:
        return -1
    return find_word(trie.words, children.ranges[context + 1], children.ranges[context + 2], word)


@inner
def _pick(sums: NDArray[np.float64], low: int, last: int, uniform: float) -> int:
    """Draw an index from `low` to `last`, given the running sums of their weights."""
    target = uniform * sums[last]
    while low < last:
        middle = (low + last) >> 1
        if sums[middle] <= target:
            low = middle + 1
        else:
            last = middle
    return low


@kernel
def _next_word(
    trie: Trie,
    children: Children,
    history: NDArray[np.int64],
    banned: int,
    rng: np.random.Generator,
) -> int:
    """Draw from p(w | history), or return -1 if nothing but `banned` has any mass to speak of.

    `history[k]` is the node of the last k words, or -1. An order is proposed by its listed mass
    times the backoffs above it, then a word from it, which is kept unless a higher order lists it.
    """
    ranges, order = children.ranges, len(history)
    sums, scale = np.zeros(order), 1.0
    for k in range(order - 1, -1, -1):
        if k == 0 or history[k] >= 0:
            low, stop = ranges[history[k] + 1], ranges[history[k] + 2]
            sums[k] = scale * children.mass[stop - 1] if stop > low else 0.0
            scale *= np.exp(np.float64(trie.backoffs[history[k]])) if k else 1.0
    for k in range(1, order):
        sums[k] += sums[k - 1]
    for _ in range(_WORD_TRIES):
        k = _pick(sums, 0, order - 1, rng.random())
        low, stop = ranges[history[k] + 1], ranges[history[k] + 2]
        if stop == low:  # reached only if the sums have overflowed
            break
        word = trie.words[_pick(children.mass, low, stop - 1, rng.random())]
        kept = word != banned and word != trie.starts[1] - 1
        for higher in range(k + 1, order):
            kept = kept and _child(trie, children, history[higher], word) < 0
        if kept:
            return int(word)
    return -1


@kernel
def _draw_into(
    row: NDArray[np.int32],
    trie: Trie,
    children: Children,
    may_end: bool,
    unknown: int,
    rng: np.random.Generator,
) -> int:
    """Draw words into `row` until the sentence ends or the row is full, and return their number."""
    end = trie.starts[1] - 2
    history, word = np.full(len(trie.starts) - 1, -1), end + 1
    for length in range(len(row)):
        for k in range(len(history) - 1, 0, -1):
            history[k] = _child(trie, children, history[k - 1], word) if k > 1 else word
        word = _next_word(trie, children, history, -1 if may_end else end, rng)
        if word == end:
            return length
        row[length] = word = unknown if word < 0 else word
    return len(row)


@kernel
def draw_sentences(
    trie: Trie,
    children: Children,
    count: int,
    length: int,
    exact: bool,
    unknown: int,
    rng: np.random.Generator,
) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Return the words and lengths of `count` sentences of up to, or `exact`ly, `length` words.

    An exact length is met by drawing again, which gives p(x | length). One too rare for that is
    met by holding the end back.
    """
    tokens, lengths, used = np.empty(0, np.int32), np.empty(count, np.int64), 0
    for sentence in range(count):
        if used + length + 1 > len(tokens):
            tokens = np.concatenate((tokens, np.empty(used + length + 1, np.int32)))
        row = tokens[used : used + length + exact]
        for _ in range(_LENGTH_TRIES):
            drawn = _draw_into(row, trie, children, True, unknown, rng)
            if drawn == length or not exact:
                break
        else:
            drawn = _draw_into(row[:length], trie, children, False, unknown, rng)
        lengths[sentence] = drawn
        used += drawn
    return tokens[:used], lengths
