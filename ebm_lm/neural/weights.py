"""Make, store and restore a network's weights, without torch's global random state."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ebm_lm.storage import Arrays, stored_array

_PREFIX = "weights."


def _shapes_only[Network: nn.Module](build: Callable[[], Network]) -> Network:
    with torch.device("meta"):
        return build()


def fresh[Network: nn.Module](build: Callable[[], Network], rng: np.random.Generator) -> Network:
    """Build a float32 network whose matrices are uniform in +-1/sqrt(columns), and the rest 0."""
    network = _shapes_only(build)
    state = {}
    for name, tensor in network.state_dict().items():
        bound = tensor.shape[1] ** -0.5 if tensor.ndim == 2 else 0.0
        state[name] = torch.from_numpy(rng.uniform(-bound, bound, tensor.shape)).float()
    network.load_state_dict(state, assign=True)
    return network


def to_arrays(network: nn.Module) -> Arrays:
    return {_PREFIX + name: t.cpu().numpy().copy() for name, t in network.state_dict().items()}


def state_from(network: nn.Module, arrays: Mapping[str, NDArray[Any]]) -> dict[str, torch.Tensor]:
    """The state that `to_arrays` stored, once its shapes are known to be the network's."""
    return {
        name: torch.tensor(stored_array(arrays, _PREFIX + name, np.float32, tuple(tensor.shape)))
        for name, tensor in network.state_dict().items()
    }


def restored[Network: nn.Module](
    build: Callable[[], Network], arrays: Mapping[str, NDArray[Any]]
) -> Network:
    """Build a network around stored weights. Sizes that the arrays do not have allocate nothing."""
    network = _shapes_only(build)
    network.load_state_dict(state_from(network, arrays), assign=True)
    return network
