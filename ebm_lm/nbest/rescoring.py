"""Rescore a list with language models, and compare them fairly."""

import logging
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from ebm_lm.errors import require
from ebm_lm.model import EnergyModel
from ebm_lm.nbest.alignment import Metric, hypothesis_errors
from ebm_lm.nbest.lists import NbestList
from ebm_lm.nbest.results import Comparison, Rescored, System
from ebm_lm.nbest.scoring import LmScores, score_list
from ebm_lm.nbest.selection import FOLDS, Options, Selector
from ebm_lm.nbest.significance import paired_bootstrap
from ebm_lm.nbest.weights import Weights

log = logging.getLogger(__name__)


class Scored(NamedTuple):
    nbest: NbestList
    lms: list[LmScores]


def rescore_nbest(
    nbest: NbestList,
    models: EnergyModel | Mapping[str, EnergyModel],
    *,
    dev: NbestList | None = None,
    weights: Weights | None = None,
    cer: bool = False,
    ignore_case: bool = False,
    mbr: bool = False,
    replace_old_lm: bool = False,
    seed: int = 0,
) -> Rescored:
    """Choose each utterance's winner and, if the list has references, count errors.

    The weights are `weights`, or else tuned on `dev`, or else cross-validated on the list's own
    references, or else the defaults.

    Args:
        models: one, or several by name, which are tried alone and combined.
        cer: count characters in place of words.
        mbr: choose by minimum Bayes risk.
        replace_old_lm: give the recogniser's own LM no weight, where the list keeps it apart.
    """
    named = {models.kind: models} if isinstance(models, EnergyModel) else models
    require(named, "give at least one model.")
    _check(nbest, len(named), dev, weights, replace_old_lm)
    if dev and nbest.references:
        dev = _apart_from(dev, nbest)

    def scored(chosen: NbestList) -> Scored:
        return Scored(chosen, [score_list(chosen, model, name) for name, model in named.items()])

    options = Options(Metric(cer, ignore_case), mbr, replace_old_lm, seed)
    return rescore_scored(scored(nbest), scored(dev) if dev else None, weights, options)


def rescore_scored(
    test: Scored, dev: Scored | None, given: Weights | None, options: Options
) -> Rescored:
    """All of `rescore_nbest` that follows the LMs' scoring."""
    nbest, lms = test
    metric, count = options.metric, len(lms)
    errors = hypothesis_errors(nbest, metric) if nbest.references else np.zeros(0, np.int32)
    dev_errors = hypothesis_errors(dev.nbest, metric) if dev else errors
    can_fold = nbest.references and len(nbest.ids) > 1
    tuning = "given" if given else "dev" if dev else "cross-validation" if can_fold else "default"

    def select(members: Sequence[int]) -> tuple[NDArray[np.int64], Weights]:
        selector = Selector(nbest, [lms[i] for i in members], errors, options)
        if tuning == "cross-validation":
            return selector.cross_validate()
        if given:
            weights = given if len(members) == count else given.for_one(members[0])
        elif dev:
            tuner = Selector(dev.nbest, [dev.lms[i] for i in members], dev_errors, options)
            weights = tuner.tune(np.arange(len(dev.nbest.ids)))
        else:
            weights = Weights.default(nbest, len(members), replace_old_lm=options.replace_old_lm)
        return selector.choose(weights, np.arange(len(nbest.ids))), weights

    alone = [select([i]) for i in range(count)] if count > 1 else []
    choices, weights = select(range(count))
    picks = [*alone, (choices, weights)]
    if tuning in ("dev", "cross-validation"):
        tuned_on = _fingerprint(dev.nbest if dev else nbest)
        each = tuple(found for _, found in alone)
        weights = weights.model_copy(update={"alone": each, "tuned_on": tuned_on})

    words, systems, comparisons = 0, [], []
    if nbest.references:
        names = ["first-pass", "oracle", *(lm.name for lm in lms), *["combined"] * bool(alone)]
        rows = [(nbest.offsets[:-1], None), (nbest.best(-errors), None), *picks]
        lengths = np.array([len(metric.split(text)) for text in nbest.references])
        words = int(lengths.sum())
        for name, (chosen, used) in zip(names, rows, strict=True):
            edits = metric.count_edits(nbest.references, [nbest.texts[i] for i in chosen])
            systems.append(System(name, chosen, used, sum(edits), 100 * sum(edits) / words, *edits))
        comparisons = _compare(nbest, systems, errors, lengths, options.seed)
        _warn_of_case(nbest, systems[0], metric)
    notes = _notes(nbest, tuning, options)
    return Rescored(
        nbest, lms, choices, weights, tuning, notes, metric, errors, words, systems, comparisons
    )


