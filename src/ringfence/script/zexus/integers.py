"""Integers of any size.

A script's `int` is always short, so compiled code may add, copy and keep one without paying. A
longer integer is a `Long`, whose operators pay for themselves, wherever the number came from and
wherever they run. Whatever can make a longer one passes it through `sized`, meter or no meter.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ringfence.script.runtime.state import Runtime, running
from ringfence.script.zexus import costs

# Adding a short integer to another may pass this by a few bits, but adding two that are near it
# goes through `sized`. So no loop can make an `int` much longer.
SHORT_BITS = 2048

_PIECE = 600  # below the lowest limit that sys.set_int_max_str_digits accepts
_PIECE_END = 10**_PIECE


def _binary(
    operation: Callable[[int, int], int], pay: Callable[[Runtime, int, int], None]
) -> Callable[[Any, Any], Any]:
    def paid(self: Long, other: Any) -> Any:
        if type(other) is not Long and type(other) is not int:
            return NotImplemented
        if (rt := running()) is not None and rt.meter is not None:
            pay(rt, self.bit_length(), other.bit_length())
        result = operation(self, other)
        return Long(result) if result.bit_length() > SHORT_BITS else result

    return paid


class Long(int):
    """Comparing two allocates nothing and pays nothing, so undoing a write to a map cannot fail."""

    __slots__ = ()

    __add__ = __radd__ = _binary(int.__add__, costs.pay_to_add)
    __sub__ = _binary(int.__sub__, costs.pay_to_add)
    __rsub__ = _binary(int.__rsub__, costs.pay_to_add)
    __mul__ = __rmul__ = _binary(int.__mul__, costs.pay_to_multiply)
    __floordiv__ = _binary(int.__floordiv__, costs.pay_to_divide)
    __mod__ = _binary(int.__mod__, costs.pay_to_divide)
    __rmod__ = _binary(int.__rmod__, costs.pay_to_add)  # the dividend is short
    __rfloordiv__ = _binary(int.__rfloordiv__, costs.pay_to_add)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> int:
        return -self if self < 0 else self

    def __hash__(self) -> int:
        if (rt := running()) is not None:
            costs.pay_to_scan(rt, self.bit_length() >> 4)
        return int.__hash__(self)


INTEGERS = frozenset((int, Long))


def sized(number: Any) -> Any:
    """`number` as a script may hold it."""
    return Long(number) if type(number) is int and number.bit_length() > SHORT_BITS else number


def integer_from_digits(digits: str) -> int:
    """The integer that ASCII `digits` spell, past the 4,300 at which Python's `int` stops."""
    if len(digits) <= _PIECE:
        return int(digits)
    half = len(digits) // 2
    scale: int = 10**half
    return integer_from_digits(digits[:-half]) * scale + integer_from_digits(digits[-half:])


def digits_of(number: int) -> str:
    """`number` in decimal, however long."""
    if -_PIECE_END < number < _PIECE_END:
        return str(number)
    if number < 0:
        return "-" + digits_of(-number)
    half = number.bit_length() * 3 // 20
    high, low = divmod(number, 10**half)
    return digits_of(high) + digits_of(low).zfill(half)
