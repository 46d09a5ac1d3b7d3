"""Values as text."""

from __future__ import annotations

from ringfence.script.runtime.state import BoundNative, spend
from ringfence.script.sema.maps import HashMap, Map
from ringfence.script.sema.values import (
    Chain,
    Char,
    Keyword,
    Lambda,
    Opaque,
    Record,
    Symbol,
    Vector,
    function_name,
    type_name,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_UNPAID = 16384
CHAR_NAMES = {" ": "space", "\n": "newline", "\t": "tab", "\r": "return", "\0": "nul"}


def display(value: Any) -> str:
    """The display form: as `show`, but a string at the top is bare."""
    return value if type(value) is str else show(value)


def show(value: Any) -> str:
    """The printed form."""
    kind = type(value)
    if kind is int or kind is Symbol:
        return str(value)
    if kind is Keyword:
        return _paid_for(":" + value.name)
    if kind is str:
        if len(value) > _UNPAID:
            spend(0, len(value))
        return f'"{value}"'
    if kind is tuple or kind is Chain:
        return _enclose("(", value, ")")
    if kind is float:
        return show_float(value)
    if value is None:
        return "nil"
    if kind is bool:
        return "#t" if value else "#f"
    if kind is Vector:
        return _enclose("[", value, "]")
    if kind is Map or kind is HashMap:
        return _enclose("{", [part for entry in value.entries() for part in entry], "}")
    if kind is Char:
        return "#\\" + CHAR_NAMES.get(value.name, value.name)
    if kind is bytes:
        return _enclose("#u8(", value, ")")
    if kind is Record:
        return _enclose("#<record ", (Symbol(value.tag), *value.fields), ">")
    if kind is Lambda or kind is BoundNative:
        name = function_name(value)
        return _paid_for(f"<{type_name(value)} {name}>") if name else "<lambda>"
    return _paid_for(value.describe()) if isinstance(value, Opaque) else f"<{type_name(value)}>"


def _paid_for(text: str) -> str:
    # A name can be as long as any string.
    if len(text) > _UNPAID:
        spend(0, len(text))
    return text


def _enclose(opener: str, items: Iterable[Any], closer: str) -> str:
    # Shared structure can print far larger than it is, so pay as the text grows.
    pieces = []
    size = unpaid = 0
    for item in items:
        piece = show(item)
        pieces.append(piece)
        size += len(piece) + 1
        unpaid += len(piece) + 64
        if unpaid > _UNPAID:
            spend(256, unpaid)
            unpaid = 0
    spend(1 + (unpaid >> 6), size)
    return f"{opener}{' '.join(pieces)}{closer}"


def show_float(number: float) -> str:
    """The shortest digits that read back as `number`, with no exponent."""
    if number != number:
        return "NaN"
    if number.is_integer():
        return f"{number:.1f}"
    digits, _, exponent = repr(number).partition("e-")
    if not exponent:
        return digits
    sign = "-" if number < 0 else ""
    return f"{sign}0.{'0' * (int(exponent) - 1)}{digits.lstrip('-').replace('.', '')}"
