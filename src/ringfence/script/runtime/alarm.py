"""The alarm: one thread that empties a meter's fuel once its deadline has passed.

A meter reads the clock only every few hundred steps, and a step can be slow without knowing it: a
map's keys may be long, or may collide. With the alarm, the step after the deadline is the last.

The thread runs no guest code and ends nothing itself. It exists only while a script with a
deadline runs, and for a moment after.
"""

from __future__ import annotations

import _signal
import os
from _thread import allocate_lock, start_new_thread
from time import sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ringfence.script.runtime.state import Runtime

_TICK = 0.02
# Starting a thread takes longer than a short block does.
_IDLE_TICKS = 25

_watched: set[Runtime] = set()
_running = allocate_lock()


def watch(rt: Runtime) -> bool:
    """Watch whichever meter `rt` has, until `release`. False if no thread could be started."""
    _watched.add(rt)
    if _running.acquire(False):
        try:
            start_new_thread(_run, ())
        except RuntimeError:
            _running.release()
            return False
    return True


def release(rt: Runtime) -> None:
    _watched.discard(rt)


def _run() -> None:
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())  # they are the host's
    while True:
        try:
            idle = 0
            while idle < _IDLE_TICKS:
                sleep(_TICK)
                idle = 0 if _ring() else idle + 1
        finally:
            _running.release()
        # A script that began just now saw the lock held, and started no thread.
        if not (_watched and _running.acquire(False)):
            return


def _ring() -> bool:
    for rt in tuple(_watched):
        meter = rt.meter
        # Should the script's own write to `fuel` undo this one, the next tick repeats it.
        if meter is not None and meter.time_left() == 0 and meter.fuel >= 0:
            meter.fuel = -1
    return bool(_watched)


def _forget_thread() -> None:
    global _running
    _running = allocate_lock()
    _watched.clear()  # other threads' scripts never end here, and would keep an alarm going


os.register_at_fork(after_in_child=_forget_thread)
