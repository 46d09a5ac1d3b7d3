"""What the framework adapters have in common."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import TypeVar

from ringfence import PermissionDenied, Result, RingfenceError, UsageError

T = TypeVar("T")


class MissingExtra(RingfenceError, ImportError):
    """A framework is not installed, or is too old."""


@contextlib.contextmanager
def extra(name: str) -> Iterator[None]:
    """Around a framework's imports: say how to install it if they fail."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f"this adapter needs ringfence's {name} extra ({error}). "
            f'In a clone of ringfence, run: pip install ".[{name}]"'
        ) from None


def checked(session: object, kind: type[T]) -> T:
    if not isinstance(session, kind):
        raise UsageError(
            f"this adapter takes ringfence's {kind.__name__}, not {type(session).__name__}"
        )
    return session


@contextlib.contextmanager
def builtin_refusals() -> Iterator[None]:
    """Raise a refusal as the `PermissionError` that frameworks hand back to the model."""
    try:
        yield
    except PermissionDenied as error:
        raise PermissionError(str(error)) from error


def explained_stderr(result: Result) -> str:
    """The command's stderr, followed by the sandbox's lines if it failed or was refused a thing."""
    if not (result.exit_code or result.denials):
        return result.stderr
    # In `text` ours come last, and any line of the command's that looks like one is marked.
    ours = itertools.takewhile(
        lambda line: line.startswith(("[sandbox] ", "SANDBOX_DIAGNOSTIC=")),
        reversed(result.text.splitlines(keepends=True)),
    )
    lines, stderr = "".join(reversed(list(ours))), result.stderr
    return stderr + ("\n" if lines and stderr and not stderr.endswith("\n") else "") + lines
