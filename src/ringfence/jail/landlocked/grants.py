"""Turns a mount plan into Landlock grants.

Landlock can only add rights, each for a folder and all below it. So a folder with something
guarded in it is *split*: its other entries are granted one by one, and it takes no new ones. That
would ruin a workspace, so there the protected paths are *kept* by `jail.restorer` instead.
"""

from __future__ import annotations

import os

from ringfence.files.probe import LINK
from ringfence.files.state import state_folder, user_settings_file
from ringfence.jail import landlock
from ringfence.jail.features import cannot
from ringfence.jail.plan import COVERED, WRITABLE, Mount
from ringfence.policy.paths import PROTECTED, USER, WRITE, ancestors, is_within
from ringfence.policy.value import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ringfence.jail.backend import Job

_READ = landlock.READ_FILE | landlock.READ_FOLDER
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")


class Grants(Value):
    """`rights` for each path, the paths to be `kept`, and the writable folders that are `split`."""

    rights: dict[str, int]
    kept: tuple[str, ...]
    split: tuple[str, ...]
    writes_files: bool


def handled_rights(abi: int) -> int:
    return _READ | landlock.write_rights(abi)


def make_grants(job: Job, abi: int) -> Grants:
    plan, kinds = job.plan, job.survey.kinds
    kept = [mount.path for mount in plan.mounts if _is_kept(job, mount)]
    access = {"/": plan.root} | {
        mount.path: mount.access
        for mount in plan.mounts
        if mount.path not in kept and kinds[mount.path] != LINK
    }
    if plan.root == WRITABLE:  # or nothing new could be made in `/`
        access.pop("/sys", None)
    else:
        access["/dev"] = COVERED  # root could read a disk through it

    def inherited(path: str) -> str:
        return next(access[each] for each in (path, *ancestors(path)) if each in access)

    unreadable = [path for path, given in access.items() if given == COVERED]
    unwritable = [path for path, given in access.items() if given != WRITABLE]
    rights: dict[str, int] = {}
    for path, given in access.items():
        if given != COVERED:
            # Listing a folder cannot be granted without the folders below it. Not where `/` is
            # hidden, though, or every name on the host would show.
            if path != "/" or job.survey.command_rules.can_read("/"):
                rights[path] = rights.get(path, 0) | landlock.READ_FOLDER
            for each in _around(path, unreadable):
                rights[each] = rights.get(each, 0) | _READ
        if given == WRITABLE:
            for each in _around(path, unwritable):
                rights[each] = rights.get(each, 0) | landlock.write_rights(abi)
    writes_files = WRITABLE in access.values()
    devices = [*(f"/dev/{name}" for name in _DEVICES), *plan.devices]
    for path in devices:
        rights[path] = _READ | landlock.WRITE_FILE
    if writes_files:  # it is the host's, as /tmp is
        rights[os.path.realpath("/dev/shm")] = handled_rights(abi)
    split = {each for path in unwritable for each in ancestors(path) if inherited(each) == WRITABLE}
    kept += [path for path in plan.pins if kinds[path] == LINK]
    return Grants(rights, tuple(kept), tuple(sorted(split)), writes_files)


def _is_kept(job: Job, mount: Mount) -> bool:
    rule = job.survey.command_rules.forbidding(WRITE, mount.path)
    if not mount.guards or rule is None:
        return False
    workspace = job.survey.workspace
    if rule.origin == USER and mount.path != workspace and is_within(mount.path, workspace):
        what = f"enforce the rule on {mount.path} ({rule.reason}), inside a writable workspace"
        raise cannot("landlock", what, "Drop that rule")
    # We write to our own folders while commands run, so those cannot be put back.
    ours = (state_folder(), os.path.dirname(user_settings_file()), user_settings_file())
    is_ours = any(is_within(os.path.realpath(each), mount.path) for each in ours)
    return rule.origin == PROTECTED and mount.access != COVERED and not is_ours


def _around(path: str, holes: list[str]) -> Iterator[str]:
    """The fewest paths that cover what is now in `path`, without the `holes` below it."""
    below = [hole for hole in holes if hole != path and is_within(hole, path)]
    if not below:
        yield path
        return
    try:
        with os.scandir(path) as entries:
            children = [entry.path for entry in entries if not entry.is_symlink()]
    except OSError:  # we may pass through it, but not list it
        return
    for child in children:
        if child not in below:
            yield from _around(child, below)
