"""The forms with a hypothesis and its score on one line: our own, NeMo, Moses and SRILM."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ebm_lm.errors import InputError, require
from ebm_lm.nbest.files import LOG_10, Source, as_score, plain_name
from ebm_lm.nbest.lists import NbestList, Rows
from ebm_lm.text.reader import MARKERS

_OWN_REMEDY = (
    "Lines are `UTTERANCE_ID SCORE WORDS...`. If the scores are in a separate file, pass the "
    "folder that holds both; name any other form with --format."
)
_MOSES_LM = re.compile(r"(LM\d*=|lm(_\d+)?:)")
_SRILM_SUFFIX = re.compile(r"\.(score|nbest|txt)$")
_SRILM_PAUSE = "-pau-"

log = logging.getLogger(__name__)


def read_own(source: Source) -> NbestList:
    rows = Rows([], [], [])
    for number, line in source.lines():
        utterance, score, text, *_ = *line.split(None, 2), "", ""
        rows.add(utterance, text, source.score(number, score, utterance, _OWN_REMEDY))
    return NbestList.from_rows(*rows)


def read_nemo(source: Source, beam_size: int | None, utterances: int | None) -> NbestList:
    """Lines are `TEXT<tab>SCORE`, and every utterance has `beam_size` of them."""
    lines = list(source.lines())
    require(
        beam_size or utterances,
        f"{source.path}: a NeMo list does not say where an utterance ends. "
        "Give --beam-size, or the manifest as the references.",
    )
    beam_size = beam_size or max(1, len(lines) // (utterances or 1))
    utterances = utterances or -(-len(lines) // beam_size)
    require(
        len(lines) == beam_size * utterances,
        f"{source.path}: its {len(lines):,} lines are not {utterances:,} utterances of "
        f"{beam_size} hypotheses. One short list shifts all later ones: pad it to the beam size.",
    )
    rows = Rows([], [], [])
    for row, (number, line) in enumerate(lines):
        text, _, score = line.rstrip().rpartition("\t")
        utterance = str(row // beam_size)
        rows.add(utterance, text, source.score(number, score, f"utterance {utterance}"))
    return NbestList.from_rows(*rows)


def read_moses(source: Source) -> NbestList:
    """Lines are `NUMBER ||| TEXT ||| FEATURES ||| TOTAL`, and perhaps more."""
    rows, features = Rows([], [], []), []
    for number, line in source.lines():
        utterance, text, named, total, *_ = *map(str.strip, line.split("|||")), "", "", ""
        require(
            len(utterance.split()) == 1,
            f"{source.path}:{number}: expected `NUMBER ||| TEXT ||| FEATURES ||| TOTAL`.",
        )
        rows.add(utterance, text, source.score(number, total, f"utterance {utterance}"))
        values: dict[tuple[str, int], float] = {}
        name, count = "", 0
        for field in named.split():
            if field.endswith(("=", ":")):
                name, count = field, 0
            else:
                values[name, count] = source.score(number, field, f"utterance {utterance}")
                count += 1
        features.append(values)
    totals = np.array(rows.scores)
    if (found := _moses_lm(features, totals)) is None:
        log.warning("%s: no LM can be told apart in the totals, so they stay whole.", source.path)
        return NbestList.from_rows(*rows)
    weight, old_lm = found
    rest = totals - weight * old_lm
    return NbestList.from_rows(
        rows.ids, rows.texts, rest, columns={"old_lm": old_lm}, first_pass_weight=weight
    )


def _moses_lm(
    features: list[dict[tuple[str, int], float]], totals: NDArray[np.float64]
) -> tuple[float, NDArray[np.float64]] | None:
    """The LMs' weight and score, if the totals settle them: they are linear in the features."""
    dense = sorted(set(features[0]).intersection(*features))
    matrix = np.array([[values[key] for key in dense] for values in features])
    is_lm = np.array([bool(_MOSES_LM.fullmatch(name)) for name, _ in dense], bool)
    if not is_lm.any() or len(features) <= len(dense):
        return None
    weights, _, rank, _ = np.linalg.lstsq(matrix, totals, rcond=None)
    others = np.linalg.matrix_rank(matrix[:, ~is_lm]) if not is_lm.all() else 0
    weight = float(weights[is_lm].sum())
    fits = np.median(np.abs(matrix @ weights - totals)) <= 1e-3 * np.median(np.abs(totals))
    if not (fits and rank == others + is_lm.sum() and weight > 1e-6):
        return None
    return weight, matrix[:, is_lm] @ weights[is_lm] / weight


def is_srilm_line(line: str) -> bool:
    fields = line.split()
    if len(fields) < 3 or None in map(as_score, fields[:2]):
        return False
    spoken = [word for word in fields[3:] if word not in (*MARKERS, _SRILM_PAUSE)]
    return fields[2] in (str(len(fields) - 3), str(len(spoken)))


def read_srilm(sources: Iterable[Source]) -> NbestList:
    """One file an utterance, named after it. Lines are `ACOUSTIC LM COUNT WORDS...`, in base 10."""
    rows, old_lm, ranks = Rows([], [], []), [], []
    paths: dict[str, Path] = {}
    for source in sources:
        utterance = "_".join(_SRILM_SUFFIX.sub("", plain_name(source.path)).split()) or "-"
        other = paths.setdefault(utterance, source.path)
        require(other == source.path, f"{source.path}: is the utterance of {other}. Remove one.")
        for rank, (number, line) in enumerate(source.lines(), 1):
            acoustic, lm, count, text, *_ = *line.split(None, 3), "", "", ""
            if not count.isdecimal():
                raise InputError(
                    f"{source.path}:{number}: expected SRILM's `ACOUSTIC LM COUNT WORDS...` for "
                    f"{utterance}. Convert a list headed NBestList to these three columns, and "
                    "keep other files out of the folder."
                )
            text = " ".join(word for word in text.split() if word != _SRILM_PAUSE)
            rows.add(utterance, text, LOG_10 * source.score(number, acoustic, utterance))
            old_lm.append(LOG_10 * source.score(number, lm, utterance))
            ranks.append(rank)
    require(ranks, "the folder's files hold no hypotheses.")
    return NbestList.from_rows(*rows, ranks=ranks, columns={"old_lm": old_lm})
