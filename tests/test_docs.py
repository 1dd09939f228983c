"""Run each page's `sh` and `python` blocks, in order, in a folder of small example files."""

import re
import shlex
import shutil
import subprocess
from contextlib import redirect_stdout
from pathlib import Path
from pkgutil import resolve_name

import pytest

from ebm_lm.__main__ import main
from ebm_lm.kinds import KINDS
from ebm_lm.settings import differences
from tests.tiny import TRAIN, VALID

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.stem)
def test_the_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for name, lines in {"train": TRAIN[:100], "valid": VALID, "test": TRAIN[-20:]}.items():
        Path(f"{name}.txt").write_text("\n".join(lines))
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", "").splitlines():
            words = shlex.split(line, comments=True)
            if words[0] != "ebm-lm":
                subprocess.run(line, shell=True, check=True)
            elif words[-2] == ">":
                with Path(words[-1]).open("w") as file, redirect_stdout(file):
                    assert main(words[1:-2]) == 0, line
            else:
                assert main(words[1:]) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("kind", KINDS)
def test_every_setting_is_documented(kind):
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    defaults = resolve_name(KINDS[kind].settings)().model_dump()
    assert [key for key in differences(defaults, {}) if key not in manual] == []
