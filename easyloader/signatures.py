"""Decorators for constructors that pass their options on, so that each is declared only once."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def options_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """A function's parameters that have defaults, as keyword-only ones."""
    return [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.default is not parameter.empty
    ]


def forwards_to(*targets: Callable[..., Any]) -> Callable[[Function], Function]:
    """Replace ``**options`` in a function's signature with the options of the targets.

    ``help()`` then lists them, and Lightning needs them there to rebuild a loader.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        named = {
            name: parameter
            for name, parameter in signature.parameters.items()
            if parameter.kind is not parameter.VAR_KEYWORD
        }
        for target in targets:
            for option in options_of(target):
                named.setdefault(option.name, option)
        function.__signature__ = signature.replace(parameters=list(named.values()))  # type: ignore[attr-defined]
        return function

    return decorate


def redirects(target: Callable[..., Any], advice: str) -> Callable[[Function], Function]:
    """Raise a ``TypeError`` with this advice for an option that only the target takes."""

    def decorate(function: Function) -> Function:
        own = inspect.signature(function).parameters
        misplaced = {option.name for option in options_of(target)} - own.keys()

        @wraps(function)
        def checked(*arguments: Any, **options: Any) -> Any:
            if given := misplaced.intersection(options):
                raise TypeError(f"{min(given)} {advice}")
            return function(*arguments, **options)

        return cast(Function, checked)

    return decorate
