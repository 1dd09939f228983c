"""Progress bars on standard error, shown when the `ebm_lm` logger is at INFO or below."""

import logging
from collections.abc import Iterable, Sized

lazy from tqdm import tqdm


def progress[Item](items: Iterable[Item], label: str, done: int = 0) -> Iterable[Item]:
    """Show a bar with the time left. `done` items were finished before a resume."""
    if not logging.getLogger(__name__).isEnabledFor(logging.INFO):
        return items
    total = done + len(items) if isinstance(items, Sized) else None
    return tqdm(items, label, total, leave=False, mininterval=1, delay=0.5, initial=done)
