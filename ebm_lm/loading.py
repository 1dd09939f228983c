"""Open a model of any kind."""

import logging
import os
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from ebm_lm import storage
from ebm_lm.errors import require
from ebm_lm.kinds import check_device, kind_named
from ebm_lm.model import EnergyModel
from ebm_lm.runs import is_unfinished, newest_finished
from ebm_lm.text.vocabulary import Vocabulary
lazy from ebm_lm.baselines.arpa import read_arpa
lazy from ebm_lm.baselines.huggingface import HuggingFace

log = logging.getLogger(__name__)


def load(source: str | os.PathLike[str] | None = None, *, device: str = "auto") -> EnergyModel:
    """Open a model folder, an ARPA file or `hf:NAME`; by default, the newest finished run."""
    check_device(device)
    if isinstance(source, str) and source.startswith("hf:"):
        return HuggingFace(source.removeprefix("hf:"), device)
    path = newest_finished() if source is None else Path(source)
    require(path.exists(), f"{path}: no such model. Give a model folder, an ARPA file or hf:NAME.")
    if not path.is_dir():
        return read_arpa(path)
    require(not is_unfinished(path), f"{path}: training has not finished. Run train --resume.")
    require(storage.has_record(path, "model"), f"{path}: not a model folder: it has no model.json.")
    metadata, arrays = storage.read_record(path, "model")
    with storage.reporting_damage(path, "model"):
        letters = storage.stored_array(arrays, "vocabulary", np.uint8, (None,))
        del arrays["vocabulary"]
        unit = metadata.pop("unit")
        require(unit in ("word", "char"), f"unknown unit {unit!r}")
        words = letters.tobytes().decode("utf-8", "surrogatepass").split("\n")
        model_class = resolve_name(kind_named(metadata["kind"]).model)
        model: EnergyModel = model_class.unpack(Vocabulary(words, unit), metadata, arrays, device)
    return model
