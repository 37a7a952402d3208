"""Package exports that load on first use, so that the command line starts without pydantic or AG2."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_exports(package: str, names_by_module: dict[str, tuple[str, ...]]) -> Callable[[str], Any]:
    """A module-level `__getattr__`."""
    modules = {name: module for module, names in names_by_module.items() for name in names}

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(modules[name]), name)

    return load
