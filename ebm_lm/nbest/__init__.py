"""N-best lists: reading them, rescoring them and comparing word error rates."""

from typing import TYPE_CHECKING

from ebm_lm.lazy import lazy_names

if TYPE_CHECKING:
    from ebm_lm.nbest.lists import NbestList
    from ebm_lm.nbest.reading import read_nbest
    from ebm_lm.nbest.report import html_report
    from ebm_lm.nbest.rescoring import rescore_nbest
    from ebm_lm.nbest.weights import Weights

__all__ = ["FORMATS", "NbestList", "Weights", "html_report", "read_nbest", "rescore_nbest"]

FORMATS = ("plain", "kaldi", "espnet", "nemo", "mlm-scoring", "hyporadise", "moses", "srilm")

__getattr__ = lazy_names(
    __name__,
    NbestList="lists",
    Weights="weights",
    html_report="report",
    read_nbest="reading",
    rescore_nbest="rescoring",
)
