"""Noticing when something that an evaluation relied on has changed.

Each read of changeable state goes through a *probe*, a call that can be repeated. Probes are
functions written in C wherever they can be, because all of them run before every batch.
"""

from collections.abc import Callable, Hashable
from functools import partial
from operator import attrgetter, call, is_
from typing import Any

import numpy as np

MISSING: Any = object()

_ARRAY_LAYOUT = attrgetter("shape", "strides", "dtype")
_TENSOR_LAYOUT = attrgetter("shape", "dtype", "requires_grad")


class Watch:
    """The state that an evaluation read. ``holds`` says whether all of it is unchanged."""

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()
        #: Probes, and the very objects that they must go on giving.
        self._identity_probes: list[Callable[[], Any]] = []
        self._objects: list[Any] = []
        #: Probes, and the values that their results must go on being equal to.
        self._equality_probes: list[Callable[[], Any]] = []
        self._values: list[Any] = []

    def holds(self) -> bool:
        try:
            return (
                all(map(is_, map(call, self._identity_probes), self._objects))
                and list(map(call, self._equality_probes)) == self._values
            )
        except Exception:  # What was probed is gone.
            return False

    def same(self, function: Callable[..., Any], owner: Any, *arguments: Hashable) -> Any:
        """``function(owner, *arguments)``, which must stay the same object."""
        return self._add(self._identity_probes, self._objects, function, owner, arguments)

    def equal(self, function: Callable[..., Any], owner: Any, *arguments: Hashable) -> Any:
        """``function(owner, *arguments)``, which must stay equal."""
        return self._add(self._equality_probes, self._values, function, owner, arguments)

    def _add(
        self,
        probes: list[Callable[[], Any]],
        results: list[Any],
        function: Callable[..., Any],
        owner: Any,
        arguments: tuple[Hashable, ...],
    ) -> Any:
        probe, key = partial(function, owner, *arguments), (function, id(owner), arguments)
        result = probe()
        if key not in self._seen:
            self._seen.add(key)
            probes.append(probe)
            results.append(result)
        return result

    def entry(self, mapping: dict[Any, Any], key: Hashable) -> Any:
        """A dict's value, or ``MISSING``."""
        return self.same(dict.get, mapping, key, MISSING)

    def members(self, container: Any) -> None:
        """A list, set or dict must keep the objects that it has, in their order."""
        if (_has_members, id(container)) not in self._seen:
            self._seen.add((_has_members, id(container)))
            self._identity_probes.append(partial(_has_members, container, _members(container)))
            self._objects.append(True)

    def layout(self, array: Any) -> None:
        """An array or tensor must keep its shape, its type and its place in memory."""
        if isinstance(array, np.ndarray):
            self.equal(_ARRAY_LAYOUT, array)
        else:
            self.equal(_TENSOR_LAYOUT, array)
            self.equal(type(array).data_ptr, array)
            if array.ndim > 1:
                self.equal(type(array).stride, array)

    def values(self, array: Any) -> None:
        self.layout(array)
        self.equal(np.ndarray.tobytes if isinstance(array, np.ndarray) else _tensor_bytes, array)


def _members(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _has_members(container: Any, members: list[Any]) -> bool:
    now = container if type(container) is list else _members(container)
    return len(now) == len(members) and all(map(is_, now, members))


def _tensor_bytes(tensor: Any) -> bytes:
    return tensor.numpy().tobytes()
