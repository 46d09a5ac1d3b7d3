"""The common cases of a few natives, written out in place of a call.

Each rule gives pairs of a condition and a result. Where no condition holds, the code calls the
native, which has the whole meaning and all the errors. A condition always tests a guard, so
rebinding or barring a native takes effect at once, even in a function that is running.
"""

from __future__ import annotations

from ringfence.script.sema import syntax as py
from ringfence.script.sema.maps import PLAIN_KEYS, HashMap, Map, equal
from ringfence.script.sema.nodes import Call, Const, Use
from ringfence.script.sema.values import (
    LISTS,
    SHORT,
    Chain,
    Keyword,
    Symbol,
    Vector,
    cdr,
    wrap,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from ringfence.script.sema.emitter import Emitter
    from ringfence.script.sema.nodes import Node
    from ringfence.script.sema.syntax import Expr

    Cases = list[tuple[list[Expr], Expr]]
    Rule = Callable[["Operands"], Cases]

# CPython is quickest with integers of one digit, so results are first compared with this.
_SMALL = 1 << 30
# Sema compares numbers as floats, which tell integers apart only up to here.
_EXACT = 1 << 53
_LARGEST_TREE = 8


class Impossible(Exception):
    """A constant operand has another type than the case needs."""


class Operands:
    """The operands of one call, each a name or a constant, and ways to ask about them."""

    def __init__(self, em: Emitter, name: str, nodes: Sequence[Node], exprs: list[Expr]) -> None:
        self.em = em
        self.name = name
        self.nodes = nodes
        self.exprs = exprs

    def __getitem__(self, at: int) -> Expr:
        return self.exprs[at]

    def known(self, at: int) -> type | None:
        node = self.nodes[at]
        return type(node.value) if type(node) is Const else None

    def number(self, at: int) -> int | None:
        node = self.nodes[at]
        return node.value if type(node) is Const and type(node.value) is int else None

    def guard(self, kind: type = object) -> Expr:
        return py.name(self.em.module.guard(self.name, kind))

    def are(self, kind: type, *places: int) -> list[Expr]:
        """Tests that the operands at `places` are of `kind`, and that the native is itself."""
        # Beside a float, a small whole constant is as good as one.
        mixes = kind is float and any(self.known(at) in (None, float) for at in places[:2])
        for at in places:
            whole = self.number(at)
            if self.known(at) not in (None, kind) and not (
                mixes and whole is not None and abs(whole) < _EXACT
            ):
                raise Impossible
        unknown = {py.name_of(self[at]) or at: at for at in places if self.known(at) is None}
        classes = [py.attribute(self[at], "__class__") for at in unknown.values()]
        tests = [py.compare(each, "is", self.guard(kind)) for each in classes]
        return tests or [self.guard(kind)]

    def type_of(self, at: int) -> Expr:
        return self.apply(type, self[at])

    def apply(self, function: object, *args: Expr) -> Expr:
        return py.call(self.em.constant(function), args)

    def wrapped(self, result: Expr, *, low: bool = True, high: bool = True) -> Expr:
        """`result` as a 64-bit integer. It can be out of range only on the sides named."""
        held = self.em.temporary()
        first, value = py.keep(held, result), py.name(held)
        bottom, top = py.literal(1 - _SMALL), py.literal(_SMALL - 1)
        if low and high:
            small = py.all_of([py.compare(first, "<", top), py.compare(value, ">", bottom)])
        else:
            small = py.compare(first, ">", bottom) if low else py.compare(first, "<", top)
        return py.either(small, value, self.apply(wrap, value))


def _cases(*builders: Callable[[], tuple[list[Expr], Expr]]) -> Cases:
    cases = []
    for build in builders:
        try:
            cases.append(build())
        except Impossible:
            pass
    return cases


def _combined(operator: str, operands: Sequence[Expr], kind: type) -> Expr:
    result = operands[0]
    for operand in operands[1:]:
        result = py.arithmetic(result, operator, operand)
    # A sum starts from zero, so it is never -0.0.
    is_float_sum = kind is float and operator == "+"
    return py.arithmetic(result, "+", py.literal(0.0)) if is_float_sum else result


def _arithmetic(x: Operands) -> Cases:
    places = range(len(x.exprs))
    result = _combined(x.name, x.exprs, int)

    def integers() -> tuple[list[Expr], Expr]:
        tests, step = x.are(int, *places), x.number(1)
        if x.name == "*" or step is None or len(places) > 2:
            return tests, x.wrapped(result)
        rises = (step >= 0) == (x.name == "+")
        return tests, x.wrapped(result, low=not rises, high=rises)

    return _cases(integers, lambda: (x.are(float, *places), _combined(x.name, x.exprs, float)))


def _quotient(x: Operands) -> Cases:
    return _cases(lambda: ([*x.are(float, 0, 1), x[1]], py.arithmetic(x[0], "/", x[1])))


def inferred(em: Emitter, root: Call) -> Cases:
    """Cases for nested arithmetic on variables and constants; none if `root` is anything else.

    The types of the inner results follow from those of the variables, so they go untested. And
    since wrapping commutes with `+`, `-` and `*`, an integer is wrapped once, at the end.
    """
    calls = [root]
    leaves: list[Node] = []
    for call in calls:  # it grows
        if len(calls) > _LARGEST_TREE or em.inlined_name(call) not in ("+", "-", "*"):
            return []
        for arg in call.args:
            if type(arg) is Call:
                calls.append(arg)
            elif type(arg) is Const or (type(arg) is Use and arg.settled and arg.value is None):
                leaves.append(arg)
            else:
                return []
    if len(calls) == 1 or any(type(a) is type(b) is Const for a, b, *_ in (c.args for c in calls)):
        return []
    first, *others = dict.fromkeys(map(em.inlined_name, calls))
    # A variable comes first, which lets whole constants mix with floats.
    leaves.sort(key=lambda leaf: type(leaf) is Const)
    x = Operands(em, first, leaves, [em.value(leaf, []) for leaf in leaves])
    guards = [Operands(em, name, [], []).guard() for name in others]

    def tree(node: Node, kind: type) -> Expr:
        if type(node) is not Call:
            return x[leaves.index(node)]
        return _combined(em.inlined_name(node), [tree(arg, kind) for arg in node.args], kind)

    places = range(len(leaves))
    return _cases(
        lambda: ([*x.are(int, *places), *guards], x.wrapped(tree(root, int))),
        lambda: ([*x.are(float, *places), *guards], tree(root, float)),
    )


def _comparison(x: Operands) -> Cases:
    result = py.compare(x[0], "==" if x.name == "=" else x.name, x[1])

    def integers() -> tuple[list[Expr], Expr]:
        tests = x.are(int, 0, 1)
        constants = [abs(n) for n in (x.number(0), x.number(1)) if n is not None]
        if x.name != "=" and min(constants, default=_EXACT) >= _EXACT:
            tests.append(py.compare(x[0], "<", py.literal(_SMALL - 1)))
            tests.append(py.compare(x[0], ">", py.literal(1 - _SMALL)))
        return tests, result

    return _cases(integers, lambda: (x.are(float, 0, 1), result))


def _division(operator: str) -> Rule:
    def rule(x: Operands) -> Cases:
        # Sema rounds towards zero and Python downwards: they agree on what is not negative.
        signs = [py.compare(x[0], ">=", py.literal(0)), py.compare(x[1], ">", py.literal(0))]
        signs = signs[:1] if (x.number(1) or 0) > 0 else signs
        return _cases(lambda: ([*x.are(int, 0, 1), *signs], py.arithmetic(x[0], operator, x[1])))

    return rule


def _integer_test(operator: str, *, remainder: int | None = None) -> Rule:
    def rule(x: Operands) -> Cases:
        value = x[0] if remainder is None else py.arithmetic(x[0], "%", py.literal(2))
        result = py.compare(value, operator, py.literal(remainder or 0))
        return _cases(lambda: (x.are(int, 0), result))

    return rule


def _type_test(*kinds: type) -> Rule:
    def rule(x: Operands) -> Cases:
        if len(kinds) == 1:
            return [([x.guard()], py.compare(x.type_of(0), "is", x.em.constant(kinds[0])))]
        return [([x.guard()], py.compare(x.type_of(0), "in", x.em.constant(frozenset(kinds))))]

    return rule


def _among(*values: object) -> Rule:
    def rule(x: Operands) -> Cases:
        if x.known(0) is not None:
            return []
        return [
            ([x.guard()], py.any_of([py.compare(x[0], "is", x.em.constant(v)) for v in values]))
        ]

    return rule


def _pair(x: Operands) -> Cases:
    if x.known(0) is not None:
        return []
    is_list = py.compare(x.type_of(0), "in", x.em.constant(frozenset(LISTS)))
    return [([x.guard()], py.all_of([is_list, py.compare(x[0], "is not", x.em.constant(()))]))]


def _equal(x: Operands) -> Cases:
    if {x.known(0), x.known(1)} in ({Symbol, None}, {Keyword, None}):
        return [([x.guard()], py.compare(x[0], "is", x[1]))]
    for known, other in ((0, 1), (1, 0)):
        if (kind := x.known(known)) in (int, str) and x.known(other) is None:
            alike = py.compare(x.type_of(other), "is", x.em.constant(kind))
            return [([x.guard()], py.all_of([alike, py.compare(x[0], "==", x[1])]))]
    return [([x.guard()], x.apply(equal, x[0], x[1]))]


def _extreme(operator: str) -> Rule:
    def rule(x: Operands) -> Cases:
        # Ties and NaN are left to the native.
        wins = [py.compare(x[at], operator, x[1 - at]) for at in (0, 1)]
        return _cases(
            lambda: ([*x.are(float, 0, 1), wins[0]], x[0]),
            lambda: ([*x.are(float, 0, 1), wins[1]], x[1]),
        )

    return rule


def _longer(x: Operands, at: int, length: int) -> Expr:
    return py.compare(x.apply(len, x[at]), ">", py.literal(length)) if length else x[at]


def _element(place: int) -> Rule:
    def rule(x: Operands) -> Cases:
        linked = py.index(x[0], place) if place else py.attribute(x[0], "head")
        return _cases(
            lambda: ([*x.are(tuple, 0), _longer(x, 0, place)], py.index(x[0], place)),
            lambda: (x.are(Chain, 0), linked),
        )

    return rule


def _cdr(x: Operands) -> Cases:
    short = py.compare(x.apply(len, x[0]), "<=", py.literal(SHORT))
    return _cases(
        lambda: ([*x.are(tuple, 0), short], py.item(x[0], x.em.constant(slice(1, None)))),
        lambda: (x.are(Chain, 0), x.apply(cdr, x[0])),
    )


def _cons(x: Operands) -> Cases:
    short = py.compare(x.apply(len, x[1]), "<", py.literal(SHORT))
    size = py.arithmetic(py.attribute(x[1], "size"), "+", py.literal(1))
    return _cases(
        lambda: ([*x.are(tuple, 1), short], py.arithmetic(py.tuple_of([x[0]]), "+", x[1])),
        lambda: (x.are(Chain, 1), x.apply(Chain, x[0], x[1], size)),
    )


def _list(x: Operands) -> Cases:
    return [([x.guard()], py.tuple_of(x.exprs))]


def _length(kind: type) -> Rule:
    return lambda x: _cases(lambda: (x.are(kind, 0), x.apply(len, x[0])))


def _nth(x: Operands) -> Cases:
    def case(kind: type) -> tuple[list[Expr], Expr]:
        within = py.compare(py.literal(0), "<=", x[1], "<", x.apply(len, x[0]))
        return [*x.are(kind, 0), *x.are(int, 1), within], py.item(x[0], x[1])

    return _cases(lambda: case(tuple), lambda: case(Vector))


def _get(x: Operands) -> Cases:
    def case(kind: type) -> tuple[list[Expr], Expr]:
        tests = x.are(kind, 0)
        if x.known(1) not in PLAIN_KEYS:
            tests.append(py.compare(x.type_of(1), "in", x.em.constant(PLAIN_KEYS)))
        return tests, py.call(py.attribute(py.attribute(x[0], "data"), "get"), x.exprs[1:])

    return _cases(lambda: case(Map), lambda: case(HashMap))


def _assoc(x: Operands) -> Cases:
    result = py.call(py.attribute(x[0], "set"), x.exprs[1:])
    return _cases(lambda: (x.are(Map, 0), result), lambda: (x.are(HashMap, 0), result))


def _table(rows: list[tuple[str, Sequence[int], Rule]]) -> dict[tuple[str, int], Rule]:
    return {
        (name, n): rule for names, counts, rule in rows for name in names.split() for n in counts
    }


# Natives whose inlined result is a bool, by name and count of arguments.
TESTS = _table(
    [
        ("< > <= >= =", [2], _comparison),
        ("eq? equal?", [2], _equal),
        ("zero?", [1], _integer_test("==")),
        ("positive?", [1], _integer_test(">")),
        ("negative?", [1], _integer_test("<")),
        ("even?", [1], _integer_test("==", remainder=0)),
        ("odd?", [1], _integer_test("==", remainder=1)),
        ("not", [1], _among(False, None)),
        ("nil?", [1], _among(None)),
        ("null?", [1], _among((), None)),
        ("pair?", [1], _pair),
        ("list?", [1], _type_test(*LISTS)),
        ("number?", [1], _type_test(int, float)),
        ("symbol?", [1], _type_test(Symbol)),
        ("string?", [1], _type_test(str)),
    ]
)
RULES = TESTS | _table(
    [
        ("+ - *", [2, 3, 4], _arithmetic),
        ("mod modulo math/remainder", [2], _division("%")),
        ("/", [2], _quotient),
        ("math/quotient", [2], _division("//")),
        ("min", [2], _extreme("<")),
        ("max", [2], _extreme(">")),
        ("car first", [1], _element(0)),
        ("cadr", [1], _element(1)),
        ("caddr", [1], _element(2)),
        ("cdr rest", [1], _cdr),
        ("cons", [2], _cons),
        ("list", range(9), _list),
        ("length", [1], _length(tuple)),
        ("string-length", [1], _length(str)),
        ("nth", [2], _nth),
        ("get hashmap/get", [2, 3], _get),
        ("assoc", [3], _assoc),
    ]
)
