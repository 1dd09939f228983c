"""What the benchmarks share: options, timing, tables, trained models and the yardstick."""

import argparse
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import ebm_lm
from ebm_lm import runs, storage
from ebm_lm.tables import format_table
from ebm_lm.text.corpora import named_corpus
from ebm_lm.text.reader import read_lines


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """A parser with `--data`, `--models` and `--threads`. Read it with `parse`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, help="holds ptb/, librispeech/, ...")
    parser.add_argument(
        "--models", type=Path, default=Path("runs/benchmarks"), help="keeps trained models"
    )
    parser.add_argument("--threads", type=int, help="default: all cores")
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("ebm_lm").setLevel(logging.INFO)
    ebm_lm.set_threads(options.threads)
    return options


def best_of(repeats: int, work: Callable[[], object]) -> float:
    """The least time, in seconds, of `repeats` calls."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(format_table(header, rows), end="\n\n")


def corpus_lines(options: argparse.Namespace, corpus: str, split: str) -> list[str]:
    if corpus == "demo":
        return getattr(named_corpus(corpus), split)
    return list(read_lines(options.data / corpus / f"{split}.txt.gz"))


def count_tokens(lines: Iterable[str]) -> int:
    """Each word, and one end a sentence."""
    return sum(len(line.split()) + 1 for line in lines)


def trained(
    options: argparse.Namespace, corpus: str, kind: str, name: str | None = None, **settings: Any
) -> Any:
    """The model in `MODELS/CORPUS-NAME`, trained first if it is not there.

    `name` is the kind unless given. A corpus such as `librispeech+novels` joins several folders.
    """
    folder = options.models / f"{corpus}-{name or kind}"
    if not storage.has_record(folder, "model"):
        train = [options.data / part / "train.txt.gz" for part in corpus.split("+")]
        valid = options.data / corpus / "valid.txt.gz"
        text = {"train": train, "valid": valid if valid.exists() else None}
        if corpus == "demo":
            text = {"corpus": corpus}
        ebm_lm.fit(kind, **text, out=folder, resume=runs.is_unfinished(folder), **settings)
    return ebm_lm.load(folder)


def kenlm_model(options: argparse.Namespace, corpus: str = "ptb") -> Any:
    """The corpus's Kneser-Ney 5-gram, loaded by KenLM."""
    import kenlm

    path = options.models / f"{corpus}-ngram.arpa"
    if not path.exists():
        trained(options, corpus, "ngram").write_arpa(path)
    config = kenlm.Config()
    config.show_progress = False
    config.arpa_complain = kenlm.ARPALoadComplain.NONE
    return kenlm.Model(str(path), config)


def kenlm_seconds(model: Any, lines: Sequence[str]) -> float:
    """The time of a loop over `kenlm.Model.score`, best of five."""
    return best_of(5, lambda: [model.score(line) for line in lines])