def _check(
    nbest: NbestList, models: int, dev: NbestList | None, weights: Weights | None, replace: bool
) -> None:
    """Refuse what cannot work, before the models spend any time."""
    require(not (dev and weights), "give weights or a dev list to tune them on, not both.")
    require(
        not replace or ("old_lm" in nbest.columns and not weights),
        "the old LM can be replaced only in a list that keeps its score apart, and with no "
        "weights given.",
    )
    if dev:
        require(dev.references, "the dev list has no references. Name them with --dev-ref.")
        require(
            dev.columns.keys() == nbest.columns.keys(),
            f"the dev list has the score columns {['score', *dev.columns]} and the list to rescore "
            f"{['score', *nbest.columns]}. Give two lists from the same recogniser.",
        )
    if weights:
        require(
            weights.fit(models),
            f"the weights are not for {models} LM(s). Give `lm` one number for each, as in "
            f"`lm: {[0.2] * models}`, and `unknown_penalty` as many or one.",
        )
        require(
            not nbest.references or weights.tuned_on != _fingerprint(nbest),
            "these weights were tuned on this very list, so its error rate would flatter them. "
            "Leave them out to cross-validate, or tune them on another list.",
        )


def _fingerprint(nbest: NbestList) -> str:
    text = "\n".join(sorted(nbest.references or []))
    return f"references-{xxhash.xxh3_64_hexdigest(text.encode('utf-8', 'surrogatepass'))}"


def _apart_from(dev: NbestList, nbest: NbestList) -> NbestList | None:
    """The dev list without the utterances that are to be reported, or None if none is left."""
    reported = set(zip(nbest.ids, nbest.references or [], strict=True))
    shared = np.array(
        [pair in reported for pair in zip(dev.ids, dev.references or [], strict=True)]
    )
    if not shared.any():
        return dev
    log.warning(
        "%d of the %d dev utterances are in the list to report, and are left out of the dev list.",
        *(shared.sum(), len(shared)),
    )
    return None if shared.all() else dev.take(np.flatnonzero(~shared))


def _compare(
    nbest: NbestList,
    systems: list[System],
    errors: NDArray[np.int32],
    lengths: NDArray[np.int64],
    seed: int,
) -> list[Comparison]:
    pairs = [(system, 0) for system in range(1, len(systems))]
    pairs += [(later, earlier) for earlier, later in combinations(range(2, len(systems)), 2)]
    order = nbest.sorted_utterances()
    counts = np.array([errors[system.choices[order]] for system in systems])
    differences = paired_bootstrap(counts, lengths[order], pairs, seed)
    return [Comparison(*pair, found) for pair, found in zip(pairs, differences, strict=True)]


def _warn_of_case(nbest: NbestList, first_pass: System, metric: Metric) -> None:
    texts = [nbest.texts[i] for i in first_pass.choices]
    folded = metric._replace(ignore_case=True).count_edits(nbest.references or [], texts)
    if sum(folded) < 0.9 * first_pass.errors:
        log.warning(
            "%d of the first pass's %d errors are of letter case alone: see --ignore-case.",
            *(first_pass.errors - sum(folded), first_pass.errors),
        )


def _notes(nbest: NbestList, tuning: str, options: Options) -> list[str]:
    notes = [
        {
            "given": "The weights are as given.",
            "dev": "The weights were tuned on the dev list.",
            "cross-validation": f"With no dev list, this is {min(FOLDS, len(nbest.ids))}-fold "
            "cross-validation: each fold's weights were tuned on the others. Shown is their mean.",
            "default": "The weights are the defaults. Tune them with --dev and --dev-ref.",
        }[tuning]
    ]
    if options.mbr:
        notes.append("Winners are chosen by minimum Bayes risk.")
    if nbest.unused_references:
        notes.append(f"Partial: {nbest.unused_references:,} references have no hypothesis.")
    return notes
