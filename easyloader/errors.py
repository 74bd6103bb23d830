"""The library's exception, and helpers that check arguments and word error messages."""

import importlib
import operator
from collections.abc import Collection
from itertools import islice
from types import ModuleType
from typing import Any

_MOST_LISTED = 20


class DataFileError(OSError, ValueError):
    """A file is damaged, has changed since it was opened, or is not what it should be."""


def listing(names: Collection[Any]) -> str:
    """Names for an error message, cut short if there are many."""
    shown = ", ".join(repr(name) for name in islice(names, _MOST_LISTED)) or "nothing"
    hidden = len(names) - _MOST_LISTED
    return f"{shown} and {hidden} more" if hidden > 0 else shown


def whole_number(name: str, value: Any, *, minimum: int = 1) -> int:
    """The value of an argument that must be an integer of at least ``minimum``."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    return operator.index(value)


def require(module: str, package: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {package}: pip install {package}") from error
