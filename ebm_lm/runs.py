"""A training run's folder: its plan, checkpoint, metrics log and curves."""

import json
import logging
import time
from pathlib import Path
from typing import Any

lazy from matplotlib.figure import Figure

from ebm_lm import storage
from ebm_lm.errors import InputError, require
from ebm_lm.progress import progress
from ebm_lm.team import ALONE, Team

RUNS = Path("runs")
PLAN = "run.json"
VALID_TEXT = "valid.txt"
_METRICS = "metrics.jsonl"

log = logging.getLogger(__name__)


def is_unfinished(folder: Path) -> bool:
    return (folder / PLAN).is_file() and not storage.has_record(folder, "model")


def newest_finished() -> Path:
    finished = list(RUNS.glob("*/model.json"))
    require(finished, f"no finished run in {RUNS}/. Train a model first, or name one with --lm.")
    folder = max(finished, key=lambda path: (path.stat().st_mtime_ns, path)).parent
    log.info("Using %s, the newest finished run.", folder)
    return folder


def newest_unfinished(kind: str | None) -> Path:
    plans = RUNS.glob(f"{kind or '*'}-[0-9]*/{PLAN}")
    unfinished = [plan for plan in plans if is_unfinished(plan.parent)]
    require(unfinished, f"no unfinished run in {RUNS}/ to resume. Name its folder with --out.")
    return max(unfinished, key=lambda path: path.stat().st_mtime_ns).parent


def claim_next(kind: str) -> Path:
    """Make the next free `runs/KIND-NNN`. Two processes never get the same one."""
    storage.make_folder(RUNS)
    taken = (path.name.removeprefix(f"{kind}-") for path in RUNS.glob(f"{kind}-*"))
    number = max((int(suffix) for suffix in taken if suffix.isdecimal()), default=0)
    while True:
        number += 1
        folder = RUNS / f"{kind}-{number:03d}"
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"{folder}: cannot make the folder: {error.strerror}.") from error
        return folder


def abandon(folder: Path, *, remove: bool) -> None:
    """Clear away a run that failed with nothing to resume, so that its folder can be used again."""
    for name in (PLAN, VALID_TEXT, _METRICS):
        (folder / name).unlink(missing_ok=True)
    if remove and storage.is_vacant(folder):
        folder.rmdir()


class Run:
    """What a trainer may do besides compute. Without a folder, nothing is written."""

    def __init__(
        self, folder: Path | None = None, device: str = "auto", team: Team = ALONE
    ) -> None:
        self.folder = folder if team.leads else None
        self.device, self.team = device, team
        self.metrics: list[dict[str, Any]] = []
        self.report: dict[str, Any] = {}  # JSON values that join the final report
        self._started = time.perf_counter()

    progress = staticmethod(progress)

    def record(self, stage: str, step: int, **values: float) -> None:
        """Add a line to the metrics log. Values named `*perplexity*` are drawn as curves."""
        seconds = round(time.perf_counter() - self._started, 2)
        values = {name: float(value) for name, value in values.items()}
        self.metrics.append({"stage": stage, "step": step, "seconds": seconds, **values})
        shown = ", ".join(f"{name.replace('_', ' ')} {value:.5g}" for name, value in values.items())
        log.info("%s %d: %s", stage, step, shown)
        if self.folder:
            lines = "".join(json.dumps(row) + "\n" for row in self.metrics)
            storage.write_text(self.folder / _METRICS, lines)

    def save_checkpoint(self, state: dict[str, Any], arrays: storage.Arrays) -> None:
        """Atomically keep all that the trainer needs to go on: JSON values, and arrays."""
        if self.folder:
            metadata = {"state": state, "metrics": self.metrics}
            storage.write_record(self.folder, "checkpoint", metadata, arrays)

    def load_checkpoint(self) -> tuple[dict[str, Any], storage.Arrays] | None:
        """Return what `save_checkpoint` last kept, or None on a fresh start."""
        return self.team.from_leader(self._read_checkpoint)

    def _read_checkpoint(self) -> tuple[dict[str, Any], storage.Arrays] | None:
        if not (self.folder and storage.has_record(self.folder, "checkpoint")):
            return None
        metadata, arrays = storage.read_record(self.folder, "checkpoint")
        self.metrics = metadata["metrics"]
        self._started -= self.metrics[-1]["seconds"] if self.metrics else 0
        log.info("Resuming from the checkpoint in %s.", self.folder)
        return metadata["state"], arrays

    def draw_curves(self) -> None:
        """Plot each stage's perplexities against its steps, to `curve.png`."""
        stages: dict[str, dict[str, list[tuple[int, float]]]] = {}
        for row in self.metrics:
            for name in (name for name in row if "perplexity" in name):
                points = stages.setdefault(row["stage"], {}).setdefault(name, [])
                points.append((row["step"], row[name]))
        if not (self.folder and stages):
            return
        figure = Figure(figsize=(4.5 * len(stages), 3.5), layout="constrained")
        for column, (stage, curves) in enumerate(stages.items(), 1):
            axes = figure.add_subplot(1, len(stages), column)
            for name, points in curves.items():
                axes.plot(*zip(*points, strict=True), marker=".", label=name.replace("_", " "))
            axes.set(title=stage, xlabel="step", ylabel="perplexity")
            axes.legend()
        with storage.replacing(self.folder / "curve.png") as scratch:
            figure.savefig(scratch, format="png")
