"""Evaluating a function's statements. Each kind that is allowed has a method of ``Frame``."""

import ast
import linecache
import operator
import weakref
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from inspect import CO_GENERATOR
from types import FunctionType
from typing import Any

from easyloader.vectorize import containers, protocols
from easyloader.vectorize.attributes import set_attribute
from easyloader.vectorize.declined import Declined, Place
from easyloader.vectorize.expressions import OPERATORS, Expressions, unsupported
from easyloader.vectorize.source import Definition, definition_of
from easyloader.vectorize.trace import DEEPEST_CALL, Call, Cases, Trace

_CODE, _DEFAULTS = operator.attrgetter("__code__"), operator.attrgetter("__defaults__")


class Jump(Enum):
    """Why a block of statements ended early."""

    RETURN = auto()
    BREAK = auto()
    CONTINUE = auto()


@dataclass(frozen=True, eq=False)
class Closure:
    """A function's definition, with all that it can see."""

    definition: Definition
    #: The real function that it is, or that it was defined in.
    function: FunctionType
    defaults: dict[str, Any]
    #: The variables of the evaluated functions around it.
    enclosing: ChainMap[str, Any]

    def run(self, call: Call) -> Any:
        trace = call.trace
        if trace.depth >= DEEPEST_CALL:
            raise Declined(f"its calls nest more than {DEEPEST_CALL} deep")
        frame = Frame(trace, self.function, self.enclosing.new_child(self._bind(call)), call.args)
        trace.depth += 1
        try:
            if isinstance(body := self.definition.body, list):
                frame.run(body)
                return frame.result
            with frame.locating(body):
                return frame.value(body)
        finally:
            trace.depth -= 1

    def _bind(self, call: Call) -> dict[str, Any]:
        signature, keywords = self.definition.args, dict(call.kwargs)
        names = _positional_names(self.definition)
        variables = dict(zip(names, call.args, strict=False))
        for name in names[len(call.args) :] + [one.arg for one in signature.kwonlyargs]:
            variables[name] = keywords.pop(name) if name in keywords else self.defaults[name]
        extra = call.args[len(names) :]
        if (extra and not signature.vararg) or (keywords and not signature.kwarg):
            raise TypeError("a function was given too many arguments")
        if signature.vararg:
            variables[signature.vararg.arg] = extra
        if signature.kwarg:
            variables[signature.kwarg.arg] = call.trace.own(keywords)
        return variables


def _positional_names(definition: Definition) -> list[str]:
    return [one.arg for one in definition.args.posonlyargs + definition.args.args]


def _by_name(definition: Definition, defaults: Any) -> dict[str, Any]:
    """The positional defaults by parameter name. They belong to the last parameters."""
    return dict(zip(reversed(_positional_names(definition)), reversed(defaults), strict=False))


def closure_of(trace: Trace, function: FunctionType) -> Closure:
    if trace.watch.same(_CODE, function).co_flags & CO_GENERATOR:
        raise Declined(f"it calls {function.__qualname__}, which is a generator")
    definition = definition_of(function)
    defaults = dict(function.__kwdefaults__ or {})
    if function.__defaults__:
        defaults |= _by_name(definition, trace.watch.same(_DEFAULTS, function))
    return Closure(definition, function, defaults, ChainMap())


