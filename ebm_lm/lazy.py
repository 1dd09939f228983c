"""Import a package's public names on first use, so that `--help` does not wait for numpy."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any


def lazy_names(package: str, **homes: str) -> Callable[[str], Any]:
    """Return the `__getattr__` of a package, given the submodule that has each name."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return resolve_name(f"{package}.{homes[name]}:{name}")

    return find
