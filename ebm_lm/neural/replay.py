"""Replay many small operations as one CUDA graph. A GPU runs them faster than Python asks."""

import threading
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

_TRIALS = 2  # plain calls before a recording, which rare shapes would not repay
_MOST_GRAPHS = 64
_RECORDER = threading.Lock()  # a process can record one graph at a time


def recording(tensor: Tensor) -> bool:
    """Whether a CUDA graph is being recorded, so that `tensor` has no values to read."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


class Replayed:
    """Calls `function`, whose operations must depend on its arguments' shapes alone.

    Any other tensor that it touches must stay in place. A result holds until the next call.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._calls: Counter[tuple[torch.Size, ...]] = Counter()
        self._graphs: dict[object, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def __call__(self, *arguments: Tensor) -> Tensor:
        shapes = tuple(each.shape for each in arguments)
        self._calls[shapes] += 1
        if shapes not in self._graphs:
            if self._calls[shapes] <= _TRIALS or len(self._graphs) == _MOST_GRAPHS:
                return self._function(*arguments)
            graph, inputs = torch.cuda.CUDAGraph(), [each.clone() for each in arguments]
            with _RECORDER, torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                self._graphs[shapes] = graph, inputs, self._function(*inputs)
        graph, inputs, result = self._graphs[shapes]
        for place, value in zip(inputs, arguments, strict=True):
            place.copy_(value)
        graph.replay()
        return result
