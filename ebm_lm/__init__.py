"""Energy-based language models. Importing the package loads neither torch nor numba."""

from typing import TYPE_CHECKING

from ebm_lm.lazy import lazy_names

if TYPE_CHECKING:
    from ebm_lm.errors import InputError
    from ebm_lm.fitting import fit
    from ebm_lm.loading import load
    from ebm_lm.model import EnergyModel, Perplexity
    from ebm_lm.text.reader import TextFile
    from ebm_lm.threads import set_threads

__all__ = ["EnergyModel", "InputError", "Perplexity", "TextFile", "fit", "load", "set_threads"]

__getattr__ = lazy_names(
    __name__,
    EnergyModel="model",
    InputError="errors",
    Perplexity="model",
    TextFile="text.reader",
    fit="fitting",
    load="loading",
    set_threads="threads",
)
