"""Estimates how much live guest data a block or a program holds.

Natives declare large allocations, and Python's own count of heap blocks shows the small ones.
Neither sees an integer that grows by inline arithmetic, but the pages that it touches show that.
All overstate, since they include garbage and other threads. So they only decide when to walk the
data, and the walk decides whether the limit is reached.
"""

from __future__ import annotations

import gc
import resource
import sys
from functools import partial
from types import CellType, FunctionType

from ringfence.script.runtime.journal import Journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

    from ringfence.script.runtime.meter import Meter

_BYTES_PER_BLOCK = 96
_LONG = 256
_OBJECTS_PER_CLOCK_CHECK = 4096
_CONTAINERS = (tuple, list, dict, set, frozenset, CellType)
# The insides of an `immutables.Map`, which its versions share.
_MAP_NODES = ("map_bitmap_node", "map_array_node", "map_collision_node")
_LEAVES = frozenset({str, bytes, int, float, bytearray})
# The references to an object that only one container holds: that one, ours, and the argument.
_UNSHARED = 3


class Census:
    """The memory account of one meter."""

    not_guest_data = True

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._quota = meter.limits.memory or 0
        self._live = 0
        self._declared = 0
        self._older: set[int] = set()
        self._blocks = sys.getallocatedblocks()
        self._touched = _touched()

    def room(self, running: Meter, declared: int, coming: int) -> int:
        """Bytes that may be declared, after `coming`, before asking again. Negative to refuse."""
        if coming > self._quota:
            return -1
        blocks = sys.getallocatedblocks()
        self._blocks = min(self._blocks, blocks)
        growth = declared - self._declared + (blocks - self._blocks) * _BYTES_PER_BLOCK
        # Near the limit, walking after every allocation would take quadratic time.
        allowed = max(self._quota - self._live, self._quota // 4)
        growth = max(growth, *map(int.__sub__, _touched(), self._touched))
        if growth + coming <= allowed:
            return allowed - growth - coming
        self._live = self._measure(running, self._quota - coming) + coming
        self._declared = declared + coming
        self._blocks = sys.getallocatedblocks()
        self._touched = _touched()
        if self._live > self._quota:
            return -1
        return max(self._quota - self._live, self._quota // 4)

    def _measure(self, running: Meter, enough: int) -> int:
        meter = self._meter
        chain = running.chain()
        journals = [each.journal for each in chain[: chain.index(meter) + 1] if each.journal]
        for journal in journals:
            journal.forget_garbage()
        inner, outer = _locals(meter.frame)
        if meter.journal is None:
            return _walk(running, [*inner, *meter.rt.roots], set(), enough)
        for journal in journals:
            inner += _written(journal)
        if not self._older:
            size = _walk(running, list(inner), set(), enough)
            if size <= enough:
                return size
            # Some of that may be older than the block, and is not the block's to pay for. The
            # journal keeps all of it alive, so it need be found only once.
            older: set[int] = set()
            _mark_older(running, [*outer, *meter.rt.roots], journals, older)
            self._older = older
        for journal in journals:
            self._older.difference_update(journal.containers)
        return _walk(running, inner, self._older, enough)


def _touched() -> tuple[int, int]:
    """Bytes of pages faulted in, which misses huge pages, and of the peak, which never falls."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return usage.ru_minflt * resource.getpagesize(), peak


def _locals(boundary: FrameType | None) -> tuple[list[Any], list[Any]]:
    """The values of the local variables in the frames inside `boundary`, and in the rest."""
    inner: list[Any] = []
    outer: list[Any] = []
    values = inner
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame is boundary:
            values = outer
        module = frame.f_globals.get("__name__", "ringfence.script.")
        if module != __name__ and module.startswith("ringfence.script."):
            snapshot = frame.f_locals
            if snapshot is not frame.f_globals:
                values += snapshot.values()
                if type(snapshot) is dict:
                    _release(snapshot)
        frame = frame.f_back
    return inner, outer


def _release(snapshot: dict[str, Any]) -> None:
    # Before Python 3.13 a frame keeps this copy, and so its values, until it returns. A debugger
    # writes the copy back to the frame, so it must stay whole under one.
    if sys.gettrace() is None:
        snapshot.clear()


def _written(journal: Journal) -> Iterator[Any]:
    for (_, key), (table, _) in journal.items.items():
        yield table.get(key)
    for (_, name), (owner, _) in journal.attributes.items():
        yield getattr(owner, name)
    for whole, _ in journal.containers.values():
        yield whole


def _parts(value: Any) -> list[Any] | None:
    """What `value` holds, or None if it is not guest data."""
    kind = type(value)
    if kind is dict:
        return [*value, *value.values()]
    if kind is FunctionType:
        # Compiled code lists under this name the constants that it keeps alive.
        return [*(value.__closure__ or ()), value.__globals__.get("guest_data")]
    if kind is partial:
        return [value.func, *value.args]
    if isinstance(value, _CONTAINERS):
        return gc.get_referents(value)
    if kind.__module__.startswith("immutables") or kind.__name__ in _MAP_NODES:
        return gc.get_referents(value)
    if kind.__module__.startswith("ringfence.script.") and not hasattr(kind, "not_guest_data"):
        return None if kind is Journal else gc.get_referents(value)
    return None


def _walk(running: Meter, pending: list[Any], older: set[int], enough: int) -> int:
    """The size of all that `pending` leads to, less `older`. It stops once past `enough`."""
    seen: set[int] = set()
    size = count = 0
    while pending and size <= enough:
        value = pending.pop()
        count += 1
        if count % _OBJECTS_PER_CLOCK_CHECK == 0:
            running.expect(0)
        if id(value) in seen or id(value) in older:
            continue
        # Remembering every object would take more memory than the objects do.
        if sys.getrefcount(value) > _UNSHARED:
            seen.add(id(value))
        if type(value) in _LEAVES:
            size += sys.getsizeof(value)
        elif (parts := _parts(value)) is not None:
            size += max(sys.getsizeof(value), 8 * len(parts))
            while len(parts) > _LONG and size <= enough:
                running.expect(0)
                size += _take_run(parts, pending)
            pending += parts[:_LONG]
            parts.clear()
    return size


def _take_run(parts: list[Any], pending: list[Any]) -> int:
    """Take a run off the end of `parts`: weigh it at C's speed if that can be, or else queue it."""
    run = parts[-_OBJECTS_PER_CLOCK_CHECK:]
    del parts[-_OBJECTS_PER_CLOCK_CHECK:]
    kind, *others = set(map(type, run))
    if not others and kind in _LEAVES and max(map(sys.getrefcount, run)) <= _UNSHARED:
        size_of: Any = kind.__sizeof__
        return sum(map(size_of, run))
    pending += dict(zip(map(id, run), run, strict=True)).values()
    return 0


def _mark_older(
    running: Meter, pending: list[Any], journals: list[Journal], seen: set[int]
) -> None:
    """Add to `seen` all that `pending` led to before the writes in `journals`."""
    copies: dict[int, Any] = {}
    for journal in journals:  # innermost first, so that the oldest state wins
        copies.update((place, saved) for place, (_, saved) in journal.containers.items())
    replaced: dict[int, set[int]] = {}
    for journal in journals:
        for (place, key), (table, _) in journal.items.items():
            replaced.setdefault(place, set()).add(id(table.get(key)))
        for (place, name), (owner, _) in journal.attributes.items():
            replaced.setdefault(place, set()).add(id(getattr(owner, name)))
    count = 0
    while pending:
        value = pending.pop()
        place = id(value)
        count += 1
        if count % _OBJECTS_PER_CLOCK_CHECK == 0:
            running.expect(0)
        if place in seen:
            continue
        if place in copies:
            # The container itself stays unmarked: what was added to it is the block's.
            pending.append(copies[place])
            continue
        seen.add(place)
        if type(value) not in _LEAVES and (parts := _parts(value)):
            newer = replaced.get(place)
            pending += [part for part in parts if id(part) not in newer] if newer else parts
