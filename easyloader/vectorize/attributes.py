"""Reading and setting the attributes of ordinary objects, without running unproven code."""

from collections import _tuplegetter  # type: ignore[attr-defined]
from dataclasses import dataclass
from operator import attrgetter
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from easyloader.vectorize.declined import KEEP_STATE_OUTSIDE, Declined, type_name
from easyloader.vectorize.lists import Objects, from_objects
from easyloader.vectorize.steps import Step
from easyloader.vectorize.trace import Trace
from easyloader.vectorize.values import PerRow
from easyloader.vectorize.watch import MISSING

#: The descriptors behind ``__slots__`` and named tuples, which only fetch a value.
_FIELDS = (MemberDescriptorType, _tuplegetter)


@dataclass(frozen=True)
class Super:
    """What ``super()`` gives."""

    after: type
    instance: Any


def _in_classes(classes: tuple[type, ...], name: str) -> Any:
    return next((vars(one)[name] for one in classes if name in vars(one)), MISSING)


def class_attribute(trace: Trace, kind: type, name: str) -> Any:
    """An attribute as a class holds it, not yet bound, or ``MISSING``."""
    found = _in_classes(kind.__mro__, name)
    if type(found) is FunctionType and getattr(kind, name) is found:
        trace.watch.same(getattr, kind, name)  # The same check, but much quicker.
    elif found is not MISSING:
        trace.watch.same(_in_classes, kind.__mro__, name)
    return found


def special_method(trace: Trace, owner: Any, name: str) -> Any:
    """The bound method behind an operator, or None."""
    found = class_attribute(trace, type(owner), name)
    return None if found is MISSING else _bound(trace, found, owner, type(owner))


def _bound(trace: Trace, found: Any, instance: Any, kind: type) -> Any:
    if type(found) is staticmethod:
        return found.__func__
    if type(found) is classmethod:
        return MethodType(found.__func__, kind)
    if not hasattr(type(found), "__get__") or (instance is None and type(found) is FunctionType):
        return found
    if type(found) is FunctionType:
        return MethodType(found, instance)
    if type(found) is property and instance is not None:
        return trace.call(found.fget, instance)
    raise Declined(f"it uses a {type_name(found)} of {kind.__name__}, which runs code of its own")


def _has_own(kind: type, name: str) -> bool:
    """Whether a class has replaced one of ``object``'s methods with Python code."""
    found = _in_classes(kind.__mro__, name)
    return found is not MISSING and not hasattr(found, "__objclass__")


def plain_attribute(trace: Trace, owner: Any, name: str) -> Any:
    """The attribute of a module, a class or an instance; ``MISSING`` if there is none."""
    kind = type(owner)
    if kind is Super:
        classes = type(owner.instance).__mro__
        found = trace.watch.same(_in_classes, classes[classes.index(owner.after) + 1 :], name)
        return _bound(trace, found, owner.instance, type(owner.instance))
    if issubclass(kind, ModuleType):
        if (found := trace.watch.entry(vars(owner), name)) is MISSING:
            raise Declined(f"it uses {name}, which its module has yet to load")
        return found
    if _has_own(kind, "__getattribute__"):
        raise Declined(f"{kind.__name__} has its own __getattribute__")
    if issubclass(kind, type):
        return _bound(trace, class_attribute(trace, owner, name), None, owner)
    if name == "__dict__":
        return vars(owner)
    found = class_attribute(trace, kind, name)
    if type(found) in _FIELDS:
        return trace.watch.same(getattr, owner, name)
    instance_comes_first = kind.__dictoffset__ and not hasattr(type(found), "__set__")
    if instance_comes_first and (value := trace.watch.entry(vars(owner), name)) is not MISSING:
        return value
    if found is not MISSING:
        return _bound(trace, found, owner, kind)
    trace.watch.same(_in_classes, kind.__mro__, name)  # The class may be given one later.
    fallback = special_method(trace, owner, "__getattr__")
    return MISSING if fallback is None else trace.call(fallback, name)


def field_of(trace: Trace, records: Objects, name: str) -> PerRow:
    """An attribute of each row's own record, such as a named tuple or a dataclass."""
    kind = type(records.example)
    found = _in_classes(kind.__mro__, name)
    if hasattr(type(found), "__get__") and type(found) not in _FIELDS:
        raise Declined(f"it calls code of each row's own {kind.__name__}")
    if _has_own(kind, "__getattribute__") or _has_own(kind, "__getattr__"):
        raise Declined(f"{kind.__name__} finds its attributes with code of its own")
    fetch = attrgetter(name)
    step = Step(lambda block: list(map(fetch, block)), (records.step,))
    return from_objects(trace, fetch(records.example), step)


def set_attribute(trace: Trace, owner: Any, name: str, value: Any) -> None:
    kind = type(owner)
    is_plain = not _has_own(kind, "__setattr__") and not hasattr(
        type(_in_classes(kind.__mro__, name)), "__set__"
    )
    if isinstance(owner, PerRow | type) or not is_plain or not kind.__dictoffset__:
        raise side_effect()
    set_at_first_use(trace, vars(owner), name, value)


def set_at_first_use(trace: Trace, container: Any, key: Any, value: Any) -> None:
    """Allow ``if self.f is None: self.f = h5py.File(...)``, the only side effect that is sliced.

    A file must have been opened, and the place must be empty. ``undo`` empties it again.
    """
    if trace.varies(value) or not trace.files.opened:
        raise side_effect()
    if isinstance(container, dict):
        old = trace.watch.entry(container, key)
    else:
        old = trace.watch.same(list.__getitem__, container, key)
    if old is not MISSING and old is not None and old is not False:
        raise side_effect()
    trace.edits.append((container, key, old))
    container[key] = value


def undo(edits: list[tuple[Any, Any, Any]]) -> None:
    while edits:
        container, key, old = edits.pop()
        if old is MISSING:
            del container[key]
        else:
            container[key] = old


def side_effect() -> Declined:
    return Declined("it changes something that outlasts the call", KEEP_STATE_OUTSIDE)
