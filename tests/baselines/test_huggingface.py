"""The scorer on small random networks, against a plain forward pass. Nothing is downloaded."""

import numpy as np
import pytest
import torch

import ebm_lm
from tests.tiny import TRAIN, VALID

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

SIZES = {"n_layer": 2, "n_head": 2, "initializer_range": 0.3, "bos_token_id": 0, "eos_token_id": 0}
CONFIGS = {
    "gpt2": lambda: transformers.GPT2Config(vocab_size=600, n_embd=16, n_positions=64, **SIZES),
    "bloom": lambda: transformers.BloomConfig(vocab_size=600, hidden_size=16, **SIZES),  # ALiBi
}


@pytest.fixture(autouse=True)
def one_thread():
    """On networks this small, threads do nothing but wait for each other."""
    ebm_lm.set_threads(1)
    yield
    ebm_lm.set_threads(None)


@pytest.fixture(scope="module")
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hf")
    pieces = tokenizers.ByteLevelBPETokenizer()
    pieces.train_from_iterator(TRAIN, 400, special_tokens=["<|end|>"], show_progress=False)
    pieces.add_tokens([f" filler{i}" for i in range(600 - pieces.get_vocab_size())])
    pieces.save(str(folder / "pieces.json"))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "pieces.json"), eos_token="<|end|>"
    )
    torch.manual_seed(0)
    config = CONFIGS[getattr(request, "param", "gpt2")]()
    network = transformers.AutoModelForCausalLM.from_config(config).eval()
    tokenizer.save_pretrained(folder)
    network.save_pretrained(folder)
    return f"hf:{folder}", tokenizer, network


@pytest.mark.parametrize(("saved", "trees"), [("gpt2", True), ("bloom", False)], indirect=["saved"])
def test_scores_equal_the_networks_own_loss(saved, trees):
    name, tokenizer, network = saved
    lines = ["", "the cat", "the cat", "the cat eats", "zebra", *VALID[:30]]
    expected = []
    for line in lines:
        row = torch.tensor([[0, *tokenizer(line)["input_ids"], 0]])
        expected.append(-network(row, labels=row).loss.item() * (row.shape[1] - 1))
    model = ebm_lm.load(name)
    assert model._takes_trees == trees
    np.testing.assert_allclose(model.log_prob(lines), expected, rtol=1e-5)
    np.testing.assert_allclose(ebm_lm.load(f"{name}:bf16").log_prob(lines), expected, rtol=0.02)


def test_it_conforms_where_an_open_vocabulary_can(saved, tmp_path):
    model, state = ebm_lm.load(saved[0]), torch.get_rng_state()
    short, long, longer = model.log_prob(["the cat", "the cat " * 100, "the cat " * 300])
    assert 0 > short > long > longer > 3.5 * long
    assert model.log_prob([]).shape == (0,)
    assert model.log_prob(["<s> the\tcat </s>\r\n"])[0] == pytest.approx(short, rel=1e-5)
    result = model.perplexity(["the cat", "", "zebra <UNK> dog"])
    assert (result.sentences, result.tokens, result.oov, result.kind) == (2, 7, 1, "bound")
    assert model.sample(3, seed=1) == model.sample(3, seed=1) != model.sample(3, seed=2)
    for length in (0, 1, 5):
        assert [len(sample.split()) for sample in model.sample(3, length=length)] == [length] * 3
    assert torch.equal(state, torch.get_rng_state())
    model.save(tmp_path)
    assert ebm_lm.load(f"hf:{tmp_path}").log_prob(["the cat"])[0] == pytest.approx(short, rel=1e-5)
    with pytest.raises(ebm_lm.InputError, match="exists already"):
        model.save(tmp_path)


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(ebm_lm.InputError, match="cannot be opened"):
        ebm_lm.load(f"hf:{tmp_path}")
