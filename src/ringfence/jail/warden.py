"""A supervisor for a command that has no PID namespace: it adopts the orphans, and ends them."""

from __future__ import annotations

import _signal
import os
import sys

from ringfence.jail import supervisor
from ringfence.jail.wire import Wire, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def main(fd: int, _host: int) -> NoReturn:
    host = Wire(fd)
    try:
        os.set_inheritable(fd, False)
        os.closerange(fd + 1, 1 << 16)
        if sys.platform == "linux":
            from ringfence.jail import kernel

            kernel.prctl(kernel.SET_SUBREAPER, 1)
        supervisor.serve(host, end_descendants)
    except BaseException as error:
        host.reply("error", describe(error))
    finally:
        os._exit(0)


def end_descendants() -> int:
    """Kill our children until none is left. Each one's own children become ours as it dies."""
    count = 0
    while found := children_of(os.getpid()):
        for pid in found:
            try:
                os.kill(pid, _signal.SIGKILL)
            except PermissionError:  # it became another user, by sudo
                return count
        for pid in found:
            os.waitpid(pid, 0)
        count += len(found)
    return count


def children_of(parent: int) -> list[int]:
    found = []
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        try:
            if name.isdecimal():
                with open(f"/proc/{name}/stat", "rb") as file:
                    if int(file.read().rpartition(b")")[2].split()[1]) == parent:
                        found.append(int(name))
        except (OSError, IndexError):  # it has just gone
            pass
    return found
