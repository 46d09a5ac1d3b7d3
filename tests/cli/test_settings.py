import io

import pytest

from ringfence import Caps
from ringfence.cli import settings
from ringfence.settings.layers import load
from tests.settings.files import project_file, user_file
from tests.settings.terminal import converse


@pytest.fixture
def edit(workspace, monkeypatch):
    def edit(argv, *answers):
        monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"{line}\n" for line in answers)))
        return settings.main([*argv, "--workspace", str(workspace)])

    return edit


def test_on_a_terminal(workspace):
    text = '{\r\n  "theme": "dark", // mine\r\n  "sandbox": {"networkMode": "deny"}\r\n}\r\n'
    path = user_file(text.encode("utf-16"))
    status, _ = converse(
        ["settings"],
        workspace,
        ("Which file?", "1\r"),
        ("to quit:", "networkMode\r"),
        ("New value", "3\r"),
        ("to quit:", "s\r"),
    )
    assert status == 0
    assert path.read_bytes() == text.replace("deny", "allow-all").encode("utf-16")


def test_a_projects_list_starts_from_the_users_and_is_trusted(edit, workspace):
    user_file({"allowWrite": ["/a", "/b"]})
    assert edit([], "2", "allowWrite", "/c", "-1", "", "denied", "llm", "", "13", "1g", "s") == 0
    sandbox = load(workspace).sandbox
    assert (sandbox.allow_write, sandbox.denied) == (("/b", "/c"), Caps.LLM)
    assert sandbox.limits.memory == 1 << 30


def test_a_mistake_is_explained_and_asked_again(edit, workspace, capsys):
    edit(["--user"], "99", "1", "readonly", "read-only", "denyRead", "*.pem", "-4", "", "s")
    out = capsys.readouterr().out
    assert all(part in out for part in ("'99'", "'read-only'?", "patterns", "no entry 4"))
    assert load(workspace).sandbox.filesystem == "read-only"


def test_unset_takes_a_key_out(edit):
    path = user_file('{"sandbox": {"backend": "srt", "denied": []}}')
    edit(["--user"], "backend", "unset", "s")
    assert path.read_text() == '{"sandbox": {"denied": []}}'


@pytest.mark.parametrize(("ending", "status"), [(["q", "y"], 0), (["q", "n"], 1), ([], 1)])
def test_leaving_saves_nothing(edit, workspace, ending, status):
    assert edit(["--project"], "1", "1", *ending) == status
    assert not (workspace / ".pi").exists()


def test_saving_does_not_trust_what_the_project_brought(edit, workspace, capsys):
    project_file(workspace, {"networkMode": "allow-all"})
    edit(["--project"], "approvalTimeoutSeconds", "5", "s")
    assert "ringfence trust" in capsys.readouterr().out
    assert (load(workspace).approval_timeout, load(workspace).sandbox.network) == (5, "deny")
