"""Sets aside what a command creates at a guarded path that was absent.

A mount cannot guard a path that does not exist, and a placeholder would litter the workspace. So
such paths are swept while a command runs and once it has ended. Nothing is ever deleted.
"""

from __future__ import annotations

import os
import stat

from ringfence.files.probe import open_folder
from ringfence.policy.paths import matches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Iterable, Iterator

    # An existing folder; the absent path below it, whose last name may hold a `*`; and the names
    # that may stay, of those that fit the `*` or are in a folder that appears at that path.
    Watch = tuple[str, str, tuple[str, ...]]

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_LARGEST_COPY = 64 << 20  # a larger file stays where it is, under its inert name


def sweep(
    watches: Iterable[Watch], store: Callable[[], str], spared: Container[str] = ()
) -> list[tuple[str, str]]:
    """Move whatever has appeared, but `spared` paths, below `store()`. Returns (from, to)."""
    moved = []
    for anchor, rest, exempt in watches:
        first = rest.partition("/")[0]
        try:
            os.lstat(anchor if "*" in first else f"{anchor}/{first}")
        except FileNotFoundError:
            continue
        except OSError:  # it may be hiding behind a folder's mode
            pass
        folder = _enter_anchor(anchor)
        if folder is None:
            continue
        try:
            for parent, path in _planted(folder, anchor, rest.split("/"), exempt):
                if path not in spared and (kept := _set_aside(parent, path, store())):
                    moved.append((path, kept))
        finally:
            os.close(folder)
    return moved


def _enter_anchor(path: str) -> int | None:
    """Open a folder that is known to be pinned, undoing a chmod that would keep us out."""
    above, name = os.path.split(path)
    try:
        parent = open_folder(above)
    except PermissionError:
        if (reopened := _enter_anchor(above)) is None:
            return None
        parent = reopened
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        return _enter(parent, name or ".")
    finally:
        os.close(parent)


def _enter(parent: int, name: str) -> int | None:
    try:
        info = os.stat(name, dir_fd=parent, follow_symlinks=False)
    except PermissionError:
        _unlock(parent)
        info = os.stat(name, dir_fd=parent, follow_symlinks=False)
    except FileNotFoundError:
        return None
    if not stat.S_ISDIR(info.st_mode):
        return None
    handle = os.open(name, _FOLDER | getattr(os, "O_PATH", 0), dir_fd=parent)
    try:
        if info.st_mode & 0o500 != 0o500:
            _unlock(handle)
        return os.open(".", _FOLDER, dir_fd=handle)
    finally:
        os.close(handle)


def _unlock(folder: int) -> None:
    """Give the owner full rights to the very folder that `folder` refers to."""
    target = f"/proc/self/fd/{folder}" if hasattr(os, "O_PATH") else folder
    os.chmod(target, stat.S_IMODE(os.fstat(folder).st_mode) | 0o700)


def _planted(
    folder: int, path: str, names: list[str], exempt: tuple[str, ...]
) -> Iterator[tuple[int, str]]:
    """Each planted entry, as its folder's descriptor and its path. No symlink is followed."""
    name, *below = names
    if "*" in name and not below:
        yield from (
            (folder, f"{path}/{n}")
            for n in os.listdir(folder)
            if matches(n, name) and n not in exempt
        )
        return
    try:
        mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
    except FileNotFoundError:
        return
    here = os.path.join(path, name)
    inner = _enter(folder, name) if below or exempt else None
    if inner is None:
        if not below or stat.S_ISLNK(mode):
            yield folder, here
        return
    try:
        if below:
            yield from _planted(inner, here, below, exempt)
        else:
            yield from ((inner, f"{here}/{n}") for n in os.listdir(inner) if n not in exempt)
    finally:
        os.close(inner)


def _set_aside(folder: int, path: str, store: str) -> str | None:
    """Move `path`, an entry of `folder`, out of harm's way, and return where it now is."""
    name = os.path.basename(path)
    tag = os.urandom(4).hex()
    # A rename in place comes first: it cannot fail for want of space, and it disarms the file.
    inert = f"{name[:200]}.set-aside-{tag}"
    try:
        if os.fstat(folder).st_mode & 0o700 != 0o700:
            _unlock(folder)
        os.rename(name, inert, src_dir_fd=folder, dst_dir_fd=folder)
    except FileNotFoundError:
        return None
    try:
        os.makedirs(store, mode=0o700, exist_ok=True)
        os.mkdir(f"{store}/{tag}", 0o700)
        _move(folder, inert, f"{store}/{tag}/{name}")
    except (OSError, RecursionError):
        return os.path.join(os.path.dirname(path), inert)
    return f"{store}/{tag}/{name}"


def _move(folder: int, name: str, target: str) -> None:
    try:
        os.rename(name, target, src_dir_fd=folder)
    except OSError:  # the store is on another filesystem
        import shutil

        _copy(folder, name, target)
        if os.path.isdir(target) and not os.path.islink(target):
            shutil.rmtree(name, dir_fd=folder)
        else:
            os.unlink(name, dir_fd=folder)


def _copy(folder: int, name: str, target: str) -> None:
    import shutil

    info = os.stat(name, dir_fd=folder, follow_symlinks=False)
    if stat.S_ISLNK(info.st_mode):
        os.symlink(os.readlink(name, dir_fd=folder), target)
        return
    fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        info = os.fstat(fd)
        if stat.S_ISDIR(info.st_mode):
            os.mkdir(target)
            for each in os.listdir(fd):
                _copy(fd, each, f"{target}/{each}")
        elif stat.S_ISREG(info.st_mode) and info.st_size <= _LARGEST_COPY:
            with open(target, "xb") as copy:
                copy.write(os.pread(fd, info.st_size, 0))
            os.chmod(target, info.st_mode & 0o777)
        else:
            raise shutil.SpecialFileError(name)
    finally:
        os.close(fd)
