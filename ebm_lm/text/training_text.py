"""Turn a user's text into what a trainer needs."""

import logging
from dataclasses import dataclass

import numpy as np
import xxhash

from ebm_lm.errors import require
from ebm_lm.settings import VocabularySettings
from ebm_lm.text.reader import MARKERS, Text, batches_of, lines_of
from ebm_lm.text.sentences import Sentences
from ebm_lm.text.vocabulary import Vocabulary

_HELD_OUT_SHARE = 20  # one sentence in this many
_HELD_OUT_MOST = 1000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingText:
    """Encoded text with no empty sentence. `valid` is empty only if none was asked for."""

    vocabulary: Vocabulary
    train: Sentences
    valid: Sentences

    def fingerprint(self) -> str:
        digest = xxhash.xxh3_64(self.vocabulary.signature.encode())
        for array in (*self.train, *self.valid):
            digest.update(array.tobytes())
        return digest.hexdigest()

    def count_in_train(self, sentences: Sentences) -> int:
        """How many of these also occur in the training text."""
        seen = set(_keys(self.train)) if sentences.size else set()
        return sum(key in seen for key in _keys(sentences))

    def train_with_unknown(self) -> Sentences:
        """The training text, with the unknown word in it, so that its probability is trained.

        If the text has none, it gets as many places as there are words that occur once, which is
        how often new words will come, up to 1% of the text. It takes one from each of the rarest
        words that have one to spare. Failing that it gets a line of its own.
        """
        tokens, unknown = self.train.tokens, self.vocabulary.unknown
        counts = np.bincount(tokens, minlength=len(self.vocabulary))
        if counts[unknown]:
            return self.train
        repeated = np.flatnonzero(counts > 1)
        wanted = min(np.count_nonzero(counts == 1), len(tokens) // 100, len(repeated))
        if not wanted:
            return Sentences.join([self.train, Sentences.from_lengths([unknown], [1])])
        rarest = repeated[np.argsort(counts[repeated], kind="stable")[:wanted]]
        last, tokens = np.zeros_like(counts), tokens.copy()
        np.maximum.at(last, tokens, np.arange(len(tokens)))
        tokens[last[rarest]] = unknown
        return Sentences(tokens, self.train.offsets)


def prepare(
    train: Text, valid: Text | None, settings: VocabularySettings, *, needs_valid: bool
) -> TrainingText:
    """Read the text, build the vocabulary, and hold some text out if it is needed."""
    train_lines = _sentences(train, "training")
    valid_lines = [] if valid is None else _sentences(valid, "validation")
    vocabulary = Vocabulary.build(train_lines, settings.min_count, settings.max_size, settings.unit)
    encoded = Sentences.join([vocabulary.encode(batch) for batch in batches_of(train_lines)])
    if needs_valid and valid is None:
        return TrainingText(vocabulary, *_hold_out(encoded))
    return TrainingText(vocabulary, encoded, vocabulary.encode(valid_lines))


def _sentences(text: Text, role: str) -> list[str]:
    markers = set(MARKERS)
    lines = [line for line in lines_of(text) if not markers.issuperset(line.split(maxsplit=2))]
    require(lines, f"the {role} text has no words. Give a text with one sentence on each line.")
    return lines


def _hold_out(text: Sentences) -> tuple[Sentences, Sentences]:
    """Spare sentences whose words all occur elsewhere, so that no word is left untrained."""
    count = min(text.size // _HELD_OUT_SHARE, _HELD_OUT_MOST)
    if not count:
        log.warning("Too little text to hold any out: validating on the training text itself.")
        return text, text
    # A fixed draw, so that every model and seed is validated on the same sentences.
    order, left = np.random.default_rng(0).permutation(text.size), np.bincount(text.tokens)
    held: list[int] = []
    for i in order[: _HELD_OUT_SHARE * count]:
        words, uses = np.unique(
            text.tokens[text.offsets[i] : text.offsets[i + 1]], return_counts=True
        )
        if (left[words] > uses).all():
            left[words] -= uses
            held.append(i)
            if len(held) == count:
                break
    chosen = np.sort(held or order[:count])
    log.info(
        "No validation text was given: holding out %d of %d sentences.", len(chosen), text.size
    )
    return text.take(np.delete(np.arange(text.size), chosen)), text.take(chosen)


def _keys(sentences: Sentences) -> list[bytes]:
    raw, offsets = sentences.tokens.tobytes(), (4 * sentences.offsets).tolist()
    return [raw[offsets[i] : offsets[i + 1]] for i in range(sentences.size)]
