"""Quotas on blocks and on whole programs. Every program here ends by itself if its quota fails.

`benchmarks/zexus.py --quotas` measures how far a deadline is overrun and how much the host grows.
"""

import subprocess
import sys
import tracemalloc

import pytest

from ringfence import LimitExceeded, Limits
from ringfence.script.runtime import block_policy
from tests.script.zexus.running import interpreter, value_of

SHARED = "let a = [1]; let b = [1]; for i in range(21) { a = [a, a]; b = [b, b] }"
GREEDY = {
    "power": "2 ** 100000000",
    "repeat": '"x" * 50000000',
    "range": "range(2000000)",
    "doubling string": 'let s = "x"; for i in range(25) { s = s + s }',
    "doubling template": 'let s = "x"; for i in range(25) { s = "${s}${s}" }',
    "doubling list": "let xs = [1]; for i in range(22) { extend(xs, xs) }",
    "pushing": "let xs = []; for i in range(2000000) { xs.push(1) }",
    "small lists": "let xs = null; for i in range(300000) { xs = [xs] }",
    "map": "let m = {}; for i in range(300000) { m[i] = 1 }",
    "closures": "action wrap(f) { () => f }; let f = 1; for i in range(100000) { f = wrap(f) }",
    "kept copies": 'let s = "x" * 99999; let xs = []; for i in range(300) { xs.push(s); s += "y" }',
    "frames": 'action f(s, n) { if n { f(s + "x", n - 1) } }; f("x" * 99999, 300)',
    "callback results": 'range(300).map(i => "x" * 99999)',
    "widening string": 'let s = "x" * 450000; s += "\\ud83d\\ude00"',
    "integer too large to copy": 'let n = from_hex("f" * 200000); [' + "n + 1," * 30 + "]",
    "integer that grows by small factors": "let n = 1; for i in range(4000) { n *= 0xffffffffff }",
    "replace": '("a" * 5000).replace("a", "b" * 5000)',
    "join": '("x" * 5000).join(range(5000))',
    "split": '("a " * 200000).split(" ")',
    "printing shared structure": f"{SHARED}; string(a)",
    "json of shared structure": f'{SHARED}; use {{ stringify }} from "json"; stringify(a)',
    "json": 'use { parse } from "json"; parse("[" + "[]," * 100000 + "1]")',
}


def limit_reached(source, **options):
    with pytest.raises(LimitExceeded) as caught:
        value_of(source, **options)
    return caught.value.denial.target


@pytest.mark.parametrize("body", GREEDY.values(), ids=GREEDY)
def test_memory(body):
    quota = 1 << 19
    zx = interpreter()
    zx.eval_str('use "json" as json; json.parse("1"); sandbox { range(9999) }')  # lazy imports
    tracemalloc.start()
    try:
        with pytest.raises(LimitExceeded, match="memory"):
            zx.eval_str(f"sandbox(memory = {quota}, timeout = 100) {{ {body} }}")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 * quota
    assert zx.eval_str("sandbox { 1 + 1 }") == 2


def test_memory_sees_integers_that_grow_by_addition():
    body = "let xs = []; let n = 1; for i in range(60000) { n += n; xs.push(n) }"
    assert limit_reached(f'sandbox(memory = "8M", timeout = 100) {{ {body} }}') == "memory"


PEAK = """
import sys, tracemalloc
from ringfence import InterpreterBuilder
zx = InterpreterBuilder(language="zexus").build()
tracemalloc.start()
print(zx.eval_str(sys.argv[1]), tracemalloc.get_traced_memory()[1])
"""


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(999) { xs.push(n + i) }",
        "for i in range(99) { xs.push([" + "-n," * 15 + "]) }",
        "range(999).map(i => n).map(abs)",
    ],
    ids=["sums", "many in a pass", "by a builtin"],
)
def test_memory_sees_copies_of_a_large_integer(body):
    # They show as pages that the process touches, so it must have none to spare from other tests.
    body = f'let n = -from_hex("f" * 200000); let xs = []; {body}; 0'
    source = f'try {{ sandbox(memory = "4M", timeout = 100) {{ {body} }} }} catch (e) {{ e }}'
    said = subprocess.check_output([sys.executable, "-c", PEAK, source], text=True, timeout=100)
    assert said.startswith("memory limit reached")
    assert int(said.split()[-1]) < 3 * (4 << 20)


def test_memory_counts_only_what_is_live_and_the_blocks_own():
    program = """
        let big = range(50000)
        sandbox(memory = "1M", timeout = 100) {
          let alias = big; let total = 0
          for i in range(100) { total += len("x" * 100000) }
          for i in range(50000) { let xs = [i]; xs.push(1) }
          total + len(alias)
        }"""
    assert value_of(program) == 10_050_000


