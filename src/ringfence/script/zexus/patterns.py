"""Python `ast` nodes made from patterns.

A pattern is a constant of the compiler's, written as Python so that it can be audited. A script's
own text never joins one: it goes into the holes, which are the names of one capital letter, as
finished nodes. So a script cannot name a Python attribute, module or builtin.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import cache
from typing import Any, LiteralString

Where = dict[str, Any]  # the position fields of a node
Holes = dict[str, Any]  # a node, a list of nodes to splice in, or a str for a variable's slot
_Maker = Callable[[Holes, Where], Any]

LOAD = ast.Load()


def statements(pattern: LiteralString, holes: Holes, where: Where) -> list[ast.stmt]:
    return _statements(pattern)(holes, where)  # type: ignore[no-any-return]


def expression(pattern: LiteralString, holes: Holes, where: Where) -> ast.expr:
    return _expression(pattern)(holes, where)  # type: ignore[no-any-return]


@cache
def _statements(pattern: str) -> _Maker:
    first, *rest = pattern.strip("\n").rstrip().split("\n")
    margin = len(first) - len(first.lstrip())
    return _maker(ast.parse("\n".join(line[margin:] for line in (first, *rest))).body)


@cache
def _expression(pattern: str) -> _Maker:
    return _maker(ast.parse(pattern, mode="eval").body)


def _hole(node: object) -> str | None:
    if isinstance(node, ast.Expr):
        node = node.value
    is_hole = isinstance(node, ast.Name) and len(node.id) == 1 and node.id.isupper()
    return node.id if is_hole else None  # type: ignore[attr-defined]


def _maker(part: Any) -> _Maker:
    if isinstance(part, list):
        return _list_maker(part)
    if not isinstance(part, ast.AST) or not part._fields:
        return lambda holes, where: part
    if name := _hole(part):
        context = getattr(part, "ctx", LOAD)

        def fill(holes: Holes, where: Where) -> Any:
            given = holes[name]
            return ast.Name(given, context, **where) if type(given) is str else given

        return fill
    cls = type(part)
    fields = [_maker(getattr(part, field, None)) for field in part._fields]
    if not part._attributes:
        return lambda holes, where: cls(*[field(holes, where) for field in fields])
    return lambda holes, where: cls(*[field(holes, where) for field in fields], **where)


def _list_maker(parts: list[Any]) -> _Maker:
    makers = [(_maker(part), isinstance(part, ast.stmt)) for part in parts]

    def make(holes: Holes, where: Where) -> list[Any]:
        made = []
        for maker, is_statement in makers:
            item = maker(holes, where)
            if type(item) is not list:
                made.append(item)
            else:
                made += item or ([ast.Pass(**where)] if is_statement else [])
        return made

    return make
