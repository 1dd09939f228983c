"""Train the CRF state-space model, or its unary ablation, on the evidence lower bound."""

import logging

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ebm_lm.crf import factors
from ebm_lm.crf.model import CrfSsm
from ebm_lm.crf.network import CrfSsmNetwork
from ebm_lm.crf.settings import CrfSsmSettings, SsmSettings
from ebm_lm.crf.vectors import read_vectors
from ebm_lm.lengths import LengthPrior
from ebm_lm.neural import weights
from ebm_lm.neural.batches import Batch
from ebm_lm.neural.compute import own_modes
from ebm_lm.neural.loop import Loss, Task, optimise
from ebm_lm.runs import Run
from ebm_lm.text.sentences import Sentences
from ebm_lm.text.training_text import TrainingText
from ebm_lm.text.vocabulary import Vocabulary

_FIRST_KL_WEIGHT = 0.5

_MANY_WORDS = 20_000

log = logging.getLogger(__name__)


@own_modes()
def train(text: TrainingText, settings: SsmSettings, run: Run) -> CrfSsm:
    sentences, words, training = text.train_with_unknown(), len(text.vocabulary), settings.training
    pairs = settings.pairs if isinstance(settings, CrfSsmSettings) else None
    if words > _MANY_WORDS:
        log.info("Time grows with the vocabulary. To train faster, set vocabulary.max_size=15000.")
    rng = np.random.default_rng(settings.seed)
    network = weights.fresh(lambda: CrfSsmNetwork(words, settings.latent, pairs), rng)
    counts = np.bincount(sentences.tokens, minlength=words) + 0.5
    network.crf.bias.data.copy_(torch.from_numpy(np.log(counts / counts.sum())))
    rates = dict.fromkeys(
        ["crf.unary", "crf.bias", "latent.embedding"], training.word_learning_rate
    )
    if isinstance(settings, CrfSsmSettings):
        _start_factors(network, sentences, text.vocabulary, settings, int(rng.integers(2**32)))
        rates |= dict.fromkeys(["crf.left", "crf.right"], settings.factors.learning_rate)
    lengths = LengthPrior.fit(text.train.lengths)
    model = CrfSsm(text.vocabulary, network, lengths, settings.bound.samples, run.device)

    def extras(part: Sentences, done: float, rng: np.random.Generator) -> list[ArrayLike]:
        shape = part.size, part.lengths.max(), settings.latent.states
        # At full weight from the start, the KL term would keep the states from learning anything.
        weight = np.interp(done, [0, training.kl_warm_up], [_FIRST_KL_WEIGHT, 1])
        return [
            rng.standard_normal(shape, np.float32),
            weight,
            lengths.log_prob(part.lengths).sum(),
        ]

    def loss(batch: Batch, noise: Tensor, weight: Tensor, length_term: Tensor) -> Loss:
        log_prob, drawn = network(batch, noise)
        return Loss((weight * drawn.kl - log_prob).sum(), (log_prob - drawn.kl).sum() + length_term)

    task = Task(network, extras, loss, model.with_samples(1).score, rates, replayable=True)
    optimise(task, sentences, text.valid, training, settings.seed, run)
    return model


def _start_factors(
    network: CrfSsmNetwork,
    sentences: Sentences,
    vocabulary: Vocabulary,
    settings: CrfSsmSettings,
    seed: int,
) -> None:
    counts, rank = factors.bigram_counts(sentences, len(vocabulary)), settings.pairs.rank
    if settings.factors.vectors is None:
        log.info("Factorising the bigram counts at rank %d.", rank)
        start = factors.from_bigrams(counts, rank, seed)
    else:
        vectors = read_vectors(settings.factors.vectors, vocabulary)
        start = factors.from_vectors(counts, vectors, rank, seed)
    network.crf.left.data.copy_(torch.from_numpy(start.left))
    network.crf.right.data.copy_(torch.from_numpy(start.right))
    assert network.interaction
    network.interaction.start_from(torch.from_numpy(start.gates))
