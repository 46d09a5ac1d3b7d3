"""File effects: path rules, allowed folders, kernel files, encodings and limits."""

import os

import pytest

from ringfence import (
    Caps,
    Interpreter,
    InterpreterBuilder,
    Keyword,
    LimitExceeded,
    Limits,
    PermissionDenied,
    Sandbox,
    ScriptError,
)
from ringfence.script.runtime.effects import files
from ringfence.script.runtime.effects.waiting import CHUNK
from ringfence.script.runtime.errors import GuestError
from ringfence.script.runtime.state import Runtime

READS = [
    *("(file/read P)", "(file/read-lines P)", "(file/for-each-line P list)", "(file/info P)"),
    *("(file/fold-lines P list 0)", "(file/exists? P)", "(file/is-file? P)", "(path/absolute P)"),
    *('(file/copy P "copy")', "(load P)", "(import P)"),
]
WRITES = [
    *('(file/write P "2")', '(file/append P "2")', "(file/write-lines P [2])"),
    '(file/copy "README" P)',
]
MOVES = ["(file/delete P)", '(file/rename P "moved")', '(file/rename "README" P)']


@pytest.fixture(autouse=True)
def _in_the_workspace(workspace, monkeypatch):
    monkeypatch.chdir(workspace)


def within(*folders):
    return InterpreterBuilder().with_allowed_paths(folders).build()


def at(source, path):
    return source.replace("P", f'"{path}"')


@pytest.mark.parametrize("source", [*READS, *WRITES, *MOVES])
def test_allowed_paths_confine_every_function(source, workspace, outside):
    (target := outside / "f").write_text("1")
    (workspace / "folder-link").symlink_to(outside)
    (workspace / "link").symlink_to(target)
    for path in (target, "../outside/f", "folder-link/f", *["link"] * (source not in MOVES)):
        with pytest.raises(PermissionDenied, match=f"path '{target}' is outside allowed direct"):
            within(workspace).eval_str(at(source, path))
    assert target.read_text() == "1"
    within(workspace, outside).eval_str(at(source, target))


def test_a_refusal_names_the_function_and_the_real_path(workspace, scratch):
    sibling = f"{workspace}-2/new"
    caught = within(workspace).eval_str('(try (file/mkdir "no/../../workspace-2/new") (catch e e))')
    assert caught[Keyword("type")] is Keyword("permission-denied")
    assert (caught[Keyword("function")], caught[Keyword("path")]) == ("file/mkdir", sibling)
    assert caught[Keyword("message")] == (
        f"Permission denied: file/mkdir — path '{sibling}' is outside allowed directories"
    )


def test_the_way_to_an_allowed_folder_may_lead_through_others(workspace, outside):
    (workspace / "link").symlink_to(outside)
    assert within(outside).eval_str('(file/write "../outside/f" "1") (file/read "link/f")') == "1"
    assert within("/").eval_str('(file/read "README")') == "hello\n"
    with pytest.raises(PermissionDenied):
        within().eval_str('(file/read "README")')


@pytest.mark.parametrize("source", [*WRITES, *MOVES])
def test_the_sandbox_decides_what_is_written(source, workspace, outside):
    for path in (outside / "f", workspace / ".git/hooks/pre-commit"):
        path.parent.mkdir(exist_ok=True)
        path.write_text("1")
        with pytest.raises(PermissionDenied, match="is refused: "):
            Interpreter.new_with_sandbox(Sandbox()).eval_str(at(source, path))
        assert path.read_text() == "1"
    Interpreter.new_with_sandbox(Sandbox(allow_write=[outside])).eval_str(at(source, outside / "f"))


@pytest.mark.parametrize("source", READS)
def test_the_sandbox_decides_what_is_read(source, home):
    (home / ".ssh").mkdir()
    (key := home / ".ssh/key").write_text("1")
    with pytest.raises(PermissionDenied):
        Interpreter.new_with_sandbox(Sandbox()).eval_str(at(source, key))
    Interpreter.new_with_sandbox(Sandbox(allow_read=[key])).eval_str(at(source, key))


