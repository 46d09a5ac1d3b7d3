"""Replaces a file in one step, so that a crash or a full disk leaves the old content whole."""

from __future__ import annotations

import contextlib
import os
import stat


def replace_file(path: str, data: bytes, new_mode: int) -> None:
    """Make `data` the content of `path`. A file that is there keeps its mode and its owner."""
    try:
        old = os.stat(path)
    except FileNotFoundError:
        old = None
    temporary = os.path.join(os.path.dirname(path), f".ringfence-{os.urandom(8).hex()}")
    fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else new_mode)
    try:
        with open(fd, "wb") as file:
            if old:
                with contextlib.suppress(OSError):  # only root may give a file away
                    os.fchown(fd, old.st_uid, old.st_gid)
                os.fchmod(fd, stat.S_IMODE(old.st_mode))
            file.write(data)
            file.flush()
            os.fsync(fd)
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
