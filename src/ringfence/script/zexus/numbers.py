"""Integers to and from decimal text, past the 4,300 digits at which Python's own functions stop."""

from __future__ import annotations

_PIECE = 600  # below the lowest limit that sys.set_int_max_str_digits accepts
_PIECE_END = 10**_PIECE


def integer_from_digits(digits: str) -> int:
    """The integer that ASCII `digits` spell."""
    if len(digits) <= _PIECE:
        return int(digits)
    half = len(digits) // 2
    scale: int = 10**half
    return integer_from_digits(digits[:-half]) * scale + integer_from_digits(digits[-half:])


def digits_of(number: int) -> str:
    """`number` in decimal."""
    if -_PIECE_END < number < _PIECE_END:
        return str(number)
    if number < 0:
        return "-" + digits_of(-number)
    half = number.bit_length() * 3 // 20
    high, low = divmod(number, 10**half)
    return digits_of(high) + digits_of(low).zfill(half)
