"""Train a model of any kind: settings, text, the run's folder, and the final report."""

import json
import logging
import os
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import filelock

from ebm_lm import runs, storage
from ebm_lm.errors import InputError, require
from ebm_lm.kinds import check_device, kind_named
from ebm_lm.model import Perplexity, WordModel
from ebm_lm.settings import Settings, differences, read_config, resolve
from ebm_lm.team import current_team
from ebm_lm.text.corpora import named_corpus
from ebm_lm.text.reader import Text
from ebm_lm.text.training_text import TrainingText, prepare

_LOCK = ".lock"
_STEP_SIZES = ("step_size", "learning_rate")  # may change on a resume, to mend a divergence

Place = str | os.PathLike[str]

log = logging.getLogger(__name__)


class Fitted(NamedTuple):
    model: WordModel
    valid: Perplexity | None
    report: dict[str, Any]


def fit(
    model: str,
    train: Text | None = None,
    valid: Text | None = None,
    *,
    corpus: str | None = None,
    config: Place | Mapping[str, Any] | None = None,
    out: Place | None = None,
    resume: bool = False,
    device: str = "auto",
    **settings: Any,
) -> Any:
    """Train and return a model of the kind that `model` names.

    Args:
        train, valid: paths, or iterables of sentences. Without `valid`, a little is held out.
        corpus: `demo` or `ptb`, in place of `train`.
        config: a YAML file, the name of a shipped one, or a mapping of nested or dotted keys.
        out: a folder for checkpoints, metrics and the model. Without it nothing is written.
        resume: go on from the checkpoint in `out`. Text and settings must be as they were.
        settings: laid over `config`, as in `seed=1, vocabulary={"min_count": 2}`.
    """
    require(out or not resume, "resume=True needs the run's folder as out=.")
    require(train is not None or corpus, "give the text as train=, or name one with corpus=.")
    chosen = choose_settings(model, config, settings)
    folder = None if out is None else Path(out)
    return run_training(model, chosen, train, valid, corpus, folder, resume, device).model


def choose_settings(
    model: str, config: Place | Mapping[str, Any] | None, overrides: Mapping[str, Any]
) -> Settings:
    values = read_config(config) if isinstance(config, str | os.PathLike) else dict(config or {})
    meant_for = values.pop("model", model)
    require(meant_for == model, f"the configuration is for the model {meant_for}, not {model}.")
    settings: Settings = resolve(resolve_name(kind_named(model).settings), values, overrides)
    return settings


def run_training(
    model: str,
    settings: Settings,
    train: Text | None,
    valid: Text | None,
    corpus: str | None,
    folder: Path | None,
    resume: bool,
    device: str,
    *,
    arguments: Mapping[str, Any] | None = None,
) -> Fitted:
    """The whole of `fit`. A command's `arguments` are kept, so that `--resume` alone suffices.

    With `arguments` and no `folder`, the run gets the next free one under `runs/`.
    """
    started, cpu_started, kind = time.perf_counter(), time.process_time(), kind_named(model)
    check_device(device)
    team = current_team()
    if named_folder := folder:
        team.from_leader(lambda: _check_folder(named_folder, resume))
    test = None
    if corpus:
        require(train is None, "give training files or a named corpus, not both.")
        named = named_corpus(corpus)
        train, valid, test = named.train, named.valid if valid is None else valid, named.test
    text = prepare(train or [], valid, settings.vocabulary, needs_valid=kind.needs_valid)
    valid_lines = text.vocabulary.decode(text.valid)
    sizes = f"{len(text.train.tokens):,} words in {text.train.size:,} sentences"
    log.info("Training %s on %s, with %s word types.", model, sizes, f"{len(text.vocabulary):,}")
    plan = {
        "model": model,
        "settings": settings.model_dump(mode="json"),
        "text": text.fingerprint(),
    }
    changed = ", ".join(differences(plan, team.from_leader(lambda: plan)))
    require(not changed, f"process {team.rank} differs from process 0 in: {changed}.")
    made = not (folder and folder.exists())
    with ExitStack() as held:
        folder = team.from_leader(
            lambda: _open_folder(folder, resume, plan, arguments, valid_lines, held)
        )
        run = runs.Run(folder, device, team)
        try:
            trained: WordModel = resolve_name(kind.trainer)(text, settings, run)
        except InputError:
            if run.folder and not resume and not storage.has_record(run.folder, "checkpoint"):
                held.close()
                runs.abandon(run.folder, remove=made)
            raise
        result = trained.perplexity(iter(valid_lines)) if valid_lines else None
        report: dict[str, Any] = {"model": model, "out": str(folder) if folder else None}
        report |= _figures(text, result, test) | run.report
        run.draw_curves()
        report |= {
            "seconds": round(time.perf_counter() - started, 2),
            "cpu_seconds": round(time.process_time() - cpu_started, 2),
        }
        team.from_leader(lambda: _close_folder(folder, trained, report))
    return Fitted(trained, result, report)


