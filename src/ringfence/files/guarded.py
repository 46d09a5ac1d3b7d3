"""File access from outside the jail that obeys the jail's rules.

Every operation walks to its file by descriptors, asks the rules about the path that it really
reached, and then acts on one name in the folder that it holds, following no symlink.
"""

from __future__ import annotations

import errno
import os
import stat
from _thread import allocate_lock

from ringfence.files import aliases, atomic
from ringfence.files.atomic import CAREFULLY, Changed, chunks_of
from ringfence.files.errors import FileError, file_error, os_error
from ringfence.files.walk import Spot, look
from ringfence.policy.errors import PermissionDenied, UsageError
from ringfence.policy.paths import READ, WRITE, parent_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    import builtins
    from collections.abc import Callable, Iterable
    from typing import BinaryIO, TypeVar

    from ringfence.policy.denial import Denial
    from ringfence.policy.paths import PathRules

    Path = str | os.PathLike[str]
    T = TypeVar("T")

MAX_READ = 64 << 20
_MAX_ATTEMPTS = 50
_MAX_DEPTH = 200
_LISTING = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

# Two kinds of WRITE: giving a file content, and taking a name away or giving it to something
# that may lead elsewhere.
_FILL, _MOVE = "fill", "move"

# Agents send edits of one file in parallel, and none may undo another.
_rewriting = allocate_lock()


