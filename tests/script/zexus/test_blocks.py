"""Rights, state and ways out of a block, against real files and a real host."""

import io
import os
import threading

import pytest

from ringfence import (
    Caps,
    HostProxy,
    PermissionDenied,
    Sandbox,
    SandboxPolicy,
    ScriptError,
    UsageError,
)
from tests.script.zexus.running import interpreter, output_of, value_of

ALLOW = 'allow = ["fs-write"]'


@pytest.fixture(autouse=True)
def here(scratch, monkeypatch):
    monkeypatch.chdir(scratch)
    return scratch


def test_a_block_has_no_capability_until_it_is_allowed(here):
    with pytest.raises(PermissionDenied) as caught:
        value_of('sandbox {\n  write_file("f", "x")\n}')
    assert "write_file requires 'fs-write'" in str(caught.value)
    assert caught.value.denial.remedy == f"Allow it with sandbox({ALLOW})"
    assert (caught.value.line, caught.value.column) == (2, 3)
    assert not (here / "f").exists()
    value_of(f'sandbox({ALLOW}) {{ write_file("f", "x") }}')
    assert (here / "f").read_text() == "x"


def test_allow_never_goes_beyond_what_encloses_it(here):
    inner = f'sandbox({ALLOW}) {{ write_file("f", "x") }}'
    with pytest.raises(PermissionDenied, match="enclosing sandbox block"):
        value_of(f"sandbox {{ {inner} }}")
    with pytest.raises(PermissionDenied) as caught:
        value_of(inner, sandbox=Sandbox.deny(Caps.FS_WRITE))
    assert "--sandbox" in caught.value.denial.remedy
    assert not (here / "f").exists()
    value_of(f"sandbox({ALLOW}) {{ {inner} }}")
    assert (here / "f").exists()


def test_path_rules_hold_inside_a_block(here):
    (here / "kept").mkdir()
    zx = interpreter(sandbox=Sandbox.allow_all().replace(deny_write=[here / "kept"]))
    with pytest.raises(PermissionDenied):
        zx.eval_str(f'sandbox({ALLOW}) {{ write_file("kept/f", "x") }}')
    zx.eval_str(f'sandbox({ALLOW}) {{ write_file("f", "x") }}')
    assert (os.listdir("kept"), os.path.exists("f")) == ([], True)


def test_a_function_from_an_earlier_evaluation_is_confined_metered_and_undone(here):
    zx = interpreter()
    zx.eval_str('let n = 0; action save() { n += 1; write_file("f", "x") }')
    zx.eval_str("action spin() { for i in range(100000) { n += 1 } }")
    for call, word in (("save()", "fs-write"), ("spin()", "steps")):
        assert word in zx.eval_str(f"try {{ sandbox(steps = 99) {{ {call} }} }} catch e {{ e }}")
    assert (zx.eval_str("n"), (here / "f").exists()) == (0, False)
    assert zx.eval_str("save(); spin(); n") == 100_001


SAVE = 'write_file("f", "x")'
ENTITY = f"entity E {{ action go() {{ {SAVE} }} }}"
WAYS_OUT = {
    "closure": (f"() => {SAVE}", "out()"),
    "builtin": ("write_file", 'out("f", "x")'),
    "outer function": ("outer", "out()"),
    "in a list in a map": (f"{{k: [() => {SAVE}]}}", "out.k[0]()"),
    "as a key": (f"let m = {{}}; m[() => {SAVE}] = 1; m", "keys(out)[0]()"),
    "in an outer entity": (f"Holder(() => {SAVE})", "out.f()"),
    "method": (f"{ENTITY}; E()", "out.go()"),
    "type": (f"{ENTITY}; E", "out().go()"),
    "default": (f"entity E {{ n = {SAVE} }}; E", "out()"),
    "data action": (f"data D {{ action go() {{ {SAVE} }} }}; D()", "out.go()"),
    "made later": (f"() => () => {SAVE}", "out()()"),
    "instance made later": (f"{ENTITY}; () => E()", "out().go()"),
    "module": ('use "fs" as fs; fs', 'out.write_file("f", "x")'),
    "callback": ("f => f()", "out(outer)"),
    "from a nested block": (f"sandbox({ALLOW}) {{ () => {SAVE} }}", "out()"),
    "type from a nested block": (f"sandbox({ALLOW}) {{ {ENTITY}; E() }}", "out.go()"),
    "through another block": (f"() => {SAVE}", f"sandbox({ALLOW}) {{ out }}()"),
    "called in a block": (f"() => {SAVE}", f"sandbox({ALLOW}) {{ out() }}"),
}


