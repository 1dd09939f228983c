"""Where and how torch computes: the device, the threads and the precision of products."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Literal

import numpy as np
import psutil
import torch
from torch import Tensor

from ebm_lm.threads import thread_count

Precision = Literal["auto", "bf16", "float32"]

_IMPORTING_PROCESS = os.getpid()
_FORK_PATIENCE = 0.5  # seconds
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()
_ONEDNN_WORK = 2_000_000  # multiplications, below which its start-up costs more than it saves

# Once glibc has freed a block this large, it keeps smaller ones for reuse. Until then it returns
# each step's matrices to the kernel, and their page faults cost a fifth of the time.
np.empty(31 << 20, np.uint8)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.device(name)


def uses_bf16(precision: Precision, device: torch.device) -> bool:
    """`auto` takes bf16 where the hardware has it. Emulated, it is slower than float32."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _wait_for_other_threads() -> None:
    deadline, own = time.monotonic() + _FORK_PATIENCE, threading.get_native_id()
    while time.monotonic() < deadline:
        with suppress(psutil.NoSuchProcess):  # a thread ended meanwhile, so look again
            others = (each.id for each in psutil.Process().threads() if each.id != own)
            if all(psutil.Process(other).status() == psutil.STATUS_SLEEPING for other in others):
                return
        time.sleep(0.001)


@cache
def _guard_forks() -> None:
    """A thread that used MKL takes MKL's lock as it exits, after `join` has returned.

    A child forked just then would wait for that lock for ever.
    """
    if psutil.LINUX:
        os.register_at_fork(before=_wait_for_other_threads)


@contextmanager
def own_modes(*, gradients: bool = False) -> Iterator[None]:
    """Run torch on this package's threads and in float32, whatever modes the caller has set."""
    if threading.current_thread() is not threading.main_thread():
        _guard_forks()
    before = torch.get_num_threads()
    # A forked child would wait for ever on the OpenMP threads of its parent.
    torch.set_num_threads(thread_count() if os.getpid() == _IMPORTING_PROCESS else 1)
    try:
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(gradients),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
        ):
            yield
    finally:
        torch.set_num_threads(before)


def product(first: Tensor, second: Tensor) -> Tensor:
    """`first @ second` for matrices, outside autograd.

    torch gives float32 to MKL, which on AMD processors runs at half the speed of oneDNN.
    """
    large = first.numel() * second.shape[1] > _ONEDNN_WORK
    if _HAS_ONEDNN and large and first.is_cpu and first.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(first, second.T, None, "none", [], "")
    return first @ second


def draw_index(weights: Tensor, rng: np.random.Generator) -> Tensor:
    """Draw a column of each row of `weights`, in proportion to its entry."""
    cumulative = weights.cumsum(1)
    # In (0, 1], so that an entry of zero is never drawn.
    uniform = torch.from_numpy(1 - rng.random((len(weights), 1))).to(cumulative)
    return torch.searchsorted(cumulative, uniform * cumulative[:, -1:])[:, 0]
