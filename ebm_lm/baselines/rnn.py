"""A left-to-right LSTM or GRU language model. Each sentence starts from a zero state."""

from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from ebm_lm.model import MAX_SAMPLE_LENGTH, WordModel
from ebm_lm.neural import weights
from ebm_lm.neural.batches import Batch, group_by_length, within
from ebm_lm.neural.compute import batch_factor, choose_device, draw_index, own_modes
from ebm_lm.neural.loop import Loss, Task, TrainingSettings, optimise
from ebm_lm.neural.softmax import BandedSoftmax
from ebm_lm.runs import Run
from ebm_lm.settings import Section, Settings, resolve
from ebm_lm.storage import Arrays
from ebm_lm.text.sentences import Sentences
from ebm_lm.text.training_text import TrainingText
from ebm_lm.text.vocabulary import Vocabulary

_END = 0  # the symbol that ends a sentence, and starts one; word i is symbol i + 1
_SCORING_TOKENS = 4096
_SAMPLING_ROWS = 1024
_CANDIDATES = 32  # among which a sample of a given length is chosen


class RnnShape(Section):
    cell: Literal["lstm", "gru"] = "lstm"
    states: int = Field(default=256, ge=1, le=8192)
    embedding: int = Field(default=256, ge=1, le=8192)
    layers: int = Field(default=1, ge=1, le=8)


class RnnSettings(Settings):
    network: RnnShape = RnnShape()
    dropout: float = Field(default=0.3, ge=0, lt=1)
    training: TrainingSettings = TrainingSettings()


