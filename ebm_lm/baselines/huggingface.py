"""A Hugging Face causal LM as a scorer: log p(tokens, end | start).

Hypotheses share their first words, so sentences are packed into prefix trees. Each node attends
to its ancestors alone, and a shared prefix is computed once.
"""

import logging
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from ebm_lm import storage
from ebm_lm.errors import InputError, require
from ebm_lm.model import EnergyModel, Measures
from ebm_lm.neural.compute import batch_factor, choose_device, draw_index, own_modes, product
from ebm_lm.text.reader import MARKERS, UNKNOWN, UNKNOWN_SPELLINGS, canonical

_FAST = ":bf16"
_TREE_NODES = 256
_TILE_TOKENS = 512
_HIDDEN = -1e30
_LONGEST_WINDOW = 2048
_SAMPLE_TOKENS = 256  # where a sample of no set length is cut
_SAMPLES_AT_ONCE = 32

log = logging.getLogger(__name__)


class _Tree(NamedTuple):
    tokens: list[int]  # (node,)
    depths: list[int]  # (node,)
    paths: dict[int, list[int]]  # for each sentence, the node that predicts each of its tokens


class HuggingFace(EnergyModel):
    """`name` is a model on the hub or a folder. With `:bf16` after it, products are in bfloat16.

    Only the tokenizer's own segmentation of a sentence is counted, so `log_prob` is a lower bound.
    """

    kind = "hf"

    def __init__(self, name: str, device: str = "auto") -> None:
        self._fast = name.endswith(_FAST)
        self.exactness = "estimate" if self._fast else "bound"
        self.method = f"hf:{name}"
        self._tokenizer, self._network = _download(name.removesuffix(_FAST))
        self._end, start = self._tokenizer.eos_token_id, self._tokenizer.bos_token_id
        require(self._end is not None, f"hf:{name}: its tokenizer has no end-of-text token.")
        self._start = self._end if start is None else start
        context = getattr(self._network.config, "max_position_embeddings", None)
        self._window = min(context or _LONGEST_WINDOW, _LONGEST_WINDOW)
        self._device = choose_device(device)
        self._network.to(self._device)
        # Softmax ignores a shift, and GPT-2's logits lie near -100, where bfloat16 steps by 0.5.
        head = self._network.get_output_embeddings().weight.detach()
        self._head = head - head.mean(0)
        self._takes_trees = self._trees_agree()
        self._head = self._head.bfloat16() if self._fast else self._head

    def measure(self, sentences: list[str]) -> Measures:
        split = [_words(sentence) for sentence in sentences]
        counts = np.array([(len(words), words.count(UNKNOWN)) for words in split], np.int64)
        return Measures(self._log_prob(sentences), *counts.T)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model in Hugging Face's own layout, to be opened as `hf:FOLDER`."""
        require(overwrite or storage.is_vacant(Path(folder)), f"{folder}: exists already.")
        storage.make_folder(Path(folder))
        self._tokenizer.save_pretrained(folder)
        self._network.save_pretrained(folder)

    def _log_prob(self, sentences: list[str]) -> NDArray[np.float64]:
        texts = [" ".join(_words(sentence)) for sentence in sentences]
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        encoded = self._tokenizer(texts, **options)["input_ids"]
        rows = [[self._start, *tokens, self._end] for tokens in encoded]
        room = min(_TREE_NODES, self._window) if self._takes_trees else 0
        out, quiet = np.empty(len(rows)), not log.isEnabledFor(logging.INFO)
        with (
            own_modes(),
            torch.autocast(self._device.type, torch.bfloat16, self._fast),
            tqdm(None, "Scoring", len(rows), leave=False, disable=quiet, delay=2) as bar,
        ):
            trees = _trees(rows, room)
            while batch := list(islice(trees, batch_factor(self._device))):
                held = [sentence for tree in batch for sentence in tree.paths]
                out[held] = self._score_trees(batch, rows)
                bar.update(len(held))
            for sentence in (i for i, row in enumerate(rows) if len(row) > room):
                out[sentence] = self._score_alone(rows[sentence])
                bar.update()
        return out

    def _score_trees(self, trees: list[_Tree], rows: list[list[int]]) -> NDArray[np.float64]:
        width = max(len(tree.tokens) for tree in trees)
        padded = np.zeros((2, len(trees), width), np.int64)  # with roots, which see nothing else
        nodes, targets, sizes = [], [], [0]
        for number, tree in enumerate(trees):
            padded[:, number, : len(tree.tokens)] = tree.tokens, tree.depths
            for sentence, path in tree.paths.items():
                nodes += [number * width + node for node in path]
                targets += rows[sentence][1:]
                sizes.append(len(path))
        tokens, depths = torch.tensor(padded, device=self._device)
        at, wanted = torch.tensor(np.array([nodes, targets]), device=self._device)
        mask = torch.where(_ancestors(depths), 0.0, _HIDDEN)[:, None].float()
        output = self._network.base_model(
            tokens, attention_mask=mask, position_ids=depths, use_cache=False
        )
        states = output.last_hidden_state.flatten(0, 1).float()
        # On a CPU, a tile of the logits stays in the cache from its product to its sum.
        tiles = self._head.split(_TILE_TOKENS * batch_factor(self._device))
        cast = states.to(self._head.dtype)
        sums = [product(cast, tile.T).float().logsumexp(1) for tile in tiles]
        log_z = torch.stack(sums).logsumexp(0)
        log_probs = (states[at] * self._head[wanted]).sum(1) - log_z[at]
        return np.add.reduceat(log_probs.cpu().double().numpy(), np.cumsum(sizes[:-1]))

    def _score_alone(self, row: list[int]) -> float:
        """Past the model's context, windows overlap by half."""
        total, done = 0.0, 0
        while done < len(row) - 1:
            first = max(0, done - self._window // 2)
            stop = min(first + self._window, len(row) - 1)
            window = torch.tensor([row[first:stop]], device=self._device)
            logits = self._network(window, use_cache=False).logits[0, done - first :]
            log_probs = logits.log_softmax(1, dtype=torch.float32)
            total += log_probs[range(stop - done), row[done + 1 : stop + 1]].double().sum().item()
            done = stop
        return total

    def _trees_agree(self) -> bool:
        """Trees need a network that heeds masks and positions, and has a plain linear head."""
        rows = [[self._start, 1, *branch, self._end] for branch in ([2, 3, 4, 5], [3, 2], [4])]
        trees = list(_trees(rows, 7))  # two, of unlike sizes
        with own_modes():
            try:
                packed = self._score_trees(trees, rows)
            except TypeError, ValueError, RuntimeError, IndexError:
                return False
            return np.allclose(packed, list(map(self._score_alone, rows)), rtol=1e-5, atol=0)

    def _sample(self, count: int, length: int | None, rng: np.random.Generator) -> list[str]:
        sizes = np.diff([*range(0, count, _SAMPLES_AT_ONCE), count]).tolist()
        with own_modes():
            return [text for size in sizes for text in self._draw(size, length, rng)]

    def _draw(self, count: int, length: int | None, rng: np.random.Generator) -> list[str]:
        """A sample ends with its text or its line. With `length`, it is the first words of one."""

        def cut(tokens: torch.Tensor) -> tuple[list[str], bool]:
            text = self._tokenizer.decode(tokens, skip_special_tokens=True).lstrip()
            if length is None:
                return text.partition("\n")[0].split(), "\n" in text
            return text.split()[:length], len(text.split()) > length

        def choose(rows: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            """Draw here, since `generate` would draw from torch's global state."""
            if length is not None:
                logits[:, self._end] = -torch.inf
            drawn = draw_index(logits.softmax(1), rng)
            drawn[[cut(row)[1] for row in rows]] = self._end
            return torch.full_like(logits, -torch.inf).scatter(1, drawn[:, None], 0)

        starts = torch.full((count, 1), self._start, device=self._device)
        rows = self._network.generate(
            starts,
            attention_mask=torch.ones_like(starts),
            logits_processor=[choose],
            max_new_tokens=min(self._window - 1, _SAMPLE_TOKENS + 8 * (length or 0)),
            eos_token_id=self._end,
            pad_token_id=self._end,
        )
        samples = [cut(row)[0] for row in rows]
        require(
            length is None or all(len(words) == length for words in samples),
            f"{self.method}: {length} words do not fit in its context. Ask for fewer.",
        )
        return list(map(" ".join, samples))


def _download(name: str) -> tuple[Any, Any]:
    """The tokenizer and the network. No code and no pickle of the model's is run."""
    try:
        from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig
    except ImportError:
        raise InputError("hf: models are an extra. Run: pip install transformers") from None
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        network = AutoModelForCausalLM.from_pretrained(
            name, trust_remote_code=False, use_safetensors=True
        )
    except Exception as error:  # the hub, the tokenizers and safetensors each have their own
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"hf:{name}: cannot be opened: {cause}. Name a causal LM with safetensors weights."
        ) from error
    network.generation_config = GenerationConfig()  # sample from the model, with no penalties
    return tokenizer, network.float().eval()


def _words(sentence: str) -> list[str]:
    require(isinstance(sentence, str), "each sentence must be one string.")
    words = (word for word in canonical(sentence).split() if word not in MARKERS)
    return [UNKNOWN if word in UNKNOWN_SPELLINGS else word for word in words]


def _ancestors(depths: torch.Tensor) -> torch.Tensor:
    """Return (tree, node, other): whether the other is that node or lies on the path to it.

    Nodes come depth first, so a node's descendants run up to the next that is no deeper.
    """
    place = torch.arange(depths.shape[1], device=depths.device)
    past = (place[:, None] > place) & (depths[:, :, None] <= depths[:, None, :])
    return (place[:, None] >= place) & (past.cumsum(1) == 0)


def _trees(rows: list[list[int]], room: int) -> Iterator[_Tree]:
    """Pack the rows of up to `room` tokens, in sorted order, into trees of up to `room` nodes."""
    tree = _Tree([], [], {})
    path: list[int] = []
    for sentence in sorted(range(len(rows)), key=rows.__getitem__):
        inputs = rows[sentence][:-1]
        if len(inputs) >= room:
            continue
        shared = 0
        while shared < min(len(path), len(inputs)) and tree.tokens[path[shared]] == inputs[shared]:
            shared += 1
        if len(tree.tokens) + len(inputs) - shared > room:
            yield tree
            tree, shared = _Tree([], [], {}), 0
        path = [*path[:shared], *range(len(tree.tokens), len(tree.tokens) + len(inputs) - shared)]
        tree.tokens.extend(inputs[shared:])
        tree.depths.extend(range(shared, len(inputs)))
        tree.paths[sentence] = path
    if tree.paths:
        yield tree
