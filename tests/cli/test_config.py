import json

from ringfence.cli import config
from tests.settings.files import project_file, user_file


def test_json_has_the_values_and_their_sources(workspace, capsys):
    user_file({"approvalTimeoutSeconds": "30"})
    project_file(workspace, {"filesystemMode": "read-only", "networkMode": "allow-all"})
    assert config.main(["--json", "--workspace", str(workspace), "--timeout", "5"]) == 0
    out, err = capsys.readouterr()
    shown = json.loads(out)
    sources = shown["sources"]
    assert (shown["approvalTimeoutSeconds"], sources["approvalTimeoutSeconds"]) == (30, "user")
    assert (shown["filesystemMode"], sources["filesystemMode"]) == ("read-only", "project")
    assert (shown["networkMode"], sources["networkMode"]) == ("deny", "default")
    assert (shown["limits"]["timeout"], sources["limits"]["timeout"]) == (5, "flag")
    assert err.count("\n") == 1 and "ringfence trust" in err


def test_the_table_names_the_files_and_is_safe_to_print(workspace, capsys):
    path = project_file(workspace, {"networkAllowlist": ["a.test"], "denyRead": ["\x1b[2J"]})
    config.main(["--workspace", str(workspace)])
    out = " ".join(capsys.readouterr().out.split())
    assert f"Files read: {path}" in out
    assert "networkAllowlist project a.test (unused: networkMode is deny)" in out
    assert "denyRead project \\x1b[2J" in out
