"""The settings of a TDRF, and of its training."""

from typing import Any

from pydantic import Field, field_validator

from ebm_lm.settings import Section, Settings
from ebm_lm.tdrf.embeddings import MAX_RANK
from ebm_lm.tdrf.features import MAX_CLASSES
from ebm_lm.tdrf.normaliser import LONGEST_LIMIT
from ebm_lm.tdrf.templates import parse_templates

MAX_PARTICLES = 100_000_000


class ClassSettings(Section):
    count: int = Field(default=200, ge=1, le=MAX_CLASSES)
    broad: int = Field(default=50, ge=1, le=MAX_CLASSES)
    fine: int = Field(default=600, ge=1, le=MAX_CLASSES)
    rare: int = Field(default=8, ge=0)
    file: str | None = None


class EmbeddingSettings(Section):
    rank: int = Field(default=0, ge=0, le=MAX_RANK)  # 0: no embeddings
    words: int = Field(default=16_000, ge=0)
    epochs: int = Field(default=5, ge=1)


class PenaltySettings(Section):
    """The precision of each weight's Gaussian prior: `weight`, times the factors that apply."""

    weight: float = Field(default=0.5, gt=0)
    skip_factor: float = Field(default=4.0, gt=0)
    class_factor: float = Field(default=1.8, gt=0)  # for each slot that is not a word


class WarmStartSettings(Section):
    """Those that are None follow the size of the text."""

    epochs: int | None = Field(default=None, ge=0)
    batches: int | None = Field(default=None, ge=1)
    step_size: float = Field(default=0.45, gt=0)
    calibration_steps: int = Field(default=12, ge=0)
    samples: float | None = Field(default=None, gt=0, le=100)


class SaSettings(Section):
    steps: int = Field(default=20, ge=0)
    chains: int = Field(default=2000, ge=10, le=1_000_000)
    step_size: float = Field(default=0.001, gt=0)
    damping: float = Field(default=0.0, ge=0)
    hold: int = Field(default=0, ge=0)
    half_life: float = Field(default=50.0, gt=0)
    refresh: float = Field(default=0.25, ge=0, le=1)
    restart_every: int | None = Field(default=None, ge=1)
    refit_every: int | None = Field(default=None, ge=1)
    validate_every: int = Field(default=10, ge=1)
    zeta_steps: int | None = Field(default=None, ge=0)  # None: more, the cheaper they are


class SmcSettings(Section):
    particles: int = Field(default=8000, ge=256, le=MAX_PARTICLES)
    most_particles: int = Field(default=256_000, ge=256, le=MAX_PARTICLES)
    tolerance: float = Field(default=0.003, gt=0)


class TdrfSettings(Settings):
    templates: str = "w+ws+cc+ccc+c-c+c--c+cw+ccw+wc+wwc+fw+fc+ffc+bw+bbw+bbc+bbbc"
    cutoff: int | None = Field(default=None, ge=1)  # None: 1, and 2 for a large text
    max_length: int = Field(default=100, ge=4, le=LONGEST_LIMIT)
    classes: ClassSettings = ClassSettings()
    embeddings: EmbeddingSettings = EmbeddingSettings()
    l2: PenaltySettings = PenaltySettings()
    warm_start: WarmStartSettings = WarmStartSettings()
    sa: SaSettings = SaSettings()
    smc: SmcSettings = SmcSettings()

    @field_validator("templates", mode="before")
    @classmethod
    def _check_templates(cls, value: Any) -> Any:
        if isinstance(value, list):
            value = "+".join(map(str, value))
        if isinstance(value, str):
            parse_templates(value)
        return value


class WsmeSettings(TdrfSettings):
    """The same settings, for a model with one normaliser and no length control."""
