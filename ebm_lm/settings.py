"""Typed, frozen settings, and how a YAML file and overrides become them."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ebm_lm.errors import InputError, require
from ebm_lm.text.reader import read_blocks

# A wheel has the named configurations inside the package, a checkout beside it.
_CONFIG_FOLDERS = [Path(__file__).parents[up] / "configs" for up in (0, 1)]


class Section(BaseModel):
    """A group of settings. Unknown keys are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class VocabularySettings(Section):
    min_count: int = Field(default=1, ge=1)
    max_size: int | None = Field(default=None, ge=2)
    unit: Literal["word", "char"] = "word"


class Settings(Section):
    """What every kind of model has. Each kind adds its own in a subclass."""

    seed: int = Field(default=0, ge=0, lt=2**63)
    vocabulary: VocabularySettings = VocabularySettings()


def parse_yaml(text: str, source: object) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{source}:{mark.line + 1}" if mark else source
        raise InputError(f"{place}: not valid YAML: {getattr(error, 'problem', error)}.") from None


def read_yaml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a YAML file of `key: value` lines."""
    values = parse_yaml("".join(read_blocks(path)), path)
    require(values is not None, f"{path}: is empty. Expected lines of the form `key: value`.")
    require(isinstance(values, dict), f"{path}: expected lines of the form `key: value`.")
    return values


def read_config(config: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a YAML file, or the shipped configuration of that name."""
    path = Path(config)
    if path.exists():
        return read_yaml(path)
    shipped = {file.stem: file for folder in _CONFIG_FOLDERS for file in folder.glob("*.yaml")}
    require(
        path.stem in shipped and str(path.parent) in (".", "configs"),
        f"{config}: no such file. The named configurations are {', '.join(sorted(shipped))}.",
    )
    return read_yaml(shipped[path.stem])


def _flatten(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return flat


def resolve[AnySection: Section](
    section: type[AnySection], *layers: Mapping[str, Any]
) -> AnySection:
    """Lay nested or dotted keys over the defaults, later layers winning, and check the result."""
    defaults = _flatten(section().model_dump())
    values = dict(defaults)
    for layer in layers:
        values |= _flatten(layer)
    nested: dict[str, Any] = {}
    for key, value in values.items():
        *groups, leaf = key.split(".")
        place = nested
        for group in groups:
            place = place.setdefault(group, {})
            require(isinstance(place, dict), f"unknown setting {key!r}: {group} is not a group.")
        place[leaf] = value
    try:
        return section.model_validate(nested)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            key = next((full for full in values if full.startswith(f"{key}.")), key)
            near = difflib.get_close_matches(key, defaults, n=1, cutoff=0.5)
            hint = f"Did you mean {near[0]!r}?" if near else f"Known: {', '.join(defaults)}."
            raise InputError(f"unknown setting {key!r}. {hint}") from None
        cause = fault["msg"].removeprefix("Value error, ").rstrip(".")
        place_name = f"setting {key} = {fault['input']!r}" if key else "settings"
        raise InputError(f"{place_name}: {cause}.") from None


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """The dotted keys at which two dumps of settings differ."""
    one, other = _flatten(first), _flatten(second)
    return sorted(key for key in one | other if one.get(key) != other.get(key))
