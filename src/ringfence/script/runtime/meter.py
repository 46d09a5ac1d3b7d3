"""The meter: steps, time, memory and output, counted against a block's or a program's limits.

Compiled code does this at each function entry and each pass of a loop, so that one copy of a
function serves with and without limits:

    if (meter := rt.meter) is not None:
        meter.fuel -= 1
        if meter.fuel < 0:
            meter.poll()

Once a limit is reached the meter stays tripped, and every later step raises again.
"""

from __future__ import annotations

import sys
from time import monotonic

from ringfence.policy.errors import LimitExceeded
from ringfence.policy.limits import limit_denial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import NoReturn

    from ringfence.policy.limits import Limits
    from ringfence.script.runtime.census import Census
    from ringfence.script.runtime.state import Runtime

_NEVER = float("inf")
# Steps between looks at the clock.
_BATCH = 256
# Bytes that take about as long to make as a step takes.
_BYTES_PER_STEP = 1024
# Batches between looks at the heap, which cost more than looks at the clock.
_BATCHES_PER_SAMPLE = 8
# Bytes that may be compared or copied between looks at the clock.
_BYTES_PER_BATCH = 16 << 20
# After a batch that took longer than this many seconds, the next is shorter.
_SLOW_BATCH = 0.01


class Meter:
    """Counts for one block or one program. An inner meter spends from `rt.meter`, its parent.

    Make it in the function that runs the body: frames above that one hold the body's data.
    """

    not_guest_data = True
    __slots__ = (
        "_batch",
        "_census",
        "_is_wary",
        "_longest_batch",
        "_memory_left",
        "_pace",
        "_polled",
        "_polls",
        "_steps_left",
        "allocated",
        "deadline",
        "frame",
        "fuel",
        "journal",
        "limits",
        "owed",
        "parent",
        "rt",
        "steps",
        "tripped",
        "written",
    )

    def __init__(self, rt: Runtime, limits: Limits) -> None:
        self.rt = rt
        self.limits = limits
        parent = self.parent = rt.meter
        self.frame: FrameType | None = sys._getframe(1)
        self.journal = rt.journal
        self.tripped: LimitExceeded | None = None
        self.steps = self.allocated = self.written = self._polls = 0
        self.owed = 0  # small allocations, which inline code adds up for the next `poll`
        self._longest_batch: int = _BATCH if parent is None else parent._longest_batch
        self._is_wary: bool = parent is not None and parent._is_wary  # weighs at every poll
        self._pace, self._polled = _BATCH, monotonic()
        self.deadline: float = _NEVER if limits.timeout is None else self._polled + limits.timeout
        self._steps_left: float = limits.steps or _NEVER
        self._memory_left: float = limits.memory or _NEVER
        self._census: Census | None = None
        if parent is not None:
            parent._settle()
            self.deadline = min(self.deadline, parent.deadline)
            self._steps_left = min(self._steps_left, parent._steps_left)
            self._memory_left = min(self._memory_left, parent._memory_left)
        self.fuel = self._batch = int(min(self._steps_left, self._longest_batch))

    def close(self) -> None:
        """Charge the parent for all that was spent. Call it when the body ends, however it ends."""
        self._settle()
        self.frame = self._census = None
        parent = self.parent
        if parent is not None:
            parent.fuel -= self.steps + 1
            parent.allocated += self.allocated
            parent._memory_left -= self.allocated
            parent.owed += self.owed
            parent._longest_batch, parent._is_wary = self._longest_batch, self._is_wary

    def step(self, count: int = 1) -> None:
        """Charge for `count` steps of work that is about to be done."""
        self.fuel -= count
        if self.fuel < 0:
            self.poll()

    def allocate(self, size: int) -> None:
        """Charge for `size` bytes that are about to be allocated, or refuse them."""
        self._memory_left -= size
        if self._memory_left < 0:
            self._weigh(size)
        self.allocated += size
        self.fuel -= size // _BYTES_PER_STEP
        if self.fuel < 0:
            self.poll()

    def handles(self, size: int) -> None:
        """Look at the clock and the heap more often, since one step may now take `size` bytes."""
        budget = _BYTES_PER_BATCH
        meter: Meter | None = self
        while meter is not None:
            budget, meter = min(budget, meter.limits.memory or budget), meter.parent
        if size * self._longest_batch * _BATCHES_PER_SAMPLE > budget:
            self._is_wary = True
        if size * self._longest_batch > budget:
            self._longest_batch = budget // size
            self.poll()

    def stride(self) -> int:
        """How many steps a loop in a native may take between payments."""
        return self._longest_batch or 1

    def expect(self, seconds: float) -> None:
        """Refuse an operation that cannot be interrupted, if it would end after the deadline."""
        self._check_time(monotonic() + seconds)

    def time_left(self) -> float | None:
        """Seconds until the deadline, or None. Wait no longer than this, and then `poll`."""
        return None if self.deadline == _NEVER else max(self.deadline - monotonic(), 0.0)

    def output_left(self) -> float:
        """How many more bytes may be written."""
        return min((meter.limits.output or _NEVER) - meter.written for meter in self.chain())

    def wrote(self, size: int) -> None:
        """Charge for `size` bytes of output."""
        chain = self.chain()
        for meter in chain:
            meter.written += size
        for meter in reversed(chain):
            if meter.written > (meter.limits.output or _NEVER):
                self.trip(meter, "output")

    def poll(self) -> None:
        """Raise `LimitExceeded` if any limit is reached, and else hand out more fuel."""
        self._settle()
        if self.tripped is not None:
            raise self.tripped.with_traceback(None)
        if self._steps_left < 0:
            spent, owner = 0, self
            for meter in self.chain():
                spent += meter.steps
                if spent > (meter.limits.steps or _NEVER):
                    owner = meter
            self.trip(owner, "steps")
        now, before = monotonic(), self._polled
        self._check_time(now)
        self._polled = now
        if now - before > _SLOW_BATCH:
            self._pace //= 4
        elif self._pace < _BATCH:
            self._pace = min(2 * self._pace + 1, _BATCH)
        self._polls += 1
        self.allocated += self.owed
        self._memory_left -= self.owed
        self.owed = 0
        is_due = self._is_wary or self._polls % _BATCHES_PER_SAMPLE == 1
        if (is_due and self._memory_left != _NEVER) or self._memory_left < 0:
            self._weigh(0)
        self.fuel = self._batch = int(min(self._steps_left, self._longest_batch, self._pace))

    def chain(self) -> list[Meter]:
        """This meter and those around it, innermost first."""
        chain = [self]
        while (parent := chain[-1].parent) is not None:
            chain.append(parent)
        return chain

    def trip(self, owner: Meter, name: str) -> NoReturn:
        """End everything up to `owner`, whose limit `name` is reached."""
        denial = limit_denial(name, getattr(owner.limits, name))
        if owner.journal is not None:
            denial = denial.replace(remedy=f"Raise it with the block's {name} option")
        error = LimitExceeded(denial)
        for meter in self.chain():
            meter._settle()
            meter.tripped = error
            if meter is owner:
                break
        raise error

    def _settle(self) -> None:
        used = self._batch - self.fuel
        self.steps += used
        self._steps_left -= used
        self.fuel = self._batch = 0

    def _check_time(self, moment: float) -> None:
        if moment >= self.deadline:
            late = [meter for meter in self.chain() if moment >= meter.deadline]
            self.trip(late[-1], "timeout")

    def _weigh(self, coming: int) -> None:
        from ringfence.script.runtime.census import Census

        left, unbilled = _NEVER, 0
        for meter in self.chain():
            unbilled += meter.allocated
            if meter.limits.memory is not None:
                census = meter._census = meter._census or Census(meter)
                room = census.room(self, unbilled, coming)
                if room < 0:
                    self.trip(meter, "memory")
                left = min(left, room)
        self._memory_left = left
