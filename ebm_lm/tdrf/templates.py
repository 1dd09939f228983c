"""Feature templates, and the layout of the 64-bit keys that stand for their instances.

A key is `salt + sum(symbol[slot] * MULTIPLIERS[slot])` modulo 2^64. It fits any vocabulary and
template, and two given instances share one with probability 2^-64.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from ebm_lm.errors import require

LEVELS = "wcbf"  # what a slot reads: the word, its class, its broad class or its fine class
WORD, CLASS, BROAD, FINE = range(len(LEVELS))
MAX_SLOTS = 8
MAX_SPAN = 16
MAX_PLACEMENTS = 128


def _tied(letter: str) -> str:
    return "|".join(letter + "-" * gap + letter for gap in range(5, 9))


GROUPS = {
    "w": "w ww www wwww",
    "c": "c cc ccc cccc",
    "ws": "w-w w--w ww-w w-ww",
    "cs": "c-c c--c cc-c c-cc",
    "wsh": "w---w w----w",
    "csh": "c---c c----c",
    "cpw": "cw ccw cccw",
    "tied": f"{_tied('w')} {_tied('c')}",
}


def _hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode())


MULTIPLIERS = np.array([_hash(f"slot {slot}") | 1 for slot in range(MAX_SLOTS)], np.uint64)


@dataclass(frozen=True)
class Template:
    """A pattern such as `cc-w`. Placements joined by `|` differ in gaps alone and share weights."""

    pattern: str
    cutoff: int = 1  # an instance becomes a feature if it is seen this often

    def __post_init__(self) -> None:
        placements = self.pattern.split("|")
        require(
            all(re.fullmatch(f"[{LEVELS}]([-{LEVELS}]*[{LEVELS}])?", part) for part in placements),
            f"{self.pattern!r} is neither a group ({', '.join(GROUPS)}) nor a pattern such as "
            "cc-w, where w is a word, c a class and - a skipped word between them",
        )
        require(
            len({part.replace("-", "") for part in placements}) == 1
            and len(set(placements)) == len(placements),
            f"the tied patterns in {self.pattern!r} must differ, and only in their gaps",
        )
        require(
            len(self.levels) <= MAX_SLOTS and self.span <= MAX_SPAN,
            f"{self.pattern!r} is over the limit of {MAX_SLOTS} slots within {MAX_SPAN} words",
        )

    @property
    def levels(self) -> list[int]:
        return [LEVELS.index(letter) for letter in self.pattern.split("|")[0].replace("-", "")]

    @property
    def placements(self) -> list[list[int]]:
        """For each placement, each slot's offset from the last slot."""
        return [
            [at + 1 - len(part) for at, letter in enumerate(part) if letter != "-"]
            for part in self.pattern.split("|")
        ]

    @property
    def span(self) -> int:
        return max(map(len, self.pattern.split("|")))

    def salt(self, open_slot: int | None = None) -> np.uint64:
        return np.uint64(_hash(f"{self.pattern} {open_slot}"))

    def keys(self, symbols: NDArray[np.int32], open_slot: int | None = None) -> NDArray[np.uint64]:
        """The keys of (slot, instance) symbols; with `open_slot`, of the other slots alone."""
        keys = np.full(symbols.shape[1], self.salt(open_slot))
        for slot, column in enumerate(symbols):
            if slot != open_slot:
                keys += column.astype(np.uint64) * MULTIPLIERS[slot]
        return keys


def parse_templates(text: str, cutoff: int = 1, spared: Sequence[str] = ()) -> list[Template]:
    """Read `w+c+ws:2+cc-w`: groups and patterns, each with an optional count cutoff.

    Where none is given it is `cutoff`, or 1 for the `spared` patterns. A later mention of a pattern
    changes its cutoff. The word unigram always comes first, uncut.
    """
    cutoffs = {"w": 1}
    for term in re.findall(r"[^+,\s]+", text):
        name, colon, count = term.partition(":")
        require(
            not colon or re.fullmatch("[1-9][0-9]{0,8}", count),
            f"the cutoff in {term!r} must be a whole number of 1 or more",
        )
        for pattern in GROUPS.get(name, name).split() or [""]:
            cutoffs[pattern] = int(count or (1 if pattern in spared else cutoff))
    return checked(Template(*item) for item in (cutoffs | {"w": 1}).items())


def checked(templates: Iterable[Template]) -> list[Template]:
    """Return the templates if they can make up one model."""
    result = list(templates)
    patterns = [template.pattern for template in result]
    require(patterns[:1] == ["w"], "the first template must be w")
    require(len(set(patterns)) == len(patterns), "a template is listed twice")
    require(
        sum(len(template.placements) for template in result) <= MAX_PLACEMENTS,
        f"there are over {MAX_PLACEMENTS} templates",
    )
    return result


class Probes(NamedTuple):
    """Recipes for the keys to look up at a position. Offsets count from that position."""

    salt: NDArray[np.uint64]  # (probe,)
    first: NDArray[np.int64]  # (probe,) the least offset that must be inside the sentence
    last: NDArray[np.int64]  # (probe,) the greatest
    terms: NDArray[np.int64]  # (probe + 1,) each probe's range in the next three
    offset: NDArray[np.int64]  # (term,)
    level: NDArray[np.uint64]  # (term,)
    multiplier: NDArray[np.uint64]  # (term,)
    direct: int  # the first so many probes' keys are places in an array, and need no search


class Grid(NamedTuple):
    """A place for every combination of a template's symbols, from `first` on."""

    first: int
    strides: list[int]  # (slot,)


def make_probes(
    wanted: Sequence[tuple[Template, int | None]], grids: Sequence[Grid] = ()
) -> Probes:
    """One probe for each placement of each (template, open slot).

    With no open slot the key is that of the instance that ends at the position. With one, it is
    that of the other slots when the open slot is at the position. `grids` go with the first few.
    """
    heads, terms = [], [0]
    parts: list[tuple[int, int, int]] = []
    for number, (template, open_slot) in enumerate(wanted):
        hashed = template.salt(open_slot), MULTIPLIERS.tolist()
        salt, multipliers = grids[number] if number < len(grids) else hashed
        for offsets in template.placements:
            shift = 0 if open_slot is None else offsets[open_slot]
            heads.append((salt, offsets[0] - shift, -shift))
            parts.extend(
                (offsets[slot] - shift, level, multipliers[slot])
                for slot, level in enumerate(template.levels)
                if slot != open_slot
            )
            terms.append(len(parts))
    return Probes(
        np.array([head[0] for head in heads], np.uint64),
        np.array([head[1] for head in heads], np.int64),
        np.array([head[2] for head in heads], np.int64),
        np.array(terms, np.int64),
        np.array([part[0] for part in parts], np.int64),
        np.array([part[1] for part in parts], np.uint64),
        np.array([part[2] for part in parts], np.uint64),
        sum(len(template.placements) for template, _ in wanted[: len(grids)]),
    )
