"""A function's syntax tree, if its source is at hand and is what the function runs."""

import __future__

import ast
import dis
import inspect
import linecache
import weakref
from bisect import bisect_left
from collections.abc import Iterator
from tokenize import TokenError
from types import CodeType, FunctionType
from typing import Any, TypeAlias

from easyloader.vectorize.declined import Declined

Definition: TypeAlias = ast.FunctionDef | ast.Lambda

#: These come and go with whether the compiler saw a name imported in the same file.
_PADDING = {"PUSH_NULL", "EXTENDED_ARG", "NOP"}
_definitions: weakref.WeakKeyDictionary[CodeType, Definition | None] = weakref.WeakKeyDictionary()


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    if code not in _definitions:
        linecache.checkcache(code.co_filename)
        lines = linecache.getlines(code.co_filename, function.__globals__)
        if not lines:
            raise Declined(
                f"the source of {function.__qualname__} cannot be found",
                "Define it in a file or a notebook.",
            )
        candidates = (_with_private_names(one, code) for one in _candidates(code, lines))
        matching = (one for one in candidates if _compiles_to(one, code))
        _definitions[code] = next(matching, None)
    if (definition := _definitions[code]) is None:
        raise Declined(
            f"the source of {function.__qualname__} is not the code that it runs",
            "If its file was edited, import it again.",
        )
    return definition


def _candidates(code: CodeType, lines: list[str]) -> list[Definition]:
    first = code.co_firstlineno
    try:
        if code.co_name == "<lambda>":  # It may start anywhere in a statement.
            nodes = ast.walk(ast.parse("".join(lines)))
            return [one for one in nodes if isinstance(one, ast.Lambda) and one.lineno == first]
        text = "".join(inspect.getblock(lines[first - 1 :]))
        if text[:1].isspace():
            text = "\n" * (first - 2) + "if True:\n" + text
        else:
            text = "\n" * (first - 1) + text
        nodes = ast.walk(ast.parse(text))
        return [next(one for one in nodes if isinstance(one, ast.FunctionDef))]
    except (SyntaxError, TokenError, StopIteration):
        return []


def _with_private_names(definition: Definition, code: CodeType) -> Definition:
    """Spell ``self.__x`` as Python does inside a class, which is ``self._Class__x``."""
    owner = code.co_qualname.rpartition(".")[0].rpartition(".")[2].lstrip("_")
    for node in ast.walk(definition):
        if isinstance(node, ast.Attribute) and node.attr[:2] == "__" and node.attr[-2:] != "__":
            node.attr = f"_{owner}{node.attr}"
    return definition


def _compiles_to(definition: Definition, code: CodeType) -> bool:
    """Compile it inside a function that supplies its free variables, and compare the bytecode."""
    module: Any = ast.parse(f"def enclosing({', '.join(code.co_freevars)}): pass")
    if isinstance(definition, ast.Lambda):
        module.body[0].body = [ast.copy_location(ast.Expr(definition), definition)]
    else:
        # Without this, a function that calls itself would find itself in a closure.
        if definition.name not in code.co_freevars:
            module.body[0].body = ast.parse(f"global {definition.name}").body
        module.body[0].body.append(definition)
    flags = code.co_flags & __future__.annotations.compiler_flag
    try:
        (enclosing,) = _inner(compile(module, code.co_filename, "exec", flags, dont_inherit=True))
    except SyntaxError:
        return False
    return any(_fingerprint(one) == _fingerprint(code) for one in _inner(enclosing))


def _inner(code: CodeType) -> Iterator[CodeType]:
    return (constant for constant in code.co_consts if isinstance(constant, CodeType))


def _fingerprint(code: CodeType) -> list[Any]:
    """The instructions of a code object, without the details that depend on its surroundings."""
    instructions = [one for one in dis.get_instructions(code) if one.opname not in _PADDING]
    offsets = [one.offset for one in instructions]
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    meaning: list[Any] = [code.co_name, code.co_varnames, counts]
    for one in instructions:
        argument = one.argval
        if one.opcode in dis.hasjrel:
            argument = bisect_left(offsets, argument)
        elif one.opcode in dis.hasconst:  # 1, 1.0 and True are equal, so compare their text.
            argument = code.co_consts[one.arg or 0]
            if isinstance(argument, CodeType):
                argument = _fingerprint(argument)
            elif not isinstance(argument, frozenset):
                argument = repr(argument)
        meaning.append((one.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument))
    return meaning