@pytest.mark.parametrize(("body", "call"), WAYS_OUT.values(), ids=WAYS_OUT)
def test_code_that_leaves_has_the_rights_of_its_block(body, call, here):
    program = f"action outer() {{ {SAVE} }}; entity Holder {{ f }}\nlet out = BLOCK {{ {body} }}\n"
    program += f"({call})"
    with pytest.raises(PermissionDenied, match="fs-write"):
        value_of(program.replace("BLOCK", "sandbox"))
    assert not (here / "f").exists()
    value_of(program.replace("BLOCK", f"sandbox({ALLOW})"))
    assert (here / "f").exists()


def test_code_that_left_gains_nothing_for_a_block_that_calls_it(here):
    zx = interpreter()
    zx.eval_str(f"let save = sandbox({ALLOW}) {{ () => {SAVE} }}")
    with pytest.raises(PermissionDenied):
        zx.eval_str("sandbox { save() }")
    assert not (here / "f").exists()


def test_a_closure_cannot_leave_through_outer_state():
    program = """
        let slot = null; let xs = []
        action keep(f) { slot = f; xs.push(f) }
        let plant = sandbox { keep(() => 1); target => { target.push(() => 2); keep(() => 3) } }
        plant(xs); [slot, xs]"""
    assert value_of(program) == [None, []]


def test_code_passed_through_many_blocks_does_not_pile_up():
    assert value_of("let f = () => 7; for i in range(3000) { f = sandbox { f } }; f()") == 7


@pytest.mark.parametrize("options", ["quiet = false", ALLOW])
def test_a_closure_that_the_host_keeps_stays_in_its_blocks(options, here):
    zx, kept = interpreter(), []
    zx.register_fn("keep", kept.append)
    inner = f"sandbox({ALLOW}) {{ keep(() => {{ n = 1; {SAVE} }}) }}"
    zx.eval_str(f"let n = 0; sandbox({options}) {{ {inner} }}")
    if options == ALLOW:
        kept[0]()
    else:
        with pytest.raises(PermissionDenied):
            kept[0]()
    assert (zx.eval_str("n"), (here / "f").exists()) == (0, options == ALLOW)


def test_the_host_may_call_back_into_the_running_block():
    zx = interpreter()
    zx.register_fn("twice", lambda f: [f(), f()])
    assert zx.eval_str("sandbox { let n = 0; twice(() => n += 1) }") == [1, 2]


def test_what_the_host_evaluates_during_a_block_is_undone_too():
    zx = interpreter()
    zx.register_fn("meddle", lambda: zx.eval_str("n = 2; const fresh = 3"))
    assert zx.eval_str("let n = 1; [sandbox { meddle(); n }, n]") == [2, 1]
    assert "fresh" not in zx.global_env


def test_deny_and_apis_reach_the_hosts_functions():
    zx = interpreter()
    zx.register_fn("network_ping", lambda: "pong")
    zx.global_env["open"] = lambda: "opened"
    zx.eval_str("let alias = network_ping; action indirect() { open() }")
    for options in ('deny = ["open", "network_*"]', 'apis = ["len"]'):
        for call in ("network_ping()", "alias()", "open()", "indirect()"):
            with pytest.raises(PermissionDenied):
                zx.eval_str(f"sandbox({options}) {{ {call} }}")
    assert zx.eval_str("sandbox { [alias(), indirect()] }") == ["pong", "opened"]


def test_a_hosts_function_needs_its_capability():
    zx = interpreter()
    zx.register_fn("fetch", lambda: 1, Caps.NETWORK)
    with pytest.raises(PermissionDenied, match="fetch requires 'network'"):
        zx.eval_str("sandbox { fetch() }")
    assert zx.eval_str('sandbox(allow = ["net"]) { fetch() }') == 1


def test_named_policies(here):
    (here / "f").write_text("text")
    zx = interpreter(policies={"reader": SandboxPolicy(allow=Caps.FS_READ, inherit=["a"])})
    zx.eval_str("let a = 1; let b = 2")
    assert zx.eval_str('sandbox("reader") { [read_file("f"), a] }') == ["text", 1]
    assert zx.eval_str('sandbox(policy = "reader", steps = 50) { read_file("f") }') == "text"
    with pytest.raises(ScriptError, match="unknown name 'b'"):
        zx.eval_str('sandbox("reader", inherit = ["b"]) { b }')
    with pytest.raises(PermissionDenied):
        zx.eval_str(f'sandbox("reader", {ALLOW}) {{ {SAVE} }}')
    with pytest.raises(ScriptError, match="Did you mean 'reader'"):
        zx.eval_str('sandbox("raeder") { }')


def test_input_is_empty_and_left_unread():
    assert value_of("[sandbox { input() }, input()]", stdin="line\n") == [None, "line"]


