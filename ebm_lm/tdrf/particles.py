"""The left-to-right particle filter (SMC): log Z for every length in one pass, and samples.

A particle is a prefix. Its weight is its next-word normaliser, and the mass of the end symbol
closes each length. The estimate of Z(l) is unbiased, so that of log Z(l) errs low.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebm_lm.compiled import kernel
from ebm_lm.tdrf.conditional import Work, choose, run_conditionals, weigh
from ebm_lm.tdrf.index import Index, Weights, score_at
from ebm_lm.tdrf.lists import Lists, cache_order
from ebm_lm.tdrf.proposal import Proposal
from ebm_lm.text.sentences import Sentences

# Next words are drawn while the distribution is at hand, before the offspring are known.
_CHILDREN = 4
_SAMPLES_AT_ONCE = 4096
NO_GUIDES = Sentences.from_lengths([], [])


class Generation(NamedTuple):
    """The particles of one length."""

    log_z: float
    ends: NDArray[np.float64]  # (particle,) its weight as a whole sentence
    parents: NDArray[np.int32]  # (particle,) in the generation before
    words: NDArray[np.int32]  # (particle,) its last word


def generations(
    proposal: Proposal,
    counts: NDArray[np.int64],
    rng: np.random.Generator,
    guides: Sentences = NO_GUIDES,
) -> Iterator[Generation]:
    """Run the filter with `counts[l]` particles at length l, from length 0.

    With `guides` this is conditional SMC: particle i is made to follow guide i to its last word.
    """
    lists, index, lookahead = proposal
    # A window is a prefix's last `reach + 1` symbols, and the end symbol.
    end = len(lists.cells.of_word) - 1
    windows = np.tile(np.array([end + 1] * (lists.reach + 1) + [end], np.int32), (counts[0], 1))
    parents = words = np.zeros(counts[0], np.int32)
    log_prefixes = 0.0
    for length, count in enumerate(counts):
        masses, children = np.empty((2, count)), np.empty((count, _CHILDREN), np.int32)
        skip, order = (
            max(0, windows.shape[1] - length - 2),
            cache_order(lists, words, windows[:, max(-3, -windows.shape[1])]),
        )
        arguments = index, lookahead, windows, skip, order, rng.random(count), masses, children
        run_conditionals(_extend, count, lists, *arguments, grain=64)
        yield Generation(log_prefixes + np.log(masses[1].mean()), masses[1], parents, words)
        if length + 1 == len(counts):
            return
        log_prefixes += np.log(masses[0].mean())
        parents = resample(masses[0], counts[length + 1], rng)
        words = children[parents, (np.arange(len(parents)) + rng.integers(_CHILDREN)) % _CHILDREN]
        if len(guided := np.flatnonzero(guides.lengths > length)):
            # Each guide displaces a random particle, and not the one that sorts first.
            displaced = rng.choice(len(parents), len(guided), replace=False)
            order = np.setdiff1d(np.arange(len(parents)), displaced)
            order = np.insert(order, guided - np.arange(len(guided)), displaced)
            parents, words = parents[order], words[order]
            parents[guided], words[guided] = guided, guides.tokens[guides.offsets[guided] + length]
        windows[:, :-2] = windows[:, 1:-1]
        windows = windows.take(parents, axis=0)
        windows[:, -2] = words


def resample(
    weights: NDArray[np.float64], count: int, rng: np.random.Generator
) -> NDArray[np.int32]:
    """Systematic resampling: `count` indices in order, each as often as its weight earns."""
    edges = np.cumsum(weights)
    taken = np.ceil(edges / edges[-1] * count - rng.random()).astype(np.int64)
    return np.repeat(np.arange(len(weights), dtype=np.int32), np.diff(taken, prepend=0))


@kernel
def _extend(
    start: int,
    stop: int,
    lists: Lists,
    work: Work,
    index: Index,
    lookahead: Weights,
    windows: NDArray[np.int32],
    skip: int,
    order: NDArray[np.int64],
    uniforms: NDArray[np.float64],
    masses: NDArray[np.float64],
    children: NDArray[np.int32],
) -> None:
    """Weigh each prefix, and draw its children one from each equal share of its distribution."""
    total = going_on = ending = 0.0
    for i in range(start, stop):
        particle = order[i]
        row = windows[particle, skip:]
        same = i > start
        for at in range(len(row) - 1):
            same = same and row[at] == windows[order[i - 1], skip + at]
        if not same:
            total, end = weigh(lists, work, row, len(row) - 1)
            owed = score_at(index, lookahead, row, len(row) - 2, work.keys)
            going_on = total * np.exp(owed)
            ending = end * np.exp(owed + score_at(index, lookahead, row, len(row) - 1, work.keys))
        masses[0, particle], masses[1, particle] = going_on, ending
        for child in range(_CHILDREN):
            target = (uniforms[particle] + child / _CHILDREN) % 1 * total
            children[particle, child] = choose(lists, work, target)


def filter_log_z(
    proposal: Proposal,
    counts: NDArray[np.int64],
    rng: np.random.Generator,
    guides: Sentences = NO_GUIDES,
) -> NDArray[np.float64]:
    """One estimate of log Z(l) for each l below `len(counts)`."""
    return np.array([step.log_z for step in generations(proposal, counts, rng, guides)])


def draw_sentences(
    proposal: Proposal, lengths: NDArray[np.int64], rng: np.random.Generator, spare: int, least: int
) -> Sentences:
    """Draw a sentence of each given length, with `spare` particles for each and `least` at least.

    Sentences from one filter may share a beginning: the fewer the spare particles, the oftener.
    """
    drawn = []
    for part in np.split(lengths, range(_SAMPLES_AT_ONCE, len(lengths), _SAMPLES_AT_ONCE)):
        unfinished = np.cumsum(np.bincount(part)[::-1])[::-1]
        steps = generations(proposal, np.maximum(spare * unfinished, least), rng)
        drawn.append(traced(steps, part, rng))
    return Sentences.join(drawn)


def traced(
    steps: Iterator[Generation], lengths: NDArray[np.int64], rng: np.random.Generator
) -> Sentences:
    """Draw a sentence of each given length from one filter, which runs to the longest of them."""
    particle = np.zeros(len(lengths), np.int32)
    history = []
    for length, step in enumerate(steps):
        history.append((step.parents, step.words))
        if len(ending := np.flatnonzero(lengths == length)):
            particle[ending] = rng.permutation(resample(step.ends, len(ending), rng))
    result = Sentences.from_lengths(np.zeros(lengths.sum(), np.int32), lengths)
    for length in range(len(history) - 1, 0, -1):
        parents, words = history[length]
        live = np.flatnonzero(lengths >= length)
        result.tokens[result.offsets[live] + length - 1] = words[particle[live]]
        particle[live] = parents[particle[live]]
    return result
