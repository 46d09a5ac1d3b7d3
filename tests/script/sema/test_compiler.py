"""The compiler at its stated limits, and its two routes against each other on random programs."""

import random
import sys

import pytest

from ringfence import Interpreter, InterpreterBuilder, LimitExceeded, Limits, ScriptError
from ringfence.script.sema.inline import RULES

NESTING = 500


def run(source):
    return Interpreter().eval_str(source)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("(+ 0 ", ")"),
        ("(abs ", ")"),
        ("(let ((y ", ")) y)"),
        ("(let ((y 0)) ", ")"),
        ("(if (not x) 0 ", ")"),
        ("(and 1 ", ")"),
        ("((fn () ", "))"),
        ("(try ", " (catch e e))"),
        ("(try (throw 0) (catch e ", "))"),
        ("(do ((y nil ", ")) (y y))"),
        ("(car [", "])"),
        ("(car `(,", "))"),
    ],
)
def test_deep_nesting(before, after):
    depth = NESTING // sum(map(before.count, "([`,"))
    assert run(f"(define (f x) (list {before * depth}x{after * depth})) (f 7)") == [7]


def test_nesting_beyond_the_limit_gives_a_clear_error():
    with pytest.raises(ScriptError, match="nested more than 1024 deep"):
        run("(" * 100_000)
    with pytest.raises(ScriptError, match="maximum eval depth exceeded"):
        run("(eval (foldl (fn (form i) (list 'abs form)) 1 (range 50000)))")


@pytest.mark.parametrize("use", ["(str x)", "(equal? x (cons 0 (cdr x)))", "{x 1}", "(sort [x x])"])
def test_data_nests_a_thousand_deep_and_fails_clearly_far_beyond(use):
    source = "(define x (foldl (fn (x i) (list 0 x)) 1 (range {}))) {} :fine"
    assert str(run(source.format(1000, use))) == ":fine"
    with pytest.raises(ScriptError, match="maximum eval depth exceeded"):
        run(source.format(30_000, use))


def test_a_very_deep_value_can_be_called_by_mistake_and_dropped():
    shapes = ["(list x)", "[x]", "{:k x}", "(fn () x)", "(delay x)"]
    for shape in shapes:
        run(f"(foldl (fn (x i) {shape}) 1 (range 60000)) nil")
    with pytest.raises(ScriptError, match="maximum eval depth exceeded"):
        run("((foldl (fn (x i) (list x)) 1 (range 30000)))")


@pytest.mark.parametrize("place", ["{}", "(car (list {}))"])
def test_long_chains(place):
    n = 1000
    chains = {
        "(cond {} (else 0))": [f"((= x {i}) {i})" for i in range(n + 1)],
        "(let* ((a 0) {}) a)": ["(a (+ a 1))"] * n,
        "(or {} x)": ["(not (abs x))"] * n,
    }
    for shape, parts in chains.items():
        assert run(f"(define (f x) {place.format(shape.format(' '.join(parts)))}) (f {n})") == n


def test_code_too_large_to_compile_is_refused():
    with pytest.raises(ScriptError, match="200000 forms at most"):
        run("(eval (foldl (fn (form i) (list '+ form form)) 1 (range 60)))")


@pytest.mark.parametrize("call", ["(f (- n 1))", "(g n)", "(car (map f (list (- n 1))))"])
def test_a_thousand_nested_calls_work_by_any_path(call):
    source = f"(define (g n) (f (- n 1))) (define (f n) (if (= n 0) 0 (+ 1 {call})))"
    limit = sys.getrecursionlimit()
    assert run(f"{source} (f 1024)") == 1024
    with pytest.raises(ScriptError, match=r"maximum eval depth exceeded \(1024\)"):
        run(f"{source} (f 100000)")
    assert sys.getrecursionlimit() == limit


def test_a_local_function_with_a_rest_parameter_meets_the_depth_limit_too():
    source = "(let () (define (f n . more) (if (= n 0) 0 (+ 1 (f (- n 1))))) (f 100) (f 30000))"
    with pytest.raises(ScriptError, match="maximum eval depth exceeded"):
        run(source)


@pytest.mark.parametrize(
    "name", ["__import__", "print.__self__", "None", "type", "k0", "t1", "v1", "unit", "itself"]
)
def test_no_name_reaches_python_or_the_compiler(name):
    if name != "type":
        with pytest.raises(ScriptError, match="Unbound variable"):
            run(f"((fn (a) (list (abs a) {name})) 1)")
    assert run(f"(define {name} 5) (define (f a) (+ (abs a) {name})) (f 1)") == 6


OPERANDS = """0 1 -7 2 1073741823 9007199254740992 9007199254740993 9223372036854775807 0.0 -0.0 2.5
    math/nan nil #t "s" :k '() '(1) '(1 2 3) (range 40) (cdr (range 40)) [1 2] {1 2 :k 3}"""


