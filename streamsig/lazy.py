"""Public names that are imported on first use, so that a program pays only for the parts that it runs."""

import sys
from collections.abc import Callable
from importlib import import_module


def exports(package: str, names_by_module: dict[str, str]) -> Callable[[str], object]:
    """A `__getattr__` for the package. The names of each module are separated by spaces."""
    modules = {name: module for module, names in names_by_module.items() for name in names.split()}

    def load(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        is_submodule = modules[name] == package
        value = import_module(f"{package}.{name}") if is_submodule else getattr(import_module(modules[name]), name)
        setattr(sys.modules[package], name, value)
        return value

    return load
