"""Chooses the back end for a session."""

from __future__ import annotations

import sys

from ringfence.jail.backend import NoBackend

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ringfence.jail.backend import Backend, Cell, Job
    from ringfence.policy.sandbox import Sandbox


class Backends:
    """The back ends of one session. Each is started at its first use."""

    def __init__(self) -> None:
        self._backend: Backend | None = None

    def prepare(
        self, name: str | None, sandbox: Sandbox, make_job: Callable[[tuple[str, ...]], Job]
    ) -> tuple[Cell, Job, tuple[str, ...]]:
        """A cell from the back end `name`, or from the strongest that works.

        `make_job` takes the further paths that the back end needs hidden. Returns the cell, its
        job, and any lines that the user should see once.
        """
        if name not in (None, "namespaces") or sys.platform != "linux":
            raise NoBackend(f"the {name or 'namespaces'} back end is not available on this host")
        if self._backend is None:
            from ringfence.jail.namespaces.backend import NamespacesBackend

            self._backend = NamespacesBackend()
        job = make_job(self._backend.hides(sandbox))
        return self._backend.prepare(job), job, ()

    def close(self) -> None:
        if self._backend:
            self._backend.close()
