"""The language models that the WER and perplexity tables compare, with their scores kept."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial

import safetensors.numpy
import xxhash

import ebm_lm
from benchmarks import common
from ebm_lm import storage

# The kind, the name in the models' folder, and the settings.
_TRAINED = {
    "KN4": ("ngram", "ngram4", {"order": 4}),
    "KN5": ("ngram", "ngram", {}),
    "RNN": ("rnn", "rnn", {}),
    "TDRF": ("tdrf", "tdrf", {}),
    "TDRF-best": ("tdrf", "tdrf-best", {"config": "tdrf-best"}),
}
_PRETRAINED = {"distilgpt2": "hf:distilbert/distilgpt2:bf16"}


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--systems",
        nargs="+",
        default=["KN5", "RNN", "TDRF", "TDRF+RNN", "distilgpt2"],
        help=f"of {', '.join([*_TRAINED, *_PRETRAINED])}, alone or joined by +",
    )


class System:
    """A model, trained on `corpus` unless it comes trained."""

    def __init__(self, options: argparse.Namespace, corpus: str, name: str) -> None:
        self.name, self._folder = name, options.models / "scores"
        if name in _PRETRAINED:
            self.model, self._identity = ebm_lm.load(_PRETRAINED[name]), _PRETRAINED[name]
        else:
            kind, folder, settings = _TRAINED[name]
            self.model = common.trained(options, corpus, kind, folder, **settings)
            self._identity = (options.models / f"{corpus}-{folder}" / "model.json").read_text()

    def kept(self, texts: Sequence[str], work: Callable[[], storage.Arrays]) -> storage.Arrays:
        """What `work` gives for this model and these texts, so that a run that stops resumes."""
        key = xxhash.xxh3_64_hexdigest("\n".join([self._identity, *texts]).encode())
        path = self._folder / f"{self.name}-{key}.safetensors"
        if not path.exists():
            arrays = work()
            storage.make_folder(self._folder)
            with storage.replacing(path) as scratch:
                safetensors.numpy.save_file(arrays, scratch)
        return safetensors.numpy.load_file(path)


def open_systems(options: argparse.Namespace, corpus: str) -> dict[str, System]:
    names = dict.fromkeys(name for joined in options.systems for name in joined.split("+"))
    return {name: System(options, corpus, name) for name in names}


def seconds_for_one(work: Callable[[int], int], most: int) -> float:
    """Time `work(size)`, which returns how much it did, at a size that takes 0.5 s or more."""
    size = min(16, most)
    while (seconds := common.best_of(2, partial(work, size))) < 0.5 and size < most:
        size = min(4 * size, most)
    return seconds / work(size)
