"""Threads without `threading`, which is slow to import and waits for each thread to start."""

from __future__ import annotations

import _thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Task:
    """A call running in a thread that does not keep the process alive."""

    def __init__(self, work: Callable[[], None]) -> None:
        """Start `work`. Raises RuntimeError if the machine has no thread to spare."""
        self._running = _thread.allocate_lock()
        self._running.acquire()
        _thread.start_new_thread(self._run, (work,))

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        finally:
            self._running.release()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the call has ended within `seconds`."""
        ended = self._running.acquire(timeout=-1 if seconds is None else max(seconds, 0))
        if ended:
            self._running.release()
        return ended