class GuardedFiles:
    """The files that `rules` allow. Relative paths start at `base`.

    `root_fd` is a descriptor of the `/` of another view, such as a draft's. A refusal raises
    `PermissionDenied`, and any other failure the `FileError` for the system call's errno.
    """

    def __init__(self, rules: PathRules, base: str, *, root_fd: int | None = None) -> None:
        self.rules = rules
        self.base = os.path.abspath(base)
        self._root_fd = root_fd
        self._spellings = aliases.Spellings(rules)

    # Reading

    def resolve(self, path: Path, operation: str = READ, *, follow: bool = True) -> str:
        """The real path of `path`, which need not exist, if `operation` is allowed on it."""
        return self._at(path, operation, lambda spot: spot.path, follow)

    def stat(self, path: Path, *, follow: bool = True) -> os.stat_result:
        return self._at(path, READ, Spot.existing, follow)

    def exists(self, path: Path, *, follow: bool = True) -> bool:
        try:
            self.stat(path, follow=follow)
        except FileError:
            return False
        return True

    def readlink(self, path: Path) -> str:
        def act(spot: Spot) -> str:
            spot.existing()
            return os.readlink(spot.name, dir_fd=spot.folder)

        return self._at(path, READ, act, follow=False)

    def list(self, path: Path) -> builtins.list[str]:
        """The names in a folder, sorted."""

        def act(spot: Spot) -> builtins.list[str]:
            spot.existing()
            fd = os.open(spot.name, _LISTING, dir_fd=spot.folder)
            try:
                return sorted(os.listdir(fd))
            finally:
                os.close(fd)

        return self._at(path, READ, act)

    def open(self, path: Path) -> BinaryIO:
        """A regular file, open for reading."""
        return self._at(path, READ, self._reader)

    def read(self, path: Path, limit: int = MAX_READ) -> bytes:
        """A file's content. One of more than `limit` bytes is an error."""
        if type(limit) is not int or limit < 0:
            raise UsageError(f"limit counts bytes and must be 0 or more, not {limit!r}")

        def act(spot: Spot) -> bytes:
            with self._reader(spot) as file:
                return read_bounded(file, limit)

        return self._at(path, READ, act)

    # Writing

    def write(
        self,
        path: Path,
        data: bytes | Iterable[bytes],
        *,
        parents: bool = True,
        mode: int | None = None,
    ) -> str:
        """Create or replace a file in one step, and return its real path."""

        def act(spot: Spot) -> str:
            _prepare_to_write(spot, parents)
            atomic.replace(spot, [data] if isinstance(data, (bytes, bytearray)) else data, mode)
            return spot.path

        return self._at(path, _FILL, act)

    def rewrite(
        self, path: Path, change: Callable[[BinaryIO | None], bytes], *, create: bool = False
    ) -> str:
        """Replace a file with what `change` makes of it, again if it was changed meanwhile.

        With `create`, a file that is absent or may not be read is passed as None.
        """

        def act(spot: Spot) -> str:
            _prepare_to_write(spot, create)
            try:
                _refuse(self.rules.refusal(READ, spot.path))
                file = self._reader(spot)
            except (FileNotFoundError, PermissionError, PermissionDenied):
                if not create:
                    raise
                data = change(None)
            else:
                with file:
                    data = change(file)
            atomic.replace(spot, [data], if_unchanged=not create)
            return spot.path

        with _rewriting:
            return self._at(path, _FILL, act)

    def append(self, path: Path, data: bytes, *, parents: bool = False) -> str:
        """Add to the end of a file, which is created if absent, and return its real path."""

        def act(spot: Spot) -> str:
            _prepare_to_write(spot, parents)
            fd, opened = _open_file(spot, WRITE, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            try:
                if self._is_shared(opened):
                    self._unshare(spot, data, None)
                else:
                    atomic.append(fd, data)
            finally:
                os.close(fd)
            return spot.path

        return self._at(path, _FILL, act)

    def copy(self, source: Path, target: Path, *, parents: bool = False) -> str:
        """Copy a file's content and permissions, and return the real path of the copy."""
        with self.open(source) as file:
            mode = os.fstat(file.fileno()).st_mode & 0o777
            return self.write(target, chunks_of(file.fileno()), parents=parents, mode=mode)

    def chmod(self, path: Path, mode: int) -> None:
        def act(spot: Spot) -> None:
            # Linux can hold a file that we may not read, and change it by way of /proc.
            by_proc = hasattr(os, "O_PATH") and os.access("/proc/self/fd", os.X_OK)
            flags = os.O_PATH if by_proc else os.O_RDONLY
            if stat.S_ISDIR(spot.existing().st_mode):
                fd, shared = os.open(spot.name, flags | _LISTING, dir_fd=spot.folder), False
            else:
                fd, opened = _open_file(spot, WRITE, flags)
                shared = self._is_shared(opened)
            try:
                if shared:
                    self._unshare(spot, b"", mode)
                else:
                    os.chmod(f"/proc/self/fd/{fd}" if by_proc else fd, mode)
            finally:
                os.close(fd)

        self._at(path, WRITE, act)

    # Names

    def mkdir(
        self, path: Path, *, parents: bool = False, exist_ok: bool = False, mode: int = 0o777
    ) -> None:
        def act(spot: Spot) -> None:
            spot.reach(parents)
            try:
                os.mkdir(spot.name, mode, dir_fd=spot.folder)
            except FileExistsError:
                found = look(spot.name, spot.folder)
                if not (exist_ok and found and stat.S_ISDIR(found.st_mode)):
                    raise

        self._at(path, WRITE, act, follow=exist_ok)

    def remove(self, path: Path) -> None:
        """Remove a file, or a symlink itself."""

        def act(spot: Spot) -> None:
            spot.existing()
            _refuse(self._refusal(_MOVE, spot.path))
            os.unlink(spot.name, dir_fd=spot.folder)

        self._at(path, WRITE, act, follow=False)

    def rmdir(self, path: Path, *, recursive: bool = False) -> None:
        def act(spot: Spot) -> None:
            spot.existing()
            if os.path.basename(os.fspath(path).rstrip("/")) in ("", ".", ".."):
                raise os_error(errno.EINVAL)
            if recursive:
                _empty(spot.name, spot.folder, _MAX_DEPTH)
            os.rmdir(spot.name, dir_fd=spot.folder)

        self._at(path, _MOVE, act, follow=False)

    def rename(self, source: Path, target: Path) -> None:
        """Move a file, a folder or a symlink itself, replacing what is at `target`."""

        def leave(old: Spot) -> None:
            is_folder = stat.S_ISDIR(old.existing().st_mode)

            def arrive(new: Spot) -> None:
                new.reach(create=False)
                if new.must_be_folder and not is_folder:
                    raise os_error(errno.ENOTDIR)
                os.rename(old.name, new.name, src_dir_fd=old.folder, dst_dir_fd=new.folder)

            self._at(target, _MOVE, arrive, follow=False)

        self._at(source, _MOVE, leave, follow=False)

    def symlink(self, text: Path, path: Path) -> None:
        """Make `path` a symlink that holds `text`. Where it leads is judged when it is used."""
        link = _path_text(text)

        def act(spot: Spot) -> None:
            spot.reach(create=False)
            os.symlink(link, spot.name, dir_fd=spot.folder)

        self._at(path, _MOVE, act, follow=False)

    # Deciding

    def _at(self, path: Path, operation: str, act: Callable[[Spot], T], follow: bool = True) -> T:
        """Walk to `path`, check `operation` on what is there, and `act` on it."""
        given = _path_text(path)
        if not given:
            raise file_error(errno.ENOENT, "''")
        expanded = os.path.expanduser(given) if given.partition("/")[0] == "~" else given
        for _ in range(_MAX_ATTEMPTS):
            spot, failed = Spot(self._root_fd), True
            try:
                self._walk(spot, os.path.join(self.base, expanded), operation, follow)
                result = act(spot)
                failed = False
                return result
            except Changed:
                continue
            except FileError:
                raise
            except OSError as error:
                raise file_error(error.errno or errno.EIO, given, error.strerror) from None
            finally:
                spot.close(undo=failed)
        raise file_error(errno.EBUSY, given, "Something else keeps changing this file")

    def _walk(self, spot: Spot, path: str, operation: str, follow: bool) -> None:
        try:
            spot.walk(path, follow, self._check_turn)
        except OSError:
            if spot.path:
                # How a walk fails would tell what a hidden folder holds.
                _refuse(self._refusal(READ if operation == READ else WRITE, spot.path))
            raise
        denial = self._refusal(operation, spot.path)
        if denial and operation == _FILL and spot.found and not stat.S_ISREG(spot.found.st_mode):
            # Or approving "this file" for the session could open a whole folder.
            denial = denial.replace(remedy="Name a regular file", _grant=None)
        _refuse(denial)
        if usual := aliases.firm_path(spot.folder, [*spot.missing, spot.name]):
            _refuse(self._refusal(operation, usual))
        if operation == _MOVE:
            # A writable root that became a symlink would take its grant along to the target.
            _refuse(self.rules.refusal(WRITE, parent_of(spot.path)))

    def _check_turn(self, path: str) -> None:
        """A command cannot see a symlink or a folder that is hidden, so neither can we."""
        _refuse(aliases.kernel_refusal(READ, path))
        if self.rules.forbidding(READ, path) and path not in self.rules.open_links:
            _refuse(self.rules.refusal(READ, path))

    def _refusal(self, operation: str, path: str) -> Denial | None:
        moving, operation = operation == _MOVE, READ if operation == READ else WRITE
        for each in (path, *self._spellings.of(path, moving)):
            denial = aliases.kernel_refusal(operation, each) or (
                self.rules.refusal_to_move(each) if moving else self.rules.refusal(operation, each)
            )
            if denial:
                return denial
        return None

    def _reader(self, spot: Spot) -> BinaryIO:
        spot.existing()
        fd, opened = _open_file(spot, READ, os.O_RDONLY)
        try:
            if opened.st_nlink > 1:
                same_view = self._root_fd is None
                _refuse(aliases.hard_link_refusal(self.rules, spot.path, opened, same_view))
        except BaseException:
            os.close(fd)
            raise
        return open(fd, "rb")

    def _is_shared(self, opened: os.stat_result) -> bool:
        """Whether changing this file in place could change one that the rules guard."""
        return opened.st_nlink > 1 and not all(rule.allow for rule in self.rules)

    def _unshare(self, spot: Spot, tail: bytes, mode: int | None) -> None:
        """Change a copy, so that the file's other hard links stay as they are."""
        from itertools import chain

        with self._reader(spot) as file:
            atomic.replace(spot, chain(chunks_of(file.fileno()), [tail]), mode, if_unchanged=True)


def read_bounded(file: BinaryIO, limit: int) -> bytes:
    """All of a newly opened `file`, unless that is more than `limit` bytes."""
    size = os.fstat(file.fileno()).st_size
    if size <= limit:
        data = file.read(size + 1)
        if len(data) > size:  # it grew, or is one of the kernel's, which have no size
            data += file.read(limit - size)
        if len(data) <= limit:
            return data
    raise os_error(errno.EFBIG, f"File too large: the limit is {limit:,} bytes")


def _refuse(denial: Denial | None) -> None:
    if denial:
        raise PermissionDenied(denial) from None


def _path_text(path: Path) -> str:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise UsageError(f"a path must be text, not {type(text).__name__}")
    try:
        if b"\0" not in os.fsencode(text):
            return text
    except UnicodeEncodeError:
        pass
    raise UsageError(f"the path {text[:200]!r} holds a character that no file name can")


def _require_regular(spot: Spot, operation: str, found: os.stat_result) -> None:
    if stat.S_ISDIR(found.st_mode):
        raise os_error(errno.EISDIR)
    if stat.S_ISLNK(found.st_mode):
        raise Changed
    _refuse(aliases.special_refusal(operation, spot.path, found, spot.folder))


def _prepare_to_write(spot: Spot, parents: bool) -> None:
    """Fail where opening the file to write would, though a rename over it would not."""
    if spot.must_be_folder:
        raise os_error(errno.EISDIR)
    if spot.found:
        _require_regular(spot, WRITE, spot.found)
        if not os.access(spot.name, os.W_OK, dir_fd=spot.folder) and look(spot.name, spot.folder):
            read_only = os.fstatvfs(spot.folder).f_flag & os.ST_RDONLY
            raise os_error(errno.EROFS if read_only else errno.EACCES)
    spot.reach(parents)


def _open_file(spot: Spot, operation: str, flags: int) -> tuple[int, os.stat_result]:
    """Open the regular file at `spot`, and describe the file that was really opened."""
    if spot.found:
        _require_regular(spot, operation, spot.found)
    try:
        fd = os.open(spot.name, flags | CAREFULLY, 0o666, dir_fd=spot.folder)
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENXIO):  # now a symlink, or a FIFO
            raise Changed from None
        raise
    try:
        opened = os.fstat(fd)
        _require_regular(spot, operation, opened)
        # A hard link that was removed just after we opened it would pass for the only name.
        named = look(spot.name, spot.folder)
        if not named or (named.st_ino, named.st_nlink) != (opened.st_ino, opened.st_nlink):
            raise Changed
    except BaseException:
        os.close(fd)
        raise
    spot.found = opened
    return fd, opened


def _empty(name: str, parent: int, depth: int) -> None:
    if not depth:
        raise os_error(errno.ENAMETOOLONG, f"Folders are nested more than {_MAX_DEPTH} deep")
    folder = os.open(name, _LISTING, dir_fd=parent)
    try:
        for entry in os.listdir(folder):
            found = look(entry, folder)
            if found and stat.S_ISDIR(found.st_mode):
                _empty(entry, folder, depth - 1)
                os.rmdir(entry, dir_fd=folder)
            elif found:
                os.unlink(entry, dir_fd=folder)
    finally:
        os.close(folder)
