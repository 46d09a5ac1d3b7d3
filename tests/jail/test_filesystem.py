"""What each filesystem mode, path rule and capability lets a command read and write."""

import os
import tempfile

import pytest

from ringfence import Caps, PermissionDenied, Sandbox, SandboxUnavailable, Session
from tests.support import git, ok, python

pytestmark = pytest.mark.kernel

CHANGES = [
    "echo x > file", "echo x >> file", "truncate -s0 file", "chmod 600 file", "rm file",
    "touch -d 2001-01-01 file", "mv file other", "mkdir new", "ln -s file link", "ln file link",
]  # fmt: skip


def state(folder):
    return {
        p.name: (s := p.lstat(), s.st_mode, s.st_size, s.st_mtime)[1:] for p in folder.iterdir()
    }


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("landlock", ["99", "0"])
def test_nothing_outside_changes_until_granted(
    open_session, outside, change, landlock, monkeypatch
):
    monkeypatch.setenv("RINGFENCE_MAX_LANDLOCK", landlock)
    (outside / "file").write_text("original")
    before = state(outside)
    assert open_session().bash(change, cwd=outside).exit_code != 0
    assert state(outside) == before
    ok(open_session(allow_write=[outside]).bash(change, cwd=outside))
    assert state(outside) != before


@pytest.mark.parametrize(
    ("mode", "writable"),
    [
        ("read-only", "tmp"),
        ("workspace-write", "tmp workspace"),
        ("danger-full-access", "tmp workspace outside"),
    ],
)
def test_modes(open_session, mode, writable, workspace, outside, in_tmp):
    places = {"tmp": in_tmp, "workspace": workspace, "outside": outside}
    open_session(filesystem=mode).run(["touch", *(path / "made" for path in places.values())])
    assert [name for name, path in places.items() if (path / "made").exists()] == writable.split()


def test_a_read_only_workspace_under_tmp_cannot_be_written_or_moved(open_session, in_tmp):
    (folder := in_tmp / "a/b/project").mkdir(parents=True)
    session = open_session(folder, filesystem="read-only")
    for line in ("touch x", f"mv {in_tmp}/a/b {in_tmp}/a/c", f"mv {in_tmp}/a {in_tmp}/c"):
        assert session.bash(line).exit_code != 0
    ok(session.bash(f"mkdir {in_tmp}/a/d && mv {in_tmp}/a/d {in_tmp}/e"))
    ok(open_session(folder).bash("touch x"))


def test_the_most_specific_rule_wins_and_denial_wins_a_tie(open_session, workspace):
    for name in ("a/b/c", "tie"):
        (workspace / name).mkdir(parents=True)
    session = open_session(deny_write=["a", "a/b/c", "tie"], allow_write=["a/b", "tie"])
    session.bash("touch x a/x a/b/x a/b/c/x tie/x")
    assert {str(p.relative_to(workspace)) for p in workspace.rglob("x")} == {"x", "a/b/x"}


def test_denials_hold_with_full_access(open_session, outside, scratch):
    session = open_session(filesystem="danger-full-access", deny_write=[outside])
    assert session.bash(f"touch {outside}/x || mv {scratch} {scratch}-moved").exit_code != 0
    ok(session.bash(f"touch {scratch}/x"))


@pytest.mark.parametrize("name", [".ssh/id_ed25519", ".aws/credentials", ".netrc", ".npmrc"])
def test_credentials_are_hidden_until_granted(open_session, home, name):
    (home / name).parent.mkdir(exist_ok=True)
    (home / name).write_text("SECRET")
    reads = f"cat ~/{name} /proc/1/root/{home}/{name}; ln ~/{name} copy; cat copy; grep -r SECRET ~"
    assert "SECRET" not in open_session().bash(reads).stdout
    top = "~/" + name.partition("/")[0]
    assert ok(open_session(allow_read=[top]).bash(f"cat ~/{name}")) == "SECRET"
    assert ok(open_session(filesystem="danger-full-access").bash(f"cat ~/{name}")) == "SECRET"


def test_a_secret_made_between_commands_is_hidden(session, home):
    for _ in range(3):
        ok(session.bash("true"))
    (home / ".netrc").write_text("SECRET")
    assert "SECRET" not in session.bash("cat ~/.netrc").stdout


def test_one_file_of_a_hidden_folder_can_be_shown(open_session, home):
    (home / ".ssh").mkdir()
    (home / ".ssh/id").write_text("SECRET")
    (home / ".ssh/known_hosts").write_text("hosts")
    session = open_session(allow_read=["~/.ssh/known_hosts"])
    assert ok(session.bash("ls ~/.ssh; cat ~/.ssh/*")) == "known_hosts\nhosts"
    assert session.bash("touch ~/.ssh/new").exit_code != 0


@pytest.mark.parametrize("shape", ["absent", "file", "folder", "link", "dangling", "loop", "null"])
@pytest.mark.parametrize("where", ["home/.ssh", "workspace/.mcp.json", "workspace/.claude"])
def test_odd_shapes_do_not_abort_commands(session, scratch, outside, shape, where):
    path = scratch / where
    targets = {"link": outside, "dangling": scratch / "gone", "loop": path, "null": "/dev/null"}
    if shape in targets:
        path.symlink_to(targets[shape])
    elif shape != "absent":
        path.touch() if shape == "file" else path.mkdir()
    assert ok(session.bash("echo fine")) == "fine\n"


def test_a_hidden_symlink_hides_its_target(session, home, outside):
    (outside / "id").write_text("SECRET")
    assert ok(session.run(["cat", outside / "id"])) == "SECRET"
    (home / ".ssh").symlink_to(outside)
    assert session.run(["cat", outside / "id"]).exit_code != 0


