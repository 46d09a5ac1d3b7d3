"""Reads the kernel's table of mounts, to find where else a path shows."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    # A filesystem, the folder in it that is shown, and where.
    Mount = tuple[bytes, bytes, bytes]


def parse(table: bytes) -> list[Mount]:
    rows = (line.split(b" ", 5) for line in table.split(b"\n") if line)
    return [(device, _unescape(root), _unescape(point)) for _, _, device, root, point, _ in rows]


def current() -> list[Mount]:
    try:
        with open("/proc/self/mountinfo", "rb", buffering=0) as file:
            return parse(file.read())
    except (FileNotFoundError, PermissionError):  # macOS, or a container with no /proc
        return []


def other_places(mounts: list[Mount], path: str) -> Iterator[str]:
    """Where other mounts of its filesystem would show `path`, unless something covers them."""
    for device, root, point in mounts:
        if inner := _moved(os.fsencode(path), point, root):
            places = (_moved(inner, *other[1:]) for other in mounts if other[0] == device)
            yield from (each for each in map(os.fsdecode, filter(None, places)) if each != path)


def _moved(path: bytes, old: bytes, new: bytes) -> bytes | None:
    """`path`, were the folder `old` at `new`. None if it does not lie there."""
    old, path = old.rstrip(b"/") + b"/", path.rstrip(b"/") + b"/"
    if not path.startswith(old):
        return None
    return (new.rstrip(b"/") + b"/" + path[len(old) :]).rstrip(b"/") or b"/"


def _unescape(field: bytes) -> bytes:
    if b"\\" not in field:
        return field
    first, *rest = field.split(b"\\")
    return first + b"".join(bytes([int(part[:3], 8)]) + part[3:] for part in rest)
