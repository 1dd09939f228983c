"""Train the embeddings, as a log-bilinear model of the next word with a sampled softmax.

It is trained apart from the templates' features. So the two make different mistakes, and their
product beats both.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding

from ebm_lm.neural.compute import own_modes
from ebm_lm.progress import progress
from ebm_lm.tdrf.embeddings import LATER, Embeddings
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.settings import EmbeddingSettings
from ebm_lm.text.sentences import Sentences

_MOST_BATCH = 2048
_LEAST_BATCHES = 100  # in an epoch
_RIVALS = 512  # sampled words, which a batch shares
_FLATTENING = 0.6  # the power of the frequencies by which they are drawn
_STEP_SIZE = 0.015
_DECAY = 0.1
_DROPOUT = 0.15
_START = 0.05  # the spread of the first vectors


def _owners(features: Features, words: int) -> NDArray[np.int32]:
    """So many words, the end and the start own vectors. The rest go by their finest class."""
    finest = features.classes[features.classes.max(axis=1).argmax()]
    names = np.arange(features.start + 1)
    names[words : features.end] = -1 - finest[words:]
    return np.unique(names, return_inverse=True)[1].astype(np.int32)


def train_embeddings(
    features: Features, text: Sentences, settings: EmbeddingSettings, rng: np.random.Generator
) -> Embeddings:
    """This takes one thread, so that the result does not depend on how many there are."""
    owner, marked = _owners(features, settings.words), features.mark(text)
    tokens, rank, reach = owner[marked.tokens], settings.rank, features.reach
    targets = np.flatnonzero(marked.tokens != features.start)
    counts = np.bincount(tokens[targets], minlength=owner.max() + 1) + 0.1
    drawn = counts**_FLATTENING / (counts**_FLATTENING).sum()
    batch = min(_MOST_BATCH, 1 + len(targets) // _LEAST_BATCHES)
    steps, distances = -(-settings.epochs * len(targets) // batch), np.arange(1, reach + 1)

    def tensor(array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(array.astype(np.float32))

    with own_modes(gradients=True):
        torch.set_num_threads(1)
        own_bias, rival_bias = tensor(np.log(counts)), tensor(np.log(counts / drawn / _RIVALS))
        u, v = (tensor(rng.normal(0, _START, (len(counts), rank))) for _ in range(2))
        mix = tensor(rng.normal(0, (3 * reach * rank) ** -0.5, (reach * rank, rank)))
        optimiser = torch.optim.AdamW(
            [each.requires_grad_() for each in (u, v, mix)], weight_decay=_DECAY, fused=True
        )
        for step in progress(range(steps), "embeddings"):
            at = rng.choice(targets, batch)
            starts = marked.offsets[np.searchsorted(marked.offsets, at, "right") - 1, None]
            before = at[:, None] - distances
            kept = (rng.random((batch, 1, rank), np.float32) > _DROPOUT) / (1 - _DROPOUT)
            mask = tensor(before >= starts)[..., None] * tensor(kept)
            state = (embedding(torch.from_numpy(tokens[before.clip(0)]), u) * mask).flatten(1) @ mix
            others = rng.choice(len(drawn), _RIVALS, p=drawn)
            words = torch.from_numpy(np.append(tokens[at], others))
            sizes = [batch, _RIVALS]
            (own, rivals), (own_v, rival_v) = words.split(sizes), embedding(words, v).split(sizes)
            right = (state * own_v).sum(1) + own_bias[own]
            wrong = torch.addmm(rival_bias[rivals], state, rival_v.T)
            wrong = wrong.masked_fill(rivals == own[:, None], -1e4).logsumexp(1)
            optimiser.param_groups[0]["lr"] = _STEP_SIZE * (1 - step / steps)
            optimiser.zero_grad()
            (torch.logaddexp(right, wrong) - right).mean().backward()
            optimiser.step()
        vectors, mixes = torch.stack([u, v]).detach().numpy(), mix.detach().numpy()
    return _rounded(owner, vectors, mixes.reshape(reach, rank, rank), counts)


def _rounded(
    owner: NDArray[np.int32],
    vectors: NDArray[np.float32],
    mixes: NDArray[np.float32],
    counts: NDArray[np.floating[Any]],
) -> Embeddings:
    """Centring v changes no next-word distribution, but steadies its log Z."""
    vectors[LATER] -= np.average(vectors[LATER], 0, counts)
    scales = np.abs(vectors).max(axis=1) / 127
    scaled = np.einsum("kuv,u,v->kvu", mixes, *scales).astype(np.float32, order="C")
    return Embeddings(owner, np.round(vectors / scales[:, None]).astype(np.int8), scaled)
