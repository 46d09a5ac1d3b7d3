"""Embedding: the builder, values in both directions, the host's functions, and threads."""

import enum
import gc
import io
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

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
    ScriptExit,
    Symbol,
    UsageError,
)


def eval_sandboxed(denied, source):
    return Interpreter.new_with_sandbox(Sandbox.deny(denied)).eval_str(source)


@pytest.mark.parametrize(
    ("cap", "name", "args"),
    [
        (Caps.SHELL, "shell", '"echo hi"'),
        (Caps.FS_WRITE, "file/write", '"test.txt" "hi"'),
        (Caps.FS_READ, "file/exists?", '"."'),
        (Caps.ENV_READ, "env", '"HOME"'),
        (Caps.ENV_WRITE, "sys/set-env", '"A" "b"'),
        (Caps.PROCESS, "sys/pid", ""),
    ],
)
def test_a_denied_function_is_refused_however_it_is_reached(cap, name, args, scratch, monkeypatch):
    monkeypatch.chdir(scratch)
    for source in (
        f"({name} {args})",
        f"(define alias {name}) (alias {args})",
        f"(apply {name} [{args}])",
        f"(eval '({name} {args}))",
        f"({name} 1 2 3 4 5)",
    ):
        with pytest.raises(PermissionDenied) as raised:
            eval_sandboxed(cap, source)
        assert str(raised.value) == f"Permission denied: {name} requires '{cap}' capability"
    assert not (scratch / "test.txt").exists()
    eval_sandboxed(Caps.LLM, f"({name} {args})")


def test_a_denial_comes_after_the_arguments_and_can_be_caught():
    assert eval_sandboxed(Caps.ALL, "(try (shell (throw 1)) (catch e (:value e)))") == 1
    assert eval_sandboxed(Caps.ALL, '(try (shell "x") (catch e (dissoc e :stack-trace)))') == {
        Keyword("type"): Keyword("permission-denied"),
        Keyword("message"): "Permission denied: shell requires 'shell' capability",
        Keyword("function"): "shell",
        Keyword("capability"): "shell",
    }


