"""Open an n-best list of any form, with its references."""

import os
from itertools import islice
from pathlib import Path

from ebm_lm.errors import InputError, require
from ebm_lm.nbest import FORMATS, folder_formats, json_formats, line_formats
from ebm_lm.nbest.files import Source, as_score, files_in
from ebm_lm.nbest.lists import NbestList
from ebm_lm.nbest.references import count_references, read_references

_NUMBERED = ("nemo", "moses", "hyporadise")
_SAMPLE_LINES = 50


def read_nbest(
    path: str | os.PathLike[str],
    references: str | os.PathLike[str] | None = None,
    *,
    format: str | None = None,
    encoding: str = "utf-8",
    beam_size: int | None = None,
) -> NbestList:
    """Read a file, or a Kaldi, ESPnet2 or SRILM folder.

    Args:
        references: a file of transcripts. A JSON list that holds its own may be named again.
        format: one of `FORMATS`. By default the names and the first lines tell.
        beam_size: hypotheses for each utterance of a NeMo list. By default the references tell.
    """
    path = Path(path)
    require(format in (None, *FORMATS), f"unknown format {format!r}. Use {', '.join(FORMATS)}.")
    require(beam_size is None or beam_size >= 1, "the beam size must be 1 or more.")
    transcripts = None if references is None else Source(Path(references), encoding)
    if path.is_dir():
        nbest = _read_folder(path, format, encoding)
    elif format == "kaldi" or (not format and folder_formats.is_kaldi_text(path)):
        nbest = folder_formats.read_kaldi([path], encoding)
    else:
        source = Source(path, encoding)
        require(source.text.strip(), f"{path}: holds no hypotheses.")
        format = format or _format_of(source)
        if format == "nemo":
            count = count_references(transcripts) if transcripts else None
            nbest = line_formats.read_nemo(source, beam_size, count)
        else:
            nbest = _read_file(source, format)
    if transcripts is None:
        return nbest
    numbered = format in _NUMBERED and all(map(str.isdecimal, nbest.ids))
    found = read_references(transcripts, nbest.ids, numbered=numbered)
    try:
        return nbest.with_references(found)
    except InputError as error:
        raise InputError(f"{references}: {error}") from None


def _read_folder(folder: Path, format: str | None, encoding: str) -> NbestList:
    if format in (None, "espnet") and (ranks := folder_formats.espnet_ranks(folder)):
        return folder_formats.read_espnet(ranks, encoding)
    if format in (None, "kaldi") and (texts := folder_formats.kaldi_texts(folder)):
        return folder_formats.read_kaldi(texts, encoding)
    paths = sorted(files_in(folder).values())
    if paths and (format or _format_of(Source(paths[0], encoding))) == "srilm":
        return line_formats.read_srilm(Source(path, encoding) for path in paths)
    raise InputError(
        f"{folder}: found no {format or 'n-best'} list in this folder. Kaldi's has words_text, "
        "with words and not their numbers, or archives.N; ESPnet2's has logdir or 1best_recog; "
        "SRILM's has a file for each utterance. For any other form, name the file."
    )


def _read_file(source: Source, format: str) -> NbestList:
    match format:
        case "plain":
            return line_formats.read_own(source)
        case "moses":
            return line_formats.read_moses(source)
        case "srilm":
            return line_formats.read_srilm([source])
        case "mlm-scoring":
            return json_formats.read_mlm_scoring(source).nbest
        case "hyporadise":
            return json_formats.read_hyporadise(source).nbest
    raise InputError(f"{source.path}: an ESPnet2 list is a folder. Name the one that holds logdir.")


def _format_of(source: Source) -> str:
    """The form that most of the first lines have, so that a bad line gets the right message."""
    if start := json_formats.JSON_START.match(source.text):
        return "mlm-scoring" if start[1][0] == "{" else "hyporadise"
    if source.text.startswith("NBestList"):
        return "srilm"
    lines = list(islice(filter(str.strip, source.text[:200_000].split("\n")), _SAMPLE_LINES))
    tests = {
        "moses": lambda line: line.count("|||") >= 2,
        "srilm": line_formats.is_srilm_line,
        "nemo": _is_nemo_line,
    }
    for name, test in tests.items():
        if 2 * sum(map(test, lines)) > len(lines):
            return name
    return "plain"


def _is_nemo_line(line: str) -> bool:
    return as_score(line.partition("\t")[2]) is not None
