"""A script cannot tell a long integer from a short one, and neither can its host."""

import operator
import random

import pytest

from ringfence import Limits, ScriptError
from ringfence.script.zexus.integers import SHORT_BITS
from tests.script.zexus.running import interpreter, value_of

OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
    "<": operator.lt,
    ">=": operator.ge,
    "==": operator.eq,
}
LONG = "let n = 2 ** 3000;"


@pytest.mark.parametrize("limits", [None, Limits(memory=1 << 30)])
def test_arithmetic_agrees_with_python_on_both_sides_of_the_line(limits):
    chance, zx = random.Random(1), interpreter(limits=limits)
    zx.eval_str(f"action all(a, b) {{ [{', '.join(f'a {o} b' for o in OPERATORS)}, -a, abs(a)] }}")
    zx.eval_str(f"action fixed(a) {{ [{', '.join(f'a {o} 7, 7 {o} a' for o in OPERATORS)}] }}")
    both, fixed = zx.global_env["all"], zx.global_env["fixed"]
    widths = [3, 64, SHORT_BITS // 2, SHORT_BITS - 1, SHORT_BITS, SHORT_BITS + 1, 3 * SHORT_BITS]
    for _ in range(200):
        a, b = (
            chance.choice((-1, 1)) * (chance.getrandbits(bits - 1) | 1 << bits - 1)
            for bits in chance.choices(widths, k=2)
        )
        results = both(a, b)
        assert results == [*(apply(a, b) for apply in OPERATORS.values()), -a, abs(a)]
        assert set(map(type, results)) == {int, bool}
        assert fixed(a) == [x for apply in OPERATORS.values() for x in (apply(a, 7), apply(7, a))]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("[type(n), typeof(n)]", ["Integer", "integer"]),
        ("let k: integer = n; let j: number = n; int(k) == j", True),
        ('[string(n), "${n}", [n].join()]', [str(2**3000)] * 3),
        ('use "json"; [stringify([n]), parse(stringify(n))]', [f"[{2**3000}]", 2**3000]),
        ("from_hex(to_hex(n)) == n", True),
        ("let m = {}; m[n] = 1; [m[n + 0], m.has(n + 1), m]", [1, False, {2**3000: 1}]),
        ("let m = {}; m[n / 2 ** 2999] = 1; m[2]", 1),
        ("[[1][n], [1][-n], 'a'[n]]", [None] * 3),
        ("sandbox { [slice([1, 2], -n, n), 'ab'.slice(n), 'ab'.slice(0, n)] }", [[1, 2], "", "ab"]),
        ("sort([n, 1.5, -n, 2]).map(x => x > 1.7)", [False, False, True, True]),
        ('use "math"; [max(n, 1) == n, random_int(n, n) == n, random(n) < n]', [True] * 3),
        ("sandbox { [[n].contains(n + 0), [n].contains(1), n == 1.0] }", [True, False, False]),
        ("['' * n, 'a' * -n, 1 ** n, (-1) ** (n + 1)]", ["", "", 1, -1]),
        (f"match n {{ {2**3000 - 1} => 1, {2**3000} => 2 }}", 2),
        (f"-{2**3000} == -n", True),
    ],
    ids=lambda value: str(value)[:30] if isinstance(value, str) else "",
)
def test_a_long_integer_is_an_integer(source, expected):
    assert value_of(LONG + source) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("n + 'a'", "cannot apply '+' to integer and string"),
        ("null - n", "cannot apply '-' to null and integer"),
        ("[1] * n", "cannot apply '*' to list and integer"),
        ("n / true", "cannot apply '/' to integer and boolean"),
        ("'a' % n", "cannot apply '%' to string and integer"),
        ("let s = 'a'; n < s", "cannot apply '<' to integer and string"),
        ("n / 0", "division by zero"),
        ("n * 1.5", "too large"),
        ("n / 1.5", "too large"),
        ("n()", "cannot call a value of type integer"),
        ("range(n)", "range expects smaller numbers"),
        ("[1][n] = 2", "out of range"),
    ],
)
def test_errors_call_it_an_integer(source, message):
    with pytest.raises(ScriptError) as caught:
        value_of(LONG + source)
    assert message in str(caught.value)


def test_literals_that_share_a_hash_are_not_all_constants():
    numbers = [number * (2**61 - 1) for number in range(100, 1100)]
    zx = interpreter()
    zx.eval_str(f"action f() {{ {numbers} }}")
    function = zx.global_env["f"]
    assert function() == numbers
    assert len(set(numbers) & set(function.function.__code__.co_consts)) <= 256
