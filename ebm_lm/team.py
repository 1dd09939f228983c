"""The processes that share one training run under `torchrun`.

Every process holds the whole model, does its share of each step and takes in the others' results.
So a checkpoint does not depend on how many there are. The leader alone touches the run's folder.
"""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import torch
lazy from torch import distributed

from ebm_lm.errors import InputError
from ebm_lm.threads import local_processes


@dataclass(frozen=True)
class Team:
    """All processes must make the same calls in the same order. Alone, no call does anything."""

    rank: int = 0
    size: int = 1
    group: Any = None  # of torch.distributed

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def share(self) -> slice:
        """This process's items of any sequence."""
        return slice(self.rank, None, self.size)

    def own(self, rng: np.random.Generator) -> np.random.Generator:
        """Random numbers that no other process gets."""
        return rng if self.size == 1 else rng.spawn(self.size)[self.rank]

    def total(self, array: NDArray[Any]) -> NDArray[Any]:
        """Add up all processes' arrays, in place."""
        if self.size > 1:
            with reporting_lost_peers():
                torch.distributed.all_reduce(torch.from_numpy(array), group=self.group)
        return array

    def whole(self, part: NDArray[Any], count: int) -> NDArray[Any]:
        """Put each process's `share` of `count` rows in its place."""
        rows = np.zeros((count, *part.shape[1:]), part.dtype)
        rows[self.share] = part
        return self.total(rows)

    def gather[Value](self, items: list[Value]) -> list[Value]:
        """Join all processes' lists."""
        if self.size == 1:
            return items
        lists: list[Any] = [None] * self.size
        with reporting_lost_peers():
            distributed.all_gather_object(lists, items, group=self.group)
        return [item for each in lists for item in each]

    def from_leader[Value](self, work: Callable[[], Value]) -> Value:
        """Let the leader alone call `work`. All get its result, or its `InputError`."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome[0] = work()
            except InputError as error:
                outcome[0] = error
        with reporting_lost_peers():
            distributed.broadcast_object_list(outcome, group=self.group)
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        result: Value = outcome[0]
        return result


ALONE = Team()


@contextmanager
def reporting_lost_peers() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "gloo" not in str(error).lower():  # gloo has no error class of its own
            raise
        raise InputError(
            "lost the connection to another process of this run. "
            "Start them all again with --resume."
        ) from error


@cache
def current_team() -> Team:
    """The processes that `torchrun` started, or this one alone."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["WORLD_SIZE"] == "1":
        return ALONE
    if not distributed.is_initialized():
        distributed.init_process_group("gloo")
        atexit.register(distributed.destroy_process_group)
    team = Team(
        distributed.get_rank(), distributed.get_world_size(), distributed.new_group(backend="gloo")
    )
    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    if all(team.gather([gpus >= local_processes()])):  # NCCL refuses processes that share a GPU
        return replace(team, group=distributed.new_group(backend="cpu:gloo,cuda:nccl"))
    return team
