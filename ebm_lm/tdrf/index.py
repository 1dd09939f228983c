"""Find the features that end at each token, and add up their weights.

The cost is cache misses. So a block of tokens has all its keys worked out first, then looked up,
and then weighed: in each of those loops, many misses overlap.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.compiled import inner, kernel
from ebm_lm.tdrf.table import NO_KEY, Row, Table, find, look_up, start_probes
from ebm_lm.tdrf.templates import Probes
from ebm_lm.text.sentences import Sentences

Weights = NDArray[np.float32]  # (1 + feature,)

_BLOCK = 128
_MEMO_BITS = 14
_MEMO_MIX = np.uint64(0x9E3779B97F4A7C15)


class Index(NamedTuple):
    probes: Probes  # one for each placement of each template
    table: Table  # key to feature number
    grid: NDArray[np.int64]  # the same for direct probes
    symbols: NDArray[np.int32]  # (level, word)
    reach: int  # how far back a template can look


class _Block(NamedTuple):
    """Tokens that wait to be looked up, and the room to do it."""

    places: NDArray[np.int64]  # (token,) in the marked text
    before: NDArray[np.int64]  # (token,) how many tokens of its sentence come before it
    after: NDArray[np.int64]  # (token,) read only by probes that look ahead
    symbols: NDArray[np.uint32]  # (level, reach + offset, token)
    keys: NDArray[np.uint64]  # (probe * token,)
    found: NDArray[np.int64]  # (probe * token,)
    spare: NDArray[np.int64]
    totals: NDArray[np.float64]  # (token,)


@kernel
def new_block(index: Index, tokens: int) -> _Block:
    size, window = len(index.probes.salt) * tokens, index.reach + 1 + index.probes.last.max()
    return _Block(
        np.empty(tokens, np.int64),
        np.empty(tokens, np.int64),
        np.empty(tokens, np.int64),
        np.empty((len(index.symbols), window, tokens), np.uint32),
        np.empty(size, np.uint64),
        np.empty(size, np.int64),
        np.empty(size, np.int64),
        np.empty(tokens),
    )


@inner
def find_block(index: Index, tokens: NDArray[np.int32], block: _Block, count: int) -> None:
    """Leave in `block.found` the table's values for its first `count` tokens."""
    probes = index.probes
    for at in range(block.symbols.shape[1]):
        for i in range(count):
            place = min(max(block.places[i] + at - index.reach, 0), len(tokens) - 1)
            word = np.uint64(tokens[np.uint64(place)])
            for level in range(len(index.symbols)):
                block.symbols[level, at, i] = index.symbols[level, word]
    for probe in range(len(probes.salt)):
        keys, salt, depth = block.keys[probe * count :], probes.salt[probe], -probes.first[probe]
        keys[:count] = salt
        for term in range(probes.terms[probe], probes.terms[probe + 1]):
            symbols = block.symbols[probes.level[term], index.reach + probes.offset[term]]
            multiplier = probes.multiplier[term]
            for i in range(count):
                keys[i] += np.uint64(symbols[i]) * multiplier
        for i in range(count):
            keys[i] = keys[i] if block.before[i] >= depth else NO_KEY
        ahead = probes.last[probe]
        if ahead > 0:
            for i in range(count):
                keys[i] = keys[i] if block.after[i] >= ahead else NO_KEY
    direct, total = probes.direct * count, len(probes.salt) * count
    for i in range(direct):
        block.found[i] = index.grid[block.keys[i]]
    look_up(index.table, block.keys[direct:total], block.found[direct:], block.spare)


@kernel
def locate_range(
    start: int, stop: int, index: Index, marked: Sentences, found: NDArray[np.int32]
) -> None:
    """Fill the rows of `found`, which is (token, probe), for a range of sentences."""
    block, count = new_block(index, np.int64(_BLOCK)), 0
    for sentence in range(start, stop):
        for token in range(marked.offsets[sentence] + 1, marked.offsets[sentence + 1]):
            block.places[count], block.before[count] = token, token - marked.offsets[sentence]
            count += 1
            if count == _BLOCK or token + 1 == marked.offsets[stop]:
                find_block(index, marked.tokens, block, count)
                for i in range(count):
                    for probe in range(found.shape[1]):
                        found[block.places[i], probe] = block.found[probe * count + i]
                count = 0


@inner
def _score_block(
    index: Index,
    weights: Weights,
    tokens: NDArray[np.int32],
    block: _Block,
    count: int,
    scores: NDArray[np.float64],
) -> None:
    find_block(index, tokens, block, count)
    block.totals[:count] = 0
    for probe in range(len(index.probes.salt)):
        found = block.found[probe * count :]
        for i in range(count):
            block.totals[i] += weights[np.uint64(found[i])]
    for i in range(count):
        scores[block.places[i]] = block.totals[i]


@kernel
def score_range(
    start: int,
    stop: int,
    index: Index,
    weights: Weights,
    marked: Sentences,
    scores: NDArray[np.float64],
) -> None:
    """Write each token's summed weights, for a range of sentences.

    Hypotheses in an n-best list share most windows of words. So recent windows are remembered,
    and a token whose window was seen takes the score of that earlier token.
    """
    first, last = marked.offsets[start], marked.offsets[stop]
    bits = min(_MEMO_BITS, int(np.log2(last - first + 2)))
    windows, places = np.zeros(1 << bits, np.uint64), np.zeros(1 << bits, np.int64)
    sources, block, count = np.arange(first, last), new_block(index, np.int64(_BLOCK)), 0
    for sentence in range(start, stop):
        opening = marked.offsets[sentence]
        for token in range(opening + 1, marked.offsets[sentence + 1]):
            window = _MEMO_MIX
            for before in range(np.uint64(max(opening, token - index.reach)), np.uint64(token + 1)):
                window ^= (window >> np.uint64(31)) ^ np.uint64(marked.tokens[before])
                window *= _MEMO_MIX
            memo = window >> np.uint64(64 - bits)
            if windows[memo] == window:
                sources[token - first] = places[memo]
                continue
            windows[memo], places[memo] = window, token
            block.places[count], block.before[count] = token, token - opening
            count += 1
            if count == _BLOCK:
                _score_block(index, weights, marked.tokens, block, count, scores)
                count = 0
    _score_block(index, weights, marked.tokens, block, count, scores)
    for token in range(first, last):
        scores[token] = scores[sources[token - first]]


@inner
def score_at(
    index: Index, weights: Weights, row: Row, position: int, keys: NDArray[np.uint64]
) -> float:
    """The summed weights of the features that end at one position. `keys` is scratch."""
    keys = keys[: len(index.probes.salt)]
    start_probes(index.probes, index.table, index.symbols, row, position, keys)
    for probe in range(len(keys)):
        keys[probe] = index.table[find(index.table, keys[probe]), 1]
    total = 0.0
    for feature in keys:
        total += weights[feature]
    return total
