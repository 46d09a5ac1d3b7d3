"""Which capability each native needs, and that nothing gets round one."""

import json
import os
import subprocess
import sys
import time

import pytest

from ringfence import (
    Caps,
    Interpreter,
    InterpreterBuilder,
    PermissionDenied,
    RingfenceError,
    Sandbox,
    ScriptExit,
)
from tests.script.sema.natives.samples import registry

GATED = {
    Caps.FS_READ: "file/read file/exists? file/list file/is-file? file/is-directory? "
    "file/is-symlink? file/read-lines file/for-each-line file/fold-lines file/info path/absolute "
    "load file/copy",
    Caps.FS_WRITE: "file/write file/append file/delete file/rename file/mkdir file/write-lines "
    "file/copy",
    Caps.SHELL: "shell",
    Caps.NETWORK: "http/get http/post http/put http/delete http/request",
    Caps.ENV_READ: "env sys/env-all",
    Caps.ENV_WRITE: "sys/set-env",
    Caps.PROCESS: "exit sys/args sys/pid sys/which",
    Caps.LLM: "llm/complete llm/chat llm/send llm/stream llm/batch llm/pmap llm/embed llm/extract "
    "llm/classify conversation/say agent/run",
}


def eval_sandboxed(denied, source):
    return Interpreter.new_with_sandbox(Sandbox.deny(denied)).eval_str(source)


