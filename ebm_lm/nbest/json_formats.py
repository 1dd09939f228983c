"""The JSON forms, which hold their own references: mlm-scoring and HyPoradise."""

import json
import logging
import re
from collections import Counter
from typing import Any, NamedTuple

from ebm_lm.errors import InputError, require
from ebm_lm.nbest.files import Source, as_score
from ebm_lm.nbest.lists import NbestList, Rows
from ebm_lm.text.reader import canonical

JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')

_RANK = re.compile(r"hyp_(\d{1,9})")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")

log = logging.getLogger(__name__)


class JsonList(NamedTuple):
    nbest: NbestList
    references: dict[str, str]


def parse_json(source: Source, text: str, first_line: int = 1) -> Any:
    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(values := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{source.path}: an object has the key {key!r} twice. Remove one.")
        return values

    try:
        return json.loads(text, object_pairs_hook=as_object)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"{source.path}:{line}: not valid JSON: {error.msg}.") from None
    except InputError:
        raise
    except RecursionError, ValueError:
        raise InputError(f"{source.path}: its JSON is too deep, or a number too long.") from None


def json_text(value: object, place: str) -> str:
    if not isinstance(value, str) or _NOT_TEXT.search(value):
        raise InputError(f"{place}: expected a string of text, found {value!r:.40}.")
    return value


def _score(value: object, place: str) -> float:
    if (score := as_score(str(value))) is None:
        raise InputError(f"{place}: expected a finite score, found {value!r:.40}.")
    return score


def _id(value: object, source: Source) -> str:
    words = canonical(json_text(str(value), str(source.path))).split()
    require(len(words) == 1, f"{source.path}: the id {value!r:.40} is empty or holds a space.")
    return words[0]


def read_mlm_scoring(source: Source) -> JsonList:
    """`{ID: {"ref": TEXT, "hyp_RANK": {"score": SCORE, "text": TEXT}}}`."""
    utterances = parse_json(source, source.text)
    require(isinstance(utterances, dict), f"{source.path}: expected an object keyed by utterance.")
    rows, ranks, references = Rows([], [], []), [], {}
    for name, entry in utterances.items():
        utterance = _id(name, source)
        place = f"{source.path}: {utterance}"
        keys = [m for key in entry if (m := _RANK.fullmatch(key))] if type(entry) is dict else []
        require(keys, f"{place}: expected an object with the keys hyp_1, hyp_2 and so on.")
        for key in keys:
            hypothesis, where = entry[key[0]], f"{place}, {key[0]}"
            require(isinstance(hypothesis, dict), f"{where}: expected a score and a text.")
            text = json_text(hypothesis.get("text"), where)
            rows.add(utterance, text, _score(hypothesis.get("score"), where))
            ranks.append(int(key[1]))
        if "ref" in entry:
            references[utterance] = json_text(entry["ref"], f"{place}, ref")
    require(ranks, f"{source.path}: holds no hypotheses.")
    return JsonList(NbestList.from_rows(*rows, ranks=ranks), references)


def read_hyporadise(source: Source) -> JsonList:
    """`[{"input": [TEXT], "output": TEXT, "score": [SCORE]}]`, the best hypothesis first.

    Scores are means over tokens. Times the utterance's mean length, they are on the scale of an
    LM's and in their old order. In a file without any, the score is minus the rank.
    """
    entries = parse_json(source, source.text)
    require(
        isinstance(entries, list) and entries and all(isinstance(one, dict) for one in entries),
        f"{source.path}: expected an array of objects, each with the key `input`.",
    )
    scored = any("score" in entry or "am_score" in entry for entry in entries)
    rows, ranks, references, seen = Rows([], [], []), [], {}, set()
    for position, entry in enumerate(entries):
        utterance = _id(entry.get("id", position), source)
        place, inputs = f"{source.path}: utterance {utterance}", entry.get("input")
        require(utterance not in seen, f"{place}: is there twice. Remove one.")
        seen.add(utterance)
        require(isinstance(inputs, list) and inputs, f"{place}: `input` must list the hypotheses.")
        texts = [_hyporadise_text(text, place) for text in inputs]
        means = entry.get("score", entry.get("am_score"))
        require(
            not scored or (isinstance(means, list) and len(means) == len(texts)),
            f"{place}: expected one score for each of its {len(texts)} hypotheses.",
        )
        tokens = 1 + sum(len(text.split()) for text in texts) / len(texts)
        for rank, text in enumerate(texts, 1):
            rows.add(utterance, text, tokens * _score(means[rank - 1], place) if scored else -rank)
            ranks.append(rank)
        if "output" in entry:
            references[utterance] = _hyporadise_text(entry["output"], place)
    if not scored:
        log.warning("%s: has no scores, so minus the rank stands in for them.", source.path)
    return JsonList(NbestList.from_rows(*rows, ranks=ranks), references)


def _hyporadise_text(value: object, place: str) -> str:
    return "" if value == "<UNK>" else json_text(value, place)  # its spelling of no words
