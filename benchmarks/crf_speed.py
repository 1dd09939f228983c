"""Time the CRF layer's forward and backward pass against the plain autograd form.

Example: python -m benchmarks.crf_speed --data DATA
With --training, train on the captions in bf16 and in float32 instead, and compare perplexities.
"""

import argparse
import json
import tracemalloc
from collections.abc import Callable
from itertools import accumulate

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

from benchmarks import common
from ebm_lm.crf.layer import LowRankCrf
from ebm_lm.neural.compute import choose_device, own_modes, uses_bf16
from ebm_lm.neural.replay import Replayed

STATES = 16
# (words, rank, sentences, length). The first is the paper's size.
SIZES = [(15_000, 100, 128, 10), (15_000, 100, 16, 80), (50_000, 100, 128, 10), (1_000, 32, 32, 10)]


def plain_log_prob(layer: LowRankCrf, words: Tensor, states: Tensor, gates: Tensor) -> Tensor:
    """The same model as rescaled matrix products, with autograd for the backward pass."""
    left, right, scales = layer.left.softmax(1), layer.right.softmax(1), gates.exp()
    message, log_z = scales[:, 0], 0
    for state, scale in zip(states.unbind(1), scales.unbind(1)[1:], strict=True):
        logits = torch.addmm(layer.bias, state, layer.unary.T)
        top = logits.detach().amax(1, keepdim=True)
        message = ((message @ right.T) * (logits - top).exp()) @ left * scale
        total = message.sum(1, keepdim=True)
        message, log_z = message / total, log_z + top + total.log()
    ones = torch.ones_like(scales[:, :1])
    pairs = torch.cat([ones, left[words]], 1) * scales * torch.cat([right[words], ones], 1)
    unary = (layer.unary[words] * states).sum(2) + layer.bias[words]
    return unary.sum(1) + pairs.sum(2).log().sum(1) - log_z[:, 0]


def peak_bytes(work: Callable[[], object], device: torch.device) -> int:
    """The most that tensors made by `work` hold at one time, plus the most that its arrays do."""
    if device.type == "cuda":
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        work()
        return torch.cuda.max_memory_allocated() - before
    tracemalloc.start()
    work()
    arrays = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as trace:
        work()
    events = [e for e in trace.profiler.kineto_results.events() if e.name() == "[memory]"]
    return arrays + max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


def compare(size: tuple[int, int, int, int], device: torch.device) -> list[list[str]]:
    vocabulary, rank, rows, length = size
    torch.manual_seed(0)
    layer = LowRankCrf(vocabulary, STATES, rank).to(device)
    words = torch.randint(vocabulary, (rows, length), device=device)
    states = torch.randn(rows, length, STATES, device=device, requires_grad=True)
    gates = torch.randn(rows, length + 1, rank, device=device, requires_grad=True)

    def step(function: Callable[..., Tensor], bf16: bool) -> Callable[[], Tensor]:
        def work() -> Tensor:
            with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                total = function(layer, words, states, gates).sum()
            gradients = torch.autograd.grad(total, [states, gates, *layer.parameters()])
            return gradients[1]

        return work

    forms = {"plain, float32": step(plain_log_prob, False)}
    forms["ebm_lm, float32"] = step(LowRankCrf.forward, False)
    if uses_bf16("auto", device):
        forms["plain, bf16"] = step(plain_log_prob, True)
        forms["ebm_lm, bf16"] = step(LowRankCrf.forward, True)
    for work in forms.values():
        work()  # the first call compiles, and takes room for the libraries
    peaks = [peak_bytes(work, device) for work in forms.values()]
    if device.type == "cuda":
        forms |= {f"{name}, as a graph": Replayed(work) for name, work in forms.items()}
        peaks *= 2
    jobs = [lambda work=work: work().cpu() for work in forms.values()]  # which waits for a GPU
    rounds = [[common.best_of(2, job) for job in jobs] for _ in range(3)]
    seconds = [min(times) for times in zip(*rounds, strict=True)]
    gradients = [job() for job in jobs]
    errors = [float((found - gradients[0]).norm() / gradients[0].norm()) for found in gradients]
    return [
        [
            f"{vocabulary:,} words, rank {rank}, {rows} x {length}",
            name,
            f"{1e6 * taken / (rows * length):.1f}",
            f"{seconds[0] / taken:.2f}",
            f"{peak / 1e6:.1f}",
            f"{peak / peaks[0]:.2f}",
            f"{error:.0e}",
        ]
        for name, taken, peak, error in zip(forms, seconds, peaks, errors, strict=True)
    ]


def compare_sizes(device: str) -> None:
    with own_modes(gradients=True):
        rows = [row for size in SIZES for row in compare(size, choose_device(device))]
    header = ["Size", "Form", "us a token", "Speed", "Peak MB", "Memory", "Gradient error"]
    common.print_table(header, rows)


def compare_training(options: argparse.Namespace) -> None:
    rows = []
    for precision in ("float32", "bf16"):
        name = f"crf-ssm-{precision}-{options.training}"
        training = {"precision": precision, "epochs": options.training}
        common.trained(
            options, "captions", "crf-ssm", name, vocabulary={"min_count": 3}, training=training
        )
        report = json.loads((options.models / f"captions-{name}" / "report.json").read_text())
        rows.append(
            [precision, f"{report['valid_perplexity']:.2f}", f"{report['cpu_seconds']:.0f}"]
        )
    common.print_table(["Trained in", "Validation perplexity (bound)", "CPU seconds"], rows)


def main() -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("--training", type=int, metavar="EPOCHS", help="of the default model")
    options = common.parse(parser)
    if options.training:
        compare_training(options)
    else:
        compare_sizes("cpu")


if __name__ == "__main__":
    main()
