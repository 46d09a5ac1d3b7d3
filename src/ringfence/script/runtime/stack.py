"""Room on Python's stack for guest recursion.

A guest call is one Python frame, so Python's recursion limit is the guest's too, and costs nothing
to check. That limit belongs to the whole process: it is raised while any script runs, by little
enough that the C stack holds, and put back when the last one ends.
"""

from __future__ import annotations

import sys
from _thread import allocate_lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

# Nested guest calls that always fit, even when each passes through a native such as `map`.
GUARANTEED_DEPTH = 1024
FRAMES = 4 * GUARANTEED_DEPTH + 400

_lock = allocate_lock()
_running = 0
_original = 0
_raised = 0


def reserve() -> None:
    """Make room for `FRAMES` more frames in this thread."""
    global _running, _original, _raised
    depth = 0
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        depth, frame = depth + 1, frame.f_back
    with _lock:
        limit = sys.getrecursionlimit()
        if _running == 0:
            _original = limit
        _running += 1
        _raised = max(limit, depth + FRAMES)
        sys.setrecursionlimit(_raised)


def release() -> None:
    """Undo one `reserve`."""
    global _running
    with _lock:
        _running -= 1
        if _running == 0 and sys.getrecursionlimit() == _raised:
            sys.setrecursionlimit(_original)
