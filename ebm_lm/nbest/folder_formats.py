"""The forms that keep words and scores in separate files: Kaldi, SPMILM and ESPnet2."""

import re
from pathlib import Path

import numpy as np

from ebm_lm.errors import InputError, require
from ebm_lm.nbest.files import LOG_10, Source, files_in, plain_name
from ebm_lm.nbest.lists import NbestList, Rows

_ESPNET_RANK = re.compile(r"(\d{1,9})best_recog")
_ESPNET_DEPTHS = ("", "output.*/", "logdir/output.*/")
_TENSOR = re.compile(r"tensor\(([^,)]*).*\)")

_Table = dict[str, tuple[int, str]]


def is_kaldi_text(path: Path) -> bool:
    return plain_name(path) == "words_text" or plain_name(path).endswith(".sent")


def kaldi_texts(folder: Path) -> list[Path]:
    """The files of hypotheses in a folder or, failing that, in each of its `archives.N`."""
    jobs = sorted(folder.glob("archives.*"), key=lambda job: (len(job.name), job.name))
    own, *others = (
        sorted(filter(is_kaldi_text, files_in(place).values())) for place in (folder, *jobs)
    )
    require(len(own) < 2, f"{folder}: holds several lists. Name one, such as {own and own[0]}.")
    for job, texts in zip(jobs, others, strict=True):
        require(own or texts or not job.is_dir(), f"{job}: has no words_text. Run that job again.")
    return own or [path for texts in others for path in texts]


def read_kaldi(texts: list[Path], encoding: str) -> NbestList:
    """Join each file of `ID-RANK WORDS...` with the cost files beside it."""
    rows, ranks = Rows([], [], []), []
    columns: dict[str, list[float]] = {}
    seen: set[str] = set()
    for path in texts:
        table = Source(path, encoding).table()
        _refuse_repeats(path, table, seen)
        for key, (number, text) in table.items():
            utterance, _, rank = key.rpartition("-")
            if not (utterance and rank.isdecimal() and len(rank) < 10):
                raise InputError(
                    f"{path}:{number}: expected a key of the form UTTERANCE-RANK, found {key!r}."
                )
            rows.ids.append(utterance)
            rows.texts.append(text)
            ranks.append(int(rank))
        costs = _kaldi_costs(path, table, encoding)
        rows.scores.extend(costs.pop("acoustic"))
        require(
            path == texts[0] or costs.keys() == columns.keys(),
            f"{path.parent}: has other cost files than {texts[0].parent}. Run that job again.",
        )
        for name, values in costs.items():
            columns.setdefault(name, []).extend(values)
    require(ranks, f"{texts[0]}: holds no hypotheses.")
    negated = {name: np.negative(values) for name, values in columns.items()}
    return NbestList.from_rows(*rows[:2], np.negative(rows.scores), ranks=ranks, columns=negated)


def _kaldi_costs(text: Path, table: _Table, encoding: str) -> dict[str, list[float]]:
    files, stem = files_in(text.parent), plain_name(text).removesuffix(".sent")

    def read(*names: str) -> list[float] | None:
        path = next((files[name] for name in names if name in files), None)
        if path is None:
            return None
        source = Source(path, encoding)
        costs, scale = source.table(), 1.0
        if len(costs) == len(table) and all(key.startswith("sent=") for key in costs):
            # SPMILM's n-gram wrapper numbers its lines, and writes base 10.
            costs, scale = dict(zip(table, costs.values(), strict=True)), LOG_10
        _refuse_unpaired(text, table, path, costs)
        return [scale * source.score(*costs[key], key) for key in table]

    acoustic = read(f"{stem}.acscore", "ac_cost", "acwt")
    if acoustic is None:
        raise InputError(f"{text}: has no ac_cost, acwt or {stem}.acscore beside it. Add one.")
    graph, old_lm = read("lmwt.nolm"), read("lmwt.lmonly")
    if graph is None or old_lm is None:
        whole = read(f"{stem}.lmscore", "lm_cost", "lmwt.withlm")
        if whole and graph:
            old_lm = np.subtract(whole, graph).tolist()
        elif whole and old_lm:
            graph = np.subtract(whole, old_lm).tolist()
        elif whole is not None:
            old_lm = whole
    found = {"acoustic": acoustic, "old_lm": old_lm, "graph": graph}
    return {name: values for name, values in found.items() if values is not None}


def espnet_ranks(folder: Path) -> list[tuple[int, Path]]:
    """Each `Kbest_recog` folder of each job, after its K."""
    found = [path for depth in _ESPNET_DEPTHS for path in folder.glob(f"{depth}*best_recog")]
    found.sort(key=lambda path: (len(path.parent.name), path))
    ranked = [(int(k[1]), path) for path in found if (k := _ESPNET_RANK.fullmatch(path.name))]
    return sorted(ranked, key=lambda pair: pair[0])


def read_espnet(folders: list[tuple[int, Path]], encoding: str) -> NbestList:
    rows, ranks = Rows([], [], []), []
    seen: dict[int, set[str]] = {}
    for rank, folder in folders:
        files = files_in(folder)
        text, score = (
            Source(files.get(name, folder / name), encoding) for name in ("text", "score")
        )
        table, scores = text.table(), score.table()
        _refuse_repeats(text.path, table, seen.setdefault(rank, set()))
        _refuse_unpaired(text.path, table, score.path, scores)
        for utterance, (_, words) in table.items():
            number, printed = scores[utterance]
            rows.add(utterance, words, score.score(number, _TENSOR.sub(r"\1", printed), utterance))
        ranks += [rank] * len(table)
    require(ranks, f"{folders[0][1]}: holds no hypotheses.")
    return NbestList.from_rows(*rows, ranks=ranks)


def _refuse_repeats(path: Path, table: _Table, seen: set[str]) -> None:
    if not seen.isdisjoint(table):
        key = next(key for key in table if key in seen)
        raise InputError(f"{path}:{table[key][0]}: {key} is in another job too. Remove one.")
    seen.update(table)


def _refuse_unpaired(text: Path, table: _Table, scores: Path, scored: _Table) -> None:
    if table.keys() == scored.keys():
        return
    for key, (number, _) in table.items():
        require(key in scored, f"{scores}: has no score for {key}, of {text}:{number}. Add it.")
    key = next(key for key in scored if key not in table)
    raise InputError(f"{text}: has no hypothesis {key}, of {scores}:{scored[key][0]}. Add it.")
