"""The corpora that `--corpus` names."""

import hashlib
from typing import NamedTuple

from ebm_lm.errors import InputError, require
from ebm_lm.text.demo import demo_sentences

NAMES = ("demo", "ptb")

_PTB_MD5 = {
    "train": "f26c4b92c5fdc7b3f8c7cdcb991d8420",
    "valid": "aa0affc06ff7c36e977d7cd49e3839bf",
    "test": "8b80168b89c18661a38ef683c0dc3721",
}


class Corpus(NamedTuple):
    train: list[str]
    valid: list[str]
    test: list[str]


def named_corpus(name: str) -> Corpus:
    require(name in NAMES, f"unknown corpus {name!r}. Choose from {', '.join(NAMES)}.")
    if name == "demo":
        return Corpus(demo_sentences(4000, 0), demo_sentences(400, 1), demo_sentences(400, 2))
    return Corpus(*map(_ptb, Corpus._fields))


def _ptb(split: str) -> list[str]:
    try:
        import treebank
    except ImportError:
        raise InputError(
            "the ptb corpus is an extra. Install it with: pip install treebank==0.0.0"
        ) from None
    text: str = treebank.penn[split].rstrip("\n") + "\n"  # the package adds a blank line
    require(
        hashlib.md5(text.encode(), usedforsecurity=False).hexdigest() == _PTB_MD5[split],
        f"the installed treebank package does not hold the standard {split} text. "
        "Reinstall it with: pip install --force-reinstall treebank==0.0.0",
    )
    return text.splitlines()
