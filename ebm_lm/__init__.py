"""Energy-based language models. Importing the package loads neither torch nor numba."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ebm_lm.errors import InputError
    from ebm_lm.fitting import fit
    from ebm_lm.loading import load
    from ebm_lm.model import EnergyModel, Perplexity
    from ebm_lm.text.reader import TextFile
    from ebm_lm.threads import set_threads

__all__ = ["EnergyModel", "InputError", "Perplexity", "TextFile", "fit", "load", "set_threads"]

# Resolved on first use, so that `--help` does not wait for numpy and pydantic.
_HOMES = {
    "EnergyModel": "model",
    "InputError": "errors",
    "Perplexity": "model",
    "TextFile": "text.reader",
    "fit": "fitting",
    "load": "loading",
    "set_threads": "threads",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ebm_lm' has no attribute {name!r}")
    return resolve_name(f"ebm_lm.{_HOMES[name]}:{name}")
