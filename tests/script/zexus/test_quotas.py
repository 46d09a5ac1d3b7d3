"""Quotas on blocks and on whole programs. Every program here ends by itself if its quota fails.

`benchmarks/zexus.py --quotas` measures how far a deadline is overrun and how much the host grows.
"""

import io
import time
import tracemalloc

import pytest

from ringfence import HostProxy, LimitExceeded, Limits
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
    "copies of an integer": 'let n = from_hex("f" * 100000); [' + "n + 1," * 30 + "]",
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


def outcome_and_peak(zx, body, quota, options=""):
    """The limit that ends `body`, if any, and the most that it allocates, in quotas."""
    zx.eval_str('use "json" as json; json.parse("1"); sandbox { now(); range(99999) }')  # imports
    zx.eval_str(
        f"action run() {{ sandbox(memory = {quota}, timeout = 100{options}) {{ {body} }} }}"
    )
    tracemalloc.start()
    try:
        zx.eval_str("run(); 0")
        limit = None
    except LimitExceeded as error:
        limit = error.denial.target
    finally:
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert zx.eval_str("sandbox { 1 + 1 }") == 2
    return limit, peak / quota


def assert_bounded(zx, body, quota=1 << 18, options=""):
    limit, peak = outcome_and_peak(zx, body, quota, options)
    assert limit == "memory"
    assert peak < 3


@pytest.mark.parametrize("body", GREEDY.values(), ids=GREEDY)
def test_memory(body):
    assert_bounded(interpreter(), body, 1 << 19)


def keeping(value, times=300):
    return f"let xs = []; for i in range({times}) {{ xs.push({value}) }}"


@pytest.mark.parametrize(
    "copy",
    [
        *("n + 1", "1 + n", "n + i", "n - 1", "1 - n", "-n", "abs(m)", "n * 3", "i * n", "n / 3"),
        *("-1 % n", "m % (n + n)", "n ** 1", "int(n) + 1", "random(n)", "random_int(n, n)"),
        *("max(n, 1) + 1", "to_hex(n)", "[n].map(x => x + 1)", "[m].map(abs)"),
    ],
)
def test_memory_sees_copies_of_an_outer_integer(copy):
    zx = interpreter()
    zx.eval_str('use "math"; let n = from_hex("f" * 40000); let m = -n')
    assert outcome_and_peak(zx, keeping(copy, 2), 1 << 18)[0] is None
    assert_bounded(zx, keeping(copy))


@pytest.mark.parametrize(
    "origin",
    [
        "let n = 1; for i in range(50000) { n += n }",
        "let n = 1; for i in range(50000) { n = n - -n }",
        "let n = 1; for i in range(2000) { n *= 0xffffffff }",
        "let n = 3; for i in range(15) { n = n * n }",
        "let n = 2 ** 60000",
        "let n = 0x" + "f" * 15000,
        'let n = int("9" * 18000)',
        'use "json"; let n = parse("[" + "9" * 18000 + "]")[0]',
        "let n = given",
        "let n = make().key[0]",
        "let n = sandbox { [2 ** 60000] }[0]",
    ],
    ids=lambda origin: origin[:50],
)
def test_a_long_integer_pays_wherever_it_came_from(origin):
    zx = interpreter()
    zx.global_env["given"] = 1 << 60000
    zx.register_fn("make", lambda: {"key": [1 << 60000]})
    zx.eval_str(origin)
    assert_bounded(zx, keeping("n + 1"), 1 << 16)


