"""Folders of JSON metadata and safetensors arrays, written atomically. Nothing is pickled.

`NAME.json` gives the checksum that names its array file, and is replaced last. So a reader finds
the old pair or the new pair, whenever a writer dies.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash
from numpy.typing import DTypeLike, NDArray

from ebm_lm.errors import InputError, require

FORMAT_VERSION = 1
_DTYPES = {f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iuf" for size in (1, 2, 4, 8)}
_MALFORMED = OSError, ValueError, TypeError, LookupError, OverflowError, safetensors.SafetensorError

Arrays = dict[str, NDArray[Any]]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block succeeds, and vanishes otherwise."""
    scratch = path.with_name(f".partial-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except (OSError, safetensors.SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be written: {cause}.") from error
    finally:
        if scratch.exists():
            scratch.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, "utf-8")


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot make the folder: {error.strerror}.") from error


def is_vacant(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def _checksum(metadata: Mapping[str, Any], arrays: Arrays) -> str:
    digest = xxhash.xxh3_64(json.dumps(metadata, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode())
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write_record(folder: Path, name: str, metadata: Mapping[str, Any], arrays: Arrays) -> None:
    """Write or replace the record `name` in `folder`."""
    arrays = {key: np.asarray(array, order="C") for key, array in arrays.items()}
    checksum = _checksum(metadata, arrays)
    current = folder / f"{name}-{checksum}.safetensors"
    with replacing(current) as scratch:
        safetensors.numpy.save_file(arrays, scratch)
        scratch.chmod(folder.stat().st_mode & 0o666)  # safetensors makes its files private
    header = {"format_version": FORMAT_VERSION, "checksum": checksum, **metadata}
    write_text(folder / f"{name}.json", json.dumps(header, indent=1) + "\n")
    for stale in _array_files(folder, name) - {current}:
        remove(stale)


def has_record(folder: Path, name: str) -> bool:
    return (folder / f"{name}.json").is_file()


def delete_record(folder: Path, name: str) -> None:
    for path in [folder / f"{name}.json", *_array_files(folder, name)]:
        remove(path)


def remove(path: Path) -> None:
    with suppress(PermissionError):  # Windows keeps a file that is mapped
        path.unlink(missing_ok=True)


def _array_files(folder: Path, name: str) -> set[Path]:
    return set(folder.glob(f"{name}-{'[0-9a-f]' * 16}.safetensors"))


@contextmanager
def reporting_damage(folder: Path, name: str) -> Iterator[None]:
    """Turn whatever a malformed record raises into one message."""
    try:
        yield
    except _MALFORMED as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(
            f"{folder}: the {name} is damaged ({cause}). Copy it again, or train it anew."
        ) from error


def _map_arrays(path: Path) -> Arrays:
    """Map the file copy-on-write, which safetensors does for torch alone. Processes share it."""
    with safetensors.safe_open(path, "numpy") as file:  # this checks the layout
        parts = {name: file.get_slice(name) for name in file.offset_keys()}
        layouts = {name: (part.get_shape(), part.get_dtype()) for name, part in parts.items()}
    raw = np.asarray(np.memmap(path, np.uint8, "c"))
    arrays, offset = {}, 8 + int.from_bytes(raw[:8], "little")
    for name, (shape, code) in layouts.items():
        array = np.ndarray(shape, _DTYPES[code], raw, offset)
        arrays[name], offset = np.require(array, requirements="A"), offset + array.nbytes
    return arrays


def read_record(folder: Path, name: str) -> tuple[dict[str, Any], Arrays]:
    with reporting_damage(folder, name):
        metadata = dict(json.loads((folder / f"{name}.json").read_bytes()))
        version = int(metadata.pop("format_version"))
    require(
        version <= FORMAT_VERSION,
        f"{folder}: the {name} has format version {version}, and this release reads up to "
        f"{FORMAT_VERSION}. Upgrade ebm-lm to a newer release.",
    )
    with reporting_damage(folder, name):
        checksum = metadata.pop("checksum")
        require(re.fullmatch("[0-9a-f]{16}", checksum), "its checksum is malformed")
        arrays = _map_arrays(folder / f"{name}-{checksum}.safetensors")
        require(_checksum(metadata, arrays) == checksum, "its checksum does not match")
    return metadata, arrays


def stored_array(
    arrays: Mapping[str, NDArray[Any]],
    name: str,
    dtype: DTypeLike,
    shape: tuple[int | None, ...],
    below: int | None = None,
) -> NDArray[Any]:
    """Return `arrays[name]` once it is safe for a kernel.

    It must have this type and shape (None is any size), finite values and, with `below`, values
    in [0, below).
    """
    array = arrays[name]
    require(
        array.dtype == dtype
        and array.ndim == len(shape)
        and all(wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)),
        f"{name} is {array.dtype} {array.shape}, not {np.dtype(dtype)} {shape}",
    )
    if array.size and (below is not None or array.dtype.kind == "f"):
        low, high = array.min(), array.max()
        require(np.isfinite(low) and np.isfinite(high), f"{name} is not finite")
        require(below is None or (low >= 0 and high < below), f"{name} is out of range")
    return array
