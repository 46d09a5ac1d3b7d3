"""What large operations cost, paid before they start, since most cannot be interrupted.

The rates are a few times slower than a small server, so that an estimate errs towards refusing.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

from ringfence.script.runtime.state import Runtime

T = TypeVar("T")

# Straight-line code has no loop to count it, so it pays a step for this many operations.
OPERATIONS_PER_STEP = 32

_STEPS_PER_SECOND = 5e6
_SECONDS_PER_NEW_BYTE = 2e-9
_SECONDS_PER_ITEM = 2e-8
_SECONDS_PER_CHARACTER = 5e-9
_SECONDS_PER_COMPARISON = 1e-7
_BITS_PER_DIGIT = 30
_NEGLIGIBLE = 1e-4
_BEYOND_ANY_LIMIT = 1 << 64
_PACE = 128


def pay(rt: Runtime, size: int, seconds: float = 0.0) -> None:
    """Pay for `size` new bytes, and for `seconds` of work beyond filling them."""
    meter = rt.meter
    if meter is not None:
        size = min(size, _BEYOND_ANY_LIMIT)
        meter.allocate(size)
        if (total := seconds + size * _SECONDS_PER_NEW_BYTE) > _NEGLIGIBLE:
            meter.expect(total)
        meter.step(int(seconds * _STEPS_PER_SECOND))


def pay_for_scalar(rt: Runtime, size: int, seconds: float = 0.0) -> None:
    """Pay for a new string or integer, which inline operations will then take in one step."""
    meter = rt.meter
    if meter is not None:
        if size < 256:
            meter.owed += size
        else:
            pay(rt, size, seconds)
            meter.handles(size)


def admit_integer(rt: Runtime, bits: int) -> None:
    """Accept a new integer, of which each inline operation may then make a copy without paying.

    One step's worth of copies must fit in the memory quota.
    """
    meter = rt.meter
    if meter is not None and bits > 2048:
        copies = OPERATIONS_PER_STEP * 4 * _digits(bits)
        for each in reversed(meter.chain()):
            if copies > (each.limits.memory or copies):
                meter.trip(each, "memory")
        meter.handles(copies)


def pay_for_text(rt: Runtime, length: int, *sources: str) -> None:
    """Pay for a string of `length` characters, drawn from `sources`."""
    if rt.meter is not None:
        pay_for_scalar(rt, length if all(map(str.isascii, sources)) else 4 * length)


def pay_for_items(rt: Runtime, count: int, each: int = 8) -> None:
    """Pay for a list of `count` items that take `each` bytes."""
    meter = rt.meter
    if meter is not None:
        if count < 64:
            meter.owed += count * each
        else:
            count = min(count, _BEYOND_ANY_LIMIT)
            pay(rt, count * each, count * _SECONDS_PER_ITEM)


def pay_to_scan(rt: Runtime, length: int) -> None:
    """Pay for one pass over `length` characters."""
    if length > 256:
        pay(rt, 0, length * _SECONDS_PER_CHARACTER)


def pay_to_sort(rt: Runtime, count: int, key_bytes: int) -> None:
    rounds = count.bit_length()
    pay(rt, 24 * count, rounds * (count * _SECONDS_PER_COMPARISON + key_bytes * 2e-10))


def pay_to_multiply(rt: Runtime, bits: int, other_bits: int) -> None:
    small, large = sorted(map(_digits, (bits, other_bits)))
    pay_for_scalar(rt, 4 * (small + large), 2e-8 * large * small**0.585)  # Karatsuba's method
    admit_integer(rt, bits + other_bits)


def pay_to_divide(rt: Runtime, bits: int, divisor_bits: int) -> None:
    digits, divisor = _digits(bits), _digits(divisor_bits)
    pay_for_scalar(rt, 4 * digits, 4e-9 * max(digits - divisor, 1) * divisor)


def pay_for_decimal(rt: Runtime, bits: int) -> None:
    """Pay for turning an integer into decimal text, or back."""
    pay_for_scalar(rt, bits // 3, 3e-9 * _digits(bits) ** 2)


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


def _batches(rt: Runtime, rest: Iterator[T], count: int, each: int) -> Iterator[list[T]]:
    while batch := list(islice(rest, count)):
        rt.charge(len(batch), each * len(batch))
        yield batch