WIDE = '"\\ud83d\\ude00"'
NAMES = [f"v{number}" for number in range(1000)]
LETS = "".join(f"let {name} = 1;" for name in NAMES)
# What runs before the block, and the block's body.
INHERITED = {
    "on the way back": (
        "let n = 2 ** 200000; let xs = []",
        "action f(d) { if d { f(d - 1); xs.push(n + 1) } }; f(200)",
    ),
    "small things on the way back": (
        "let n = 2 ** 2000; let xs = []",
        "action f(d) { if d { f(d - 1); xs.push([" + "n + 1," * 14 + "]) } }; f(300)",
    ),
    "small things while unwinding": (
        "let n = 2 ** 2000; let xs = []",
        'action f(d) { if !d { throw "" }; try { f(d - 1) } catch { xs.push(['
        + "n + 1," * 14
        + ']); throw "" } }; f(300)',
    ),
    "short integers": ("let n = 2 ** 2040", keeping("[" + "n + 1," * 16 + "]", 999)),
    "short templates": (f"let a = {WIDE} * 250", keeping("[" + '"${a}${a}${a}${a}",' * 16 + "]")),
    "short strings": (f'let a = "\\ufb03" * 250 + {WIDE}', keeping("[" + "a.upper()," * 16 + "]")),
    "short splits": ('let a = "\\u0100" * 64', keeping("[" + 'a.split(""),' * 16 + "]")),
    "appending": ('let s = "x" * 3000000', 's += "y"'),
    "widened for a search": (f'let s = {WIDE} * 900000; let a = "x" * 800000', "s.contains(a)"),
    "widened by json": (f'let s = json.stringify("x" * 250000 + {WIDE})', "json.parse(s)"),
    "quoted by an error": ('let s = "x" * 3000000', "float(s)"),
    "a list's undo copy": ("let big = range(300000)", "big.push(1)"),
    "a map's undo copy": ("let big = {}; for i in range(50000) { big[i] = 1 }", "big[0] = 2"),
    "many undo copies": ("let rows = range(20000).map(i => [i])", "for r in rows { r[0] = 0 }"),
    "copying out": ("let big = [1]; for i in range(17) { extend(big, big) }", "big"),
    "held by an inner block's undo": (
        "let g = null",
        'action f(d) { g = "x" * 150000; sandbox { g = null; if d { f(d - 1) } } }; f(20)',
    ),
    "keys of records": (
        'entity E { a: integer }; action e() { let r = E(1); r["x" * 20000] = 1; r }',
        keeping("e()"),
    ),
    "large frames": (f"action f(d) {{ if d < 0 {{ {LETS} }}; if d {{ f(d - 1) }} }}", "f(500)"),
    "many arguments": ("action f(d) { if d { f(d - 1" + ", d" * 1000 + ") } }", "f(500)"),
    "large closures": (
        f"action outer() {{ {LETS} () => () => [{','.join(NAMES)}] }}; let g = outer()",
        keeping("g()"),
    ),
    "large records": (f"entity E {{ {': integer,'.join(NAMES)}: integer }}", keeping("E()")),
    "policies of code that left": (
        "",
        keeping('sandbox(inherit = range(50).map(j => "${i} ${j}" * 30)) { () => 1 }'),
    ),
    "dates": ("", keeping("now()", 9000)),
    "from the host": ("", keeping("text()")),
    "from the host, in lists": ("", keeping("texts()")),
    "to the host": ("let n = 2 ** 8000000", "text(n)"),
}


@pytest.mark.parametrize(("before", "body"), INHERITED.values(), ids=INHERITED)
def test_memory_with_data_from_outside(before, body):
    zx = interpreter()
    zx.register_fn("text", lambda *_: "".join(["x"] * 5) * 10_000)
    zx.register_fn("texts", lambda: [str(number) * 20_000 for number in range(2)])
    zx.eval_str(f'use "json" as json; {before}; 0')
    assert_bounded(zx, body)


@pytest.mark.parametrize(
    "body",
    [
        "slice([1], -1, n)",
        "n == n && n > 1",
        "throw s",
        "match s { 1 => 2 }",
        "sandbox(s) { }",
        "proxy[s]",
        "read_file(s)",
        "file_read_json(s)",
        "write_file(s, '')",
        "http_request(s, '')",
    ],
)
def test_looking_at_a_large_outer_value_does_not_copy_it(body):
    zx = interpreter()
    zx.global_env["proxy"] = HostProxy({}, [])
    zx.eval_str('let s = "/" + "x" * 3000000; let n = from_hex("f" * 6000000); 0')
    body, allow = f"try {{ {body} }} catch {{ }}", ', allow = ["fs-read", "fs-write", "network"]'
    outcome_and_peak(zx, body, 1 << 18, allow)  # loads what effects import
    limit, peak = outcome_and_peak(zx, body, 1 << 18, allow)
    assert limit is None
    assert peak < 3


