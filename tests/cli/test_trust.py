import io

import pytest

from ringfence import SettingsError
from ringfence.cli import trust
from ringfence.settings.layers import load
from tests.settings.files import project_file
from tests.settings.terminal import converse


@pytest.fixture(autouse=True)
def _in_the_workspace(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    monkeypatch.setattr("sys.stdin", io.StringIO())


def test_show_trust_and_revoke(workspace, capsys):
    project_file(workspace, {"networkMode": "allow-all"})
    for argv, status, network in ((["--show"], 1, "deny"), ([], 0, "allow-all")):
        assert trust.main(argv) == status
        assert "networkMode: allow-all, in place of deny" in capsys.readouterr().out
        assert load(workspace).sandbox.network == network
    assert trust.main(["--show"]) == trust.main(["--revoke"]) == 0
    assert load(workspace).sandbox.network == "deny"


def test_with_no_file_there_is_nothing_to_trust(home, capsys):
    assert trust.main([]) == 0
    assert "does not exist" in capsys.readouterr().out and not list(home.iterdir())


def test_an_unused_allowlist_can_be_trusted(workspace):
    project_file(workspace, {"networkAllowlist": ["a.test"]})
    trust.main([])
    assert load(workspace, flags={"networkMode": "allowlist"}).sandbox.allow_hosts == ("a.test",)


def test_a_state_folder_that_cannot_be_made_is_an_error(workspace, home):
    project_file(workspace, {"networkMode": "allow-all"})
    (home / ".local").touch()
    with pytest.raises(SettingsError, match="XDG_STATE_HOME"):
        trust.main([])


@pytest.mark.parametrize(("answer", "expected"), [("y\n", (0, "allow-all")), ("\n", (1, "deny"))])
def test_a_terminal_is_asked_first(workspace, answer, expected):
    project_file(workspace, {"networkMode": "allow-all"})
    status, shown = converse(["trust"], workspace, ("loosen networkMode?", answer))
    assert "allow-all" in shown
    assert (status, load(workspace).sandbox.network) == expected
