"""The one place where files become lines of text, and lines become words."""

import io
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from xopen import xopen

from ebm_lm.errors import InputError, require

MAX_LINE_CHARACTERS = 2_000_000
UNKNOWN = "<unk>"
UNKNOWN_SPELLINGS = ("<unk>", "<UNK>")
MARKERS = ("<s>", "</s>", "<S>", "</S>")

_BLOCK_CHARACTERS = 1 << 20
_UNDECODED = re.compile("[\0\udc80-\udcff]")
_WIDE_SPACE = re.compile(r"[^\S\0-\x7f]")
_CHARACTER = re.compile("|".join(UNKNOWN_SPELLINGS + MARKERS) + r"|\S")
_ID_SAMPLE = 200

log = logging.getLogger(__name__)


def read_blocks(path: str | os.PathLike[str], encoding: str = "utf-8") -> Iterator[str]:
    """Yield a plain or compressed file (`-` is standard input) as decoded text, with `\\n` ends.

    Blocks end at line ends, unless a line is longer than `MAX_LINE_CHARACTERS`.
    """
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}. Try utf-8, utf-16 or latin-1.") from None
    remedy = f"not {encoding} text. Name the file's encoding with --encoding."
    line = 1
    try:
        with xopen(os.fspath(path), "rb", threads=0) as raw:
            stream = io.TextIOWrapper(raw, encoding, errors="surrogateescape")
            while block := stream.read(_BLOCK_CHARACTERS) + stream.readline(MAX_LINE_CHARACTERS):
                if ("\0" in block or not block.isascii()) and (bad := _UNDECODED.search(block)):
                    line += block.count("\n", 0, bad.start())
                    raise InputError(f"{path}:{line}: {remedy}")
                line += block.count("\n")
                yield block.replace("\ufeff", "")
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"{path}:{line}: {remedy}") from None
    except Exception as error:  # each decompressor has error classes of its own
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read: {cause}.") from error


def read_lines(path: str | os.PathLike[str], encoding: str = "utf-8") -> Iterator[str]:
    """Yield every line of a file, blank ones too, without its line end."""
    number = 1
    for block in read_blocks(path, encoding):
        lines = block.removesuffix("\n").split("\n")
        number += len(lines)
        require(
            len(lines[-1]) < MAX_LINE_CHARACTERS,
            f"{path}:{number - 1}: the line has over {MAX_LINE_CHARACTERS:,} characters. "
            "Put one sentence on each line.",
        )
        yield from lines


def canonical(text: str) -> str:
    """Compose accents and turn non-ASCII spaces into plain ones."""
    if text.isascii():
        return text
    return _WIDE_SPACE.sub(" ", unicodedata.normalize("NFC", text.replace("\ufeff", "")))


def characters(text: str) -> list[str]:
    """Split into characters, dropping spaces and keeping `<unk>` and the markers whole."""
    return _CHARACTER.findall(canonical(text))


@dataclass(frozen=True)
class TextFile:
    """A file of one sentence a line. With `ids`, each line starts with an utterance id."""

    path: str | os.PathLike[str]
    encoding: str = "utf-8"
    ids: bool = False

    def __iter__(self) -> Iterator[str]:
        lines = read_lines(self.path, self.encoding)
        if self.ids:
            yield from ("".join(line.split(maxsplit=1)[1:]) for line in lines)
            return
        head = list(islice(lines, _ID_SAMPLE))
        first = [words[0] for line in head if (words := line.split(maxsplit=1))]
        if len(set(first)) == len(first) >= 3 and all(re.search(r"\d", word) for word in first):
            log.warning(
                "%s: lines seem to begin with utterance ids, such as %r. "
                "They count as words unless you pass --ids.",
                self.path,
                first[0],
            )
        yield from head
        yield from lines


# A path, or sentences. Among sentences, a `Path` or a `TextFile` stands for that file's lines.
Text = str | os.PathLike[str] | Iterable[str | os.PathLike[str] | TextFile]


def lines_of(text: Text) -> Iterator[str]:
    """Yield the sentences of any `Text`."""
    if isinstance(text, str | os.PathLike):
        text = TextFile(text)
    if isinstance(text, TextFile):
        yield from text
        return
    if isinstance(text, list | tuple) and text and all(map(_names_a_file, text)):
        raise InputError(
            f"{text[0]!r} is a file, but a list of strings is taken as sentences. "
            "Pass files as pathlib.Path objects."
        )
    for item in text:
        if isinstance(item, str):
            yield item
        elif isinstance(item, os.PathLike | TextFile):
            yield from lines_of(item)
        else:
            raise InputError(f"a sentence must be a string, not {type(item).__name__}.")


def _names_a_file(item: object) -> bool:
    return isinstance(item, str) and bool(Path(item).suffix) and os.path.isfile(item)  # noqa: PTH113


def batches_of(lines: Iterable[str], size: int = 50_000) -> Iterator[list[str]]:
    """Cut a stream of lines into lists, so that memory does not grow with the stream."""
    stream = iter(lines)
    while batch := list(islice(stream, size)):
        yield batch
