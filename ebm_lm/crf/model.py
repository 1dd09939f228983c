"""The CRF state-space language model: p(w) = pi(l) * integral of p(h | l) p(w | h) over h."""

from typing import Any, Self

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from torch import Tensor

from ebm_lm.crf.layer import MASKED
from ebm_lm.crf.network import CrfSsmNetwork
from ebm_lm.crf.settings import BoundSettings, LatentShape, PairShape
from ebm_lm.errors import require
from ebm_lm.lengths import LengthPrior
from ebm_lm.model import WordModel
from ebm_lm.neural import weights
from ebm_lm.neural.batches import Batch, group_by_length
from ebm_lm.neural.compute import batch_factor, choose_device, own_modes
from ebm_lm.settings import resolve
from ebm_lm.storage import Arrays
from ebm_lm.text.sentences import Sentences
from ebm_lm.text.vocabulary import Vocabulary

MASK = "<mask>"

_ROW_FLOATS = 1 << 20  # in a (row, word) matrix, so that a position's work stays in cache
_TOKEN_FLOATS = 1 << 24  # in a batch's gates and hidden layers
_FEWEST_ROWS, _MOST_ROWS = 32, 1024


class CrfSsm(WordModel):
    """`log_prob` is the importance-weighted lower bound, from `samples` latent trajectories."""

    exactness = "bound"

    def __init__(
        self,
        vocabulary: Vocabulary,
        network: CrfSsmNetwork,
        lengths: LengthPrior,
        samples: int,
        device: str,
    ) -> None:
        self.kind = "crf-ssm" if network.pair_shape else "ssm"
        self.vocabulary = vocabulary
        self.device = choose_device(device)
        self.network = network.to(self.device)
        self.lengths = lengths
        self.samples = samples
        self.method = f"importance-weighted-{samples}"

    def with_samples(self, samples: int) -> Self:
        """The same model, scored with that many trajectories. More tighten the bound."""
        samples = resolve(BoundSettings, {"samples": samples}).samples
        return type(self)(self.vocabulary, self.network, self.lengths, samples, self.device.type)

    def score(self, sentences: Sentences) -> NDArray[np.float64]:
        scores = self.lengths.log_prob(sentences.lengths)
        worded = np.flatnonzero(sentences.lengths)
        owners = np.repeat(worded, self.samples)
        log_weights = np.zeros(len(owners))
        with own_modes():
            for group in self._groups(sentences.lengths[owners]):
                part = sentences.take(owners[group])
                noise = self._own_noise(part, group % self.samples)
                log_prob, drawn = self.network(Batch.of(part, self.device), noise)
                log_weights[group] = (log_prob.double() - drawn.log_ratio).cpu().numpy()
        log_sums = np.logaddexp.reduce(log_weights.reshape(-1, self.samples), 1)
        # Noise can lift the estimate for a near-certain sentence above a probability of 1.
        scores[worded] += np.minimum(log_sums - np.log(self.samples), 0)
        return scores

    def draw(self, count: int, length: int | None, rng: np.random.Generator) -> Sentences:
        lengths = self.lengths.sample(count, rng) if length is None else np.full(count, length)
        groups, parts = self._groups(lengths), []
        with own_modes():
            for group in groups:
                sizes = torch.from_numpy(lengths[group]).to(self.device)
                noise = self._noise(len(group), int(lengths[group].max()), rng)
                states = self.network.latent.prior(sizes, noise)
                gates = self.network.gates(states, sizes)
                words = self.network.crf.sample(states, gates, sizes, rng=rng)
                parts.append(Sentences.from_padded(words.cpu().numpy(), lengths[group]))
        return Sentences.join(parts).take(np.argsort(np.concatenate(groups)))

    def fill_in(
        self, sentence: str, top: int = 5, *, trajectories: int = 256, seed: int = 0
    ) -> list[dict[str, float]]:
        """For each `<mask>` in `sentence`, the `top` likeliest words and their probabilities.

        Given the states, these are exact. The states are importance-sampled from the posterior of
        a guessed completion, so the result is an estimate that sharpens with `trajectories`.
        """
        require(MASK in sentence, f"the sentence has no {MASK} to fill in.")
        require(top >= 1 and trajectories >= 1, "top and trajectories must be 1 or more.")
        pieces = self.vocabulary.encode(sentence.split(MASK))
        known = torch.from_numpy(np.insert(pieces.tokens, pieces.offsets[1:-1], MASKED))
        rng, total, mean = np.random.default_rng(seed), torch.tensor(-torch.inf), torch.zeros(())
        with own_modes():
            for group in self._groups(np.full(trajectories, len(known))):
                rows = known.to(self.device).long().expand(len(group), -1)
                log_weights, marginals = self._completions(rows, rng)
                earlier, total = total, torch.logaddexp(total, log_weights.logsumexp(0))
                share = (log_weights - total).exp()
                mean = mean * (earlier - total).exp() + torch.tensordot(share, marginals, 1)
            best = mean.topk(min(top, len(self.vocabulary)))
        return [
            {self.vocabulary.words[word]: value for word, value in zip(words, values, strict=True)}
            for words, values in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        ]

    def _completions(self, known: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """A log-weight for each row's trajectory, and its (row, mask, word) marginals."""
        network, (rows, time) = self.network, known.shape
        lengths = known.new_full((rows,), time)
        guess = known.where(known != MASKED, self.vocabulary.unknown)
        for _ in range(2):  # the second guess fits the words around it
            drawn = network.latent.posterior(Batch(guess, lengths), self._noise(rows, time, rng))
            given = drawn.states, network.gates(drawn.states, lengths)
            guess = network.crf.sample(*given, known=known, rng=rng)
        log_prob = network.crf.log_z(*given, known=known) - network.crf.log_z(*given)
        marginals = network.crf.marginals(*given, known=known).unflatten(0, (rows, -1))
        return (log_prob - drawn.log_ratio).cpu(), marginals.cpu()

    def _noise(self, rows: int, time: int, rng: np.random.Generator) -> Tensor:
        shape = (rows, time, self.network.latent_shape.states)
        return torch.from_numpy(rng.standard_normal(shape, np.float32)).to(self.device)

    def _own_noise(self, sentences: Sentences, numbers: NDArray[np.int64]) -> Tensor:
        """Noise that the words and the trajectory's number fix, whatever else is in the batch."""
        lengths, states = sentences.lengths, self.network.latent_shape.states
        noise = np.zeros((sentences.size, lengths.max(), states), np.float32)
        rows = np.split(sentences.tokens, sentences.offsets[1:-1])
        for row, words, number in zip(noise, rows, numbers.tolist(), strict=True):
            rng = np.random.default_rng(xxhash.xxh3_64_intdigest(words.tobytes(), number))
            rng.standard_normal(dtype=np.float32, out=row[: len(words)])
        return torch.from_numpy(noise).to(self.device)

    def _groups(self, lengths: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        interaction = self.network.interaction
        width = self.network.latent_shape.hidden + (
            interaction.out.out_features if interaction else 0
        )
        rows = int(np.clip(_ROW_FLOATS // len(self.vocabulary), _FEWEST_ROWS, _MOST_ROWS))
        return group_by_length(lengths, _TOKEN_FLOATS // width, rows * batch_factor(self.device))

    def pack(self) -> tuple[dict[str, Any], Arrays]:
        latent, pairs = self.network.latent_shape, self.network.pair_shape
        metadata = {
            "latent": latent.model_dump(),
            "pairs": pairs.model_dump() if pairs else None,
            "bound": {"samples": self.samples},
        }
        return metadata, weights.to_arrays(self.network) | self.lengths.arrays()

    @classmethod
    @own_modes()
    def unpack(
        cls, vocabulary: Vocabulary, metadata: dict[str, Any], arrays: Arrays, device: str
    ) -> Self:
        latent = resolve(LatentShape, dict(metadata["latent"]))
        pairs = resolve(PairShape, dict(metadata["pairs"])) if metadata["kind"] != "ssm" else None
        samples = resolve(BoundSettings, dict(metadata["bound"])).samples
        network = weights.restored(lambda: CrfSsmNetwork(len(vocabulary), latent, pairs), arrays)
        return cls(vocabulary, network, LengthPrior.from_arrays(arrays), samples, device)
