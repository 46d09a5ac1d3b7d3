"""Work that is dear because its operands are large, or that takes no step, still meets the quotas.

Nothing here is timed. Every program ends by itself, should its limit fail.
"""

import gc
import tracemalloc

import pytest

from ringfence import Interpreter, LimitExceeded
from ringfence.script.runtime import alarm, meter

# Two strings that are equal, and not one object.
TEXTS = """(define s (string/repeat "a" 2000000)) (define t (str (substring s 1) "a"))
           (define u (str (substring s 1) "b")) (define m {s 1}) (define n {t 1})"""
BACK = "(define (back n) (if (= n 0) '() (let ((below (back (- n 1)))) {}))) (back 1)"
QUOTA = 1 << 18


@pytest.mark.parametrize(
    "work",
    [
        "(equal? s t)",
        "(= s t)",
        "(get m t)",
        "(apply get [m t])",
        "(contains? m t)",
        "(assoc m t 2)",
        "(dissoc m t)",
        "(get-in m [t])",
        "(merge m n)",
        "(equal? m n)",
        "(map/select-keys m [t])",
        "(hash-map [s] 1)",
        "(keys {s 1 u 2})",
        "(member s [u])",
        "(list/index-of [t] s)",
        "(list/unique [s t])",
        "(frequencies [s t])",
        "(list/group-by (fn (x) x) [s t])",
        "(string->symbol t)",
        "(string->keyword t)",
        "(is-s? t)",
        "(in-case t)",
    ],
)
def test_each_comparison_of_long_strings_is_paid_for(work):
    interpreter = Interpreter()
    interpreter.eval_str(TEXTS)
    interpreter.eval_str("""(define is-s? (eval `(fn (x) (equal? x ,s))))
                            (define in-case (eval `(fn (x) (case x ((,s) 1)))))
                            (is-s? 1) (in-case 1)""")
    block = f"(sandbox {{:steps 20000 :timeout 600}} (dotimes (i %d) {work}))"
    interpreter.eval_str(block % 1)
    with pytest.raises(LimitExceeded, match="steps"):
        interpreter.eval_str(block % 20)


@pytest.fixture
def late(monkeypatch):
    """An interpreter whose `(pass-deadline)` moves the clock on, and which counts `(work)`."""
    now, done = [0.0], []
    monkeypatch.setattr(meter, "monotonic", lambda: now[0])
    monkeypatch.setattr(alarm, "watch", lambda rt: True)  # the code alone must notice
    interpreter = Interpreter()
    for name, action in (("pass-deadline", lambda: now.insert(0, 99)), ("work", done.append)):
        # Not through `register_fn`, whose functions look at the clock themselves.
        interpreter._language.define(name, lambda *args, action=action: action(*args))
    return interpreter, done


@pytest.mark.parametrize(
    ("shape", "most"),
    [
        ("(begin (down (- n 1)) (work n) n)", 300),
        ("(begin (map down [(- n 1)]) (work n) n)", 300),
        ("(begin (force (delay (down (- n 1)))) (work n) n)", 300),
        ("(begin (down (- n 1)) (work n) (list n))", 300),
        ("(try (down (- n 1)) (throw 0) (catch e (work n) (throw 0)))", 300),
        ("(begin (down (- n 1)) " + "(work n) " * 200 + "n)", 1500),
    ],
)
def test_the_way_back_from_a_recursion_looks_at_the_clock(late, shape, most):
    interpreter, done = late
    interpreter.eval_str(f"(define (down n) (if (= n 0) (begin (pass-deadline) 0) {shape}))")
    with pytest.raises(LimitExceeded, match="timeout"):
        interpreter.eval_str("(sandbox (down 900))")
    assert len(done) < most


@pytest.mark.parametrize("loop", ["(dotimes (i 99) {})", "(for-each (fn (i) {}) (range 99))"])
def test_a_long_body_looks_at_the_clock_sooner(late, loop):
    interpreter, done = late
    with pytest.raises(LimitExceeded, match="timeout"):
        interpreter.eval_str(f"(sandbox {loop.format('(pass-deadline)' + '(work i)' * 200)})")
    assert len(done) < 1500


