"""Runs pytest as an ordinary user, for a root who has just run the tests as root.

The interpreter or the checkout may lie in a folder that only root can enter. In a mount namespace
of our own, such a folder is replaced by an open one that holds only what the tests need.
"""

import ctypes
import os
import pwd
import subprocess
import sys
from pathlib import Path

CLONE_NEWNS = 0x20000


def open_the_way_to(needed):
    closed = {}
    for path in needed:
        blocking = [folder for folder in path.parents if not folder.stat().st_mode & 0o001]
        if blocking:
            closed.setdefault(blocking[-1], {})[path] = os.open(path, os.O_PATH)
    for folder, paths in closed.items():
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", folder], check=True)
        for path, fd in sorted(paths.items()):
            path.mkdir(parents=True, exist_ok=True)
            bind = ["mount", "--no-canonicalize", "--rbind", f"/proc/self/fd/{fd}", path]
            subprocess.run(bind, check=True, pass_fds=[fd])


def main():
    if os.geteuid() != 0:
        return print("Not root: the guard tests have run as an ordinary user only.")
    if ctypes.CDLL(None).unshare(CLONE_NEWNS) != 0:
        sys.exit("cannot make a mount namespace, so the tests cannot run as an ordinary user")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    os.umask(0o022)
    open_the_way_to({Path(path).resolve() for path in (sys.base_prefix, sys.prefix, os.getcwd())})
    user = pwd.getpwnam("nobody")
    os.setgroups([])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    folders = [each for each in os.environ["PATH"].split(":") if os.access(each, os.X_OK)]
    os.environ.update(PATH=":".join(folders), USER=user.pw_name, LOGNAME=user.pw_name)
    os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = f"/tmp/hypothesis-{user.pw_name}"
    pytest = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *sys.argv[1:]]
    return os.execv(sys.executable, pytest)


if __name__ == "__main__":
    main()
