"""Stack traces and positions."""

import pytest

from ringfence import Interpreter, Keyword, ScriptError
from ringfence.script.sema.traces import MAX_TRACE


def failure(source):
    with pytest.raises(ScriptError) as raised:
        Interpreter().eval_str(source)
    return raised.value


def calls(definitions, form):
    interpreter = Interpreter()
    interpreter.eval_str(definitions)
    # The second time, everything is already compiled.
    first, second = (
        interpreter.eval_str(f"(try\n\n\n\n\n\n\n\n{form} (catch e (:stack-trace e)))")
        for _ in range(2)
    )
    assert first == second
    keys = [Keyword(name) for name in ("name", "line", "col")]
    return [tuple(frame.get(key) for key in keys) for frame in first or ()]


@pytest.mark.parametrize("dynamic", ["", "(eval nil)"])
def test_frames_come_innermost_first_at_their_opening_parenthesis(dynamic):
    source = f'(define (f x) {dynamic}\n  (+ x "a"))\n(define (g) {dynamic}\n (list (f 1)))'
    assert calls(source, "(g)") == [("+", 2, 3), ("f", 4, 8), ("g", 9, 1)]


def test_a_tail_call_replaces_its_caller():
    source = "(define (f) (car))\n(define (g) (f))\n(define (h) (g))"
    assert calls(source, "(h)") == [("car", 1, 13), ("f", 2, 13)]


def test_a_tail_call_of_the_same_function_does_too():
    source = "(define (f n)\n (if (= n 0) (car) (f (- n 1))))"
    assert calls(source, "(f 0)") == [("car", 2, 14), ("f", 9, 1)]
    assert calls(source, "(f 5)") == [("car", 2, 14), ("f", 2, 20)]


def test_natives_and_anonymous_functions_get_frames():
    assert calls("", "(map (fn (x) (error x)) '(1))") == [
        ("error", 9, 14),
        ("<lambda>", None, None),
        ("map", 9, 1),
    ]


def test_a_call_with_the_wrong_count_has_a_frame():
    assert calls("(define (f x) x)", "(f)") == [("f", 9, 1)]


def test_calls_outside_the_try_are_in_the_trace():
    source = "(define (f) (try (throw 1) (catch e (map :name (:stack-trace e))))) (list (f))"
    assert Interpreter().eval_str(source) == [["f"]]


def test_there_is_no_trace_when_no_call_was_active():
    assert Interpreter().eval_str("(try nope (catch e (contains? e :stack-trace)))") is False


def test_a_trace_is_bounded():
    assert len(calls("(define (f) (+ 1 (f)))", "(f)")) == MAX_TRACE


def test_the_host_gets_the_trace_and_the_position():
    error = failure('(define (f x)\n  (+ x "a"))\n(f 1)')
    assert (error.line, error.column) == (2, 3)
    assert error.traceback == "  at + (<input>:2:3)\n  at f (<input>:3:1)"
    assert error.__context__ is None


@pytest.mark.parametrize(
    ("source", "line", "column"),
    [
        ("1\n  nope", 2, 3),
        ("(list 1\n   (list nope))", 2, 4),
        ("(when 1\n (let [x 1] x))", 2, 2),
        ("(defmacro m (x) x)\n (m)", 2, 2),
        ("1\n (a", 2, 2),
        ("\n (module m)", 2, 2),
    ],
)
def test_bad_source_has_a_line_and_a_column(source, line, column):
    error = failure(source)
    assert (error.line, error.column) == (line, column)
    assert f"<input>:{line}:{column}" in error.traceback


def test_a_misspelt_name_gets_a_hint():
    assert "hint: Did you mean 'string/upper'?" in failure('(string/uper "a")').traceback


def test_nothing_runs_until_all_is_read():
    interpreter = Interpreter()
    with pytest.raises(ScriptError):
        interpreter.eval_str("(define x 1) (")
    assert "x" not in interpreter.global_env
