"""Properties of `(sandbox ...)` over generated programs, and blocks as a host meets them."""

import io
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringfence import (
    Caps,
    HostProxy,
    Interpreter,
    InterpreterBuilder,
    Keyword,
    LimitExceeded,
    PermissionDenied,
    Sandbox,
    SandboxPolicy,
    ScriptError,
)

OUTER = """
(define x 1)
(define (set-x v) (set! x v))
(define cell (let ((n 0)) (list (fn () n) (fn (v) (set! n v)))))
(define dynamic-cell (let ((n 0)) (list (fn () (eval 'n)) (fn (v) (eval `(set! n ,v))))))
(define p (delay 1))
(defmacro m () x)
(define (use-m) (m))
(defmulti multi type)
(defmethod multi :default (fn (v) 0))
(define (state)
  (list x ((car cell)) ((car dynamic-cell)) (promise-forced? p) (use-m) (multi 1) (+ 2 3)
        (env "SEMA_STATE") (llm/list-providers) (try fresh (catch e :unbound))))
"""
WRITES = [
    "(set! x 2)",
    "(set! local 2)",
    "(set-x 3)",
    "(define x 4)",
    "(define fresh 1)",
    "(eval '(set! x 5))",
    "((cadr cell) 6)",
    "((cadr dynamic-cell) 7)",
    "(force p)",
    "(use-m)",
    "(begin (defmacro other () 8) (set! m other))",
    "(defmethod multi :int (fn (v) 9))",
    "(set! + -)",
    "(set! state nil)",
    '(sys/set-env "SEMA_STATE" "1")',
    "(llm/define-provider :p {:complete str})",
    "(throw 1)",
    "(while #t 1)",
]
writes = st.recursive(
    st.sampled_from(WRITES),
    lambda inner: st.builds(
        lambda shape, parts: shape.replace("BODY", " ".join(parts)),
        st.sampled_from(
            [
                "(sandbox {:allow [:env-write] :steps 500} BODY)",
                "((sandbox {:allow [:env-write] :steps 500} (fn () BODY)))",
                "(try BODY (catch e nil))",
                "(map (fn (i) BODY) [1 2])",
            ]
        ),
        st.lists(inner, min_size=1, max_size=3),
    ),
    max_leaves=8,
)


@settings(max_examples=70)
@given(st.lists(writes, min_size=1, max_size=4), st.sampled_from(["{}", "((fn () {}))"]))
def test_outer_state_is_the_same_after_any_block(body, where):
    interpreter = Interpreter()
    interpreter.eval_str(OUTER)
    block = f"(sandbox {{:allow [:env-write] :steps 2000}} {' '.join(body)})"
    source = where.format(f"(let ((local 1)) (try {block} (catch e nil)) (list local (state)))")
    assert interpreter.eval_str(source) == [1, Interpreter().eval_str(OUTER + "(state)")]


SOME = [Caps.FS_READ, Caps.SHELL, Caps.NETWORK]
rights = st.sets(st.sampled_from(SOME))
# Ways for BODY to run under the block OPTIONS, at once or after it has left.
PASSAGES = [
    "(sandbox OPTIONS BODY)",
    "((sandbox OPTIONS (fn () BODY)))",
    "(force (sandbox OPTIONS (delay BODY)))",
    "((:k (car (sandbox OPTIONS [{:k (fn () BODY)}]))))",
    "((try (sandbox OPTIONS (throw (fn () BODY))) (catch e (:value e))))",
    "(let ((outer (fn () BODY))) (sandbox OPTIONS (outer)))",
    "(begin (sandbox OPTIONS (keep (fn () BODY))) ((kept)))",
    "(sandbox OPTIONS (eval 'BODY))",
]


@settings(max_examples=70)
@given(rights, st.lists(st.tuples(st.sampled_from(PASSAGES), rights), min_size=1, max_size=4))
def test_no_nesting_of_blocks_gains_a_right(granted, layers):
    denied = Caps.NONE
    for cap in set(SOME) - granted:
        denied |= cap
    interpreter = Interpreter.new_with_sandbox(Sandbox.deny(denied))
    kept = []
    interpreter.register_fn("keep", kept.append)
    interpreter.register_fn("kept", kept.pop)
    for cap in SOME:
        interpreter.register_fn(f"use-{cap}", lambda: True, cap)
    source = "(list " + " ".join(f"(try (use-{cap}) (catch e #f))" for cap in SOME) + ")"
    for passage, allowed in layers:
        options = "{:allow [" + " ".join(f":{cap}" for cap in allowed) + "]}"
        source = passage.replace("OPTIONS", options).replace("BODY", source)
        granted = granted & allowed
    assert interpreter.eval_str(source) == [cap in granted for cap in SOME]


def test_a_named_policy():
    policy = SandboxPolicy(allow=["fs-read"], inherit=["a"], deny=["secret*"])
    interpreter = InterpreterBuilder().with_policy("reader", policy).build()
    interpreter.register_fn("secret-key", lambda: 1)
    interpreter.eval_str("(define a 1) (define b 2)")
    for options in ('"reader"', '{:policy "reader"}'):
        assert interpreter.eval_str(f'(sandbox {options} (list a (file/exists? "/")))') == [1, True]
        with pytest.raises(ScriptError, match="Unbound variable: b"):
            interpreter.eval_str(f"(sandbox {options} b)")
        with pytest.raises(PermissionDenied, match="secret-key"):
            interpreter.eval_str(f"(sandbox {options} (secret-key))")


