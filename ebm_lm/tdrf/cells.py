"""Where the conditional keeps each candidate's factor.

Word cells come class by class, in blocks of `LANES` words of one class, and blocks in tiles. Class
cells follow the word cells, level by level. Only the classes `c` get blocks: each further level
costs a pass over the words.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.blocks import LANES
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.templates import CLASS, WORD

TILE_BLOCKS = 64
TILE = LANES * TILE_BLOCKS


class Cells(NamedTuple):
    word: NDArray[np.int32]  # (word cell,) its word, or -1 for padding
    block_class: NDArray[np.uint32]  # (block,) the class cell of its words
    other_class: NDArray[np.uint32]  # (further level, word cell) the cell of its class there
    of_word: NDArray[np.int32]  # (word + end,) its cell
    end_block: int
    size: int  # of word and class cells together


def arrange_cells(features: Features, levels: set[int]) -> tuple[Cells, NDArray[np.int64]]:
    """Make cells for the words, their classes and these `levels`. Add each level's first cell."""
    classes = features.symbols[CLASS, : features.start]
    order = np.argsort(classes, kind="stable")
    sizes = np.bincount(classes)
    blocks = -(-sizes // LANES)
    rank = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    block = np.repeat(np.cumsum(blocks) - blocks, sizes) + rank // LANES
    of_word = np.empty(len(order), np.int32)
    of_word[order] = block * LANES + rank % LANES
    word = np.full(-(-blocks.sum() // TILE_BLOCKS) * TILE, -1, np.int32)
    word[of_word] = np.arange(len(order))
    block_class = np.full(len(word) // LANES, len(word), np.uint32)
    block_class[block] = len(word) + classes[order]
    counts = (features.symbols[:, features.end] // LANES + 1) * LANES
    counts[WORD] = len(word)
    counts[[level for level in range(CLASS + 1, len(counts)) if level not in levels]] = 0
    firsts = np.cumsum([0, *counts])
    others = sorted(levels - {WORD, CLASS})
    other_class = (firsts[others, None] + features.symbols[others][:, np.maximum(word, 0)]).astype(
        np.uint32, order="C"
    )
    return Cells(word, block_class, other_class, of_word, int(block[-1]), int(firsts[-1])), firsts
