"""The training loop: AdamW on batches of like length, with validation and checkpoints.

A step's batch and noise depend on the seed and the step's number alone. So a checkpoint holds no
random state, and a resumed run ends with the weights of an uninterrupted one. Several
processes split each batch, so they take the steps that one would.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import Field
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ebm_lm.errors import DivergedError
from ebm_lm.neural import weights
from ebm_lm.neural.batches import Batch, group_by_length
from ebm_lm.neural.compute import Precision, own_modes, uses_bf16
from ebm_lm.neural.replay import Replayed
from ebm_lm.runs import Run
from ebm_lm.settings import Section
from ebm_lm.storage import Arrays
from ebm_lm.team import Team, reporting_lost_peers
from ebm_lm.text.sentences import Sentences

_LONGEST = 200  # words; a longer line is trained on in pieces
_FEWEST_BATCHES = 40  # an epoch of a small text takes smaller batches, and so enough steps
_SMALLEST_BATCH = 32
_CHECKPOINT_STEPS = 2000
_WARM_UP = 0.02  # the share of the steps over which the learning rate rises
_GRADIENT_NORM = 1.0
_INSANE_LOSS = 100.0  # nats a token; guessing among the largest vocabulary costs 15


class TrainingSettings(Section):
    epochs: int = Field(default=10, ge=1)
    batch_tokens: int = Field(default=2048, ge=1)
    learning_rate: float = Field(default=0.006, gt=0)
    weight_decay: float = Field(default=0.1, ge=0)
    precision: Precision = "auto"


class Loss(NamedTuple):
    """Sums over a batch."""

    objective: Tensor  # what is minimised
    log_prob: Tensor  # what is reported


class Task(NamedTuple):
    """What to train.

    `extras` gets a step's sentences, the share of training done and the step's randomness. `loss`
    gets the batch, and then those extras as float32 tensors.
    """

    network: nn.Module
    extras: Callable[[Sentences, float, np.random.Generator], list[ArrayLike]]
    loss: Callable[..., Loss]
    valid_log_prob: Callable[[Sentences], np.ndarray]
    own_rates: Mapping[str, float] = {}  # by parameter name; these get no weight decay
    replayable: bool = False  # the operations of `loss` depend on shapes alone


class _Step(nn.Module):
    """A task's loss as a module, which is what DistributedDataParallel wraps."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.network, self.loss = task.network, task.loss

    def forward(self, batch: Batch, *extras: Tensor) -> Loss:
        return self.loss(batch, *extras)


@dataclass
class _Progress:
    step: int = 0
    best_step: int = 0
    best_loss: float = math.inf
    best: Arrays = field(default_factory=dict)