class Frame(Expressions):
    """One call of a function."""

    result: Any = None

    def run(self, statements: list[ast.stmt]) -> Jump | None:
        for statement in statements:
            with self.locating(statement):
                self.trace.spend()
                if (run := getattr(self, f"run_{type(statement).__name__}", None)) is None:
                    raise unsupported(statement)
                if (jump := run(statement)) is not None:
                    return jump
        return None

    @contextmanager
    def locating(self, node: ast.stmt | ast.expr) -> Iterator[None]:
        """Add the current line to a ``Declined``.

        Any other error declines too, so that the method raises it itself when torch calls it.
        """
        self.line = node.lineno
        try:
            yield
        except Cases:
            raise
        except Declined as declined:
            declined.place = declined.place or self._place()
            raise
        except Exception as error:
            reason = f"trying it on one row raised {error!r:.200}"
            raise Declined(reason, "", self._place()) from None

    def _place(self) -> Place:
        file = self.function.__code__.co_filename
        return Place(file, self.line, linecache.getline(file, self.line).strip())

    def assign(self, target: ast.expr, value: Any) -> None:
        trace = self.trace
        if isinstance(target, ast.Name):
            self.variables[target.id] = value
        elif isinstance(target, ast.Attribute):
            set_attribute(trace, self.value(target.value), target.attr, value)
        elif isinstance(target, ast.Subscript):
            protocols.set_item(trace, self.value(target.value), self.value(target.slice), value)
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target.elts, protocols.items(trace, value))
        else:
            raise unsupported(target)

    def _unpack(self, targets: list[ast.expr], values: list[Any]) -> None:
        for place, target in enumerate(targets):
            if isinstance(target, ast.Starred) and len(values) >= len(targets) - 1:
                starred = slice(place, place + len(values) - len(targets) + 1)
                values[starred] = [self.trace.own(values[starred])]
        for target, value in zip(targets, values, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, value)

    def closure(self, definition: Definition) -> Closure:
        signature = definition.args
        defaults = _by_name(definition, [self.value(one) for one in signature.defaults])
        for name, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True):
            if default is not None:
                defaults[name.arg] = self.value(default)
        # The closure may be stored among these variables. The trace keeps them alive in its place,
        # since a reference cycle would hold the dataset until the garbage collector runs.
        variables = weakref.proxy(self.trace.own(self.variables))
        return Closure(definition, self.function, defaults, variables)

    def run_Assign(self, node: ast.Assign) -> None:
        is_unpacked = isinstance(node.targets[0], ast.Tuple)
        value = self.consumed(node.value) if is_unpacked else self.value(node.value)
        for target in node.targets:
            self.assign(target, value)

    def run_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.value(node.value))

    def run_AugAssign(self, node: ast.AugAssign) -> None:
        # The target is evaluated twice, which is the same as once if that calls nothing.
        has_call = any(type(one) is ast.Call for one in ast.walk(node.target))
        if has_call or type(node.op) not in OPERATORS:
            raise unsupported(node.op)
        function = getattr(operator, f"i{OPERATORS[type(node.op)].__name__.rstrip('_')}")
        result = self.trace.call(function, self.value(node.target), self.value(node.value))
        self.assign(node.target, result)

    def run_Expr(self, node: ast.Expr) -> None:
        self.value(node.value)

    def run_Pass(self, node: ast.Pass) -> None:
        pass

    def run_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if not isinstance(target, ast.Name):
                raise unsupported(node)
            del self.variables[target.id]

    def run_Return(self, node: ast.Return) -> Jump:
        self.result = None if node.value is None else self.value(node.value)
        return Jump.RETURN

    def run_Break(self, node: ast.Break) -> Jump:
        return Jump.BREAK

    def run_Continue(self, node: ast.Continue) -> Jump:
        return Jump.CONTINUE

    def run_If(self, node: ast.If) -> Jump | None:
        is_check = isinstance(node.body[0], ast.Raise)
        return self.run(node.body if self.holds(node.test, is_check=is_check) else node.orelse)

    def run_Assert(self, node: ast.Assert) -> None:
        if __debug__ and not self.holds(node.test, is_check=True):
            raise AssertionError

    def run_Raise(self, node: ast.Raise) -> None:
        raise Declined("it raises an error for some rows", "")

    def run_For(self, node: ast.For) -> Jump | None:
        sequence = self.consumed(node.iter)
        items = protocols.items(self.trace, sequence)
        is_own = type(sequence) in (list, dict) and self.trace.owns(sequence)
        for item in items:
            self.assign(node.target, item)
            jump = self.run(node.body)
            if is_own and list(map(id, sequence)) != list(map(id, items)):
                raise Declined("it changes what it is looping over")
            if jump is Jump.RETURN:
                return jump
            if jump is Jump.BREAK:
                return None
        return self.run(node.orelse)

    def run_With(self, node: ast.With) -> Jump | None:
        files = []
        for item in node.items:
            files.append(self.value(item.context_expr))
            containers.require_closable(self.trace, files[-1])
            if item.optional_vars is not None:
                self.assign(item.optional_vars, files[-1])
        jump = self.run(node.body)
        for file in files:
            containers.require_closable(self.trace, file)
        return jump

    def run_Try(self, node: ast.Try) -> Jump | None:
        """Handlers are skipped. A batch with a row that raises is left to the method itself."""
        jump = self.run(node.body) or self.run(node.orelse)
        return self.run(node.finalbody) or jump

    def run_FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise unsupported(node)
        self.variables[node.name] = self.closure(node)
