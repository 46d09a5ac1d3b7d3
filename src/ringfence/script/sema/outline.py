"""The parse tree of a text, as `sema ast` prints it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from ringfence.script.sema.maps import Map
from ringfence.script.sema.printer import show
from ringfence.script.sema.reader import read
from ringfence.script.sema.values import SEQUENCES, type_name


def as_text(source: str) -> str:
    """One node a line, indented by its depth, with a blank line between top-level forms."""
    return "\n\n".join(["\n".join(_lines(form, 0)) for form in read(source).forms])


def _lines(form: Any, depth: int) -> Iterator[str]:
    title = "  " * depth + type_name(form).title()
    if type(form) in SEQUENCES:
        yield title
        for item in form:
            yield from _lines(item, depth + 1)
    elif type(form) is Map:
        yield title
        for key, value in form.entries():
            yield from _lines(key, depth + 1)
            yield from _lines(value, depth + 2)
    elif type(form) in (str, bool):
        yield f"{title} {json.dumps(form, ensure_ascii=False)}"
    else:
        yield title if form is None else f"{title} {show(form)}"


def as_json(source: str) -> str:
    """An object for a single form, and else an array of them."""
    nodes = [_node(form) for form in read(source).forms]
    return json.dumps(nodes[0] if len(nodes) == 1 else nodes, indent=2, ensure_ascii=False)


def _node(form: Any) -> dict[str, Any]:
    node: dict[str, Any] = {"type": type_name(form)}
    if type(form) in SEQUENCES:
        node["children"] = list(map(_node, form))
    elif type(form) is Map:
        node["entries"] = [{"key": _node(k), "value": _node(v)} for k, v in form.entries()]
    elif type(form) is bytes:
        node["value"] = list(form)
    elif form is not None:
        node["value"] = None if form in (1e999, -1e999) else getattr(form, "name", form)
    return node