@own_modes(gradients=True)
def optimise(
    task: Task, train: Sentences, valid: Sentences, settings: TrainingSettings, seed: int, run: Run
) -> None:
    """Train `task.network`, and leave it with the weights that were best on `valid`."""
    train = train.split(_LONGEST)
    tokens = min(settings.batch_tokens, max(_tokens(train) // _FEWEST_BATCHES, _SMALLEST_BATCH))
    epoch_steps = len(group_by_length(train.lengths, tokens))
    steps = settings.epochs * epoch_steps
    optimiser = _optimiser(task, settings)
    progress = _resume(task.network, optimiser, run)
    device = next(task.network.parameters()).device
    bf16 = uses_bf16(settings.precision, device)
    batches = islice(_groups(train, tokens, seed), progress.step, None)
    team, add_gradients = run.team, _gradient_step(task, run.team, device, bf16)

    log_prob, seen, sizes = 0.0, 0, train.lengths + 1
    for step in run.progress(range(progress.step, steps), "training", progress.step):
        members = next(batches)
        size, own = int(sizes[members].sum()), members[team.share]
        # A process that gets no sentence must still join the backward pass.
        sentences, counted = train.take(own if len(own) else members), len(own) > 0
        rng = team.own(np.random.default_rng([seed, 1, step]))
        # One divisor for all batches, so that a word weighs the same in a part-filled one.
        values = [counted * team.size / tokens, *task.extras(sentences, step / steps, rng)]
        tensors = (torch.tensor(each, dtype=torch.float32, device=device) for each in values)
        loss = add_gradients(*Batch.of(sentences, device), *tensors)
        objective, gained = team.total(counted * np.array(loss.tolist()))
        norm = nn.utils.clip_grad_norm_(task.network.parameters(), _GRADIENT_NORM)
        _require_sane(bool(norm.isfinite()) and objective < _INSANE_LOSS * size, step)
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * min((step + 1) / (_WARM_UP * steps), 1 - step / steps)
        optimiser.step()
        optimiser.zero_grad(set_to_none=False)
        log_prob, seen, progress.step = log_prob + gained, seen + size, step + 1

        if progress.step % epoch_steps % _CHECKPOINT_STEPS == 0:
            scores = team.whole(task.valid_log_prob(valid.take(team.share)), valid.size)
            valid_loss = -float(scores.sum()) / _tokens(valid)
            _require_sane(valid_loss < _INSANE_LOSS, step)
            run.record(
                "training",
                progress.step,
                epoch=progress.step / epoch_steps,
                train_perplexity=math.exp(-log_prob / seen),
                valid_perplexity=math.exp(valid_loss),
            )
            if valid_loss < progress.best_loss:
                best = weights.to_arrays(task.network)
                progress = _Progress(progress.step, progress.step, valid_loss, best)
            _save(task.network, optimiser, progress, run)
            log_prob, seen = 0.0, 0

    optimiser.zero_grad()
    task.network.load_state_dict(weights.state_from(task.network, progress.best))
    run.report |= {"steps": steps, "best_step": progress.best_step, "bf16": bf16}
    if progress.best_step < steps:
        run.report.setdefault("notes", []).append(
            f"Kept the weights of epoch {progress.best_step / epoch_steps:.3g} of "
            f"{settings.epochs}, which were best on the validation text."
        )


def _gradient_step(
    task: Task, team: Team, device: torch.device, bf16: bool
) -> Callable[..., Tensor]:
    """The step adds `scale` times a batch's gradients to the network's, and returns its loss."""
    forward: nn.Module = _Step(task)
    if team.size > 1:
        forward = DistributedDataParallel(
            forward, process_group=team.group, find_unused_parameters=True
        )

    def step(words: Tensor, lengths: Tensor, scale: Tensor, *extras: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            loss = forward(Batch(words, lengths), *extras)
        torch.clear_autocast_cache()  # torch does so itself only on leaving the outermost autocast
        with reporting_lost_peers():
            (loss.objective * scale).backward()
        return torch.stack(loss).detach()

    return Replayed(step) if task.replayable and device.type == "cuda" and team.size == 1 else step


def _tokens(sentences: Sentences) -> int:
    return len(sentences.tokens) + sentences.size


def _groups(train: Sentences, tokens: int, seed: int) -> Iterator[np.ndarray]:
    for epoch in count():
        rng = np.random.default_rng([seed, 2, epoch])
        yield from group_by_length(train.lengths, tokens, rng=rng)


def _require_sane(sane: bool, step: int) -> None:
    if not sane:
        raise DivergedError(
            f"training diverged at step {step + 1}. The last checkpoint, if any, is kept. "
            "Train anew, or --resume, with a smaller training.learning_rate."
        )


def _optimiser(task: Task, settings: TrainingSettings) -> torch.optim.Optimizer:
    named = dict(task.network.named_parameters())
    for parameter in named.values():  # kept from step to step: fresh pages cost more than Adam
        parameter.grad = torch.zeros_like(parameter)
    own = [
        {"params": [named.pop(name)], "peak": rate, "weight_decay": 0.0}
        for name, rate in task.own_rates.items()
    ]
    rest = {"params": list(named.values()), "peak": settings.learning_rate}
    return torch.optim.AdamW([rest, *own], weight_decay=settings.weight_decay, fused=True)


def _save(
    network: nn.Module, optimiser: torch.optim.Optimizer, progress: _Progress, run: Run
) -> None:
    arrays = weights.to_arrays(network)
    if progress.best_step < progress.step:
        arrays |= {f"best.{name}": array for name, array in progress.best.items()}
    for number, moments in optimiser.state_dict()["state"].items():
        arrays |= {f"adam.{number}.{name}": t.cpu().numpy() for name, t in moments.items()}
    run.save_checkpoint({k: v for k, v in vars(progress).items() if k != "best"}, arrays)


def _resume(network: nn.Module, optimiser: torch.optim.Optimizer, run: Run) -> _Progress:
    checkpoint = run.load_checkpoint()
    if checkpoint is None:
        return _Progress()
    state, arrays = checkpoint
    network.load_state_dict(weights.state_from(network, arrays))
    moments: dict[int, dict[str, Tensor]] = {}
    for key in (key for key in arrays if key.startswith("adam.")):
        _, number, name = key.split(".")
        moments.setdefault(int(number), {})[name] = torch.tensor(arrays[key])
    optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
    best = {name: arrays.get(f"best.{name}", arrays[name]) for name in weights.to_arrays(network)}
    return _Progress(**state, best=best)
