"""Reference transcripts: Kaldi text, sclite `trn`, a NeMo manifest, or one a line."""

import re

from ebm_lm.errors import InputError, require
from ebm_lm.nbest.files import Source
from ebm_lm.nbest.json_formats import (
    JSON_START,
    json_text,
    parse_json,
    read_hyporadise,
    read_mlm_scoring,
)

_TRN_ID = re.compile(r"\(\s*([^()\s]+)\s*\)\s*$")
_SOME_ID = re.compile(r"^\s*[^\s\d]*\d|\([^()\s]+\)\s*$")
_ALTERNATIVES = re.compile(r"\{[^{}/]*/[^{}]*\}")
_MANIFEST = re.compile(r'\s*\{\s*"[^"\n]*"\s*:\s*[^\s{]')


def count_references(source: Source) -> int:
    """How many utterances a file has, for a list that does not mark where they end."""
    return len(list(source.lines())) if _MANIFEST.match(source.text) else len(_plain_lines(source))


def read_references(source: Source, ids: list[str], *, numbered: bool) -> dict[str, str]:
    """The transcripts by id. The list's `ids` tell the form, as words can look like anything.

    In a `numbered` list, the ids count the utterances from 0, and references need have none.
    """
    require(source.text.strip(), f"{source.path}: holds no references.")
    if _MANIFEST.match(source.text):
        return _read_manifest(source)
    if start := JSON_START.match(source.text):
        return (read_mlm_scoring if start[1][0] == "{" else read_hyporadise)(source).references
    lines = [(number, line) for number, line in source.lines() if not line.startswith(";;")]
    wanted = set(ids)
    in_front = sum(line.split(None, 1)[0] in wanted for _, line in lines)
    behind = sum(match[1] in wanted for _, line in lines if (match := _TRN_ID.search(line)))
    if numbered and 2 * max(in_front, behind) <= len(ids):
        texts, count = _plain_lines(source), 1 + max(map(float, ids))
        require(
            len(texts) <= count,
            f"{source.path}: has {len(texts):,} references for {count:,.0f} utterances. They "
            "are paired by line, so a spare one may shift the rest: remove it.",
        )
        require(
            len(texts) < 3 or not all(map(_SOME_ID.search, texts)),
            f"{source.path}: its lines seem to hold utterance ids, but the list numbers its "
            "utterances from 0. Give the words alone, a line for each, or those numbers as ids.",
        )
        return {str(number): line for number, line in enumerate(texts)}
    if behind > in_front:
        return _read_trn(source, lines)
    return {utterance: text for utterance, (_, text) in source.table().items()}


def _plain_lines(source: Source) -> list[str]:
    """A blank line is an empty transcript, unless only blank ones follow."""
    return source.all_lines()[: source.text.rstrip().count("\n") + 1]


def _read_manifest(source: Source) -> dict[str, str]:
    references: dict[str, str] = {}
    for number, line in source.lines():
        entry, place = parse_json(source, line, number), f"{source.path}:{number}"
        require(isinstance(entry, dict) and "text" in entry, f"{place}: has no key `text`.")
        references[str(len(references))] = json_text(entry["text"], place)
    return references


def _read_trn(source: Source, lines: list[tuple[int, str]]) -> dict[str, str]:
    references: dict[str, str] = {}
    numbers: dict[str, int] = {}
    for number, line in lines:
        if not (match := _TRN_ID.search(line)):
            raise InputError(f"{source.path}:{number}: expected `WORDS... (UTTERANCE_ID)`.")
        require(
            not _ALTERNATIVES.search(line),
            f"{source.path}:{number}: {match[1]} has alternatives in braces, which would count as "
            "words. Choose one of each, or score the winners with sclite, from --trn.",
        )
        if match[1] in numbers:
            raise source.repeated(match[1], numbers[match[1]], number)
        references[match[1]], numbers[match[1]] = line[: match.start()], number
    return references
