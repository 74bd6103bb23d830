"""Evaluating expressions. Each kind that is allowed has a method of ``Expressions``."""

import ast
import builtins
import operator
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable
from types import FunctionType
from typing import Any

from easyloader.vectorize import containers, protocols
from easyloader.vectorize.attributes import Super
from easyloader.vectorize.declined import Declined
from easyloader.vectorize.lists import each
from easyloader.vectorize.source import Definition
from easyloader.vectorize.trace import Call, Trace
from easyloader.vectorize.values import Method, PerRow
from easyloader.vectorize.watch import MISSING

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_CONVERSIONS = {ord("s"): str, ord("r"): repr}
_CONTENTS = operator.attrgetter("cell_contents")


def unsupported(node: ast.AST) -> Declined:
    return Declined(f"it uses syntax that has no batch form ({type(node).__name__})")


class Expressions(ABC):
    def __init__(
        self,
        trace: Trace,
        function: FunctionType,
        variables: ChainMap[str, Any],
        arguments: tuple[Any, ...],
    ) -> None:
        self.trace, self.function, self.variables = trace, function, variables
        self._arguments = arguments
        #: The line of the latest step, for a message.
        self.line = 0

    @abstractmethod
    def assign(self, target: ast.expr, value: Any) -> None: ...

    @abstractmethod
    def closure(self, definition: Definition) -> Any: ...

    def value(self, node: ast.expr) -> Any:
        self.trace.spend()
        outer, self.line = self.line, node.lineno
        if (evaluate := getattr(self, f"value_{type(node).__name__}", None)) is None:
            raise unsupported(node)
        value = evaluate(node)
        self.line = outer
        return value

    def consumed(self, node: ast.expr) -> Any:
        """Like ``value``, where the result is iterated at once, so a generator can run eagerly."""
        if isinstance(node, ast.GeneratorExp):
            values = self._comprehension(node.generators, lambda: self.value(node.elt))
            return protocols.iterator(self.trace, values)
        return self.value(node)

    def holds(self, node: ast.expr, *, is_check: bool = False) -> bool:
        """The truth of a condition. See ``protocols.truth``."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return not self.holds(node.operand, is_check=is_check)
        if isinstance(node, ast.BoolOp):
            combine = all if isinstance(node.op, ast.And) else any
            return combine(self.holds(one, is_check=is_check) for one in node.values)
        value = (
            self.value_Compare(node, is_check) if type(node) is ast.Compare else self.value(node)
        )
        return protocols.truth(self.trace, value, is_check=is_check)

    def _listed(self, nodes: list[ast.expr], value: Callable[[ast.expr], Any]) -> list[Any]:
        values = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += protocols.items(self.trace, self.consumed(node.value))
            else:
                values.append(value(node))
        return self.trace.members(self.trace.own(values))

    def _comprehension(self, loops: list[ast.comprehension], make: Callable[[], Any]) -> list[Any]:
        self.variables = self.variables.new_child()
        results = self._run_loops(loops, make)
        self.variables = self.variables.parents
        return self.trace.members(self.trace.own(results))

    def _run_loops(self, loops: list[ast.comprehension], make: Callable[[], Any]) -> list[Any]:
        if not loops:
            return [make()]
        (loop, *inner), results = loops, []
        for item in protocols.items(self.trace, self.consumed(loop.iter)):
            self.assign(loop.target, item)
            if all(map(self.holds, loop.ifs)):
                results += self._run_loops(inner, make)
        return results

    def _named(self, name: str) -> Any:
        if name in self.variables:
            return self.variables[name]
        function, watch = self.function, self.trace.watch
        code = function.__code__
        if name in code.co_freevars and function.__closure__:
            return watch.same(_CONTENTS, function.__closure__[code.co_freevars.index(name)])
        if name not in code.co_varnames + code.co_cellvars:
            if (value := watch.entry(function.__globals__, name)) is not MISSING:
                return value
            if (value := watch.entry(vars(builtins), name)) is not MISSING:
                return value
        raise NameError(name)

    def value_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def value_Name(self, node: ast.Name) -> Any:
        return self._named(node.id)

    def value_Attribute(self, node: ast.Attribute) -> Any:
        return containers.get_attribute(self.trace, self.value(node.value), node.attr)

    def value_Subscript(self, node: ast.Subscript) -> Any:
        return protocols.subscript(self.trace, self.value(node.value), self.value(node.slice))

    def value_Slice(self, node: ast.Slice) -> slice:
        return slice(*[one and self.value(one) for one in (node.lower, node.upper, node.step)])

    def value_Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self._listed(node.elts, self.value))

    def value_List(self, node: ast.List) -> list[Any]:
        return self.trace.own(self._listed(node.elts, self.value))

    def value_Set(self, node: ast.Set) -> set[Any]:
        values = self._listed(node.elts, self.value)
        return self.trace.own({protocols.label(self.trace, one) for one in values})

    def value_Dict(self, node: ast.Dict) -> dict[Any, Any]:
        pairs = []
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                pairs += containers.pairs_of(self.trace, self.value(value))
            else:
                pairs.append((protocols.label(self.trace, self.value(key)), self.value(value)))
        return self.trace.own(dict(pairs))

    def value_ListComp(self, node: ast.ListComp) -> list[Any]:
        return self.trace.own(self._comprehension(node.generators, lambda: self.value(node.elt)))

    def value_DictComp(self, node: ast.DictComp) -> dict[Any, Any]:
        def pair() -> tuple[Any, Any]:
            return protocols.label(self.trace, self.value(node.key)), self.value(node.value)

        return self.trace.own(dict(self._comprehension(node.generators, pair)))

    def value_Lambda(self, node: ast.Lambda) -> Any:
        return self.closure(node)

    def value_IfExp(self, node: ast.IfExp) -> Any:
        return self.value(node.body if self.holds(node.test) else node.orelse)

    def value_BoolOp(self, node: ast.BoolOp) -> Any:
        for operand in node.values[:-1]:
            value = self.value(operand)
            if protocols.truth(self.trace, value) == isinstance(node.op, ast.Or):
                return value
        return self.value(node.values[-1])

    def _operate(self, operation: ast.AST, *operands: Any) -> Any:
        if type(operation) not in OPERATORS:
            raise unsupported(operation)
        return self.trace.call(OPERATORS[type(operation)], *operands)

    def value_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return self.holds(node)
        return self._operate(node.op, self.value(node.operand))

    def value_BinOp(self, node: ast.BinOp) -> Any:
        return self._operate(node.op, self.value(node.left), self.value(node.right))

    def value_Compare(self, node: ast.Compare, is_check: bool = False) -> Any:
        left, result = self.value(node.left), True
        for operation, operand in zip(node.ops, node.comparators, strict=True):
            if not protocols.truth(self.trace, result, is_check=is_check):
                break
            right = self.value(operand)
            left, result = right, self._compare(operation, left, right)
        return result

    def _compare(self, operation: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(operation, ast.Is | ast.IsNot):
            return _is_same(left, right) == isinstance(operation, ast.Is)
        if not isinstance(operation, ast.In | ast.NotIn):
            return self._operate(operation, left, right)
        found = protocols.contains(self.trace, right, left)
        return (
            found if isinstance(operation, ast.In) else self.trace.call(operator.eq, found, False)
        )

    def value_JoinedStr(self, node: ast.JoinedStr) -> Any:
        return each(Call(self.trace, _joined, tuple(map(self.value, node.values)), {}))

    def value_FormattedValue(self, node: ast.FormattedValue) -> Any:
        value = self.value(node.value)
        if node.conversion != -1:
            value = self.trace.call(_CONVERSIONS[node.conversion], value)
        spec = "" if node.format_spec is None else self.value(node.format_spec)
        return self.trace.call(format, value, spec)

    def value_Call(self, node: ast.Call) -> Any:
        function, args = self.value(node.func), self._listed(node.args, self.consumed)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.value(keyword.value)
            if keyword.arg is None:
                kwargs.update(containers.pairs_of(self.trace, value))
            else:
                kwargs[keyword.arg] = value
        if function is super:
            return Super(*args) if args else Super(self._named("__class__"), self._arguments[0])
        return self.trace.call(function, *args, **kwargs)


def _joined(*pieces: str) -> str:
    return "".join(pieces)


def _is_same(left: Any, right: Any) -> bool:
    """``left is right``. Every row has the example's type, so only ``is None`` can be decided."""
    for one, other in (left, right), (right, left):
        if isinstance(one, PerRow | Method) and (other is not None or isinstance(one, Method)):
            raise Declined("it asks whether a row's value is some particular object")
        if isinstance(one, PerRow):
            return one.example is None
    return left is right
