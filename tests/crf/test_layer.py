"""The CRF layer against a sum over every sentence, written without any of its code."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from ebm_lm import InputError
from ebm_lm.crf import transfer
from ebm_lm.crf.layer import MASKED, LowRankCrf
from ebm_lm.neural import compute

WORDS, FEATURES, RANK = 4, 2, 3  # unequal, so that a transposed table cannot pass
LENGTHS = [3, 0, 1, 4, 2]

forms = pytest.mark.parametrize("full", [False, True], ids=["diagonal", "full"])
scales = pytest.mark.parametrize("scale", [1.0, 1000.0])  # exp(1000) overflows even float64


@pytest.fixture(params=["whole", "tiled"])
def either_way(request, monkeypatch):
    """Small problems take the path of large ones too, with a thread for each range of words."""
    if request.param == "tiled":
        monkeypatch.setattr(transfer, "_TILED_ENTRIES", 0)
        monkeypatch.setattr(transfer, "_TILED_ROWS", 0)
        monkeypatch.setattr(torch, "get_num_threads", lambda: 3)


def problem(full, scale, lengths=LENGTHS, words=WORDS, features=FEATURES, rank=RANK):
    rng = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, generator=rng, dtype=torch.float64)

    layer = LowRankCrf(words, features, rank).double()
    for parameter in layer.parameters():
        parameter.data = scale * normal(*parameter.shape)
    rows, time = len(lengths), max(lengths)
    states = normal(rows, time, features).requires_grad_()
    gates = (scale * normal(rows, time + 1, *[rank] * (1 + full))).requires_grad_()
    return layer, states, gates, torch.tensor(lengths)


def every_score(layer, states, gates, length):
    """All sentences of this length for one row, and their scores."""
    left, right = (
        ((table - table.logsumexp(1, keepdim=True)).exp() + 1e-11).log()
        for table in (layer.left, layer.right)
    )
    boundary = torch.zeros(RANK, dtype=left.dtype)
    sentences, scores = list(product(range(WORDS), repeat=length)), []
    for sentence in sentences:
        total = sum(layer.unary[w] @ states[t] + layer.bias[w] for t, w in enumerate(sentence))
        earlier = [boundary, *(left[w] for w in sentence)]
        later = [*(right[w] for w in sentence), boundary]
        for x, gate, y in zip(earlier, gates, later, strict=False):
            terms = x + gate + y if gate.ndim == 1 else x[:, None] + gate + y[None, :]
            total = total + terms.flatten().logsumexp(0)
        scores.append(total)
    return torch.tensor(sentences, dtype=torch.long), torch.stack(scores)


def enumerated(layer, states, gates, lengths, known=None):
    for row, length in enumerate(lengths.tolist()):
        sentences, scores = every_score(layer, states[row], gates[row], length)
        if known is not None:
            given = known[row, :length]
            agree = ((sentences == given) | (given == MASKED)).all(1)
            sentences, scores = sentences[agree], scores[agree]
        yield sentences, scores


def some_known():
    known = torch.full((len(LENGTHS), max(LENGTHS)), MASKED)
    known[0, 1], known[2, 0], known[3, 0], known[3, 3] = 2, 1, 3, 0
    return known


given = pytest.mark.parametrize("known", [None, some_known()], ids=["free", "masked"])


@forms
@scales
@given
def test_normaliser_and_marginals_equal_enumeration(full, scale, known):
    layer, *inputs = problem(full, scale)
    log_z, marginals = [], []
    with torch.no_grad():
        for row, (sentences, scores) in enumerate(enumerated(layer, *inputs, known)):
            log_z.append(scores.logsumexp(0))
            for t, column in enumerate(sentences.T):
                if known is None or known[row, t] == MASKED:
                    marginals.append(torch.bincount(column, scores.softmax(0), WORDS))
    torch.testing.assert_close(layer.log_z(*inputs, known), torch.stack(log_z))
    torch.testing.assert_close(layer.marginals(*inputs, known), torch.stack(marginals))


@forms
@scales
def test_log_prob_and_every_gradient_equal_enumeration(full, scale):
    layer, states, gates, lengths = problem(full, scale)
    words = torch.randint(WORDS, states.shape[:2], generator=torch.Generator().manual_seed(1))
    expected = torch.stack(
        [
            scores.log_softmax(0)[(sentences == words[row, : sentences.shape[1]]).all(1)][0]
            for row, (sentences, scores) in enumerate(enumerated(layer, states, gates, lengths))
        ]
    )
    found = layer(words, states, gates, lengths)
    torch.testing.assert_close(found, expected)
    leaves, mix = [states, gates, *layer.parameters()], torch.linspace(1, 2, len(words)).double()
    torch.testing.assert_close(
        torch.autograd.grad(found @ mix, leaves), torch.autograd.grad(expected @ mix, leaves)
    )


@forms
@scales
@given
def test_sample_frequencies_equal_enumeration(full, scale, known):
    count = 8000
    layer, *inputs = problem(full, scale)
    many = [None if t is None else t.repeat_interleave(count, 0) for t in (*inputs, known)]
    drawn = layer.sample(*many, rng=0).split(count)
    with torch.no_grad():
        for words, (sentences, scores) in zip(
            drawn, enumerated(layer, *inputs, known), strict=True
        ):
            length = sentences.shape[1]
            assert not words[:, length:].any()
            seen = (words[None, :, :length] == sentences[:, None]).all(2).sum(1).numpy()
            expected = count * scores.softmax(0).numpy()
            assert seen.sum() == count
            common = expected >= 5  # the test needs the rare sentences pooled
            pooled = [np.append(c[common], c[~common].sum() + 1e-9) for c in (seen, expected)]
            assert chisquare(*pooled).pvalue > 1e-4


@forms
@pytest.mark.parametrize("scale", [1.0, 100.0])  # exp(100) overflows float32
def test_float32_equals_enumeration(full, scale, either_way):
    layer, states, gates, lengths = problem(full, scale)
    with torch.no_grad():
        expected = [scores.logsumexp(0) for _, scores in enumerated(layer, states, gates, lengths)]
    found = layer.float().log_z(states.float(), gates.float(), lengths)
    torch.testing.assert_close(found, torch.stack(expected).float())


@forms
@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-4), (True, 0.03)])
@pytest.mark.parametrize("onednn", [False, True])
def test_fast_products_agree_with_float64(full, bf16, tolerance, onednn, monkeypatch):
    monkeypatch.setattr(compute, "_PREFERS_ONEDNN", onednn and torch.backends.mkldnn.is_available())
    monkeypatch.setattr(compute, "_ONEDNN_WORK", 0)
    agrees_with_float64(*problem(full, 1.0, [5, 3] * 8, words=700), bf16, tolerance)


@pytest.mark.parametrize(
    ("rows", "words", "features", "rank"),
    [(1, 2, 1, 2), (17, 290, 16, 100), (40, 5, 70, 7), (64, 97, 15, 32), (140, 700, 2, 45)],
)
def test_ragged_tiles_agree_with_float64(rows, words, features, rank, either_way):
    agrees_with_float64(*problem(False, 1.0, [3] * rows, words, features, rank))


def test_a_nan_is_passed_on(either_way):
    layer, *inputs = problem(False, 1.0)
    layer.bias.data[2] = torch.nan
    assert layer.float().log_z(*inputs).isnan().tolist() == [length > 0 for length in LENGTHS]


def agrees_with_float64(layer, states, gates, lengths, bf16=False, tolerance=1e-4):
    leaves = [states, gates, *layer.parameters()]
    exact = layer.log_z(states, gates, lengths)
    expected = [exact, *torch.autograd.grad(exact.sum(), leaves)]
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        fast = layer.float().log_z(states, gates, lengths)
    assert fast.dtype == torch.float32
    found = [fast, *torch.autograd.grad(fast.sum(), [states, gates, *layer.parameters()])]
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() < tolerance * other.norm()


@forms
def test_a_batch_of_empty_sentences(full):
    layer, states, gates, _ = problem(full, 1.0, [0, 0])
    words = layer.sample(states, gates)
    assert words.shape == (2, 0)
    assert layer.marginals(states, gates).shape == (0, WORDS)
    torch.testing.assert_close(layer(words, states, gates), torch.zeros(2).double())


@forms
def test_padding_is_ignored_whatever_it_holds(full):
    layer, states, gates, lengths = problem(full, 1.0)
    words = layer.sample(states, gates, lengths, rng=0)
    expected = layer(words, states, gates, lengths)
    for row, length in enumerate(LENGTHS):
        words[row, length:] = -100
        states.data[row, length:] = gates.data[row, length + 1 :] = torch.nan
    found = layer(words, states, gates, lengths)
    torch.testing.assert_close(found, expected)
    found.sum().backward()
    assert all(leaf.grad.isfinite().all() for leaf in [states, gates, *layer.parameters()])


def test_five_thousand_words_stay_finite_and_accurate_in_float32(either_way):
    layer, states, gates, _ = problem(False, 30.0, [5000])
    words = torch.arange(5000)[None] % WORDS
    with torch.no_grad():
        expected = layer(words, states, gates)
    found = layer.float()(words, states, gates)
    found.backward()
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)
    assert all(leaf.grad.isfinite().all() for leaf in [states, gates, *layer.parameters()])


def test_a_vocabulary_whose_square_would_not_fit_in_memory():
    layer, states, gates, _ = problem(False, 1.0, [3], words=300_000)
    layer(layer.sample(states, gates), states, gates).backward()
    torch.testing.assert_close(layer.marginals(states, gates).sum(1), torch.ones(3).double())
    assert layer.bias.grad.sum().item() == pytest.approx(0, abs=1e-9)


def test_wrong_shapes_and_ids_are_named():
    layer, states, gates, lengths = problem(False, 1.0)
    with pytest.raises(InputError, match="one at each end"):
        layer.log_z(states, gates[:, 2:])
    with pytest.raises(InputError, match="lengths must be 5 numbers from 0 to 4"):
        layer.log_z(states, gates, lengths + 1)
    with pytest.raises(InputError, match="word ids must be from 0 to 3"):
        layer(torch.full((5, 4), WORDS), states, gates)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@forms
def test_cuda_equals_the_cpu(full):
    layer, *inputs = problem(full, 1.0)
    expected = layer.log_z(*inputs), layer.marginals(*inputs), layer.sample(*inputs, rng=0)
    layer, inputs = layer.cuda(), [tensor.cuda() for tensor in inputs]
    found = layer.log_z(*inputs), layer.marginals(*inputs), layer.sample(*inputs, rng=0)
    torch.testing.assert_close(found, expected, check_device=False)
