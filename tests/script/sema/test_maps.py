"""A map hands its dict on to a changed copy. No version may ever see that."""

import gc
import random

import pytest

from ringfence import Interpreter
from ringfence.script.sema.maps import Map


@pytest.mark.parametrize("versions", [1, 2, 3, 10])
def test_every_version_keeps_its_entries(versions):
    chance, rt = random.Random(versions), Interpreter()._rt
    kept = [(Map.holding({}), {})]
    for step in range(4000):
        at = -1 if chance.random() < 0.9 else chance.randrange(len(kept))
        key = chance.randrange(150)
        model = dict(kept[at][1])
        if chance.random() < (0.1 if step // 1000 % 2 == 0 else 0.95):
            model.pop(key, None)
            kept.append((kept[at][0].remove(key), model))
        else:
            model[key] = step
            kept.append((kept[at][0].set(rt, key, step), model))
        for made, entries in kept:
            assert (len(made), key in made) == (len(entries), key in entries)
            assert made.get(key, "none") == entries.get(key, "none")
            assert step % 20 or made.entries() == tuple(sorted(entries.items()))
        if len(kept) > versions:
            del kept[chance.randrange(len(kept) - 1)]


@pytest.mark.parametrize(
    "use",
    [
        "(let ((sorted (hashmap/to-map m))) (assoc m 0 :new) (get sorted 0))",
        "(get (map/map-vals (fn (v) (assoc m 0 :new) v) m) 0)",
        "(begin (sandbox (assoc m 0 :new)) (get m 0))",
        "(begin (assoc (assoc (assoc m 0 :a) 0 :b) 0 :c) (get m 0))",
    ],
)
def test_whatever_shares_the_dict_is_not_changed(use):
    source = f"(define m (foldl (fn (m i) (assoc m i 7)) (hashmap/new) (range 99))) {use}"
    assert Interpreter().eval_str(source) == 7


@pytest.mark.parametrize("place", ["{}", "(sandbox {})"])
@pytest.mark.parametrize("change", ["(assoc m i i)", "(assoc m i i (- i) i)"])
def test_a_loop_of_assoc_gives_the_collector_nothing_more_to_walk(place, change):
    interpreter = Interpreter()
    interpreter.register_fn("objects", lambda: len(gc.get_objects()))
    loop = f"(let go ((m {{}}) (i 0)) (if (= i n) (objects) (go {change} (+ i 1))))"
    count = interpreter.eval_str(f"(fn (n) {place.format(loop)})")
    count(99)
    assert count(20_000) - count(99) < 200


# Ways to change `source` at `key` and put the result in `to`, and whether `to` keeps it.
CHANGES = (
    ("(set! {to} (assoc {source} {key} {value}))", True),
    ("(set! {to} (sandbox (assoc {source} {key} {value})))", True),
    ("(set! {to} (let ((m {source})) (assoc m {key} 0) (assoc m {key} {value})))", True),
    ("(set! {to} (let ((m (assoc {source} {key} {value}))) (assoc m {key} 0) m))", True),
    ("(set! {to} (let ((f (keep (assoc {source} {key} {value})))) (assoc (f) {key} 0) (f)))", True),
    ("(set! {to} (let ((l [(assoc {source} {key} {value})])) (dissoc (car l) 1) (car l)))", True),
    ("(set! {to} (sandbox (let ((m (assoc {source} {key} {value}))) (assoc m {key} 0) m)))", True),
    ("(set! {to} ((sandbox (keep (assoc (assoc {source} {key} 0) {key} {value})))))", True),
    ("(set! {to} (merge {source} (assoc {{}} {key} {value})))", True),
    ("(sandbox (set! {to} (assoc (assoc {source} {key} {value}) 1 0)) 1)", False),
    ("(sandbox (sandbox (set! {to} (foldl dissoc {source} (range 75)))) 1)", False),
    ("(try (sandbox (set! {to} (assoc {source} {key} {value})) (throw 0)) (catch e 1))", False),
    ("(try (set! {to} (assoc {source} {key} {value} 1 (throw 0))) (catch e 1))", False),
    ("(try (sandbox {{:steps 9}} (while #t (set! {to} (assoc {to} {key} 0)))) (catch e 1))", False),
)


@pytest.mark.parametrize("seed", range(2))
def test_scripts_agree_with_a_plain_model(seed):
    chance, interpreter = random.Random(seed), Interpreter()
    interpreter.eval_str("""(define (keep m) (fn () m)) (define b {}) (define c {})
                            (define a (foldl (fn (m i) (assoc m i i)) {} (range 60)))""")
    model = {"a": {key: key for key in range(60)}, "b": {}, "c": {}}
    known = {}
    for value in range(1, 600):
        source = chance.choice("aaabc")
        to, key = chance.choice(source * 6 + "abc"), chance.randrange(80)
        form, is_kept = CHANGES[0] if chance.random() < 0.3 else chance.choice(CHANGES)
        text = form.format(to=to, source=source, key="key", value="value")
        if text not in known:
            known[text] = interpreter.eval_str(f"(fn (key value) {text} nil)")
        known[text](key, value)
        if is_kept:
            model[to] = model[source] | {key: value}
        # Through `get`, since a map that was once listed remembers its entries.
        for name, entries in model.items():
            found = interpreter._language.lookup(name)
            assert len(found) == len(entries)
            assert [*map(found.get, range(80))] == [*map(entries.get, range(80))], text
