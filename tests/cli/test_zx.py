"""The `zx` command."""

import subprocess

import pytest

import tests.support  # noqa: F401 - puts zx on PATH
from ringfence import InterpreterBuilder

EXAMPLE_3 = """let result = sandbox {
  const secret = computeSecret();
  return secret + 1;
};
print(result);
"""


@pytest.fixture
def zx(scratch):
    def run(*args, source=None, stdin=""):
        if source is not None:
            (scratch / "p.zx").write_bytes(source if isinstance(source, bytes) else source.encode())
            args = ("run", *args, "p.zx")
        done = subprocess.run(
            ["zx", *args], cwd=scratch, input=stdin, capture_output=True, text=True
        )
        assert "Traceback" not in done.stderr
        return done.returncode, done.stdout, done.stderr

    return run


def test_example_1(zx):
    assert zx(source="sandbox {\n  const x = 42;\n  print(x * 2);\n}\n") == (0, "84\n", "")


def test_example_2(zx, scratch):
    target = scratch / "test.txt"
    comment = "// This code cannot modify process-global state"
    status, out, error = zx(
        source=f'sandbox {{\n  {comment}\n  write_file("{target}", "hello")\n}}'
    )
    assert (status, out, target.exists()) == (1, "", False)
    assert "write_file requires 'fs-write'" in error
    assert 'sandbox(allow = ["fs-write"])' in error
    assert "at p.zx:3:3" in error


def test_example_3(zx, capsys):
    assert zx(source="action computeSecret() { return 41 }\n" + EXAMPLE_3) == (0, "42\n", "")
    interpreter = InterpreterBuilder(language="zexus").build()
    interpreter.register_fn("computeSecret", lambda: 41)
    interpreter.eval_str(EXAMPLE_3)
    assert capsys.readouterr().out == "42\n"


def test_eval_prints_a_last_value_that_is_not_null(zx):
    assert zx("-e", 'print(1); ["a", 2]') == (0, "1\n[a, 2]\n", "")
    assert zx("-e", "exit_program(7)") == (7, "", "")


def test_the_sandbox_flag_outranks_a_grant(zx, scratch):
    source = 'grant self io_full\nwrite_file("f", "x")'
    assert zx("--sandbox=strict", source=source)[0] == 1
    assert not (scratch / "f").exists()
    assert zx("--sandbox=no-network", source=source)[0] == 0
    assert (scratch / "f").exists()


@pytest.mark.parametrize(
    ("flag", "source"),
    [
        ("--timeout=0.1", "sleep(30)"),
        ("--max-steps=10", "for i in range(99) { }"),
        ("--max-memory=1M", '"x" * 2000000'),
    ],
)
def test_limits(zx, flag, source):
    status, _, error = zx(flag, source=source)
    assert status == 1
    assert flag.partition("=")[0] in error


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(zx, encoding):
    source = '#!/usr/bin/env zx\r\nprint("""é\r\nb""")\r\n'.encode(encoding)
    assert zx(source=source) == (0, "é\nb\n", "")


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["run", "missing.zx"], 1, "missing.zx: No such file"),
        (["run"], 2, "takes one FILE"),
        (["p.zx"], 2, "zx run FILE"),
        (["-e", "1", "run", "p.zx"], 2, "give one program"),
        (["--sandbox=", "-e", "1"], 1, "empty"),
        (["-e", "1 +* 2"], 1, "<input>:1:4: syntax error"),
    ],
)
def test_mistakes(zx, args, status, message):
    result = zx(*args)
    assert result[0] == status
    assert message in result[2]


def test_repl(zx):
    entries = 'action f(n) {\n  n *\n 2\n}\nnope\nf(4) +\n1\n"a"\nsandbox { f(1) }\n'
    status, out, error = zx("--sandbox=strict", stdin=entries)
    assert status == 0
    assert "Sandbox: strict" in out
    assert out.endswith('9\n"a"\n2\nGoodbye!\n')
    assert "unknown name 'nope'" in error
