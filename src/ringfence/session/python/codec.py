"""The data that crosses between host and guest. Decoding builds plain values and runs nothing.

Each value is a tag byte, then a 4-byte size or count where it has one, then its content.
"""

from __future__ import annotations

import sys
from struct import Struct
from struct import error as StructError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

MAX_BYTES = 64 << 20
MAX_DEPTH = 100
MAX_VALUES = 2_000_000
# Keys that share a hash make a dict take quadratic time, and numbers can be chosen to.
_MOST_ALIKE = 32
# Such keys are compared, and one comparison of large ones can take hours in C.
_LARGEST_ALIKE = 4096
_PACE = 1024  # values between two looks at the clock

DATA = "None, booleans, numbers, text, bytes, lists, tuples, sets, dicts and dates"

_HEAD, _FLOAT = Struct("<cI"), Struct("<d")
_CONSTANTS = {b"N": None, b"T": True, b"F": False}
_COLLECTIONS: dict[bytes, Any] = {b"l": list, b"t": tuple, b"s": set, b"z": frozenset}
_TIME = ("hour", "minute", "second", "microsecond")


class NotData(ValueError):
    """A value cannot cross, or bytes do not hold one."""


def encode(value: object, other: Callable[[object], object] | None = None) -> bytes:
    """`other` may give data that stands for a value that is none, or return None."""
    out = bytearray()
    left = MAX_VALUES

    def sized(tag: bytes, data: bytes | bytearray) -> None:
        if len(out) + len(data) > MAX_BYTES:
            raise NotData(f"the value is over {MAX_BYTES >> 20} MiB. Pass it in a file instead")
        out.extend(_HEAD.pack(tag, len(data)) + data)

    def put(value: Any, depth: int) -> None:
        nonlocal left
        if (left := left - 1) < 0:
            raise NotData(f"the value has over {MAX_VALUES:,} parts. Pass it in a file instead")
        if isinstance(value, str):
            sized(b"u", str.encode(value, "utf-8", "surrogatepass"))
        elif value is None or value is True or value is False:
            out.extend(b"N" if value is None else b"T" if value else b"F")
        elif isinstance(value, int):
            sized(b"i", value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))
        elif isinstance(value, float):
            out.extend(b"f" + _FLOAT.pack(value))
        elif isinstance(value, (bytes, bytearray)):
            sized(b"b", value)
        elif depth >= MAX_DEPTH:
            raise NotData(f"the value is nested over {MAX_DEPTH} deep, or contains itself")
        else:
            tag, parts = (b"t", value) if type(value) is tuple else _parts(value, other)
            out.extend(_HEAD.pack(tag, len(parts)))
            for part in parts:
                put(part, depth + 1)

    put(value, 0)
    return bytes(out)


def _parts(value: Any, other: Callable[[object], object] | None) -> tuple[bytes, list[Any]]:
    if isinstance(value, dict):
        return b"d", [part for item in value.items() for part in item]
    for tag, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return tag, list(value)
    if isinstance(value, complex):
        return b"c", [value.real, value.imag]
    # A value of one of these types can exist only once its module is loaded.
    if (decimal := sys.modules.get("decimal")) and isinstance(value, decimal.Decimal):
        return b"m", [str(value)]
    if dates := sys.modules.get("datetime"):
        if isinstance(value, dates.timedelta):
            return b"P", [value.days, value.seconds, value.microseconds]
        day = [value.year, value.month, value.day] if isinstance(value, dates.date) else []
        if isinstance(value, (dates.datetime, dates.time)):
            clock = [getattr(value, name) for name in _TIME]
            return b"W" if day else b"H", [*day, *clock, value.utcoffset()]
        if day:
            return b"D", day
    if other and (stand_in := other(value)) is not None:
        return b"o", [stand_in]
    kind = type(value)
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    raise NotData(f"a {name} cannot cross the sandbox's boundary. Convert it to data: {DATA}")


def decode(
    data: bytes,
    other: Callable[[Any], object] | None = None,
    check: Callable[[], None] = lambda: None,
) -> Any:
    """Whatever the bytes, this returns or raises `NotData`.

    `other` turns a stand-in back. `check` is called often, and may raise to stop the work.
    """
    at, left, taken = 0, MAX_VALUES - 1, 0

    def take(depth: int) -> Any:
        nonlocal at, left, taken
        if not (taken := taken + 1) % _PACE:
            check()
        tag = data[at : at + 1]
        if tag in _CONSTANTS:
            at += 1
            return _CONSTANTS[tag]
        if tag == b"f":
            at += 1 + _FLOAT.size
            return _FLOAT.unpack_from(data, at - _FLOAT.size)[0]
        size = _HEAD.unpack_from(data, at)[1]
        at += _HEAD.size
        if size > len(data) - at:
            raise NotData("it is cut short")
        if tag in b"uib":
            raw, at = data[at : at + size], at + size
            if tag == b"u":
                return raw.decode("utf-8", "surrogatepass")
            return raw if tag == b"b" else int.from_bytes(raw, "little", signed=True)
        # Parts are counted when promised, or each level of nesting could spend the same allowance.
        if depth >= MAX_DEPTH or (left := left - size) < 0:
            raise NotData("it is too deep or has too many parts")
        start, parts = at, [take(depth + 1) for _ in range(size)]
        if tag not in b"dsz":
            return tuple(parts) if tag == b"t" else _build(tag, parts, other)
        keys: Iterable[Any] = parts[::2] if tag == b"d" else parts
        if size > _MOST_ALIKE or at - start > _LARGEST_ALIKE:
            keys = _fair_keys(list(keys), check)
        return dict(zip(keys, parts[1::2], strict=True)) if tag == b"d" else _COLLECTIONS[tag](keys)

    try:
        value = take(0)
    except (StructError, TypeError, ValueError, ArithmeticError, LookupError) as error:
        raise NotData(f"malformed data ({str(error)[:100]})") from None
    if at != len(data):
        raise NotData("malformed data (there is too much of it)")
    return value


def _build(tag: bytes, parts: list[Any], other: Callable[[Any], object] | None) -> object:
    if tag == b"l":
        return parts
    if tag == b"o" and other:
        return other(*parts)
    if tag == b"c":
        real, imaginary = parts
        return complex(float(real), float(imaginary))
    if tag == b"m" and [type(part) for part in parts] == [str]:
        import decimal

        return decimal.Decimal(parts[0])
    import datetime

    if tag in (b"W", b"H"):
        offset = parts.pop()
        zone = None if offset is None else datetime.timezone(offset)
        make: Any = datetime.datetime if tag == b"W" else datetime.time
        return make(*map(int.__index__, parts), tzinfo=zone)
    return {b"D": datetime.date, b"P": datetime.timedelta}[tag](*map(int.__index__, parts))


def _fair_keys(keys: list[Any], check: Callable[[], None]) -> Iterator[Any]:
    """One at a time, since keys with different hashes can still be chosen to crowd a table."""
    # Sorted rather than counted in a dict, which the same numbers could slow down.
    hashes = sorted(map(hash, keys))
    if any(a == b for a, b in zip(hashes, hashes[_MOST_ALIKE:], strict=False)):
        raise NotData(f"over {_MOST_ALIKE} keys have the same hash")
    shared = {hex(a) for a, b in zip(hashes, hashes[1:], strict=False) if a == b}  # noqa: RUF007
    for key in keys:
        check()
        if shared and hex(hash(key)) in shared and len(encode(key, id)) > _LARGEST_ALIKE:
            raise NotData(f"keys of over {_LARGEST_ALIKE >> 10} KiB have the same hash")
        yield key
