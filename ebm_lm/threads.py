"""Run GIL-free kernels on all cores.

Plain threads stand in for numba's `parallel=True`, whose thread layers are unsafe either after a
fork or when several threads call in. Each task writes its own outputs and gets its randomness
from the caller, so no result depends on the number of threads.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from ebm_lm.errors import require

_PIECES_PER_THREAD = 4
_limit: int | None = None


def set_threads(count: int | None) -> None:
    """Use `count` threads from now on, or with None every core that the process may use."""
    global _limit
    require(count is None or count >= 1, f"threads must be 1 or more, not {count}.")
    _limit = count


def local_processes() -> int:
    """How many processes `torchrun` started on this machine. They share its cores and memory."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def thread_count() -> int:
    if _limit is not None:
        return _limit
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max((cores or 1) // local_processes(), 1)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process, since a forked child inherits a pool without its threads.
    return ThreadPoolExecutor(threads)


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """`map` across threads. `function` must not itself call into this module."""
    items = list(items)
    if thread_count() == 1 or len(items) <= 1:
        return [function(item) for item in items]
    return list(_pool(thread_count(), os.getpid()).map(function, items))


def run_ranges(function: Callable[..., Any], count: int, *arguments: Any, grain: int = 1) -> None:
    """Call `function(start, stop, *arguments)` on ranges of at least `grain` that tile `count`."""
    threads = thread_count()
    pieces = 1 if threads == 1 else max(1, min(threads * _PIECES_PER_THREAD, count // grain))
    map_threads(
        lambda i: function(count * i // pieces, count * (i + 1) // pieces, *arguments),
        range(pieces),
    )
