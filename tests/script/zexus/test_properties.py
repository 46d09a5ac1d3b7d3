"""Properties of generated programs."""

import io
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringfence import Caps, Limits, PermissionDenied, Sandbox, ScriptError
from tests.script.zexus.generating import PRELUDE, STATE, Programs
from tests.script.zexus.running import interpreter
from tests.script.zexus.walking import Failed, Walker


@pytest.mark.parametrize("seed", range(2))
def test_compiled_programs_do_what_the_rules_say(seed):
    programs, lines = Programs(random.Random(seed)), 0
    for number in range(30):
        source = f"{PRELUDE}{programs.body(3)}\n{programs.body(2)}\nprint({STATE})"
        walker, out, failures = Walker(), io.StringIO(), []
        zx = interpreter(out=out, limits=Limits(steps=10**7) if number % 2 else None)
        for run, error in ((walker.run, Failed), (zx.eval_str, ScriptError)):
            try:
                run(source)
            except error:
                failures.append(error)
        assert out.getvalue() == walker.output, source
        assert len(failures) != 1, source
        lines += walker.output.count("\n")
    assert lines > 10


@pytest.mark.parametrize("seed", range(4))
def test_outer_state_is_equal_before_and_after_any_block(seed):
    chance = random.Random(seed)
    programs, zx = Programs(chance), interpreter()
    zx.eval_str(PRELUDE)
    before, changed = zx.eval_str(STATE), 0
    for _ in range(30):
        body, options = programs.body(3), f"steps = {chance.choice([3, 8, 10**6])}"
        # The same statements again, as code that has left the block.
        later = f"sandbox {{ () => {{ {body} }} }}()"
        inside = zx.eval_str(f"try {{ sandbox({options}) {{ {body}; {STATE} }} }} catch {{ }}")
        zx.eval_str(f"try {{ {later} }} catch {{ }}")
        changed += isinstance(inside, list) and inside != before
        assert zx.eval_str(STATE) == before, body
    assert changed, "no block changed anything, so nothing was tested"
    assert zx.eval_str("[f(0), g(0), xs]") == [1, 3, [1, 0]]  # hidden state and aliases too
    assert sorted(zx.global_env) == ["a", "b", "f", "g", "m", "xs", "ys"]


CAPS = (Caps.FS_READ, Caps.NETWORK, Caps.SHELL)
some_caps = st.sets(st.sampled_from(CAPS))
# Ways for a block to take part in a call of CALL. Each must confine it.
ROUTES = (
    "BLOCK { CALL }",
    "BLOCK { () => CALL }()",
    "BLOCK { {k: [() => CALL]} }.k[0]()",
    "BLOCK { entity E { action go() { CALL } }; E() }.go()",
    "BLOCK { f => f() }(() => CALL)",
    "(f => BLOCK { f() })(() => CALL)",
    "(f => BLOCK { f })(() => CALL)()",
    "(() => { BLOCK { keep(() => CALL) }; kept() })()",
)
layers = st.tuples(st.sampled_from(ROUTES), some_caps, st.sets(st.sampled_from(CAPS), max_size=1))


@settings(max_examples=80)
@given(some_caps, st.lists(layers, min_size=1, max_size=4))
def test_no_nesting_gains_or_loses_a_right(host_denies, nesting):
    denied, kept = Caps.NONE, []
    for cap in host_denies:
        denied |= cap
    zx = interpreter(sandbox=Sandbox.deny(denied))
    zx.register_fn("keep", kept.append)
    zx.register_fn("kept", lambda: kept.pop()())
    names = {cap: f"probe{int(cap)}" for cap in CAPS}
    for cap, name in names.items():
        zx.register_fn(name, lambda: "reached", cap)
    source, rights = "probe()", set(CAPS) - host_denies
    for route, allow, deny in nesting:
        options = f"allow = {[str(cap) for cap in allow]}, deny = {[names[cap] for cap in deny]}"
        source = "(" + route.replace("BLOCK", f"sandbox({options})").replace("CALL", source) + ")"
        rights &= allow - deny
    call = zx.eval_str(f"probe => {source}")
    for cap, name in names.items():
        try:
            assert call(zx.global_env[name]) == "reached"
        except PermissionDenied:
            assert cap not in rights
        else:
            assert cap in rights
