"""Sema's capabilities: their names, what each `--sandbox` denies, and what none of them does."""

import io
import os
import re
import subprocess

import pytest

from ringfence import (
    Caps,
    Interpreter,
    InterpreterBuilder,
    PermissionDenied,
    Sandbox,
    ScriptError,
    Symbol,
)

NAMES = ["fs-read", "fs-write", "shell", "network", "env-read", "env-write", "process", "llm"]

# One real use of each capability, in the order of NAMES. It prints those that are refused.
PROBE = """
(llm/define-provider :own {:complete (fn (request) "hello")})
(for-each (fn (use) (try (use) (catch e (println (:capability e)))))
          (list (fn () (file/read "probe.sema"))
                (fn () (file/write "written" ""))
                (fn () (shell "true"))
                (fn () (http/get "URL"))
                (fn () (env "HOME"))
                (fn () (sys/set-env "A" "b"))
                (fn () (sys/pid))
                (fn () (llm/complete "hi"))))
"""


@pytest.fixture
def probe(workspace, server, monkeypatch):
    monkeypatch.chdir(workspace)
    source = PROBE.replace("URL", f"http://127.0.0.1:{server.port}/")
    (workspace / "probe.sema").write_text(source)
    return source


@pytest.mark.parametrize(("bit", "name"), list(enumerate(NAMES)), ids=NAMES)
def test_a_capability_has_its_bit_its_name_and_no_hold_on_the_others(bit, name):
    cap = getattr(Caps, name.upper().replace("-", "_"))
    assert (int(cap), cap.name(), str(cap), Caps.from_name(name)) == (1 << bit, name, name, cap)
    assert Caps.NONE.union(cap) == cap and Caps.ALL.contains(cap) and not Caps.NONE.contains(cap)
    assert Sandbox.parse_cli(f"no-{name}") == Sandbox.parse_cli(name) == Sandbox.deny(cap)
    assert not Sandbox.deny(cap).is_unrestricted

    Sandbox.allow_all().check(cap, "f")
    Sandbox.deny(~cap).check(cap, "f")
    with pytest.raises(PermissionDenied) as refusal:
        Sandbox.deny(cap).check(cap, "f")
    assert str(refusal.value) == f"Permission denied: f requires '{name}' capability"
    assert refusal.value.denial.target == "f" and f"'{name}'" in refusal.value.denial.rule


def test_nothing_denied_and_nothing_required():
    assert (int(Caps.NONE), Caps.NONE.name()) == (0, "unknown")
    assert Sandbox.deny(Caps.NONE) == Sandbox.allow_all()
    Sandbox.deny(Caps.ALL).check(Caps.NONE, "f")


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("flags", "refused"),
    [
        ([], []),
        (["--sandbox=no-shell"], ["shell"]),
        (["--sandbox=no-shell,no-network,no-fs-write"], ["fs-write", "shell", "network"]),
        (["--sandbox=strict"], ["fs-write", "shell", "network", "env-write", "process", "llm"]),
        (["--sandbox=all"], NAMES),
    ],
    ids=["no flag", "one", "three", "strict", "all"],
)
def test_a_script_is_refused_just_what_the_flag_names(flags, refused, probe, server):
    done = subprocess.run(["sema", *flags, "probe.sema"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, refused, "")
    assert os.path.exists("written") == ("fs-write" not in refused)
    assert server.connections == ("network" not in refused)


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("build", "refused"),
    [
        (Interpreter.new, []),
        (InterpreterBuilder.new().build, []),
        (
            InterpreterBuilder.new()
            .with_sandbox(
                Sandbox.deny(
                    Caps.SHELL.union(Caps.NETWORK).union(Caps.FS_WRITE).union(Caps.ENV_WRITE)
                )
            )
            .build,
            ["fs-write", "shell", "network", "env-write"],
        ),
    ],
    ids=["interpreter", "builder", "four denied"],
)
def test_an_embedded_script_is_refused_just_what_the_host_names(build, refused, probe, capsys):
    build().eval_str(probe)
    assert capsys.readouterr().out.split() == refused


@pytest.mark.parametrize(
    ("source", "value", "output", "errors"),
    [
        ('(display "a")', None, "a", ""),
        ("(print 1)", None, "1", ""),
        ("(newline)", None, "\n", ""),
        ('(print-error "a")', None, "", "a"),
        ('(println-error "a")', None, "", "a\n"),
        ("(read-line)", "one", "", ""),
        ("(read-stdin)", "one\ntwo", "", ""),
        ('(read-many "a 1")', [Symbol("a"), 1], "", ""),
        ('(path/dirname "a/b.c")', "a", "", ""),
        ('(path/basename "a/b.c")', "b.c", "", ""),
        ('(path/extension "a/b.c")', "c", "", ""),
    ],
)
def test_streams_and_path_arithmetic_need_no_capability(source, value, output, errors):
    streams = io.StringIO(), io.StringIO()
    builder = InterpreterBuilder().with_sandbox(Sandbox.deny(Caps.ALL))
    builder.with_stdin(io.StringIO("one\ntwo")).with_stdout(streams[0]).with_stderr(streams[1])
    assert builder.build().eval_str(source) == value
    assert [stream.getvalue() for stream in streams] == [output, errors]


def test_raising_an_error_needs_no_capability():
    with pytest.raises(ScriptError, match="my own words"):
        Interpreter.new_with_sandbox(Sandbox.deny(Caps.ALL)).eval_str('(error "my own words")')


def test_the_help_names_every_capability_and_preset():
    words = re.findall(r"[\w-]+", subprocess.check_output(["sema", "--help"], text=True))
    assert [name for name in (*NAMES, "strict", "all") if name not in words] == []
