"""The attributes that describe each object of an aligned file."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from easyloader.errors import DataFileError

MODES = ("N-D", "csr", "coo", "vlen", "separate")


def parse_type(name: Any, what: str) -> np.dtype[Any]:
    """A type of numbers or of text, from its name. Nothing is evaluated."""
    try:
        dtype = np.dtype(name)
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or dtype.kind not in "biufcSU":
        raise ValueError(f"{what} must be a type of numbers or text, not {name!r:.80}")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


@dataclass(frozen=True)
class Header:
    """One object's attributes. ``saved`` is its type on disk, and ``loaded`` that of samples."""

    mode: str
    #: With reserved rows counted in.
    shape: tuple[int, ...]
    #: Text of width 0 may be of any width.
    saved: np.dtype[Any]
    loaded: np.dtype[Any]
    filled: int
    load_sparse: bool = False

    @classmethod
    def of(cls, node: Any, key: str) -> "Header":
        attrs = node.attrs
        try:
            saved, loaded = (parse_type(_text(name), "a type") for name in attrs["dtypes"])
            mode, shape = _text(attrs["mode"]), tuple(map(int, attrs["shape"]))
            if mode not in MODES or not shape:
                raise ValueError(f"its mode is {mode!r} and its shape {shape}")
            filled = int(attrs.get("filled_to", shape[0]))
            return cls(mode, shape, saved, loaded, filled, bool(attrs.get("load_sparse", False)))
        except (KeyError, TypeError, ValueError) as error:
            raise DataFileError(f"{key!r} is not a registered object: {error}") from None

    def write(self, node: Any) -> None:
        node.attrs["shape"] = self.shape
        node.attrs["dtypes"] = [str(self.saved), str(self.loaded)]
        node.attrs["filled_to"] = self.filled
        if self.mode == "csr":
            node.attrs["load_sparse"] = self.load_sparse
        node.attrs["mode"] = self.mode