@pytest.mark.parametrize("item", ["1", "i + 1000", "string(i)"])
def test_weighing_a_flat_list_takes_little_memory(item):
    limit, peak = outcome_and_peak(interpreter(), keeping(item, 10**5), 1 << 18)
    assert limit == "memory"
    assert peak < 1.75


def test_telling_outer_data_from_the_blocks_own_takes_little_memory():
    zx = interpreter()
    zx.eval_str("let big = range(100000); 0")
    assert_bounded(zx, "let alias = big;" + keeping('"x" * 20000'))


def test_memory_sees_integers_that_grow_by_addition():
    body = "let xs = []; let n = 1; for i in range(60000) { n += n; xs.push(n) }"
    assert_bounded(interpreter(), body)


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


SLOW = "m[t]; m.has(t); m.get(t); m[t] = 2; m[t]; m[t]"  # each compares 30 MB, and pays nothing


@pytest.fixture(scope="module")
def with_long_keys():
    out = io.StringIO()
    zx = interpreter(out=out)
    zx.eval_str("""
        let s = "x" * 30000000; let t = "x" * 29999999 + "x"; let m = {}; m[s] = 1; m[t]
        let n = from_hex("f" * 20000000); let same = {}; same[t] = 1; 0""")
    return zx, out


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(200) { WORK }",
        "for i in range(200) { s == t; s < t; t == s; t < s; print(1) }",
        "for i in range(200) { let q = {" + "(s): 1, (t): 2," * 99 + "}; print(1) }",
        "action f(d) { if d { f(d - 1); WORK } }; f(200)",
        "action f(d) { if d { f(d - 1); n + 1; n - 1; print(1) } }; f(200)",
        "action f(d) { while true { if d { f(d - 1) }; WORK; return } }; f(200)",
        'action f(d) { if !d { throw "" }; try { f(d - 1) } catch { WORK; throw "" } }; f(200)',
        'action f(d) { if !d { throw "" }; try { f(d - 1) } finally { WORK } }; f(200)',
        "WORK;" * 200,
    ],
    ids=[
        *("lookups", "comparisons", "literal", "way back", "integers on the way back"),
        *("out of a loop", "handlers", "cleanups", "straight code"),
    ],
)
def test_slow_steps_stop_soon_after_the_deadline(with_long_keys, body):
    zx, out = with_long_keys
    body, start = body.replace("WORK", f"{SLOW}; print(1)"), out.tell()
    with pytest.raises(LimitExceeded, match="timeout"):
        zx.eval_str(f"sandbox(timeout = 0.03) {{ {body} }}")
    assert len(out.getvalue()[start:].split()) < 30  # load only makes it fewer


def test_a_block_that_ends_late_fails():
    class Slow(io.StringIO):
        def write(self, text):
            time.sleep(0.02)

    with pytest.raises(LimitExceeded, match="timeout"):
        value_of("sandbox(timeout = 0.01) { print(1); 2 }", out=Slow())
    assert value_of("sandbox(timeout = 100) { print(1); 2 }", out=Slow()) == 2


def test_time_is_set_aside_to_undo_a_large_write():
    zx = interpreter()
    zx.eval_str("let big = [0]; for i in range(22) { extend(big, big) }; 0")
    with pytest.raises(LimitExceeded, match="timeout"):
        zx.eval_str("sandbox(timeout = 0.3) { big[0] = 1 }")
    assert zx.eval_str("sandbox(timeout = 100) { big[0] = big[9999] = 1; big.push(2); 3 }") == 3
    assert zx.eval_str("[big[0], big[9999], len(big)]") == [0, 0, 1 << 22]


def test_looks_on_the_way_back_cost_no_steps():
    program = "let m = {}; action f(d) { if d { f(d - 1); m[d] = m[d] } }; f(100); 1"
    assert value_of(f"sandbox(steps = 102) {{ {program} }}") == 1
    assert limit_reached(f"sandbox(steps = 101) {{ {program} }}") == "steps"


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