def test_looking_at_the_clock_takes_no_steps():
    interpreter = Interpreter()
    interpreter.eval_str(BACK.format("(list " + "(cons n below) " * 50 + ")"))
    assert interpreter.eval_str("(sandbox {:steps 110} (length (back 100)))") == 50


LONG = '(define s (string/repeat "1" 1500000))'
LINKS = "(define xs (cons 0 (make-list 12000 1)))"
ROW = "(define row (frequencies (range 31)))"
MAPS = "(define ms (map (fn (i) (frequencies (range 200))) (range 80)))"


@pytest.mark.parametrize(
    ("outer", "work"),
    [
        (ROW + BACK.format("[below (assoc row 0 n) (assoc row 1 n)]"), "(back 500)"),
        (ROW + BACK.format("[below " + "(assoc row 0 n) " * 40 + "]"), "(back 50)"),
        (LONG + BACK.format("(cons (substring s 0 30000) below)"), "(back 100)"),
        (MAPS, "(for-each keys ms)"),
        (
            "(define row (make-list 5000 1)) (define xss (map (fn (i) (cons i row)) (range 40)))",
            "(for-each last xss)",
        ),
        (LINKS, "(map (fn (i) (reverse xs)) (range 30))"),
        ("(define xs (make-list 30000 1))", "(apply list xs)"),
        ("(define xs (cons 'list (make-list 200000 1)))", "(eval xs)"),
        ('(define s (string/repeat "(a b) " 20000))', "(read-many s)"),
        (LONG, "(int s)"),
        (LONG, "(float s)"),
        (LONG, "(string->number s)"),
        (LONG + "(define k (string->symbol s))", "(k)"),
        (LONG + "(define k (string->symbol s))", "(eval k)"),
        (LONG + "(define k (string->keyword s))", "(str k)"),
        ("", "(map (fn (i) (fetch)) (range 50))"),
        (LONG, '(regex/replace "1" "" s)'),
        (LONG, '(string/normalize "" s)'),
        (LONG, "(llm/set-default s)"),
        (LONG + "(define k (string->keyword s))", '(term/style "" k)'),
    ],
    ids=lambda source: source[-40:],
)
def test_outer_data_cannot_grow_the_host_past_three_times_the_quota(outer, work):
    interpreter = Interpreter()
    interpreter.register_fn("fetch", lambda: [f"{n}" * 999 for n in range(50)])
    block = interpreter.eval_str(
        f"{outer} (fn () (sandbox {{:memory {QUOTA} :timeout 600}} {work} 1))"
    )
    interpreter.eval_str('(int "1") (read "1") (regex/match? "1" "") llm/set-default term/style')
    interpreter.eval_str("(sandbox {:memory 9999} (dotimes (i 999) i))")
    tracemalloc.start()
    try:
        with pytest.raises(LimitExceeded, match="memory"):
            block()
        assert tracemalloc.get_traced_memory()[1] < 3 * QUOTA
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "make", ["(frequencies (range 20000))", "(foldl (fn (m i) (assoc m i 1)) {} (range 20000))"]
)
def test_a_small_block_can_change_a_large_outer_map_and_return_it(make):
    interpreter = Interpreter()
    interpreter.eval_str(f"(define m {make})")
    source = f"(length (sandbox {{:memory {QUOTA}}} (dissoc (assoc m :a 1 :b 2) 7)))"
    assert interpreter.eval_str(source) == 20001


def test_a_block_leaves_nothing_behind_in_outer_values():
    interpreter = Interpreter()
    interpreter.eval_str(MAPS + LINKS + "(define m (foldl (fn (m i) (assoc m i 1)) {} (range 99)))")
    body = '(for-each keys (take 5 ms)) (last xs) (assoc m 0 (string/repeat "a" 99999)) 1'
    block = interpreter.eval_str(f"(fn (go?) (sandbox (when go? {body})))")
    block(False)
    tracemalloc.start()
    try:
        block(True)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 30_000
    finally:
        tracemalloc.stop()
