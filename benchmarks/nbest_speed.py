"""Time all of rescoring but the LM's own scoring, against jiwer aligning the same list.

The lists are made by recombining the LibriSpeech dev_clean hypotheses.

Example: python -m benchmarks.nbest_speed --data DATA
"""

import argparse
import random
import tempfile
from pathlib import Path

import jiwer
import numpy as np

from benchmarks import common
from ebm_lm.nbest import NbestList, read_nbest
from ebm_lm.nbest.rescoring import Scored, rescore_scored
from ebm_lm.nbest.scoring import score_list
from ebm_lm.nbest.selection import Options


def deep_list(options: argparse.Namespace, utterances: int = 330, depth: int = 1000) -> NbestList:
    """Each hypothesis joins pieces of three real ones, and has their scores' sum, with noise."""
    folder = options.data / "librispeech" / "nbest" / "dev_clean"
    real = read_nbest(folder, folder / "ref.txt.gz")
    real = real.take(np.arange(utterances) * (len(real.ids) // utterances))
    rng, ids, texts, scores = random.Random(0), [], [], []
    for utterance, span in zip(real.ids, real.spans(), strict=True):
        parents = list(zip(map(str.split, real.texts[span]), real.scores[span], strict=True))
        for _ in range(depth):
            (first, second, third), parts = zip(*rng.choices(parents, k=3), strict=True)
            one, other = sorted(rng.choices(range(len(first) + 1), k=2))
            ids.append(utterance)
            texts.append(" ".join(first[:one] + second[one:other] + third[other:]))
            scores.append(sum(parts) + rng.gauss(0, 1))
    references = dict(zip(real.ids, real.references, strict=True))
    return NbestList.from_rows(ids, texts, scores).with_references(references)


def write_kaldi(nbest: NbestList, folder: Path) -> None:
    keys = [
        f"{utterance}-{rank + 1}"
        for utterance, span in zip(nbest.ids, nbest.spans(), strict=True)
        for rank in range(span.stop - span.start)
    ]
    tables = {
        "words_text": (keys, nbest.texts),
        "ac_cost": (keys, (-nbest.scores).round(4).tolist()),
        "ref.txt": (nbest.ids, nbest.references),
    }
    for name, columns in tables.items():
        (folder / name).write_text("".join(map("{} {}\n".format, *columns, strict=True)))


def measure(options: argparse.Namespace, depth: int, folder: Path) -> list[str]:
    write_kaldi(deep_list(options, depth=depth), folder)
    nbest = read_nbest(folder, folder / "ref.txt")
    scored = Scored(nbest, [score_list(nbest, common.trained(options, "librispeech", "ngram"), "")])
    references = np.repeat(np.array(nbest.references, object), depth).tolist()
    reading = common.best_of(2, lambda: read_nbest(folder, folder / "ref.txt"))
    rest = common.best_of(2, lambda: str(rescore_scored(scored, None, None, Options())))
    peer = common.best_of(2, lambda: jiwer.process_words(references, nbest.texts))
    times = (f"{seconds:.2f} s" for seconds in (reading, rest, peer))
    return [f"{len(nbest.texts):,}", *times, f"{peer / (reading + rest):.1f}"]


def main() -> None:
    options = common.parse(common.make_parser(__doc__))
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(options, depth, Path(folder)) for depth in (10, 100, 1000)]
    header = ["hypotheses", "read", "align, tune 5 folds, test", "jiwer aligns", "times as fast"]
    common.print_table(header, rows)


if __name__ == "__main__":
    main()
