"""The TDRF's training run: warm start, joint SA, and an independent normaliser."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ebm_lm.errors import DivergedError, require
from ebm_lm.lengths import LengthPrior
from ebm_lm.runs import Run
from ebm_lm.storage import Arrays
from ebm_lm.tdrf.classes import word_classes
from ebm_lm.tdrf.embeddings import NO_EMBEDDINGS, Embeddings, stored_embeddings
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.index import Weights
from ebm_lm.tdrf.joint_sa import JointSa, SaState
from ebm_lm.tdrf.lists import Lists, build_lists, set_weights
from ebm_lm.tdrf.memory import check_memory
from ebm_lm.tdrf.model import Tdrf, Wsme, on_device
from ebm_lm.tdrf.normaliser import Normaliser
from ebm_lm.tdrf.penalty import precisions
from ebm_lm.tdrf.proposal import Proposal, make_proposal
from ebm_lm.tdrf.settings import TdrfSettings, WsmeSettings
from ebm_lm.tdrf.smc import AGREEMENT, settled_smc, smc
from ebm_lm.tdrf.suspects import find_suspects, most_overpaid, runaways
from ebm_lm.tdrf.templates import parse_templates
from ebm_lm.tdrf.warm_start import Adagrad, WarmStart, unigram_weights
from ebm_lm.text.sentences import Sentences
from ebm_lm.text.training_text import TrainingText
lazy from ebm_lm.tdrf.bilinear import train_embeddings

_LEAST_LONGEST = 24  # log Z(l) must be on its straight line before it is extended
_LARGE_TEXT = 3_000_000  # words, past which features seen once are left out by default
_SPARED = ("ww", "www", "cw", "bw", "fw", "wc")  # whose rarest features earn their memory
_LEAST_CHAINS = 200
_ZETA_WORK = 4000  # steps for zeta alone, times the lists that one conditional reads
_DIVERGED = 2.0  # times the perplexity at the start of SA
_HOPELESS = 1.05  # times the perplexity, in a first reverse check with few particles
_SHRINK = (0.9, 0.7, 0.4, 0.0)  # of the way from unigrams, if no checkpoint passes the checks
_FOLD, _CHAINS, _STEP, _VALIDATE, _SETTLE, _FINAL, _RESTART, _REFIT, _EMBED = range(9)  # streams

log = logging.getLogger(__name__)


def train(text: TrainingText, settings: TdrfSettings, run: Run) -> Tdrf:
    trainer = _Trainer(text, settings, run)
    if trainer.resumed.get("stage") != "joint SA":
        trainer.start_sa(*trainer.warm_start())
    trainer.joint_sa()
    return trainer.finish()


class _Trainer:
    """Each step draws from its own seeded stream, so a resumed run needs no generator state."""

    def __init__(self, text: TrainingText, settings: TdrfSettings, run: Run) -> None:
        self.text, self.settings, self.run, self.team = text, settings, run, run.team
        self.resumed, self.arrays = run.load_checkpoint() or ({}, {})
        self.train = text.train_with_unknown().split(settings.max_length)
        self.prior = LengthPrior.fit(text.train.lengths)
        self.longest = max(int(self.train.lengths.max()), _LEAST_LONGEST)
        self._smc = partial(smc, prior=self.prior, longest=self.longest, team=self.team)
        self.length_control = not isinstance(settings, WsmeSettings)
        templates = parse_templates(settings.templates, settings.cutoff or 1)
        if settings.cutoff is None and len(self.train.tokens) > _LARGE_TEXT:
            templates = parse_templates(settings.templates, 2, _SPARED)
        classes = self.arrays.get("classes")
        if classes is None:
            classes = self.team.from_leader(
                lambda: word_classes(templates, settings.classes, text.vocabulary, self.train)
            )
        plain = Features.collect(templates, classes, self.train)
        log.info("%s features.", f"{plain.size - 1:,}")
        check_memory(plain, self.train)
        features = Features(templates, classes, plain.instances, self._embeddings(plain))
        self.features = on_device(features, run.device)
        self.precisions = precisions(self.features, settings.l2)

    def _embeddings(self, features: Features) -> Embeddings:
        if not self.settings.embeddings.rank:
            return NO_EMBEDDINGS
        require(features.reach, "embeddings reach as far as the templates: add one such as ww.")
        if self.arrays:
            return stored_embeddings(self.arrays, features.start + 1, features.reach)
        arguments = features, self.train, self.settings.embeddings, self._rng(_EMBED)
        return self.team.from_leader(lambda: train_embeddings(*arguments))

    @cached_property
    def sa(self) -> JointSa:
        arguments = self.features, self.forward, self.train, self.precisions, self.longest
        damping, control = self.settings.sa.damping, self.length_control
        return JointSa(*arguments, damping=damping, length_control=control, team=self.team)

    @cached_property
    def forward(self) -> Lists:
        return build_lists(self.features, both_sides=False)

    def _rng(self, stream: int, step: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, step, 1 + stream])

    def _save(self, state: dict[str, Any], arrays: Arrays) -> None:
        fixed = {"classes": self.features.classes, **self.features.embeddings.arrays()}
        self.resumed, self.arrays = state, arrays | fixed
        self.run.save_checkpoint(self.resumed, self.arrays)

    @contextmanager
    def _explaining(self, setting: str) -> Iterator[None]:
        try:
            yield
        except DivergedError as error:
            kept = self.run.folder and self.resumed
            raise DivergedError(
                f"training diverged: {error}. Lower {setting}."
                + (
                    f" The last good checkpoint is in {self.run.folder}, for --resume."
                    if kept
                    else ""
                )
            ) from None

    def warm_start(self) -> tuple[Weights, Weights]:
        """Return the weights, and their lookahead."""
        settings = self.settings.warm_start
        if settings.epochs == 0:
            return unigram_weights(self.features, self.train), np.zeros_like(self.precisions)
        arguments = self.features, self.forward, self.train, self.precisions, settings, self.team
        warm = WarmStart(*arguments)
        done = self.resumed.get("step", 0)
        state = Adagrad(self.arrays["weights"], self.arrays["squares"]) if done else warm.start()
        steps = range(done, warm.epochs * warm.batches)
        with self._explaining("warm_start.step_size"):
            for step in self.run.progress(steps, "warm start", done):
                warm.learn(state, step, self.settings.seed)
                if (step + 1) % warm.batches == 0:
                    value = warm.perplexity(state.weights, self.text.valid)
                    self.run.record("warm start", step + 1, valid_perplexity_exact=value)
                    self._save({"stage": "warm start", "step": step + 1}, state._asdict())
            weights = state.weights
            if settings.calibration_steps:
                weights = warm.calibrate(weights, self.text.valid)
                value = warm.perplexity(weights, self.text.valid)
                self.run.record("warm start", steps.stop + 1, valid_perplexity_exact=value)
            lookahead, residual = warm.fold(weights, self._rng(_FOLD))
        self.run.record("regression", 0, residual_nats=residual)
        return weights + lookahead, lookahead

    def _model(self, state: SaState, normaliser: Normaliser, suspects: Sentences) -> Tdrf:
        return (Tdrf if self.length_control else Wsme)(
            self.text.vocabulary,
            self.features,
            state.weights,
            state.lookahead,
            self.prior,
            normaliser,
            self.sa.zeta(state),
            suspects,
            self.settings.model_dump(mode="json"),
        )

    def _proposal(self, state: SaState) -> Proposal:
        return make_proposal(self.features, self.forward, state.weights, state.lookahead)

    def _perplexity(self, model: Tdrf, normaliser: Normaliser) -> float:
        """The leader's figure, so that all processes decide alike, however they round."""
        valid, scorer = self.text.valid, replace(model, normaliser=normaliser)
        total = self.team.from_leader(lambda: scorer.score(valid).sum())
        return float(np.exp(min(-total / (len(valid.tokens) + valid.size), 700)))

    def _validate(self, state: SaState, step: int) -> float:
        proposal, rng = self._proposal(state), self._rng(_VALIDATE, step)
        particles = self.settings.smc.particles
        normaliser = self._smc(proposal, particles=particles, rng=rng, repeats=2)
        model = self._model(state, normaliser, Sentences.from_lengths([], []))
        values = {"valid_perplexity_smc": self._perplexity(model, normaliser)}
        if step and self.length_control:
            values["valid_perplexity_zeta"] = self._perplexity(model, _as_normaliser(model))
        self.run.record("joint SA", step, **values)
        return values["valid_perplexity_smc"]

    def start_sa(self, weights: Weights, lookahead: Weights) -> None:
        chains = min(self.settings.sa.chains, max(_LEAST_CHAINS, self.train.size))
        with self._explaining("warm_start.step_size"):
            state = self.sa.start(weights, lookahead, chains, self._rng(_CHAINS))
            value = self._validate(state, 0)
        progress = {"stage": "joint SA", "step": 0, "kept": [[0, value]]}
        self._save(progress, state.arrays("now") | state.arrays("0"))

    def joint_sa(self) -> None:
        """Keep the first state, and the last two that were the best so far on validation text."""
        settings, progress = self.settings.sa, self.resumed
        state = SaState.from_arrays(self.arrays, "now")
        set_weights(self.sa.lists, state.weights)
        steps = range(progress["step"] + 1, settings.steps + 1)
        with self._explaining("sa.step_size"):
            for step in self.run.progress(steps, "joint SA", progress["step"]):
                if settings.restart_every and (step - 1) % settings.restart_every == 0:
                    self.sa.restart(state, self._rng(_RESTART, step))
                self.sa.move(state, step**-0.6, settings.refresh, self._rng(_STEP, step))
                decay = 1 + max(0, step - settings.hold) / settings.half_life
                self.sa.learn(state, settings.step_size / decay)
                if settings.refit_every and step % settings.refit_every == 0:
                    self.sa.refit(state, self._rng(_REFIT, step))
                if step % settings.validate_every and step < settings.steps:
                    continue
                value, kept = self._validate(state, step), self.resumed["kept"]
                if self.length_control and value > _DIVERGED * kept[0][1]:
                    raise DivergedError(f"validation perplexity rose to {value:.4g} at step {step}")
                arrays = self.arrays | state.arrays("now")
                if value < kept[-1][1]:
                    kept = [kept[0], *kept[1:][-1:], [step, value]]
                    arrays |= state.arrays(str(step))
                names = {"now", *(str(number) for number, _ in kept)}
                arrays = {key: each for key, each in arrays.items() if key.split(".")[0] in names}
                self._save({"stage": "joint SA", "step": step, "kept": kept}, arrays)

    def _candidates(self) -> Iterator[tuple[str, SaState]]:
        kept = self.resumed["kept"]
        if self.settings.warm_start.epochs == 0:  # SA began at unigrams, which are the last resort
            kept = kept[1:] or kept
        for step, _ in reversed(kept):
            state = SaState.from_arrays(self.arrays, str(step))
            yield f"SA step {step}", state
        unigrams = unigram_weights(self.features, self.train)
        for share in _SHRINK:
            weights = unigrams + np.float32(share) * (state.weights - unigrams)
            shrunk = self.sa.start(
                weights,
                np.float32(share) * state.lookahead,
                len(state.chains.lengths),
                self._rng(_CHAINS),
            )
            yield f"SA step {step}, shrunk to {share:.0%} of its distance from unigrams", shrunk

    def _suspects(self, state: SaState, proposal: Proposal, rough: Normaliser) -> Sentences:
        parts = [
            find_suspects(self.features, state.weights, self.train, rough),
            runaways(proposal, self.train, 1, self._rng(_FINAL, 3)),
        ]
        if self.settings.warm_start.epochs != 0:
            parts.append(most_overpaid(self.features, state.weights, proposal, self.train))
        return Sentences.join(parts)

    def _from_both_sides(
        self,
        state: SaState,
        proposal: Proposal,
        suspects: Sentences,
        normaliser: Normaliser,
        particles: int,
    ) -> tuple[Tdrf, float, float]:
        """The model with this normaliser, its perplexity, and that of the reverse check."""
        model, rng = self._model(state, normaliser, suspects), self._rng(_FINAL, 1)
        reverse = self._smc(proposal, particles=particles, rng=rng, suspects=suspects)
        return model, self._perplexity(model, normaliser), self._perplexity(model, reverse)

    def finish(self) -> Tdrf:
        """Normalise the best checkpoint on which SMC and the reverse check agree."""
        notes = []
        for name, state in self._candidates():
            proposal, particles = self._proposal(state), self.settings.smc.particles
            rough = self._smc(proposal, particles=particles, rng=self._rng(_FINAL, 2))
            suspects = self._suspects(state, proposal, rough)
            check = partial(self._from_both_sides, state, proposal, suspects)
            model, low, high = check(rough, particles)
            if high < _HOPELESS * low:  # else SMC would double its particles in vain
                normaliser, particles = settled_smc(
                    proposal,
                    self.prior,
                    self.longest,
                    self.settings.smc,
                    self._rng(_FINAL),
                    self.team,
                )
                model, low, high = check(normaliser, particles)
                if abs(high / low - 1) <= AGREEMENT:
                    break
            notes.append(f"Passed over {name}: SMC gives {low:.2f}, the reverse check {high:.2f}.")
            log.warning(notes[-1])
        notes.append(f"Kept {name}. Estimates of its validation perplexity:")
        notes.append(f"  SMC with {particles:,} particles {low:.2f}; reverse check {high:.2f}")
        report = {"features": self.features.size - 1, "valid_perplexity_reverse": high}
        if isinstance(model, Wsme):
            mean = model.length_table @ np.arange(self.longest + 1)
            notes.append(f"Mean length {mean:.1f}, in the text {self.train.lengths.mean():.1f}.")
        else:
            model.zeta = self._settle_zeta(state)
            report["valid_perplexity_zeta"] = own = self._perplexity(model, _as_normaliser(model))
            notes[-1] += f"; SA's own zeta {own:.2f}"
            notes += _side_by_side(model)
        self.run.report |= report | {"particles": particles, "notes": notes}
        return model

    def _settle_zeta(self, state: SaState) -> NDArray[np.float64]:
        """Go on with SA for zeta alone, so that it is that of the weights that were kept."""
        set_weights(self.sa.lists, state.weights)
        steps = self.settings.sa.zeta_steps
        if steps is None:
            steps = min(max(_ZETA_WORK // len(self.sa.lists.probes.salt), 80), 400)
        for step in self.run.progress(range(steps), "zeta"):
            refresh = 0.0 if step % 10 else self.settings.sa.refresh
            self.sa.move(state, 2 / (step + 3), refresh, self._rng(_SETTLE, step), settling=True)
        return self.sa.zeta(state)


def _as_normaliser(model: Tdrf) -> Normaliser:
    return Normaliser("sa", model.zeta[None])


def _side_by_side(model: Tdrf) -> list[str]:
    lengths = [n for n in (1, 2, 5, 10, 20, 40, 80) if n <= model.normaliser.longest]
    rows = {"SMC log Z": model.normaliser.at(lengths), "SA zeta": model.zeta[lengths]}
    return [f"  {'length':10}" + "".join(f"{n:9}" for n in lengths)] + [
        f"  {name:10}" + "".join(f"{value:9.2f}" for value in row) for name, row in rows.items()
    ]
