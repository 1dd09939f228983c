"""Score sentences under a back-off model, one order at a time, so that cache misses overlap."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.baselines.trie import Trie
from ebm_lm.compiled import inner, kernel, prefetch
from ebm_lm.text.sentences import Sentences

_MIX = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_BLOCK_TOKENS = 256  # few enough for every slot fetched to be still in the cache when it is read
_AHEAD = 16
_BUCKET = 4  # slots in a cache line
_LINE_BYTES = 64


class HashedNgrams(NamedTuple):
    """An open-addressing table for each order. A key is exact: its context's slot, and its word."""

    keys: NDArray[np.uint64]  # (slot, 2): the key, 0 if free; then room for `values`
    values: NDArray[np.float32]  # (slot, 4), the same memory: log_prob at 2, backoff at 3
    starts: NDArray[np.int64]  # (order + 1,) the first slot of each table
    end: int  # the symbol


def hash_ngrams(trie: Trie) -> HashedNgrams:
    counts = np.diff(trie.starts)
    sizes = np.concatenate([counts[:1], 2 * counts[1:]])  # a unigram's slot is its symbol
    starts = np.cumsum([0, *(sizes // _BUCKET + 1) * _BUCKET])
    memory = np.zeros(2 * (starts[-1] + _BUCKET), np.uint64)
    keys = memory[-memory.ctypes.data % _LINE_BYTES // 8 :][: 2 * starts[-1]].reshape(-1, 2)
    table = HashedNgrams(keys, keys.view(np.float32), starts, int(counts[0]) - 2)
    _fill(table, trie, np.empty(len(trie.words), np.int32))
    return table


@inner
def _key(context: int, word: int) -> np.uint64:
    return np.uint64(context + 1) << _HALF | np.uint64(word)


@inner
def _home(key: np.uint64, first: int, stop: int) -> int:
    spread = ((key * _MIX) >> _HALF) * np.uint64(stop - first) >> _HALF
    return first + (int(np.int64(spread)) & -_BUCKET)


@inner
def _probe(keys: NDArray[np.uint64], key: np.uint64, first: int, stop: int) -> int:
    """Return the slot that holds `key`, or the first free one.

    A whole bucket is read without a branch, since a wrong guess costs more than the reading.
    """
    bucket = _home(key, first, stop)
    while True:
        passed, going = 0, True
        for place in range(_BUCKET):
            found = keys[np.uint64(bucket + place), 0]
            going &= (found != key) & (found != 0)
            passed += going
        if not going:
            return bucket + passed
        bucket = bucket + _BUCKET if bucket + _BUCKET < stop else first


@kernel
def _fill(table: HashedNgrams, trie: Trie, slots: NDArray[np.int32]) -> None:
    contexts, words = trie.contexts, trie.words
    for level in range(len(trie.starts) - 1):
        first, stop, last = table.starts[level], table.starts[level + 1], trie.starts[level + 1] - 1
        for node in range(trie.starts[level], last + 1):
            slot = node
            if level:
                soon = min(node + _AHEAD, last)
                key = _key(slots[contexts[soon]], words[soon])
                prefetch(table.keys, 2 * _home(key, first, stop))
                key = _key(slots[contexts[node]], words[node])
                slot = _probe(table.keys, key, first, stop)
                table.keys[slot, 0] = key
            slots[node] = slot
            table.values[slot, 2], table.values[slot, 3] = trie.log_probs[node], trie.backoffs[node]


@inner
def _score_block(
    table: HashedNgrams,
    symbols: NDArray[np.int32],
    count: int,
    scores: NDArray[np.float32],
    places: NDArray[np.uint32],
    contexts: NDArray[np.int32],
) -> None:
    """Set `scores[i]` to log p(symbols[i] | those before it), for sentences that end in their end.

    `places[:live]` are the positions whose context of the current order is listed, at `contexts`.
    """
    keys, values, end = table.keys, table.values, table.end
    before = end + 1
    for i in range(count):
        scores[i], places[i], contexts[i] = values[symbols[i], 2], i, before
        before = symbols[i] + (symbols[i] == end)
    live = count
    for level in range(1, len(table.starts) - 1):
        first, stop = table.starts[level], table.starts[level + 1]
        for j in range(live):
            prefetch(keys, 2 * _home(_key(contexts[j], symbols[places[j]]), first, stop))
        found = 0
        for j in range(live):
            i, context = places[j], contexts[j]
            key = _key(context, symbols[i])
            slot = _probe(keys, key, first, stop)
            listed = keys[np.uint64(slot), 0] == key
            own, lower = values[np.uint64(slot), 2], scores[i] + values[np.uint32(context), 3]
            scores[i] = own if listed else lower
            places[found], contexts[found] = i + 1, slot
            found += listed & (symbols[i] != end)
        live = found


@kernel
def score_sentences(
    start: int, stop: int, table: HashedNgrams, sentences: Sentences, out: NDArray[np.float64]
) -> None:
    """Write log p of sentences `start` to `stop` into `out`."""
    tokens, offsets = sentences
    room = _BLOCK_TOKENS + 1
    for sentence in range(start, stop):
        room = max(room, _BLOCK_TOKENS + 1 + offsets[sentence + 1] - offsets[sentence])
    symbols, scores = np.empty(room, np.int32), np.empty(room, np.float32)
    places, contexts = np.empty(room, np.uint32), np.empty(room, np.int32)
    while start < stop:
        count, after = 0, start
        while after < stop and count < _BLOCK_TOKENS:
            for at in range(offsets[after], offsets[after + 1]):
                symbols[count] = tokens[at]
                count += 1
            symbols[count] = table.end
            count, after = count + 1, after + 1
        _score_block(table, symbols, count, scores, places, contexts)
        count = 0
        for sentence in range(start, after):
            total = 0.0
            for _ in range(offsets[sentence + 1] - offsets[sentence] + 1):
                total += scores[count]
                count += 1
            out[sentence] = total
        start = after
