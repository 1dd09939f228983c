"""The settings of the CRF state-space model, and of its ablation with unary potentials alone."""

from typing import Literal

from pydantic import Field

from ebm_lm.neural.loop import TrainingSettings
from ebm_lm.settings import Section, Settings


class LatentShape(Section):
    states: int = Field(default=16, ge=1, le=1024)
    hidden: int = Field(default=256, ge=1, le=4096)
    encoder: int = Field(default=128, ge=1, le=4096)


class PairShape(Section):
    rank: int = Field(default=128, ge=2, le=4096)
    interaction: Literal["diagonal", "full"] = "diagonal"


class BoundSettings(Section):
    samples: int = Field(default=8, ge=1, le=1000)


class ElboTraining(TrainingSettings):
    epochs: int = Field(default=10, ge=1)
    batch_tokens: int = Field(default=1536, ge=1)
    learning_rate: float = Field(default=0.003, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    word_learning_rate: float = Field(default=0.02, gt=0)
    kl_warm_up: float = Field(default=0.3, ge=0, le=1)


class SsmSettings(Settings):
    latent: LatentShape = LatentShape()
    bound: BoundSettings = BoundSettings()
    training: ElboTraining = ElboTraining()


class FactorSettings(Section):
    vectors: str | None = None
    learning_rate: float = Field(default=0.05, gt=0)


class CrfSsmSettings(SsmSettings):
    pairs: PairShape = PairShape()
    factors: FactorSettings = FactorSettings()
