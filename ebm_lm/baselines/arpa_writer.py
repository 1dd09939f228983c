"""Write a back-off model as an ARPA file."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xopen import xopen

from ebm_lm import storage
from ebm_lm.baselines.trie import Trie
from ebm_lm.compiled import inner, kernel
from ebm_lm.text.lookup import utf8

_TAB, _NEWLINE, _SPACE, _MINUS, _POINT, _ZERO = b"\t\n -.0"
_DECIMALS = 7
_NUMBER_BYTES = 16  # a sign, six digits, the point, the decimals and a separator
_LARGEST = 999_999.0
_BUFFER_BYTES = 1 << 24


def write_arpa(path: Path, words: Sequence[str], trie: Trie) -> None:
    letters = utf8(" ".join([*words, "</s>", "<s>", ""]))
    bounds = np.concatenate([[0], np.flatnonzero(letters == _SPACE) + 1])
    longest_line = trie.order * int(np.diff(bounds).max()) + 2 * _NUMBER_BYTES
    buffer = np.empty(_BUFFER_BYTES + longest_line, np.uint8)
    counts = "".join(f"ngram {k}={n}\n" for k, n in enumerate(np.diff(trie.starts), 1))
    with storage.replacing(path) as scratch, xopen(scratch, "wb", threads=0) as file:
        file.write(f"\\data\\\n{counts}".encode())
        for order, (node, stop) in enumerate(pairwise(trie.starts.tolist()), 1):
            file.write(f"\n\\{order}-grams:\n".encode())
            while node < stop:
                node, size = _format(trie, order, node, letters, bounds, buffer)
                file.write(buffer[:size].tobytes())
        file.write(b"\n\\end\\\n")


@inner
def _put_log10(buffer: NDArray[np.uint8], at: int, nats: float) -> int:
    """Write a natural log in base 10, without trailing zeros, and return where it stops."""
    value = np.uint64(min(abs(nats) / np.log(10.0), _LARGEST) * 10**_DECIMALS + 0.5)
    ten = np.uint64(10)
    if nats < 0 and value:
        buffer[at] = _MINUS
        at += 1
    point, bound = at + 1, np.uint64(10 ** (_DECIMALS + 1))
    while value >= bound:
        point, bound = point + 1, bound * ten
    for place in range(point + _DECIMALS, at - 1, -1):
        if place != point:
            buffer[np.uint64(place)] = np.uint64(_ZERO) + value % ten
            value //= ten
    buffer[point] = _POINT
    last = point + _DECIMALS
    while buffer[last] == _ZERO:
        last -= 1
    return last if last == point else last + 1


@kernel
def _format(
    trie: Trie,
    order: int,
    node: int,
    letters: NDArray[np.uint8],
    bounds: NDArray[np.int64],
    buffer: NDArray[np.uint8],
) -> tuple[int, int]:
    """Fill `buffer` with lines from `node` on. Return the next node, and the bytes written."""
    symbols, at = np.empty(order, np.int32), 0
    while node < trie.starts[order] and at < _BUFFER_BYTES:
        prefix = node
        for k in range(order - 1, -1, -1):
            symbols[k], prefix = trie.words[prefix], trie.contexts[prefix]
        at = _put_log10(buffer, at, np.float64(trie.log_probs[node]))
        buffer[at] = _TAB
        for k in range(order):
            for letter in range(bounds[symbols[k]], bounds[symbols[k] + 1]):
                at += 1
                buffer[np.uint64(at)] = letters[np.uint64(letter)]
        if trie.backoffs[node] and order < len(trie.starts) - 1:
            buffer[at] = _TAB
            at = _put_log10(buffer, at + 1, np.float64(trie.backoffs[node]))
        buffer[at] = _NEWLINE
        node, at = node + 1, at + 1
    return node, at