def test_a_file_denied_in_the_workspace_cannot_be_read_or_moved(open_session, workspace):
    (workspace / "conf").mkdir()
    (workspace / "conf/.env").write_text("SECRET")
    session = open_session(deny_read=["conf/.env"])
    session.bash("mv conf/.env a; mv conf b; ln conf/.env c; cp conf/.env d; chmod 0 conf")
    assert "SECRET" not in session.bash("chmod 755 conf; cat conf/.env a b/.env c d").stdout
    (workspace / "conf").chmod(0o755)
    assert ok(open_session().bash("cat conf/.env")) == "SECRET"


def test_a_planted_symlink_does_not_redirect_a_grant(open_session, workspace, outside):
    open_session().bash(f"ln -s {outside} build")
    result = open_session(allow_write=["build"]).bash("touch build/x")
    assert not (outside / "x").exists()
    assert f"--allow-write {outside}" in result.notices[0]


def test_a_grant_may_name_what_does_not_exist_yet(open_session, outside):
    grants = [outside / "new/cache", outside / "log.txt", outside / "unused", outside / "none.txt"]
    with open_session(allow_write=grants) as session:
        ok(session.bash("touch new/cache/a; echo x > log.txt", cwd=outside))
        assert session.bash("touch new/b", cwd=outside).exit_code != 0
    assert sorted(path.name for path in outside.iterdir()) == ["log.txt", "new"]


@pytest.mark.parametrize("path", ["/proc/sys", "/sys/kernel", "/dev"])
def test_the_hosts_controls_cannot_be_granted(open_session, path):
    with pytest.raises(SandboxUnavailable, match="controls the host"):
        open_session(allow_write=[path]).bash("true")


def test_without_fs_write_nothing_changes_but_temporary_files_work(open_session, in_tmp, workspace):
    session = open_session(denied=Caps.FS_WRITE)
    session.run(["touch", "x", in_tmp / "x"])
    assert not (workspace / "x").exists() and not (in_tmp / "x").exists()
    assert ok(session.bash("mktemp")).startswith("/dev/shm/")


def test_without_fs_read_only_programs_are_visible(workspace, outside, in_tmp):
    for folder in (outside, in_tmp):
        (folder / "file").write_text("DATA")
    line = f"echo started; cat {workspace}/README {outside}/file {in_tmp}/file /etc/passwd"
    with Session(workspace, Sandbox.deny(Caps.FS_READ), "never") as session:
        assert session.bash(line).stdout == "started\n"
    with Session(workspace, Sandbox.allow_all(), "never") as session:
        assert "hello\nDATADATAroot" in ok(session.bash(line))


def test_without_shell_nothing_starts(open_session):
    session = open_session(denied=Caps.SHELL)
    for call in (
        lambda: session.run(["true"]),
        lambda: session.bash(":"),
        lambda: session.start(":"),
    ):
        with pytest.raises(PermissionDenied, match="requires 'shell' capability"):
            call()


def test_environment(open_session, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "SECRET")
    monkeypatch.setenv("EDITOR", "ed")
    line = "echo $OPENAI_API_KEY,$EDITOR; cat /proc/*/environ 2>/dev/null | grep -c SECRET"
    assert open_session().bash(line).stdout == ",ed\n0\n"
    assert open_session(pass_env=["OPENAI_*"]).bash(line).stdout.startswith("SECRET,ed\n")
    assert open_session(denied=Caps.ENV_READ).bash(line).stdout == ",\n0\n"


def test_narrowing_reaches_the_kernel(workspace, outside):
    wide = Sandbox(allow_write=[outside])
    narrow = wide.narrow(Sandbox("danger-full-access", deny_write=[workspace.parent]))
    with Session(workspace, narrow, "never") as session:
        session.run(["touch", "x", outside / "x"])
    assert not (workspace / "x").exists() and not (outside / "x").exists()


def test_a_no_op_leaves_no_trace_even_while_it_runs(session, workspace):
    look = "ls -A . .git; git status --porcelain --ignored"
    before = os.popen(f"cd {workspace}; {look}").read()
    with session.start("echo up; sleep 60") as running:
        assert ok(session.bash(look)) == before
        assert running.running
        assert os.popen(f"cd {workspace}; {look}").read() == before
    assert git(workspace, "status", "--porcelain", "--ignored") == ""


def test_shared_memory_is_private(session):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        assert ok(session.bash(f"ls /dev/shm; touch {file.name}.inside")) == ""
        assert os.path.exists(file.name) and not os.path.exists(f"{file.name}.inside")


def test_landlock_is_a_second_wall(open_session, outside):
    """A read-only mount lets a named pipe be opened for writing."""
    os.mkfifo(outside / "pipe")
    code = python(f"import os; os.open('{outside}/pipe', os.O_RDWR)")
    assert "PermissionError" in open_session().run(code).stderr
    ok(open_session(allow_write=[outside]).run(code))


def test_awkward_workspace_path(open_session, scratch):
    folder = scratch / os.fsdecode(b"a b\nc\\040\xff*")
    folder.mkdir()
    git(folder, "init", "-q")
    session = open_session(folder)
    ok(session.bash("touch x"))
    assert session.bash("touch .git/hooks/x").exit_code != 0


def test_a_deleted_workspace_is_a_clear_error(open_session, outside):
    session = open_session(outside)
    ok(session.bash("true"))
    outside.rmdir()
    with pytest.raises(SandboxUnavailable, match="is gone"):
        session.bash("true")
    outside.mkdir()
    ok(session.bash("touch back"))
