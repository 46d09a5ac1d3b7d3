"""Refuses, by name, the parts of a job that a back end cannot give."""

from __future__ import annotations

from ringfence.jail.backend import CannotEnforce
from ringfence.jail.guarantees import gaps
from ringfence.policy.text import visible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ringfence.jail.backend import Job


def cannot(backend: str, what: str, fix: str = "") -> CannotEnforce:
    other = "a host with a stronger back end (see `ringfence doctor`)"
    advice = f"{fix}, or use {other}" if fix else f"Use {other}"
    return CannotEnforce(f"the {backend} back end cannot {visible(what)}. {advice}")


def refuse_missing(backend: str, abi: int, job: Job) -> None:
    """Raise if `job` needs something that `backend` declares it lacks."""
    limits = job.sandbox.limits
    wanted = {
        "overlays": job.overlays and "give a command a copy-on-write view",
        "private": job.private and f"give a command the private folder {job.private[0]}",
        "trace": job.trace and "trace a command",
        "limits": (limits.memory or limits.processes) and "enforce a memory or process limit",
    }
    for key in gaps(backend, abi):
        if what := wanted.get(key):
            raise cannot(backend, what)
