"""A made-up recogniser of the demo grammar."""

import random

from ebm_lm.nbest import NbestList
from ebm_lm.text.demo import demo_sentences


def noisy_list(utterances, seed, scale=1.0):
    """Hypotheses have random edits, and scores that tell only roughly how many."""
    rng, references = random.Random(seed), demo_sentences(utterances, 100 + seed)
    words = [*" ".join(references).split(), "zebra"]
    names = [f"s{seed}-{number:03d}" for number in range(utterances)]
    ids, texts, scores = [], [], []
    for name, reference in zip(names, references, strict=True):
        for _ in range(rng.randint(1, 9)):
            text, edits = reference.split(), rng.randint(0, 3)
            for _ in range(edits):
                at = rng.randint(0, len(text))
                text[at : at + rng.randint(0, 1)] = rng.choices(words, k=rng.randint(0, 1))
            ids.append(name)
            texts.append(" ".join(text))
            scores.append(scale * rng.gauss(-edits, 1.5))
    nbest = NbestList.from_rows(ids, texts, scores)
    return nbest.with_references(dict(zip(names, references, strict=True)))