@pytest.mark.parametrize("path", ["/proc/self/environ", "/proc/version", "/dev/null", "link"])
def test_any_restriction_refuses_kernel_files(path, workspace):
    (workspace / "link").symlink_to("/proc/self/status")
    source = f'(string? (file/read "{path}"))'
    assert Interpreter().eval_str(source)
    everything = " ".join(f":{cap}" for cap in Caps.ALL)
    for interpreter, attempt in (
        (Interpreter.new_with_sandbox(Sandbox.deny(Caps.LLM)), source),
        (within("/"), source),
        (Interpreter(), f"(sandbox {{:allow [{everything}]}} {source})"),
    ):
        with pytest.raises(PermissionDenied):
            interpreter.eval_str(attempt)


@pytest.mark.parametrize("folder", ["/proc", "/sys"])
def test_any_restriction_refuses_listing_them(folder):
    assert Interpreter().eval_str(f'(file/list "{folder}")')
    with pytest.raises(PermissionDenied):
        Interpreter.new_with_sandbox(Sandbox.deny(Caps.LLM)).eval_str(f'(file/list "{folder}")')


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_lines_are_the_same_however_the_file_was_saved(encoding, ending, workspace):
    # The first line ends, and the second has a character, across the edge of a chunk.
    lines = ["a" * (CHUNK - 1), "b" * (CHUNK - 2) + "😀" * 3, "", "c\rd", "e"]
    (workspace / "f").write_bytes(ending.join(lines).encode(encoding))
    source = '(reverse (file/fold-lines "f" (fn (seen line) (cons line seen)) \'()))'
    assert Interpreter().eval_str(source) == lines
    assert Interpreter().eval_str('(file/read "f")') == ending.join(lines)


@pytest.mark.parametrize("source", READS[:3])
def test_another_encoding_is_named_as_the_cause(source, workspace):
    (workspace / "f").write_bytes("café".encode("latin-1"))
    with pytest.raises(ScriptError, match="f: stream did not contain valid UTF-8"):
        Interpreter().eval_str(at(source, "f"))


def test_a_failing_callback_closes_the_file_and_keeps_its_own_error():
    interpreter = Interpreter.new_with_sandbox(Sandbox.deny(Caps.SHELL))
    before = os.listdir("/proc/self/fd")
    with pytest.raises(PermissionDenied, match="shell requires"):
        interpreter.eval_str('(file/for-each-line "README" shell)')
    assert len(os.listdir("/proc/self/fd")) <= len(before)


def test_a_large_file_is_streamed_within_a_small_quota_but_not_read_whole(workspace):
    (workspace / "f").write_text(("x" * 999 + "\n") * 8000)
    interpreter = InterpreterBuilder().with_limits(Limits(memory=2 << 20)).build()
    assert interpreter.eval_str('(file/fold-lines "f" (fn (n _) (+ n 1)) 0)') == 8000
    with pytest.raises(LimitExceeded, match="memory"):
        interpreter.eval_str('(file/read "f")')


def test_a_silent_pipe_is_given_up_at_the_deadline():
    os.mkfifo("pipe")
    with pytest.raises(LimitExceeded, match="timeout"):
        InterpreterBuilder().with_limits(Limits(timeout=0.1)).build().eval_str('(file/read "pipe")')


@pytest.mark.parametrize("sandbox", [Sandbox.allow_all(), Sandbox()])
def test_copying_keeps_permissions_and_folders_are_removed_only_as_asked(sandbox, workspace):
    rt = Runtime(sandbox)
    os.chmod("README", 0o750)
    files.make_folder(rt, "f", "a/b")
    files.copy(rt, "f", "README", "a/b/c")
    assert os.stat("a/b/c").st_mode & 0o777 == 0o750
    with pytest.raises(GuestError, match="f a: Directory not empty"):
        files.remove_folder(rt, "f", "a")
    files.remove_folder(rt, "f", "a", recursive=True)
    assert files.kind(rt, "f", "a") is None


def test_an_effect_checks_its_own_capability():
    with pytest.raises(PermissionDenied, match="its_name requires 'fs-read'"):
        files.lines(Runtime(Sandbox.deny(Caps.FS_READ)), "its_name", "README")
