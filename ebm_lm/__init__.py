"""Energy-based language models. Importing the package loads neither torch nor numba."""

lazy from ebm_lm.errors import InputError
lazy from ebm_lm.fitting import fit
lazy from ebm_lm.loading import load
lazy from ebm_lm.model import EnergyModel, Perplexity
lazy from ebm_lm.text.reader import TextFile
lazy from ebm_lm.threads import set_threads

__all__ = ["EnergyModel", "InputError", "Perplexity", "TextFile", "fit", "load", "set_threads"]