def test_what_is_added_to_an_outer_list_counts_even_after_a_census():
    program = """
        let big = range(50000); let xs = []
        sandbox(memory = "1M", timeout = 100) {
          let alias = [big, xs]
          for i in range(30) { "x" * 100000 }
          for i in range(KEPT) { xs.push("x" * 100000) }
        }"""
    value_of(program.replace("KEPT", "3"))
    assert limit_reached(program.replace("KEPT", "30")) == "memory"


def test_an_inner_block_spends_the_outer_blocks_memory_and_output():
    inner = 'sandbox(memory = "9M") { len("y" * 700000) }'
    assert value_of(f'sandbox(memory = "1M") {{ {inner} }}') == 700_000
    assert limit_reached(f'sandbox(memory = "1M") {{ let s = "x" * 700000; {inner} }}') == "memory"
    assert (
        limit_reached('sandbox(output = 9) { for i in range(9) { sandbox { print("a") } } }')
        == "output"
    )


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(300000000) { }",
        "sleep(20)",
        "7 ** 20000000",
        'string(from_hex("f" * 900000))',
        'int("9" * 2000000)',
        'from_hex("f" * 2000000) / from_hex("f" * 1000000)',
        f"{SHARED.replace('21', '26')}; a == b",
        f"{SHARED.replace('21', '26')}; [a].contains(b)",
    ],
)
def test_timeout(body):
    assert limit_reached(f"sandbox(timeout = 0.05) {{ {body} }}") == "timeout"


def test_comparing_large_integers_is_paid_for():
    program = 'use "math"; let xs = range(100); sandbox(steps = STEPS) { max(xs) }'
    assert value_of(program.replace("STEPS", "250")) == 99
    assert limit_reached(program.replace("STEPS", "150")) == "steps"  # checking them takes 100


def test_an_integer_may_take_a_32nd_of_the_memory():
    assert value_of('sandbox(memory = "1M") { 2 ** 200000 > 1 }') is True
    for large in ("2 ** 300000", 'int("9" * 90000)', 'json.parse("9" * 90000)'):
        inner = f'sandbox(memory = "99M", timeout = 100) {{ {large} > 1 }}'
        assert value_of(f'use "json" as json; {inner}') is True
        assert (
            limit_reached(f'use "json" as json; sandbox(memory = "1M") {{ {inner} }}') == "memory"
        )


def test_compiling_counts_towards_the_deadline():
    source = "action never() {" + "a[b] = c[d] * e;" * 20_000 + "}"
    assert limit_reached(source, limits=Limits(timeout=0.05)) == "timeout"


def test_a_bare_block_has_the_documented_quotas():
    assert block_policy.limits_of(block_policy.BARE) == Limits(5, 128 << 20, None, 1 << 20, 10**9)
    assert limit_reached("sandbox { sleep(6) }") == "timeout"
    assert limit_reached('sandbox { "x" * 140000000 }') == "memory"
    assert limit_reached('sandbox { print("x" * 1100000) }') == "output"


def test_steps_count_calls_passes_and_long_straight_code():
    assert value_of("sandbox(steps = 120) { for i in range(100) { }; 1 }") == 1
    for body in (
        "let n = 0; [" + "-n," * 4000 + "]",
        "let n = 0;" + "n += 1;" * 4000,
        "let n = 0;" + ("n + 1;" * 20 + "while false { };") * 200,
        "for i in range(200) { }",
        "action f(n) { if n { f(n - 1) } }; f(200)",
        "range(200).map(abs)",
        "let n = 0;" + "abs(n);" * 4000,
    ):
        assert limit_reached(f"sandbox(steps = 120) {{ {body} }}") == "steps"


def test_a_hosts_function_cannot_swallow_a_limit():
    def swallow(function):
        try:
            function()
        except LimitExceeded:
            return

    zx = interpreter()
    zx.register_fn("swallow", swallow)
    with pytest.raises(LimitExceeded):
        zx.eval_str("sandbox(steps = 50) { swallow(() => { for i in range(99) { } }) }")


@pytest.mark.parametrize(
    ("limits", "name"),
    [
        (Limits(steps=999), "steps"),
        (Limits(timeout=0.2), "timeout"),
        (Limits(memory=1 << 20), "memory"),
    ],
)
def test_the_limits_of_a_whole_program_cannot_be_caught(limits, name):
    zx = interpreter(limits=limits)
    grow = "xs.push([i])" if name == "memory" else ""
    loop = f"let xs = []; for i in range({10**6 if grow else 10**8}) {{ {grow} }}"
    for source in (
        f"try {{ {loop} }} catch {{ }}",
        f"continue; try {{ sandbox {{ {loop} }} }} catch {{ }}; 1",
    ):
        with pytest.raises(LimitExceeded, match=name):
            zx.eval_str(source)
        zx.global_env["xs"] = None
    assert zx.eval_str("1 + 1") == 2