class RnnNetwork(nn.Module):
    def __init__(self, words: int, shape: RnnShape) -> None:
        super().__init__()
        self.shape = shape
        self.symbols = BandedSoftmax(words + 1, shape.embedding)
        cell = nn.LSTM if shape.cell == "lstm" else nn.GRU
        self.cell = cell(shape.embedding, shape.states, shape.layers)
        same = shape.states == shape.embedding
        self.project = nn.Identity() if same else nn.Linear(shape.states, shape.embedding)

    def forward(self, batch: Batch, masks: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """Return log p of each word and end, sentence after sentence. `masks` are dropout's."""
        live = within(batch.lengths + 1, batch.words.shape[1] + 1)
        symbols = torch.where(live[:, 1:], batch.words + 1, _END)
        inputs = self.symbols.embed(functional.pad(symbols, (1, 0), value=_END).T)
        states = self.project(self.cell(inputs * masks[0] if masks else inputs)[0])
        states = states * masks[1].to(states.dtype) if masks else states
        targets = functional.pad(symbols, (0, 1), value=_END)
        return self.symbols.log_prob(states.transpose(0, 1)[live], targets[live])

    def step(self, symbols: Tensor, memory: Any) -> tuple[Tensor, Any]:
        """Read one symbol a row. Return what predicts the next, and the cell's new memory."""
        states, memory = self.cell(self.symbols.embed(symbols)[None], memory)
        return self.project(states[0]), memory


class Rnn(WordModel):
    kind = "rnn"
    exactness = "exact"

    def __init__(self, vocabulary: Vocabulary, network: RnnNetwork, device: str) -> None:
        self.vocabulary = vocabulary
        self.device = choose_device(device)
        self.network = network.to(self.device)

    def score(self, sentences: Sentences) -> NDArray[np.float64]:
        scores, tokens = np.zeros(sentences.size), _SCORING_TOKENS * batch_factor(self.device)
        with own_modes():
            for group in group_by_length(sentences.lengths, tokens):
                part = sentences.take(group)
                terms = self.network(Batch.of(part, self.device)).cpu().double().numpy()
                scores[group] = np.add.reduceat(terms, part.offsets[:-1] + np.arange(part.size))
        return scores

    def draw(self, count: int, length: int | None, rng: np.random.Generator) -> Sentences:
        rows = _SAMPLING_ROWS * batch_factor(self.device) // (1 if length is None else _CANDIDATES)
        sizes = [min(rows, count - start) for start in range(0, count, rows)]
        with own_modes():
            if length is None:
                return Sentences.join([self._draw_free(size, rng) for size in sizes])
            return Sentences.join([self._draw_of_length(size, length, rng) for size in sizes])

    def _draw_free(self, count: int, rng: np.random.Generator) -> Sentences:
        owners: list[Tensor] = []
        words: list[Tensor] = []
        alive = torch.arange(count, device=self.device)
        symbols, memory = torch.full_like(alive, _END), None
        while len(alive) and len(words) < MAX_SAMPLE_LENGTH:
            states, memory = self.network.step(symbols, memory)
            symbols, _ = self.network.symbols.draw(states, rng)
            going = symbols != _END
            alive, symbols, memory = alive[going], symbols[going], _rows_of(memory, going)
            owners.append(alive)
            words.append(symbols - 1)
        owner = torch.cat(owners).cpu()
        tokens = torch.cat(words).cpu()[owner.argsort(stable=True)]
        return Sentences.from_lengths(tokens.numpy(), owner.bincount(minlength=count).numpy())

    def _draw_of_length(self, count: int, length: int, rng: np.random.Generator) -> Sentences:
        """Importance resampling: forbid the end, then weigh candidates by p(x) / proposal(x)."""
        rows = [torch.full((count * _CANDIDATES,), _END, device=self.device)]
        log_weights = torch.zeros(len(rows[0]), device=self.device)
        states, memory = self.network.step(rows[0], None)
        for _ in range(length):
            symbols, going_on = self.network.symbols.draw(states, rng, allow_zero=False)
            rows.append(symbols)
            log_weights += going_on
            states, memory = self.network.step(symbols, memory)
        log_weights += self.network.symbols.log_prob(states, rows[0])
        chosen = draw_index(log_weights.view(count, -1).softmax(1), rng)
        words = torch.stack(rows, 1).view(count, _CANDIDATES, -1)[range(count), chosen, 1:] - 1
        return Sentences.from_lengths(words.flatten().cpu().numpy(), np.full(count, length))

    def pack(self) -> tuple[dict[str, Any], Arrays]:
        return {"network": self.network.shape.model_dump()}, weights.to_arrays(self.network)

    @classmethod
    @own_modes()
    def unpack(
        cls, vocabulary: Vocabulary, metadata: dict[str, Any], arrays: Arrays, device: str
    ) -> Self:
        shape = resolve(RnnShape, dict(metadata["network"]))
        network = weights.restored(lambda: RnnNetwork(len(vocabulary), shape), arrays)
        return cls(vocabulary, network, device)


def _rows_of(memory: Any, rows: Tensor) -> Any:
    """An LSTM's memory is a pair of (layer, row, state) tensors, and a GRU's is one."""
    return memory[:, rows] if isinstance(memory, Tensor) else tuple(m[:, rows] for m in memory)


@own_modes()
def train(text: TrainingText, settings: RnnSettings, run: Run) -> Rnn:
    sentences, words = text.train_with_unknown(), len(text.vocabulary)
    network = weights.fresh(
        lambda: RnnNetwork(words, settings.network), np.random.default_rng(settings.seed)
    )
    counts = np.append(sentences.size, np.bincount(sentences.tokens, minlength=words))
    network.symbols.start_from(torch.from_numpy(counts + 0.5))
    model = Rnn(text.vocabulary, network, run.device)

    def extras(part: Sentences, done: float, rng: np.random.Generator) -> list[ArrayLike]:
        # One mask serves all positions of a sentence, so that drawing it costs next to nothing.
        return [rng.random((2, part.size, settings.network.embedding)) >= settings.dropout]

    def loss(batch: Batch, kept: Tensor) -> Loss:
        masks = kept / (1 - settings.dropout)
        log_prob = network(batch, (masks[0], masks[1])).sum()
        return Loss(-log_prob, log_prob)

    task = Task(network, extras, loss, model.score)
    optimise(task, sentences, text.valid, settings.training, settings.seed, run)
    return model
