"""Hands each network denial to the commands that were running when it happened."""

from __future__ import annotations

import _thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ringfence.policy.denial import Denial

MOST_DENIALS = 32
_OVERLAP = "another command was running too, so this may be its denial"
_MORE = "more connections were blocked than are listed"


class Ledger:
    """The open watches of one gate."""

    def __init__(self) -> None:
        self.lock = _thread.allocate_lock()
        self.watches: set[Watch] = set()
        # Records whatever has happened but is still waiting to be read.
        self.catch_up: Callable[[], None] = lambda: None

    def record(self, denial: Denial) -> None:
        """Call this before the client is answered, so that no command ends ahead of its denial."""
        with self.lock:
            for watch in self.watches:
                watch.add(denial, shared=len(self.watches) > 1)


class Watch:
    """The network denials since one command started."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._shared: dict[Denial, bool] = {}
        self._overflowed = False
        ledger.catch_up()
        with ledger.lock:
            ledger.watches.add(self)

    def add(self, denial: Denial, *, shared: bool) -> None:
        if denial in self._shared:
            self._shared[denial] &= shared
        elif len(self._shared) < MOST_DENIALS:
            self._shared[denial] = shared
        else:
            self._overflowed = True

    def denials(self) -> tuple[Denial, ...]:
        """The denials so far, oldest first and without repeats."""
        self._ledger.catch_up()
        with self._ledger.lock:
            found = [_noted(one, _OVERLAP) if both else one for one, both in self._shared.items()]
            if self._overflowed:
                found[-1] = _noted(found[-1], _MORE)
        return tuple(found)

    def close(self) -> None:
        self._ledger.catch_up()
        with self._ledger.lock:
            self._ledger.watches.discard(self)


def _noted(denial: Denial, note: str) -> Denial:
    return denial.replace(note=f"{denial.note}; {note}" if denial.note else note)