@pytest.mark.kernel
def test_the_shell_is_allowed_when_only_the_network_is_denied(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    assert eval_sandboxed(Caps.NETWORK, '(:stdout (shell "echo hi"))') == "hi\n"


def test_safe_functions_always_work(capsys):
    assert eval_sandboxed(Caps.ALL, "(+ 1 2)") == 3
    assert eval_sandboxed(Caps.ALL, '(string-append "a" "b")') == "ab"
    assert eval_sandboxed(Caps.ALL, '(println "hello")') is None
    assert capsys.readouterr().out == "hello\n"


@pytest.mark.parametrize(
    "sandbox",
    [
        Sandbox.parse_cli("strict"),
        Sandbox.parse_cli("no-shell,no-network"),
        Sandbox.deny(Caps.SHELL.union(Caps.NETWORK).union(Caps.FS_WRITE).union(Caps.ENV_WRITE)),
    ],
)
def test_presets_and_lists(sandbox):
    interpreter = InterpreterBuilder.new().with_sandbox(sandbox).build()
    with pytest.raises(PermissionDenied, match="Permission denied"):
        interpreter.eval_str('(shell "echo hi")')
    assert interpreter.eval_str('(file/exists? "/tmp")') is True


def test_results_are_python_values():
    source = r"""(list nil #t 1 2.5 "s" #\c #u8(1) :k 's [1] {:a {"b" '(1)} [1 2] 3}
                       (hashmap/new 1 2))"""
    assert Interpreter().eval_str(source) == [
        *(None, True, 1, 2.5, "s", "c", b"\1", Keyword("k"), Symbol("s"), [1]),
        {Keyword("a"): {"b": [1]}, (1, 2): 3},
        {1: 2},
    ]


def test_keys_that_python_would_merge_are_an_error():
    with pytest.raises(ScriptError, match="Python takes for one"):
        Interpreter().eval_str("{1 :int 1.0 :float}")


def test_functions_and_records_go_out_and_come_back():
    interpreter = Interpreter()
    interpreter.eval_str("(define-record-type p (mk x) p? (x px))")
    make, read, twice = interpreter.eval_str("(list mk px (fn (f x) (f (f x))))")
    assert repr(make(5)) == "#<record p 5>"
    assert read(make([1])) == [1]
    assert twice(lambda n: n + 1, 1) == 3
    with pytest.raises(ScriptError, match="expected p, got int"):
        read(1)
    with pytest.raises(UsageError, match="another interpreter"):
        Interpreter().global_env["x"] = make(5)


def test_a_function_keeps_the_sandbox_of_its_own_interpreter():
    confined = eval_sandboxed(Caps.ALL, '(fn () (file/exists? "/"))')
    with pytest.raises(PermissionDenied):
        Interpreter().eval_str("(fn (f) (f))")(confined)


def test_only_plain_data_goes_in():
    class Colour(enum.IntEnum):
        RED = 1

    class Text(str):
        pass

    echo = Interpreter().eval_str("(fn (x) x)")
    assert [type(each) for each in echo((Colour.RED, Text("a"), bytearray(1)))] == [int, str, bytes]
    circle = []
    circle.append(circle)
    for value in (object(), os, 1 << 64, circle, {1}, Text):
        with pytest.raises(UsageError):
            echo(value)


def test_register_fn_with_a_capability():
    for denied in (Caps.SHELL, Caps.NETWORK):
        interpreter = Interpreter.new_with_sandbox(Sandbox.deny(denied))
        interpreter.register_fn("fetch", lambda url, n=1: {"url": [url] * n}, Caps.NETWORK)
        result = interpreter.eval_str('(try (get (fetch "u" 2) "url") (catch e (:message e)))')
        refusal = "Permission denied: fetch requires 'network' capability"
        assert result == (refusal if denied == Caps.NETWORK else ["u", "u"])


def test_what_a_host_function_raises_is_catchable_and_keeps_its_cause():
    interpreter = Interpreter()
    interpreter.register_fn("invert", lambda n: 1 / n)
    message = interpreter.eval_str("(try (invert 0) (catch e (:message e)))")
    assert message == "invert: division by zero"
    with pytest.raises(ScriptError) as raised:
        interpreter.eval_str("(invert 0)")
    assert type(raised.value.__cause__) is ZeroDivisionError
    with pytest.raises(ScriptError, match="invert expects 1 args, got 2"):
        interpreter.eval_str("(invert 1 2)")


def test_a_host_function_can_replace_an_inlined_native_and_call_back():
    interpreter = Interpreter()
    assert interpreter.eval_str("(define (f a) (+ a 1)) (f 1)") == 2
    interpreter.register_fn("+", lambda a, b: interpreter.eval_str(f"(* {a} 10)"))
    assert interpreter.eval_str("(f 2)") == 20


def test_global_env_and_eval():
    interpreter = Interpreter.new()
    interpreter.global_env["n"] = 2
    assert interpreter.eval([Symbol("define"), Symbol("m"), [Symbol("+"), Symbol("n"), 1]]) is None
    assert {name: interpreter.global_env[name] for name in interpreter.global_env} == {
        "n": 2,
        "m": 3,
    }
    assert "car" in interpreter.global_env
    assert interpreter.global_env.get("absent", 0) == 0


def test_libraries_can_be_left_out():
    bound = "(map (fn (name) (try (eval name) #t (catch e #f))) '(car llm/complete))"
    assert InterpreterBuilder().without_llm().build().eval_str(bound) == [True, False]
    bare = InterpreterBuilder().with_stdlib(False).build()
    assert bare.eval_str("(if llm/complete 1 2)") == 1
    with pytest.raises(ScriptError, match=r"Unbound variable: \+"):
        bare.eval_str("(+ 1 2)")


def test_streams():
    output, errors = io.StringIO(), io.StringIO()
    builder = InterpreterBuilder().with_stdin(io.StringIO("a\nb")).with_stdout(output)
    builder.with_stderr(errors).build().eval_str("(println (read-line)) (print-error (read-stdin))")
    assert (output.getvalue(), errors.getvalue()) == ("a\n", "b")


def test_exit_reaches_the_host_past_any_handler():
    interpreter = Interpreter()
    with pytest.raises(ScriptExit) as raised:
        interpreter.eval_str("(try (exit 3) (catch e nil))")
    assert raised.value.code == 3
    assert interpreter.eval_str("1") == 1


def test_interpreters_share_nothing():
    builder = InterpreterBuilder()
    one, other = builder.build(), builder.build()
    one.eval_str('(define x 1) (set! car cdr) (gensym) (sys/set-env "SEMA_MINE" "1")')
    seen = other.eval_str('(list (try x (catch e 0)) (car \'(1)) (gensym) (env "SEMA_MINE"))')
    assert seen == [0, 1, Symbol("g__0"), None]
    assert "SEMA_MINE" not in os.environ


def test_an_interpreter_that_is_dropped_is_freed():
    class Mark:
        def __call__(self):
            return 1

    interpreter, mark = Interpreter(), Mark()
    interpreter.register_fn("mark", mark)
    interpreter.eval_str("(defmacro m () 1) (define (f) (sandbox (fn () (+ (m) (mark))))) ((f))")
    weak = weakref.ref(mark)
    del interpreter, mark
    gc.collect()
    assert weak() is None


def test_threads_keep_their_own_rights_and_depth():
    shared = Interpreter()
    shared.eval_str("(define n 0)")

    def work(number):
        shared.eval_str("(dotimes (i 3000) (set! n (+ n 1)))")
        source = """(define (deep n) (if (= n 0) (try (file/exists? "/") (catch e #f))
                                        (car (map deep (list (- n 1))))))
                    (last (map deep (make-list 10 1000)))"""
        return eval_sandboxed(Caps.ALL if number % 2 else Caps.NONE, source)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [True, False] * 4
    assert shared.eval_str("n") == 24_000


@pytest.mark.parametrize(
    ("limits", "body"),
    [
        (Limits(steps=1000), "(spin 1000000)"),
        (Limits(timeout=0.05), "(spin 1000000000)"),
        (Limits(memory=1 << 20), "(dotimes (i 2000) (set! kept (cons (make-list 999 i) kept)))"),
        (Limits(output=10), '(dotimes (i 99) (println "x"))'),
    ],
)
def test_limits_bound_each_evaluation_and_cannot_be_caught(limits, body):
    interpreter = InterpreterBuilder().with_limits(limits).with_stdout(io.StringIO()).build()
    with pytest.raises(LimitExceeded) as raised:
        interpreter.eval_str(f"""(define kept nil) (define (spin n) (when (> n 0) (spin (- n 1))))
                                 (try (sandbox 1) {body} (catch e :swallowed))""")
    assert getattr(limits, raised.value.denial.target) is not None
    if limits.timeout is None:
        assert interpreter.eval_str("(set! kept nil) (spin 10) 1") == 1


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: InterpreterBuilder("lisp"),
        lambda: InterpreterBuilder().with_sandbox("strict"),
        lambda: InterpreterBuilder().with_limits(5),
        lambda: InterpreterBuilder().with_allowed_paths("/tmp"),
        lambda: InterpreterBuilder().with_allowed_paths([""]),
        lambda: InterpreterBuilder().with_stdout(io.BytesIO()),
        lambda: InterpreterBuilder().with_policy("p", {}),
        lambda: Interpreter().eval_str(b"1"),
        lambda: Interpreter().register_fn("f", 1),
        lambda: Interpreter().register_fn("f", len, "shell"),
    ],
)
def test_misuse_is_named(misuse):
    with pytest.raises(UsageError):
        misuse()