def _figures(
    text: TrainingText, valid: Perplexity | None, test: list[str] | None
) -> dict[str, Any]:
    figures = {
        "valid_perplexity": valid.perplexity if valid else None,
        "valid_kind": valid.kind if valid else None,
        "valid_interval": valid.interval if valid else None,
        "valid_sentences_in_train": text.count_in_train(text.valid),
    }
    if test:
        figures["test_sentences_in_train"] = text.count_in_train(text.vocabulary.encode(test))
    return figures


def read_plan(folder: Path) -> dict[str, Any]:
    """What the unfinished run in `folder` was asked to do."""
    _check_folder(folder, resume=True)
    with storage.reporting_damage(folder, "run"):
        plan = json.loads((folder / runs.PLAN).read_bytes())
        return {key: plan[key] for key in ("model", "settings", "text", "arguments")}


def _check_folder(folder: Path, resume: bool) -> None:
    if resume:
        require(not storage.has_record(folder, "model"), f"{folder}: this run has finished.")
        require(runs.is_unfinished(folder), f"{folder}: there is no run here to resume.")
    else:
        hint = ", or pass --resume to go on with it" if runs.is_unfinished(folder) else ""
        require(storage.is_vacant(folder), f"{folder}: exists already. Name a new folder{hint}.")


def _lock(folder: Path, held: ExitStack) -> None:
    """Keep other runs out until `held` closes. The system frees the lock if this process dies."""
    try:
        held.enter_context(filelock.FileLock(folder / _LOCK, blocking=False))
    except filelock.Timeout:
        raise InputError(
            f"{folder}: another process is training here. Let it finish, or stop it first."
        ) from None
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}.") from error
    held.callback(storage.remove, folder / _LOCK)


def _open_folder(
    folder: Path | None,
    resume: bool,
    plan: dict[str, Any],
    arguments: Mapping[str, Any] | None,
    valid_lines: list[str],
    held: ExitStack,
) -> Path | None:
    """Write the plan of a new run, or check that a resumed one has the same."""
    if not (folder or arguments):
        return None
    folder = folder or runs.claim_next(plan["model"])
    storage.make_folder(folder)
    _lock(folder, held)
    if (folder / runs.PLAN).exists():  # another run may have come or ended as the text was read
        _check_folder(folder, resume)
        earlier = read_plan(folder)
        del earlier["arguments"]
        changed = [key.removeprefix("settings.") for key in differences(earlier, plan)]
        fixed = ", ".join(key for key in changed if not key.endswith(_STEP_SIZES))
        require(not fixed, f"{folder}: cannot resume, since these have changed: {fixed}.")
    content = json.dumps({**plan, "arguments": arguments}, indent=1)
    storage.write_text(folder / runs.PLAN, content + "\n")
    if valid_lines:
        storage.write_text(folder / runs.VALID_TEXT, "\n".join(valid_lines) + "\n")
    return folder


def _close_folder(folder: Path | None, model: WordModel, report: dict[str, Any]) -> None:
    if folder:
        storage.write_text(folder / "report.json", json.dumps(report, indent=1) + "\n")
        model.save(folder, overwrite=True)
        storage.delete_record(folder, "checkpoint")
