"""What the tests of the back ends share."""

import os
import sys
from pathlib import Path

import pytest

from ringfence import Sandbox, Session
from ringfence.jail import guarantees
from tests.support import need, need_a_checkout_outside_tmp

TOOLS = Path(__file__).parents[2] / ".tools"
PROGRAMS = {"bubblewrap": ["bwrap"], "srt": ["srt", "node", "bwrap", "socat", "rg"]}
ON_THIS_SYSTEM = [
    name for name in guarantees.BACKENDS if (name == "seatbelt") == (sys.platform == "darwin")
]


def find_programs(name, monkeypatch):
    """Put what `.ci/install-srt` installed on PATH, and skip if the back end lacks a program."""
    folders = [TOOLS / "srt/bin", TOOLS / "node/bin", os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    need(*PROGRAMS.get(name, ()))
    if name == "srt":
        need_a_checkout_outside_tmp()
    if name == "landlock" and guarantees.landlock_version() < 2:
        pytest.skip("needs a kernel with Landlock")


class Subject:
    """One back end under test, with the guarantees that it declares on this kernel."""

    def __init__(self, name, workspace):
        self.name = name
        self._workspace = workspace
        self._sessions = []

    def gives(self, guarantee):
        assert guarantee in guarantees.GUARANTEES
        return guarantee not in guarantees.gaps(self.name, guarantees.landlock_version())

    def open(self, folder=None, **policy):
        session = Session(folder or self._workspace, Sandbox(**policy), "never", backend=self.name)
        self._sessions.append(session)
        return session

    def close(self):
        for session in self._sessions:
            session.close()