def test_streams():
    output, errors = io.StringIO(), io.StringIO()
    builder = InterpreterBuilder().with_stdin(io.StringIO("line\n"))
    interpreter = builder.with_stdout(output).with_stderr(errors).build()
    interpreter.eval_str("""
        (sandbox (display (read-line) 1))
        (sandbox {:quiet #t} (display 2) (print-error 2))
        (try (sandbox {:output 3} (display "abcdef")) (catch e (display (read-line))))""")
    assert (output.getvalue(), errors.getvalue()) == (" 1abcline", "")


def test_a_closure_that_the_host_holds_stays_confined():
    function = Interpreter().eval_str('(sandbox (fn () (file/exists? "/")))')
    with pytest.raises(PermissionDenied):
        function()


def test_a_host_object_is_a_proxy_with_listed_and_revocable_methods():
    interpreter = Interpreter()
    with HostProxy({"k": 1}, {"get": Caps.NONE, "pop": Caps.FS_WRITE}, name="db") as proxy:
        interpreter.global_env["db"] = proxy
        assert interpreter.eval_str('(list (sandbox (db :get "k")) db)') == [1, proxy]
        for source, complaint in [
            ("(db :clear)", "did not list it"),
            ('(sandbox (db :pop "k"))', "db.pop requires 'fs-write'"),
            ('((sandbox db) :pop "k")', "db.pop requires 'fs-write'"),
            ('(sandbox {:deny ["get"]} (db :get "k"))', "deny list"),
        ]:
            with pytest.raises(PermissionDenied, match=complaint):
                interpreter.eval_str(source)
        assert interpreter.eval_str('(db :pop "k")') == 1
    with pytest.raises(PermissionDenied, match="revoked"):
        interpreter.eval_str('(db :get "k")')


def test_the_interpreter_works_after_a_limit():
    interpreter = Interpreter()
    with pytest.raises(LimitExceeded) as raised:
        interpreter.eval_str("(define x 1) (sandbox {:steps 50} (while #t (set! x 2)))")
    assert raised.value.denial.target == "steps"
    assert interpreter.eval_str("(dotimes (i 1000) i) x") == 1


SHARED = "(define x (foldl (fn (x i) (list x x)) 1 (range {})))"


@pytest.mark.parametrize(
    "use", ["(str x)", "(equal? x x)", "{x 1}", "(sort [x x])", "(throw x)", "(x)"]
)
def test_work_on_shared_structure_is_cut_short(use):
    source = f"(try (sandbox {{:steps 50000}} {SHARED.format(20)} {use}) (catch e (:type e)))"
    assert Interpreter().eval_str(source) == Keyword("limit")


@pytest.mark.parametrize(
    "work",
    [
        '(read (string/repeat "a" 300000))',
        '(read (string/repeat " " 300000))',
        '(read (string/repeat "1" 300000))',
        '(read (str "f\\"${" (string/repeat "1" 300000)))',
        '(let ((s (string/repeat "a" 300000))) (equal? (make-list 99 s) (make-list 99 s)))',
        "(eval `(case 1 (,(range 30000) 1)))",
    ],
)
def test_one_long_operation_pays_as_it_goes(work):
    source = f"(try (sandbox {{:steps 8000}} {work}) (catch e (:type e)))"
    assert Interpreter().eval_str(source) == Keyword("limit")


def test_shared_structure_leaves_a_block_and_reaches_the_host_unexpanded():
    value = Interpreter().eval_str(f"(sandbox {SHARED.format(100)} x)")
    assert value[0] is value[1]


def test_compiled_code_counts_as_memory():
    make = "(eval '(let ((x 1)) (fn () x)))"
    # Each closure takes about 750 bytes with its scopes, and code of its own 3,500 more.
    source = "(sandbox {:memory 2000000 :timeout 600} (length (map (fn (_) MAKE) (range 1500))))"
    assert Interpreter().eval_str(source.replace("MAKE", make)) == 1500  # they share their code
    fresh = make.replace("'(let ((x 1))", "`(let ((x ,_))")
    with pytest.raises(LimitExceeded, match="memory"):
        Interpreter().eval_str(source.replace("MAKE", fresh))


GROWTH = """
import resource, sys
from ringfence import Interpreter
interpreter = Interpreter()
program = "(try (sandbox {:memory %d :timeout 100} " + sys.argv[1] + ") (catch e (:limit e)))"
interpreter.eval_str(program % 100_000)
def peak():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) << 10
before = peak()
print(interpreter.eval_str(program % (2 << 20)), (peak() - before) / (2 << 20))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "step",
    [
        "(cons i kept)",
        "(list kept (* i 1.5))",
        "(fn () kept)",
        "(assoc (or kept {}) i i)",
        '(let ((s (string/repeat "x" 400))) (delay (list s kept)))',
        "(eval (list 'fn '() (list 'quote (list kept (make-list 500 i)))))",
        "(cons (string->symbol (str i)) kept)",
    ],
)
def test_the_host_grows_by_at_most_three_times_the_memory_quota(step):
    rounds = 20_000 if "eval" in step else 600_000
    loop = f"(let go ((i 0) (kept nil)) (if (= i {rounds}) :unstopped (go (+ i 1) {step})))"
    done = subprocess.run([sys.executable, "-c", GROWTH, loop], capture_output=True, text=True)
    limit, growth = done.stdout.split()
    assert limit == "memory", done.stderr
    assert float(growth) <= 3
