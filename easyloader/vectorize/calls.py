"""Calls: by a rule if there is one, and otherwise by evaluating the function's own source."""

import re
import sysconfig
from dataclasses import replace
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import torch

from easyloader.vectorize import containers, hdf5, protocols
from easyloader.vectorize.attributes import plain_attribute, special_method
from easyloader.vectorize.declined import Declined, DeclinedObject, no_rule_for, type_name
from easyloader.vectorize.frames import Cells
from easyloader.vectorize.interpreter import Closure, closure_of
from easyloader.vectorize.rules import METHODS, rule_for
from easyloader.vectorize.trace import Call, Trace
from easyloader.vectorize.values import Method, PerRow, example_of
from easyloader.vectorize.vision import Picture

#: Functions of these libraries need a rule: evaluating their source would only end in a decline.
_OPAQUE = ("numpy", "pandas", "scipy", "h5py", "PIL", "cv2", "random", "logging", "torch")
#: The exceptions, whose source is evaluated as the user's is.
_TRANSPARENT = ("torch.utils.data.dataset", "torch.nn.modules")
_INSTALLED = re.compile(f"^{re.escape(sysconfig.get_path('stdlib'))}|(site|dist)-packages")
_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")


def apply(call: Call) -> Any:
    """The result of any call that the method makes."""
    trace, function = call.trace, call.function
    kind = type(function)
    if "out" in call.kwargs and kind is not Closure:
        raise Declined("it writes a result into an array that it has given")
    if (rule := rule_for(function)) is not None:
        return rule(call)
    if kind is Closure:
        return function.run(call)
    if kind is Method:
        return _call_method(call, function.owner, function.name)
    if kind is MethodType:
        return trace.call(function.__func__, function.__self__, *call.args, **call.kwargs)
    if kind is partial:
        keywords = containers.make_dict(trace, function.keywords, **call.kwargs)
        return trace.call(function.func, *function.args, *call.args, **keywords)
    if kind is FunctionType:
        return _call_function(call)
    if isinstance(function, PerRow | type) or type(kind.__call__) is not FunctionType:
        raise no_rule_for(_name_of(function))
    return _call_object(call)


def _name_of(function: Any) -> str:
    if isinstance(function, PerRow) or type(type(function).__call__) is FunctionType:
        return function.__name__ if isinstance(function, type) else type_name(function)
    name = getattr(function, "__qualname__", getattr(function, "__name__", type_name(function)))
    module = getattr(function, "__module__", None)
    if module == "torch":  # Its qualified names start with that of a private class.
        return f"torch.{function.__name__}"
    return name if module in (None, "builtins") else f"{module}.{name}"


def _call_function(call: Call) -> Any:
    function = call.function
    module = function.__globals__.get("__name__", "")
    if module.partition(".")[0] in _OPAQUE and not module.startswith(_TRANSPARENT):
        raise no_rule_for(_name_of(function))
    try:
        return closure_of(call.trace, function).run(call)
    except Declined as declined:
        # The user can act on the line that calls a library, and not on one inside it.
        is_in_library = declined.place and _INSTALLED.search(declined.place.file)
        if is_in_library and function.__name__ != "__getitem__":
            declined.place = None
        raise


def _call_object(call: Call) -> Any:
    trace, callee = call.trace, call.function
    method = special_method(trace, callee, "__call__")
    if getattr(method, "__func__", None) is torch.nn.Module.__call__:
        _require_no_hooks(trace, callee)
        method = plain_attribute(trace, callee, "forward")
    try:
        return trace.call(method, *call.args, **call.kwargs)
    except Declined as declined:
        if declined.place is not None or isinstance(declined, DeclinedObject):
            raise
        raise no_rule_for(type_name(callee), DeclinedObject) from None


def _require_no_hooks(trace: Trace, module: torch.nn.Module) -> None:
    shared = vars(torch.nn.modules.module)
    for name in _HOOKS:
        for hooks in vars(module)[f"_{name}"], shared[f"_global_{name}"]:
            if protocols.length(trace, hooks):
                raise Declined(f"it calls {type_name(module)}, which has hooks")


def _class_of(owner: Any, example: Any) -> str:
    """The name under which the table of rules lists a value's methods."""
    if isinstance(owner, Cells):
        return "Cells"
    if isinstance(owner, Picture) and not isinstance(example, torch.Tensor):
        return "Image"
    for kind in str, bytes:
        if isinstance(example, kind):
            return kind.__name__
    return "ndarray" if isinstance(example, np.ndarray | np.generic) else type_name(example)


def _call_method(call: Call, owner: Any, name: str) -> Any:
    trace, example = call.trace, example_of(owner)
    if (rule := METHODS.get((_class_of(owner, example), name))) is not None:
        if name == "join":  # It takes any iterable, which an example cannot be made of.
            call = call.on(tuple(protocols.items(trace, *call.args)))
        return rule(replace(call, function=getattr(type(example), name), args=(owner, *call.args)))
    if name in protocols.MAPPING_METHODS and hasattr(type(example), "keys") and not call.kwargs:
        return containers.call_mapping_method(trace, owner, name, *call.args)
    if type(example) in (list, dict, set):
        return containers.call_container_method(trace, owner, name, call)
    if type(owner) in hdf5.GROUPS and name == "close":
        return containers.require_closable(trace, owner)
    raise no_rule_for(f"{type_name(example)}.{name}")
