"""Where and how torch computes: the device, the threads and the precision of products."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from operator import attrgetter
from typing import Any, Literal

import numpy as np
import psutil
import torch
from llvmlite.binding import get_host_cpu_name
from torch import Tensor

from ebm_lm.threads import thread_count

Precision = Literal["auto", "bf16", "float32"]

_IMPORTING_PROCESS = os.getpid()
_FORK_PATIENCE = 0.5  # seconds
# torch gives float32 products to MKL, which on AMD's Zen can run at half the speed of oneDNN.
_PREFERS_ONEDNN = torch.backends.mkldnn.is_available() and get_host_cpu_name().startswith("znver")
_ONEDNN_WORK = 2_000_000  # multiplications, below which its start-up costs more than it saves
_GPU_BATCHES = 16
# By default cuDNN rounds an RNN's float32 factors to 10 bits, and callers may ask that of the rest.
_CUDA_PRODUCTS = attrgetter("cuda.matmul", "cudnn.rnn")(torch.backends)
_CPU_PRODUCTS = attrgetter("mkldnn.matmul", "mkldnn.rnn")(torch.backends)
_settings_found: list[list[tuple[Any, str]]] = []
_settings_lock = threading.RLock()

# Once glibc has freed a block this large, it keeps smaller ones for reuse. Until then it returns
# each step's matrices to the kernel, and their page faults cost a fifth of the time.
np.empty(31 << 20, np.uint8)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.device(name)


def batch_factor(device: torch.device) -> int:
    """How many times as large a batch can be as one that fits a CPU's cache."""
    return _GPU_BATCHES if device.type == "cuda" else 1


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

    A child forked just then would wait for that lock for ever, and likewise for this module's.
    """
    if psutil.LINUX:
        free = _settings_lock.release
        os.register_at_fork(
            before=_settings_lock.acquire, after_in_parent=free, after_in_child=free
        )
        os.register_at_fork(before=_wait_for_other_threads)


@contextmanager
def _full_precision() -> Iterator[None]:
    """All threads share these settings, so the last one out puts the caller's back."""
    with _settings_lock:
        kinds = _CPU_PRODUCTS + _CUDA_PRODUCTS if torch.cuda.is_initialized() else _CPU_PRODUCTS
        narrow = [each for each in kinds if each.fp32_precision not in ("none", "ieee")]
        _settings_found.append([(each, each.fp32_precision) for each in narrow])
        for each in narrow:
            each.fp32_precision = "ieee"
    try:
        yield
    finally:
        with _settings_lock:
            for each, precision in _settings_found.pop():
                each.fp32_precision = precision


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
            _full_precision(),
            torch.inference_mode(False),
            torch.set_grad_enabled(gradients),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
        ):
            yield
    finally:
        torch.set_num_threads(before)


def repeated_factor(matrix: Tensor) -> Tensor:
    """`matrix` as the first factor of many products, each of which oneDNN would copy it for."""
    return matrix.contiguous() if _PREFERS_ONEDNN or matrix.dtype == torch.bfloat16 else matrix


def _suits_onednn(first: Tensor, second: Tensor) -> bool:
    large = first.numel() * second.shape[1] > _ONEDNN_WORK
    return _PREFERS_ONEDNN and large and first.is_cpu and first.dtype == torch.float32


def product(first: Tensor, second: Tensor, room: Tensor | None = None) -> Tensor:
    """`first @ second` for matrices, outside autograd. The result may be put in `room`."""
    if _suits_onednn(first, second):
        return torch.ops.mkldnn._linear_pointwise(first, second.T, None, "none", [], "")
    return torch.mm(first, second, out=room)


def add_product(total: Tensor, first: Tensor, second: Tensor) -> None:
    """`total += first @ second`, likewise."""
    if _suits_onednn(first, second):
        total += product(first, second)
    else:
        total.addmm_(first, second)


def draw_index(weights: Tensor, rng: np.random.Generator) -> Tensor:
    """Draw a column of each row of `weights`, in proportion to its entry."""
    cumulative = weights.cumsum(1)
    # In (0, 1], so that an entry of zero is never drawn.
    uniform = torch.from_numpy(1 - rng.random((len(weights), 1))).to(cumulative)
    return torch.searchsorted(cumulative, uniform * cumulative[:, -1:])[:, 0]
