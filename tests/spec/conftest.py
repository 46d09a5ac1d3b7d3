"""Tests that the settings and programs of tau's pi extension, Sema and Zexus work here as written.

They fill in what the tests of each package leave out. docs/stricter.md has the differences.
"""

import contextlib

import pytest

from tests.net.rig import Server, Site


@pytest.fixture
def workspace(scratch):
    """An empty repository, made by hand so that these tests run where there is no git."""
    folder = scratch / "workspace"
    for name in ("hooks", "objects", "refs"):
        (folder / ".git" / name).mkdir(parents=True)
    (folder / ".git/HEAD").write_text("ref: refs/heads/main\n")
    (folder / ".git/config").touch()
    return folder


@pytest.fixture
def server(monkeypatch):
    """A web server on the host's loopback, which the gate also knows as a.test and b.test."""
    monkeypatch.setenv("RINGFENCE_TEST_HOSTS", "a.test=127.0.0.1 b.test=127.0.0.1")
    with contextlib.closing(Server(Site({"/": b"hello"}))) as running:
        yield running