@pytest.mark.parametrize(("name", "count"), [key for key in RULES if key[1] <= 3])
def test_an_inlined_native_does_what_the_native_does(name, count):
    chance = random.Random(name)
    interpreter = Interpreter()
    interpreter.eval_str(f"(define pool (list {OPERANDS}))")
    size = interpreter.eval_str("(length pool)")
    names = ["a", "b", "c"][:count]
    constants = [names, *([*names[:-1], last] for last in ("1", "-1", "2.5", ":k", "'()") if names)]
    for operands in constants:
        picks = [[chance.randrange(size) for _ in names] for _ in range(150)]
        interpreter.global_env["picks"] = picks
        both = interpreter.eval_str(f"""
            (define (outcomes f)
              (map (fn (pick) (try (str (list (apply f (map #(nth pool %) pick))))
                                   (catch e (:message e))))
                   picks))
            (list (outcomes (fn ({" ".join(names)}) ({name} {" ".join(operands)})))
                  (outcomes (fn ({" ".join(names)}) (apply {name} [{" ".join(operands)}]))))""")
        assert both[0] == both[1], operands


def test_nested_arithmetic_agrees_with_the_natives():
    chance = random.Random(8)

    def tree(depth):
        if depth == 0 or chance.random() < 0.2:
            return chance.choice(["a", "b", "a", "b", "2", "-1", "0.5", "9223372036854775807"])
        operands = " ".join(tree(depth - 1) for _ in range(chance.randint(2, 3)))
        return f"({chance.choice('+-*')} {operands})"

    interpreter = Interpreter()
    interpreter.eval_str("""
        (define pool [0 -3 4611686018427387905 -0.0 1.5 nil])
        (define (outcomes f)
          (map (fn (a) (map (fn (b) (try (str (f a b)) (catch e (:message e)))) pool)) pool))""")
    for _ in range(80):
        form = tree(2)
        inferred = interpreter.eval_str(f"(outcomes (fn (a b) {form}))")
        assert inferred == interpreter.eval_str(f"(outcomes (fn (a b) (eval '{form})))"), form


class Programs:
    """Random programs that lean on scope, order of evaluation, closures and errors."""

    SHAPES = """(+ E E) | (- E 1) | (list E E) | (if (< E E) E E) | (if E E) | (and E E) | (or E E)
        | (not E) | (begin E E) | (define V E) | (set! V E) | (let ((V E) (V E)) E E)
        | (let* ((V E) (V E)) E) | (letrec ((V E)) E E) | (when E E E) | (cond (E E) (E) (else E))
        | (try E E (catch V E)) | (throw E) | ((fn (V) E E) E) | (fn () E) | (force (delay E))
        | (begin (define (V) E E) E (V)) | (note E) | (begin (set! V (fn () E)) E (V)) | (twice E)
        | (let go ((n 2) (V E)) E (if (= n 0) E (go (- n 1) E))) | [E E] | (case E ((1) E) (else E))
        | (do ((n 0 (+ n 1)) (V E E)) ((= n 2) E) E) | (match E (1 E) ([V V] E) (V E))
        | (sandbox E E) | (sandbox {:inherit ["a" "note" "twice"]} E E) | (* E (+ V E))"""

    def __init__(self, seed):
        self.chance = random.Random(seed)

    def expression(self, depth):
        if depth == 0 or self.chance.random() < 0.1:
            return self.chance.choice(["a", "b", "c", "a", "b", "1", "2", "3"])
        parts = {"E": lambda: self.expression(depth - 1), "V": lambda: self.chance.choice("abc")}
        shape = self.chance.choice(self.SHAPES.split("|"))
        return "".join(parts[char]() if char in parts else char for char in shape)


def observed(body):
    interpreter = InterpreterBuilder().with_limits(Limits(steps=20_000)).build()
    notes = []
    interpreter.register_fn("record", notes.append)
    interpreter.eval_str("""
        (define a 1) (define b 2) (define c 3)
        (define (plain x)
          (cond ((map? x) (:type x)) ((or (list? x) (vector? x)) (map plain x)) (else (str x))))
        (define (note x) (record (plain x)) x)
        (defmacro twice (x) `(begin ,x ,x))""")
    interpreter.eval_str(f"(note (try ((fn (b) {body}) 5) (catch e e))) (note (list a b c))")
    return notes


def test_the_static_and_dynamic_routes_agree():
    compared = 0
    for seed in range(100):
        programs = Programs(seed)
        body = " ".join(f"(note (try {programs.expression(3)} (catch e e)))" for _ in range(2))
        body += programs.expression(2)
        try:
            static, dynamic = observed(body), observed(f"(eval nil) {body}")
        except LimitExceeded:
            continue
        if ":eval" not in str(static).replace("Keyword('", ":"):  # depths differ, if they run out
            assert static == dynamic, body
            compared += 1
    assert compared > 40


def test_malformed_forms_never_give_an_internal_error():
    chance = random.Random(3)
    interpreter = InterpreterBuilder().with_limits(Limits(steps=2000)).build()
    heads = sorted(interpreter._language.keywords)
    parts = (
        'x 1 () (x) (x 1) ((x 1)) [x] [& x y] {:keys 1} {x 1} "s" :k (catch x 1) (x . y) `,x nil'
    )
    parts = interpreter.eval_str('(fn (text) (map #(format "~s" %) (read-many text)))')(parts)
    for _ in range(1200):
        args = " ".join(chance.choices(parts, k=chance.randint(0, 4)))
        source = f"(sandbox ({chance.choice(heads)} {args}))"
        message = ""
        try:
            message = interpreter.eval_str(f'(try (begin {source} "") (catch e (:message e)))')
        except LimitExceeded:
            pass
        assert "internal error" not in message, source
