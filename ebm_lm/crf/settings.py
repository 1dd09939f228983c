"""The settings of the CRF state-space model, and of its ablation with unary potentials alone."""

from typing import Literal, Self

from pydantic import Field, FilePath, model_validator

from ebm_lm.neural.loop import TrainingSettings
from ebm_lm.settings import Section, Settings

_LARGEST_FULL_RANK = 256  # each token of a batch holds several rank x rank matrices


class LatentShape(Section):
    states: int = Field(default=16, ge=1, le=1024)
    hidden: int = Field(default=128, ge=1, le=4096)
    encoder: int = Field(default=64, ge=1, le=4096)


class PairShape(Section):
    rank: int = Field(default=128, ge=2, le=4096)
    interaction: Literal["diagonal", "full"] = "diagonal"

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if self.interaction == "full" and self.rank > _LARGEST_FULL_RANK:
            raise ValueError(f"a full interaction needs a rank of at most {_LARGEST_FULL_RANK}")
        return self


class BoundSettings(Section):
    samples: int = Field(default=8, ge=1, le=1000)


class ElboTraining(TrainingSettings):
    epochs: int = Field(default=6, ge=1)
    batch_tokens: int = Field(default=1536, ge=1)
    learning_rate: float = Field(default=0.008, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    word_learning_rate: float = Field(default=0.02, gt=0)
    kl_warm_up: float = Field(default=0.5, ge=0, le=1)


class SsmSettings(Settings):
    latent: LatentShape = LatentShape()
    bound: BoundSettings = BoundSettings()
    training: ElboTraining = ElboTraining()


class FactorSettings(Section):
    vectors: FilePath | None = None
    learning_rate: float = Field(default=0.03, gt=0)


class CrfSsmSettings(SsmSettings):
    pairs: PairShape = PairShape()
    factors: FactorSettings = FactorSettings()
