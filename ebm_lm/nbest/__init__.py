"""N-best lists: reading them, rescoring them and comparing word error rates."""

lazy from ebm_lm.nbest.lists import NbestList
lazy from ebm_lm.nbest.reading import read_nbest
lazy from ebm_lm.nbest.report import html_report
lazy from ebm_lm.nbest.rescoring import rescore_nbest
lazy from ebm_lm.nbest.weights import Weights

__all__ = ["FORMATS", "NbestList", "Weights", "html_report", "read_nbest", "rescore_nbest"]

FORMATS = ("plain", "kaldi", "espnet", "nemo", "mlm-scoring", "hyporadise", "moses", "srilm")
