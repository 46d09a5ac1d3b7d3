"""Ordinary failures of file access, as errors that both kinds of `except` clause catch."""

from __future__ import annotations

import os

from ringfence.policy.errors import RingfenceError, UsageError
from ringfence.policy.text import visible

_LONGEST_SHOWN = 1000


class EditError(UsageError):
    """An edit does not fit the file, which is left as it was."""


class FileError(RingfenceError, OSError):
    """A system call failed. The error is also a `FileNotFoundError`, or whichever class fits."""

    def __str__(self) -> str:
        return visible(f"{self.filename[:_LONGEST_SHOWN]}: {self.strerror}")

    def __reduce__(self) -> tuple[object, ...]:
        return file_error, (self.errno, self.filename, self.strerror)


_CLASSES: dict[type[OSError], type[FileError]] = {
    builtin: type(builtin.__name__, (FileError, builtin), {"__module__": __name__})
    for builtin in (
        FileExistsError,
        FileNotFoundError,
        IsADirectoryError,
        NotADirectoryError,
        PermissionError,
    )
}


def os_error(code: int, message: str | None = None) -> OSError:
    """The error that a system call would raise for the errno `code`."""
    return OSError(code, message or os.strerror(code))


def file_error(code: int, path: str, message: str | None = None) -> FileError:
    """The error for the errno `code` at `path`."""
    plain = os_error(code, message)
    return _CLASSES.get(type(plain), FileError)(code, plain.strerror, path)