def sema(*args):
    return subprocess.run(["sema", *args], capture_output=True, text=True, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize("cap", GATED, ids=str)
def test_exactly_these_natives_need_it_and_say_so_before_counting_arguments(cap):
    names = GATED[cap].split()
    assert {name for name, native in registry().items() if cap in native.needs} == set(names)
    for name in names:
        message = f"Permission denied: {name} requires '{cap}' capability"
        handler = "(catch e (list (:message e) (:function e) (:capability e)))"
        caught = eval_sandboxed(cap, f"(try (apply {name} (range 9)) {handler})")
        assert caught == [message, name, str(cap)]


@pytest.mark.parametrize(
    "source",
    [
        '(shell "true")',
        '(define alias shell) (alias "true")',
        '(apply shell ["true"])',
        '(map shell ["true"])',
        '(eval (read "(shell \\"true\\")"))',
        '(defmacro m () (shell "true")) (m)',
        '(force (delay (shell "true")))',
        '(import "module.sema") (run)',
        '(deftool t "" {:c {}} shell) (llm/define-provider :p {:complete (fn (r)'
        ' {:tool-calls \'({:name "t" :arguments {:c "true"}})})})'
        "(llm/chat [] {:tools [t] :max-tool-rounds 1})",
    ],
)
def test_a_denial_holds_on_every_route(source, scratch, monkeypatch):
    monkeypatch.chdir(scratch)
    (scratch / "module.sema").write_text('(define (run) (shell "true"))')
    with pytest.raises(PermissionDenied, match=r"^Permission denied: shell requires 'shell' capa"):
        eval_sandboxed(Caps.SHELL, source)
    if "defmacro" not in source:
        eval_sandboxed(Caps.PROCESS, source)


@pytest.mark.parametrize(
    "form", ["(load P)", "(import P)", "(apply load [P])", "(eval '(load P))", "(map load [P])"]
)
def test_loading_needs_fs_read_on_every_route(form, scratch):
    (scratch / "m.sema").write_text("(define x 1)")
    source = form.replace("P", f'"{scratch}/m.sema"')
    eval_sandboxed(~Caps.FS_READ, source)
    with pytest.raises(PermissionDenied, match="requires 'fs-read'"):
        eval_sandboxed(Caps.FS_READ, source)
    inside = f'(llm/define-provider :p {{:complete (fn (r) {source} "")}}) (llm/complete "")'
    with pytest.raises(RingfenceError, match="requires 'fs-read'"):
        eval_sandboxed(Caps.FS_READ, inside)


def walk(spec, scratch, server, *names):
    (path := scratch / "sample").write_text("1")
    module = "tests.script.sema.natives.walk"
    root = __file__.partition("/tests/script/")[0]
    done = subprocess.run(
        [sys.executable, "-m", module, spec, str(path), server.url, *names],
        cwd=scratch,
        env={**os.environ, "PYTHONPATH": root},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_no_native_reaches_the_disk_the_network_or_a_process_under_all(scratch, serve):
    server = serve()
    assert walk("all", scratch, server) == {"called": len(registry()), "reached": {}}
    assert server.requests == []
    assert (scratch / "sample").read_text() == "1"


def test_that_walk_does_notice_such_natives(scratch, serve):
    names = ["file/read", "file/exists?", "load", "shell", "http/get", "llm/embed", "agent/run"]
    assert set(walk("none", scratch, serve(), "car", *names)["reached"]) == set(names)


def test_what_is_ungated_stays_so(capsys):
    assert eval_sandboxed(Caps.ALL, "(+ 1 2)") == 3
    assert eval_sandboxed(Caps.ALL, '(string-append "a" "b")') == "ab"
    eval_sandboxed(Caps.ALL, '(println "hello")')
    assert capsys.readouterr().out == "hello\n"
    assert eval_sandboxed(Caps.ALL, "(list (sys/cwd) (sys/home-dir) (fn? shell))") == [
        os.getcwd(),
        os.environ["HOME"],
        True,
    ]
    eval_sandboxed(
        Caps.ALL,
        "(time-ms) (sleep 0) (sys/platform) (sys/arch) (sys/os) (sys/temp-dir) (sys/hostname)"
        '(sys/user) (sys/interactive?) (sys/tty) (sys/elapsed) (path/join "a" "b") (read "a")'
        '(llm/configure :openai {:api-key "k"}) (llm/auto-configure)'
        "(llm/define-provider :p {:complete str})",
    )


@pytest.mark.parametrize(
    ("denied", "source"),
    [
        (Caps.SHELL, '(shell "echo hi")'),
        (Caps.FS_WRITE, '(file/write "SCRATCH/test.txt" "hi")'),
        (Caps.FS_READ, '(file/exists? "SCRATCH")'),
        (Caps.ENV_READ, '(env "HOME")'),
    ],
)
def test_each_is_denied_by_its_own_capability_alone(denied, source, scratch):
    source = source.replace("SCRATCH", str(scratch))
    with pytest.raises(PermissionDenied, match="Permission denied"):
        eval_sandboxed(denied, source)
    assert not (scratch / "test.txt").exists()
    eval_sandboxed(Caps.LLM, source)


@pytest.mark.kernel
def test_shell_works_when_only_the_network_is_denied():
    assert "hi\n" in eval_sandboxed(Caps.NETWORK, '(shell "echo hi")').values()


@pytest.mark.parametrize("spec", ["strict", "no-shell,no-network"])
def test_presets_and_lists(spec):
    interpreter = Interpreter.new_with_sandbox(Sandbox.parse_cli(spec))
    with pytest.raises(PermissionDenied):
        interpreter.eval_str('(shell "echo hi")')
    assert interpreter.eval_str('(file/exists? "/tmp")') is True


def test_the_builder_takes_a_union():
    denied = Caps.SHELL.union(Caps.NETWORK).union(Caps.FS_WRITE).union(Caps.ENV_WRITE)
    interpreter = InterpreterBuilder.new().with_sandbox(Sandbox.deny(denied)).build()
    assert interpreter.eval_str('(file/is-directory? "/")') is True
    with pytest.raises(PermissionDenied, match="'env-write'"):
        interpreter.eval_str('(sys/set-env "A" "b")')


@pytest.mark.parametrize(
    ("spec", "source", "out", "error"),
    [
        ("no-shell", '(shell "echo hi")', "", "shell requires 'shell' capability"),
        ("strict", '(println "hello")', "hello\n", ""),
        ("no-llm", '(llm/complete "test")', "", "llm/complete requires 'llm' capability"),
        ("no-llm", "(+ 1 2)", "3\n", ""),
        ("all", '(file/copy "a" "b")', "", "file/copy requires 'fs-write' capability"),
    ],
)
def test_the_command(spec, source, out, error):
    done = sema(f"--sandbox={spec}", "-e", source)
    assert (done.returncode, done.stdout) == (1 if error else 0, out)
    assert done.stderr.partition("\n")[0] == (error and f"Error: Permission denied: {error}")


@pytest.mark.parametrize(("argument", "code"), [("3", 3), ("", 0), ('"x"', 0)])
def test_exit_cannot_be_caught_and_raises_to_the_host(argument, code):
    with pytest.raises(ScriptExit) as raised:
        Interpreter().eval_str(f"(try (exit {argument}) (catch e 0))")
    assert raised.value.code == code


def test_a_variable_belongs_to_one_interpreter_and_to_one_block():
    interpreter = Interpreter()
    interpreter.eval_str('(sys/set-env "SEMA_OWN" "1")')
    inside = (
        '(sandbox {:allow [:env-read :env-write]} (sys/set-env "SEMA_OWN" "2") (env "SEMA_OWN"))'
    )
    assert interpreter.eval_str(f'(list {inside} (env "SEMA_OWN"))') == ["2", "1"]
    assert Interpreter().eval_str('(env "SEMA_OWN")') is None
    assert "SEMA_OWN" not in os.environ


@pytest.mark.kernel
def test_a_command_inherits_what_the_script_set_unless_a_block_hides_it(monkeypatch):
    monkeypatch.setenv("HOSTS", "secret")
    interpreter = Interpreter.new_with_sandbox(Sandbox.deny(Caps.ENV_READ))
    echo = '(:stdout (shell "echo $HOSTS$MINE"))'
    assert interpreter.eval_str(f'(sys/set-env "MINE" "mine") {echo}') == "mine\n"
    assert interpreter.eval_str(f"(sandbox {{:allow [:shell] :timeout 60}} {echo})") == "\n"


def test_the_default_sandbox_hides_secret_variables(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "t")
    source = '(list (env "MY_TOKEN") (:MY_TOKEN (sys/env-all)))'
    assert Interpreter.new_with_sandbox(Sandbox()).eval_str(source) == [None, None]
    passing = Sandbox(pass_env=["MY_TOKEN"])
    assert Interpreter.new_with_sandbox(passing).eval_str(source) == ["t", "t"]


def test_a_block_does_not_start_the_outer_stopwatch():
    interpreter = Interpreter()
    interpreter.eval_str("(sandbox (sys/elapsed) (sleep 100))")
    began = time.monotonic_ns()
    assert interpreter.eval_str("(sys/elapsed)") <= time.monotonic_ns() - began


def test_which_is_no_way_to_probe_files(scratch):
    (scratch / "secret").touch()
    for source in (
        f'(sys/which "{scratch}/secret")',
        f'(sys/set-env "PATH" "{scratch}") (sys/which "secret")',
    ):
        assert eval_sandboxed(Caps.LLM, source) == f"{scratch}/secret"
        assert eval_sandboxed(Caps.FS_READ, source) is None
    assert eval_sandboxed(Caps.FS_READ, '(sys/which "sh")').endswith("/sh")
