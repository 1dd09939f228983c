"""Saved models: damaged ones, a stranger's, and those of earlier releases."""

import errno
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import ebm_lm
from ebm_lm import storage
from ebm_lm.kinds import KINDS
from tests.tiny import VALID, tiny_model

FIXTURES = Path(__file__).parent / "models"


@pytest.mark.parametrize("kind", [*KINDS, "tdrf-embedded"])
def test_models_of_format_1_open_whole(kind):
    expected = json.loads((FIXTURES / "format-1" / "log_probs.json").read_text())[kind]
    model = ebm_lm.load(FIXTURES / "format-1" / kind)
    np.testing.assert_allclose(model.log_prob(expected), list(expected.values()), rtol=1e-4)
    assert len(model.sample(2, length=3)[1].split()) == 3


@pytest.mark.parametrize(
    "fault", ["truncated", "flipped", "missing", "bad json", "edited", "newer"]
)
def test_a_damaged_or_newer_model_is_refused(fault, tmp_path):
    tiny_model("tdrf").save(tmp_path)
    [arrays], header = tmp_path.glob("*.safetensors"), tmp_path / "model.json"
    raw, text = arrays.read_bytes(), header.read_text()
    {
        "truncated": lambda: arrays.write_bytes(raw[:-9]),
        "flipped": lambda: arrays.write_bytes(raw[:-900] + bytes([raw[-900] ^ 1]) + raw[-899:]),
        "missing": arrays.unlink,
        "bad json": lambda: header.write_text(text[:50]),
        "edited": lambda: header.write_text(text.replace('"w-w"', '"w---w"')),
        "newer": lambda: header.write_text(
            text.replace('"format_version": 1', '"format_version": 2')
        ),
    }[fault]()
    with pytest.raises(ebm_lm.InputError, match="Upgrade" if fault == "newer" else "damaged"):
        ebm_lm.load(tmp_path)


def tamper(metadata, arrays, rng):
    """Change one array or one piece of metadata, as a stranger who redoes the checksum might."""
    if rng.random() < 0.25:
        holder = metadata
        while True:
            keys = list(holder) if isinstance(holder, dict) else range(len(holder))
            key = keys[rng.integers(len(keys))]
            if not (isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.8):
                break
            holder = holder[key]
        odd = [None, -1, 0, 2**40, 1e400, "", "ww", "w" + "-" * 14 + "c", [], {}, True, "rnn"]
        holder[key] = odd[rng.integers(len(odd))]
        return
    name = sorted(arrays)[rng.integers(len(arrays))]
    array = arrays[name] = arrays[name].copy()
    change = rng.integers(8)
    if change == 0:
        del arrays[name]
    elif change <= 3 or not array.size:
        arrays[name] = [
            array[None],
            np.atleast_1d(array)[..., :-1],
            array.astype(np.float16),
            np.atleast_1d(array)[:0],
        ][change % 4]
    else:
        floats = [np.nan, np.inf, -1e30, 39, 0]
        values = floats if array.dtype.kind == "f" else [-1, 0, 7, 4999, 2**31 - 1]
        array.flat[rng.integers(array.size)] = np.array(values[rng.integers(5)]).astype(array.dtype)


def try_tampered(kind, seed, folder):
    """Return whether the model was refused. If not, it must work or give a clear error."""
    metadata, arrays = storage.read_record(FIXTURES / "format-1" / kind, "model")
    tamper(metadata, arrays, np.random.default_rng(seed))
    storage.write_record(folder, "model", metadata, arrays)
    try:
        model = ebm_lm.load(folder)
        assert model.log_prob(["", "the cat sat", "a b c d " * 9]).shape == (3,)
        assert len(model.sample(2, length=4)) == 2
    except ebm_lm.InputError:
        return True
    return False


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", [*KINDS, "tdrf-embedded"])
def test_a_strangers_model_is_checked_on_load(kind, tmp_path):
    assert sum(try_tampered(kind, seed, tmp_path) for seed in range(40)) >= 12


def test_an_infinite_number_in_the_metadata_is_damage(tmp_path):
    metadata, arrays = storage.read_record(FIXTURES / "format-1" / "tdrf", "model")
    metadata["templates"][1][1] = np.inf
    storage.write_record(tmp_path, "model", metadata, arrays)
    with pytest.raises(ebm_lm.InputError, match="damaged"):
        ebm_lm.load(tmp_path)


def test_a_full_disk_leaves_the_saved_model_whole(tmp_path, monkeypatch):
    def fill_disk(arrays, path):
        Path(path).write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    tiny_model("ngram").save(tmp_path)
    before = set(tmp_path.iterdir())
    monkeypatch.setattr(safetensors.numpy, "save_file", fill_disk)
    with pytest.raises(ebm_lm.InputError, match="No space left"):
        tiny_model("tdrf").save(tmp_path, overwrite=True)
    assert set(tmp_path.iterdir()) == before
    np.testing.assert_array_equal(
        ebm_lm.load(tmp_path).log_prob(VALID), tiny_model("ngram").log_prob(VALID)
    )