def test_environment_variables_are_put_back():
    program = """
        env_set("A", "outer")
        let seen = sandbox(allow = ["env-read", "env-write"]) {
          env_set("A", "inner"); env_set("RINGFENCE_NEW", "x"); env_get("A")
        }
        [seen, env_get("A"), env_exists("RINGFENCE_NEW")]"""
    assert value_of(program) == ["inner", "outer", False]


def test_modules_are_put_back(here):
    (here / "lib.zx").write_text('print("loaded"); let n = 0; export action next() { n += 1 }')
    program = """
        let f = sandbox(allow = ["fs-read"]) { use "./lib.zx"; next(); next }
        use { next } from "./lib.zx"
        print(sandbox { next(); next() }, next(), f(), f())"""
    assert output_of(program) == "loaded\nloaded\n2 1 2 2\n"
    with pytest.raises(PermissionDenied, match="use requires 'fs-read'"):
        value_of('use "./lib.zx"; sandbox { use "./lib.zx" }')


def test_eval_file_is_put_back_and_obeys_inherit(here):
    (here / "more.zx").write_text("const added = secret; secret = 0")
    zx = interpreter()
    zx.eval_str("let secret = 5")
    assert zx.eval_str('sandbox(allow = ["fs-read"]) { eval_file("more.zx"); added }') == 5
    assert (zx.eval_str("secret"), "added" in zx.global_env) == (5, False)
    with pytest.raises(ScriptError, match="unknown name 'secret'"):
        zx.eval_str('sandbox(allow = ["fs-read"], inherit = []) { eval_file("more.zx") }')


def test_writes_are_undone_even_when_the_stack_overflows():
    program = """
        let xs = []; let n = 0
        action dive(left) {
          try { if left { dive(left - 1) } } catch { overflowed = true }
          sandbox(deny = ["x"]) { xs.push(1); n += 1 }
        }
        let overflowed = false
        dive(20000); [xs, n, overflowed]"""
    assert value_of(program) == [[], 0, True]


def test_entering_copies_nothing_that_the_block_does_not_write():
    import tracemalloc

    zx = interpreter()
    zx.eval_str("let big = range(300000); let small = [1]; sandbox { small.push(big[5]) }")
    tracemalloc.start()
    try:
        assert zx.eval_str("sandbox { small.push(big[7]); small }") == [1, 7]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 500_000


def test_blocks_in_other_threads_do_not_confine_this_one(here):
    inside, done = threading.Event(), threading.Event()
    zx = interpreter()
    zx.register_fn("pause", lambda: inside.set() or done.wait(60))
    thread = threading.Thread(target=zx.eval_str, args=["sandbox(timeout = 99) { pause() }"])
    thread.start()
    try:
        assert inside.wait(60)
        assert value_of(SAVE) is True
    finally:
        done.set()
        thread.join()


class Store:
    secret = "hidden"

    def get(self, key):
        return {"key": key}

    def save(self):
        return "saved"

    def drop(self):
        raise AssertionError("never listed")

    def itself(self):
        return self


@pytest.fixture
def hosted():
    zx = interpreter(out=io.StringIO())
    proxy = HostProxy(Store(), {"get": Caps.NONE, "itself": Caps.NONE, "save": Caps.FS_WRITE})
    zx.global_env["db"] = proxy
    return zx, proxy


def test_a_proxy_has_only_the_listed_methods(hosted):
    zx, proxy = hosted
    assert zx.eval_str('[db.get("k").key, string(db)]') == ["k", "<host object: Store>"]
    assert zx.eval_str("sandbox { [db] }") == [proxy]
    for source in ("db.drop()", "db.secret", "db.__class__", 'db["_calls"]'):
        with pytest.raises(PermissionDenied, match="did not list it"):
            zx.eval_str(source)
    with pytest.raises(ScriptError, match="cannot assign"):
        zx.eval_str("db.get = 1")


def test_a_proxy_is_checked_at_each_call(hosted):
    zx, proxy = hosted
    zx.eval_str("let save = db.save")
    for source in ("sandbox { save() }", 'sandbox(deny = ["get"]) { db.get(1) }'):
        with pytest.raises(PermissionDenied):
            zx.eval_str(source)
    assert zx.eval_str(f"sandbox({ALLOW}) {{ save() }}") == "saved"
    proxy.revoke()
    for source in ("save()", "db.get(1)"):
        with pytest.raises(PermissionDenied, match="revoked"):
            zx.eval_str(source)


def test_a_bare_host_object_never_reaches_a_script(hosted):
    zx, _ = hosted
    with pytest.raises(UsageError, match="HostProxy"):
        zx.global_env["raw"] = [Store()]
    with pytest.raises(ScriptError, match="cannot hold a Store"):
        zx.eval_str("db.itself()")
