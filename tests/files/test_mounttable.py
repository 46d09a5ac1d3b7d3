"""A guarded path is guarded wherever the host's mounts show it."""

import subprocess
import sys
from pathlib import Path

import pytest

from ringfence.files import mounttable
from tests.support import need, python

TABLE = b"""\
20 1 8:1 / / rw - ext4 /dev/a rw
21 20 8:1 / /mnt/whole\\040disk ro - ext4 /dev/a rw
22 20 8:2 /@home /home rw - btrfs /dev/b rw
23 20 8:2 / /pool rw - btrfs /dev/b rw
24 20 8:2 /@home/ada/project /work rw - btrfs /dev/b rw
"""


@pytest.mark.parametrize(
    ("path", "places"),
    [
        ("/etc/shadow", ["/mnt/whole disk/etc/shadow"]),
        ("/", ["/mnt/whole disk"]),
        ("/home/ada/.ssh", ["/mnt/whole disk/home/ada/.ssh", "/pool/@home/ada/.ssh"]),
        ("/work", ["/mnt/whole disk/work", "/home/ada/project", "/pool/@home/ada/project"]),
        ("/workshop", ["/mnt/whole disk/workshop"]),
    ],
)
def test_the_places_that_could_show_a_path(path, places):
    assert list(mounttable.other_places(mounttable.parse(TABLE), path)) == places


@pytest.mark.kernel
def test_a_second_mount_is_no_way_round_a_rule(scratch, home, workspace, in_tmp):
    need("mount")
    (home / ".netrc").write_text("secret")
    (home / "notes").write_text("plain")
    (again := in_tmp / "seen again").mkdir()
    program = f"""
        import subprocess
        from ringfence import PermissionDenied, Sandbox, Session
        subprocess.run(["mount", "--bind", "{scratch}", "{again}"], check=True)
        with Session("{workspace}", Sandbox(), "never") as session:
            print(session.bash("cat '{again}'/home/notes '{again}'/home/.netrc").stdout)
            session.bash("cd '{again}/workspace'; touch new .git/hooks/new")
            try:
                print(session.read("{again}/home/.netrc"))
            except PermissionDenied:
                print("refused")
    """
    simulated = Path(__file__).parents[1] / "jail/simulated.py"
    command = [sys.executable, simulated, "privileged", *python(program)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.split() == ["plain", "refused"], done.stderr
    assert (workspace / "new").exists() and not (workspace / ".git/hooks/new").exists()
