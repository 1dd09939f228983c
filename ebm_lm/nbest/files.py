"""What the readers of n-best lists and references share: bounded text, scores and keyed tables."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from ebm_lm.errors import InputError, require
from ebm_lm.nbest.lists import MAX_HYPOTHESES, MAX_SCORE
from ebm_lm.text.reader import MAX_LINE_CHARACTERS, canonical, read_blocks

MAX_FILE_CHARACTERS = 2_000_000_000
LOG_10 = math.log(10)

_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst)$")


class Source:
    """A file's text, read once, since standard input cannot be read again."""

    def __init__(self, path: Path, encoding: str) -> None:
        self.path = path
        blocks, characters, lines = [], 0, 0
        for block in read_blocks(path, encoding):
            blocks.append(canonical(block))
            characters, lines = characters + len(block), lines + block.count("\n")
            require(
                characters <= MAX_FILE_CHARACTERS and lines <= MAX_HYPOTHESES,
                f"{path}: is over the limit of {MAX_HYPOTHESES:,} lines or "
                f"{MAX_FILE_CHARACTERS:,} characters. Split it by utterance.",
            )
        self.text = "".join(blocks)

    def all_lines(self) -> list[str]:
        lines = self.text.removesuffix("\n").split("\n")
        longest = max(lines, key=len)
        if len(longest) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{self.path}:{lines.index(longest) + 1}: the line has over "
                f"{MAX_LINE_CHARACTERS:,} characters. Put one hypothesis on each line."
            )
        return lines

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line that is not blank, after its number."""
        return ((n, line) for n, line in enumerate(self.all_lines(), 1) if line.strip())

    def score(self, line: int, field: str, owner: str, remedy: str = "Mend the line.") -> float:
        value = as_score(field)
        if value is None:
            found = repr(field[:40]) if field else "nothing"
            raise InputError(
                f"{self.path}:{line}: expected a finite score for {owner}, found {found}. {remedy}"
            )
        return value

    def table(self) -> dict[str, tuple[int, str]]:
        """Read `KEY REST` lines as a mapping from the key to its line number and the rest."""
        rows: dict[str, tuple[int, str]] = {}
        for number, line in enumerate(self.all_lines(), 1):
            if fields := line.split(None, 1):
                if fields[0] in rows:
                    raise self.repeated(fields[0], rows[fields[0]][0], number)
                rows[fields[0]] = number, fields[1] if len(fields) > 1 else ""
        return rows

    def repeated(self, key: str, first: int, second: int) -> InputError:
        return InputError(f"{self.path}:{second}: {key} is on line {first} as well. Remove one.")


def as_score(field: str) -> float | None:
    """The finite number that `field` spells, if any."""
    try:
        value = float(field)
    except ValueError:
        return None
    return value if abs(value) < MAX_SCORE else None


def plain_name(path: Path) -> str:
    """A file's name without the suffix of its compression."""
    return _COMPRESSED.sub("", path.name)


def files_in(folder: Path) -> dict[str, Path]:
    """The visible files of a folder, by plain name. A plain file hides its compressed copy."""
    paths = sorted(folder.glob("[!.]*"), reverse=True)
    return {plain_name(path): path for path in paths if path.is_file()}
