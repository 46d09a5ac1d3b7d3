"""The errors that travel through guest code, before a language words them for its host."""

from __future__ import annotations

from ringfence.policy.errors import RingfenceError


class GuestError(RingfenceError):
    """A failure that a script may catch.

    `kind` is eval, type-error, arity, unbound, io, llm, reader or user. `details` holds guest
    values that a handler can look at.
    """

    def __init__(self, message: str, kind: str = "eval", **details: object) -> None:
        super().__init__(message)
        self.message = message
        self.kind = kind
        self.details = details


class ScriptExit(RingfenceError):
    """A script asked to end with the status `code`. The script itself cannot catch this."""

    def __init__(self, code: int = 0) -> None:
        super().__init__(code)
        self.code = code

    def __str__(self) -> str:
        return f"the script exited with status {self.code}"
