"""What large operations cost, paid before they start, since most cannot be interrupted.

The rates are a few times slower than a small server, so that an estimate errs towards refusing.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

from ringfence.script.runtime.meter import Meter
from ringfence.script.runtime.state import Runtime

T = TypeVar("T")

_STEPS_PER_SECOND = 5e6
_SECONDS_PER_NEW_BYTE = 2e-9
_SECONDS_PER_ITEM = 2e-8
_SECONDS_PER_CHARACTER = 5e-9
_SECONDS_PER_COMPARISON = 1e-7
_SECONDS_TO_RESTORE, _SECONDS_TO_RESTORE_AN_ITEM = 2e-6, 8e-8
_BITS_PER_DIGIT = 30
_WORD = 64  # bits; multiplying or dividing by no more is like adding
_NEGLIGIBLE = 1e-4
_BEYOND_ANY_LIMIT = 1 << 64
_PACE = 128
_QUICK = _NEGLIGIBLE / _SECONDS_PER_NEW_BYTE
_SMALL = 512  # bytes that are paid for at the next poll, and not beforehand


def pay(rt: Runtime, size: int, seconds: float = 0.0) -> None:
    """Pay for `size` new bytes, and for `seconds` of work beyond filling them."""
    meter = rt.meter
    if meter is not None:
        size = min(size, _BEYOND_ANY_LIMIT)
        meter.allocate(size)
        if (total := seconds + size * _SECONDS_PER_NEW_BYTE) > _NEGLIGIBLE:
            meter.expect(total)
        if seconds:
            meter.step(int(seconds * _STEPS_PER_SECOND))


def pay_for_scalar(rt: Runtime, size: int, seconds: float = 0.0) -> None:
    """Pay for a new string or integer."""
    if rt.meter is not None:
        if size < _SMALL:
            rt.meter.owed += size
        else:
            pay(rt, size, seconds)


def pay_for_text(rt: Runtime, length: int, *sources: str) -> None:
    """Pay for a string of `length` characters, drawn from `sources`."""
    if rt.meter is not None:
        pay_for_scalar(rt, length if all(map(str.isascii, sources)) else 4 * length)


def pay_for_items(rt: Runtime, count: int, each: int = 8) -> None:
    """Pay for a list of `count` items that take `each` bytes."""
    meter = rt.meter
    if meter is not None:
        if count * each < _SMALL:
            meter.owed += count * each
        elif count < 64:
            meter.allocate(count * each)
        else:
            count = min(count, _BEYOND_ANY_LIMIT)
            pay(rt, count * each, count * _SECONDS_PER_ITEM)


def pay_to_scan(rt: Runtime, length: int) -> None:
    """Pay for one pass over `length` characters."""
    if length > 256:
        pay(rt, 0, length * _SECONDS_PER_CHARACTER)


def pay_to_search(rt: Runtime, string: str, part: str, length: int) -> None:
    """Pay for looking for `part` in `length` characters of `string`."""
    if length > 256:
        is_widened = len(part) <= len(string) and not string.isascii()
        pay(rt, 4 * len(part) if is_widened else 0, length * _SECONDS_PER_CHARACTER)


def pay_to_sort(rt: Runtime, count: int, key_bytes: int) -> None:
    rounds = count.bit_length()
    pay(rt, 24 * count, rounds * (count * _SECONDS_PER_COMPARISON + key_bytes * 2e-10))


def pay_to_undo(meter: Meter, container: Collection[object]) -> None:
    """Pay for a copy of `container`, and for putting it back when the block ends."""
    meter.reserve(_SECONDS_TO_RESTORE + len(container) * _SECONDS_TO_RESTORE_AN_ITEM)
    size = container.__sizeof__()
    meter.allocate(size)
    if size > _SMALL:
        meter.expect(len(container) * _SECONDS_PER_ITEM + size * _SECONDS_PER_NEW_BYTE)
    meter.step(len(container) >> 4)


# The sizes of integers are in bits. Each result exists twice for a moment, as it becomes a `Long`.


def pay_to_add(rt: Runtime, bits: int, other_bits: int) -> None:
    size = (bits if bits > other_bits else other_bits) * 8 // _BITS_PER_DIGIT
    if size < _QUICK and rt.meter is not None:
        rt.meter.allocate(size)  # the common case, where `pay` would take as long as the sum
    else:
        pay(rt, size)


def pay_to_multiply(rt: Runtime, bits: int, other_bits: int) -> None:
    if other_bits <= _WORD:
        return pay_to_add(rt, bits, other_bits)
    small, large = _digits(min(bits, other_bits)), _digits(max(bits, other_bits))
    return pay(rt, 8 * large + 24 * small, 2e-8 * large * small**0.585)  # Karatsuba's method


def pay_to_divide(rt: Runtime, bits: int, divisor_bits: int) -> None:
    if divisor_bits <= _WORD:
        return pay_to_add(rt, bits, divisor_bits)
    digits, divisor = _digits(bits), _digits(divisor_bits)
    return pay(rt, 8 * (digits + divisor), max(digits - divisor, 1) * (4e-9 * divisor + 2e-8))


def pay_for_decimal(rt: Runtime, bits: int) -> None:
    """Pay for turning an integer into decimal text, or back."""
    pay_for_scalar(rt, bits, 3e-9 * _digits(bits) ** 2)


def _digits(bits: int) -> int:
    return min(bits, _BEYOND_ANY_LIMIT) // _BITS_PER_DIGIT + 1


def paced(rt: Runtime, items: Collection[T], each: int = 0) -> Iterable[T]:
    """`items`, at a step and `each` bytes apiece, paid for as a loop goes through them."""
    if rt.meter is None:
        return items
    if len(items) > (stride := rt.meter.stride()) or len(items) > _PACE:
        return chain.from_iterable(_batches(rt, iter(items), min(stride, _PACE), each))
    rt.meter.owed += each * len(items)
    rt.meter.step(len(items))
    return tuple(items)  # what the loop may add to `items` is not paid for


def stepped(rt: Runtime, items: Collection[T], each: int = 0) -> Iterable[T]:
    """As `paced`, one at a time: for a loop of comparisons or lookups, which may be slow."""
    return items if rt.meter is None else _steps(rt.meter, items, each)


def _steps(meter: Meter, items: Iterable[T], each: int) -> Iterator[T]:
    for item in items:
        meter.owed += each
        meter.step()
        yield item


def _batches(rt: Runtime, rest: Iterator[T], count: int, each: int) -> Iterator[list[T]]:
    while batch := list(islice(rest, count)):
        rt.charge(len(batch), each * len(batch))
        yield batch
