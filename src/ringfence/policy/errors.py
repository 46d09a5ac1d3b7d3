"""The errors that ringfence raises. Each message names the cause and, where known, the fix."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ringfence.policy.denial import Denial


class RingfenceError(Exception):
    """The base of every error that ringfence raises on purpose."""


class UsageError(RingfenceError, ValueError):
    """An argument or a flag makes no sense."""


class SettingsError(UsageError):
    """A setting, or the file that holds it, cannot be understood."""


class SandboxUnavailable(RingfenceError):
    """The policy cannot be enforced here, so nothing was run."""


class _Refusal(RingfenceError):
    def __init__(self, denial: Denial, message: str | None = None) -> None:
        super().__init__(message or str(denial))
        self.denial = denial

    def __reduce__(self) -> tuple[type[_Refusal], tuple[Denial, str]]:
        return type(self), (self.denial, str(self))


class PermissionDenied(_Refusal):
    """The policy forbids an action. `denial` says which, by what rule, and the remedy."""


class LimitExceeded(_Refusal):
    """A limit was reached. `denial.target` names it: a field of `Limits`."""


class ScriptError(RingfenceError):
    """A script or a Python guest failed. `traceback` is the guest's own, as text."""

    def __init__(
        self,
        message: str,
        *,
        line: int | None = None,
        column: int | None = None,
        traceback: str = "",
        denials: tuple[Denial, ...] = (),
    ) -> None:
        super().__init__(message)
        self.line = line
        self.column = column
        self.traceback = traceback
        self.denials = denials
