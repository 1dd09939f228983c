"""N-best lists: reading them, rescoring them and comparing word error rates."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ebm_lm.nbest.lists import NbestList
    from ebm_lm.nbest.reading import read_nbest
    from ebm_lm.nbest.report import html_report
    from ebm_lm.nbest.rescoring import rescore_nbest
    from ebm_lm.nbest.weights import Weights

__all__ = ["FORMATS", "NbestList", "Weights", "html_report", "read_nbest", "rescore_nbest"]

FORMATS = ("plain", "kaldi", "espnet", "nemo", "mlm-scoring", "hyporadise", "moses", "srilm")

# Resolved on first use, so that `--help` can list the formats without waiting for numpy.
_MODULES = {
    "NbestList": "lists",
    "Weights": "weights",
    "html_report": "report",
    "read_nbest": "reading",
    "rescore_nbest": "rescoring",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return resolve_name(f"{__name__}.{_MODULES[name]}:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
