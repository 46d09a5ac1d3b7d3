"""The errors that Sema's natives and special forms raise."""

from __future__ import annotations

from ringfence.script.runtime.errors import GuestError
from ringfence.script.sema.costs import quoted
from ringfence.script.sema.printer import show
from ringfence.script.sema.values import Chain, Vector, type_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def type_error(expected: str, value: Any, where: str = "") -> GuestError:
    """`expected E, got G`, and ` in WHERE` if a function's name is given."""
    got = f"{type_name(value)} in {where}" if where else type_name(value)
    return GuestError(f"expected {expected}, got {got}", "type-error", expected=expected, got=got)


def arity_error(name: str, expected: str, got: int) -> GuestError:
    return GuestError(f"{name} expects {expected} args, got {got}", "arity")


def unbound_error(name: str) -> GuestError:
    return GuestError(f"Unbound variable: {quoted(name)}", "unbound", name=name)


def not_callable(value: Any) -> GuestError:
    return GuestError(f"not callable: {show(value)} ({type_name(value)})")


def sequence(value: Any, where: str = "") -> tuple[Any, ...]:
    """The items of a list or a vector. Anything else is a type error."""
    kind = type(value)
    if kind is tuple or kind is Vector:
        return value  # type: ignore[no-any-return]
    if kind is Chain:
        return value.items()  # type: ignore[no-any-return]
    raise type_error("list or vector", value, where)
