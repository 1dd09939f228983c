"""Every kind of model, by name. Parts are imported when used, so no kind pays for another."""

from typing import NamedTuple

lazy import torch

from ebm_lm.errors import require


class Kind(NamedTuple):
    """Where a kind's parts are, as `module:name` for `pkgutil.resolve_name`."""

    model: str  # a WordModel
    settings: str  # a Settings
    trainer: str  # (TrainingText, Settings, Run) -> WordModel
    needs_valid: bool = True


_TDRF = Kind(
    "ebm_lm.tdrf.model:Tdrf", "ebm_lm.tdrf.settings:TdrfSettings", "ebm_lm.tdrf.training:train"
)
_CRF_SSM = Kind(
    "ebm_lm.crf.model:CrfSsm", "ebm_lm.crf.settings:CrfSsmSettings", "ebm_lm.crf.training:train"
)

KINDS = {
    "tdrf": _TDRF,
    "wsme": Kind("ebm_lm.tdrf.model:Wsme", "ebm_lm.tdrf.settings:WsmeSettings", _TDRF.trainer),
    "crf-ssm": _CRF_SSM,
    "ssm": _CRF_SSM._replace(settings="ebm_lm.crf.settings:SsmSettings"),
    "rnn": Kind(
        "ebm_lm.baselines.rnn:Rnn",
        "ebm_lm.baselines.rnn:RnnSettings",
        "ebm_lm.baselines.rnn:train",
    ),
    "ngram": Kind(
        "ebm_lm.baselines.ngram:Ngram",
        "ebm_lm.baselines.kneser_ney:NgramSettings",
        "ebm_lm.baselines.kneser_ney:train",
        needs_valid=False,
    ),
}

DEVICES = ("auto", "cpu", "cuda")


def kind_named(name: object) -> Kind:
    require(name in list(KINDS), f"unknown model {name!r}. Choose from {', '.join(KINDS)}.")
    return KINDS[str(name)]


def check_device(device: str) -> None:
    require(device in DEVICES, f"unknown device {device!r}. Choose from {', '.join(DEVICES)}.")
    if device == "cuda":
        require(torch.cuda.is_available(), "torch finds no CUDA device. Use --device cpu.")
