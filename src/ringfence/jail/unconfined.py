"""Runs a command with no confinement, once that is approved. It still leaves no orphan."""

from __future__ import annotations

from ringfence.jail import interpreter
from ringfence.jail.cell import WiredCell


class UnconfinedCell(WiredCell):
    def __init__(self) -> None:
        wire, self._pid = interpreter.start(interpreter.command("ringfence.jail.warden"))
        super().__init__(wire)
        try:
            self.expect("ready")
        except BaseException:
            self.close()
            raise

    def _end_supervisor(self) -> None:
        self._wire.hang_up()

    def _await_end(self) -> None:
        if self._pid:
            interpreter.reap(self._pid)
            self._pid = 0

    def _release(self) -> None:
        self._await_end()
