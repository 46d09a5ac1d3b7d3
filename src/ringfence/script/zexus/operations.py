"""The compiler's second layer: operators, indexing, calls and literals.

Each pattern does inline only what is cheap and right for any operands that get past its guard.
Whatever Python refuses there, Zexus refuses too, and `failures` words the error.
"""

from __future__ import annotations

import ast
from typing import Any, LiteralString

from ringfence.script.zexus import syntax as s
from ringfence.script.zexus.emitter import Code, Emitter
from ringfence.script.zexus.integers import SHORT_BITS
from ringfence.script.zexus.methods import METHODS
from ringfence.script.zexus.patterns import LOAD

_NUMERIC = ("int", "float", "number")
_LONG_CHAIN = 8
_LONG_LITERAL = 16
# Integers past 64 bits can share a hash, and CPython's compiler is quadratic in those that do.
_MOST_WIDE_CONSTANTS = 256
# Weights for `heavy`. A lookup may compare a long key, or pass many that collide.
_LOOKUP = _SHORT_TEXT = 4
_COMPARISONS: dict[str, LiteralString] = {
    "<": "A < B",
    "<=": "A <= B",
    ">": "A > B",
    ">=": "A >= B",
    "==": "A == B",
    "!=": "A != B",
}
# What a builtin does with one argument, while its name F has not been rebound or barred.
_SHORTCUTS: dict[str, LiteralString] = {
    "len": "len(X) if F is LEN and type(X) in SIZED else F(X)",
    "abs": "abs(X) if F is ABS and type(X) in NUMBERS else F(X)",
    "sqrt": "sqrt(X) if F is SQRT and type(X) is float and X >= 0.0 else F(X)",
    "string": "text(rt, X) if F is STRING else F(X)",
    "str": "text(rt, X) if F is STR else F(X)",
}
INLINED = (*_SHORTCUTS, "range")
_MAP_SHORTCUTS: dict[tuple[str, int], LiteralString] = {
    ("get", 1): "X.get(A)",
    ("get", 2): "X.get(A)",
    ("has", 1): "TRUE if X.__contains__(A) else FALSE",
}
# For a short ASCII string, and an argument that is a string.
_STRING_SHORTCUTS: dict[tuple[str, int], LiteralString] = {
    ("contains", 1): "TRUE if A in X else FALSE",
    ("starts_with", 1): "TRUE if X.startswith(A) else FALSE",
    ("ends_with", 1): "TRUE if X.endswith(A) else FALSE",
    ("index_of", 1): "X.find(A)",
    ("upper", 0): "X.upper()",
    ("lower", 0): "X.lower()",
    ("trim", 0): "X.strip()",
}


class Operations(Emitter):
    wide_constants = 0

    def expression(self, node: s.Node) -> Code:
        raise NotImplementedError

    def operands(self, nodes: list[s.Node], *earlier: Code) -> list[Code]:
        """Evaluate `nodes` in order, after `earlier`, each into a simple form."""
        codes = [self.simple(code) for code in earlier]
        unkept = 0
        for node in nodes:
            start, effects = len(self.out), self.effects
            code = self.simple(self.expression(node))
            if self.effects != effects:  # a variable that was read before may have changed
                self.frame.temporaries = self.frame.most_temporaries
                with self.aside() as saves:
                    for position in range(unkept, len(codes)):
                        if codes[position].reading == "variable":
                            codes[position] = self.keep(codes[position])
                self.out[start:start] = saves
                unkept = len(codes)
            codes.append(code)
        return codes

    def literal(self, value: Any) -> Code:
        if type(value) is bool:
            return Code(self.load("TRUE" if value else "FALSE"), "atom", "fixed")
        if type(value) is int and value.bit_length() > 64:
            self.wide_constants += 1
            if value.bit_length() > SHORT_BITS or self.wide_constants > _MOST_WIDE_CONSTANTS:
                return Code(self.make("integer(rt, H)", H=self.constant(hex(value))), "int")
        return Code(
            self.constant(value), "atom" if value is None else type(value).__name__, "fixed"
        )

    def collection(self, node: s.ListOf | s.MapOf) -> Code:
        items: list[Any] = [code.node for code in self.operands(node.items)]
        self.locate(node.at)
        if len(items) > _LONG_LITERAL:
            self.emit("pay_for_items(rt, N, 16)", N=self.constant(len(items)))
        self.heavy(2)
        if isinstance(node, s.ListOf):
            code = self.keep(Code(ast.List(items, LOAD, **self.where)))
        elif all(isinstance(key, ast.Constant) for key in items[::2]):
            code = self.keep(Code(ast.Dict(items[::2], items[1::2], **self.where)))
        else:
            code = self.keep(Code(self.make("{}")))
            for key, value in zip(items[::2], items[1::2], strict=True):
                self.heavy(_LOOKUP)
                self.emit("X[K] = V", X=code.node, K=key, V=value)
        self.mark_as_new(code.node)
        return code

    def template(self, node: s.Template) -> Code:
        parts = [
            part for part in node.parts if not (isinstance(part, s.Literal) and part.value == "")
        ]
        values = [code.node for code in self.operands(parts)]
        self.locate(node.at)
        full = self.make("interpolate(rt, A)", A=values)
        if not 0 < len(values) <= _LONG_CHAIN:
            self.heavy(_SHORT_TEXT)
            return Code(full, "str")
        plain: LiteralString = (
            "type(X) is str and len(X) < 256 or type(X) is int and X.bit_length() < 256"
        )
        tests = [self.make(plain, X=value) for value in values if not _is_short_text(value)]
        self.heavy(_SHORT_TEXT * max(len(tests), 1))
        pieces = [
            value if _is_short_text(value) else ast.FormattedValue(value, -1, None, **self.where)
            for value in values
        ]
        quick = ast.JoinedStr(pieces, **self.where)
        chosen = self.make("Q if True and C else Y", Q=quick, C=tests, Y=full) if tests else quick
        code = self.keep(Code(chosen, "str"))
        self.emit("if meter is not None and len(T) > 64: meter.owed += T.__sizeof__()", T=code.node)
        return code

    def unary(self, node: s.Unary) -> Code:
        operand = self.expression(node.operand)
        self.locate(node.at)
        if node.operator == "!":
            return Code(self.make("not X", X=operand.node), "test")
        self.operation()
        kind = operand.kind if operand.kind in _NUMERIC else "number"
        return Code(self.make("-X", X=self.value(operand).node), kind)

    def chain(self, node: s.Node) -> Code:
        links: list[s.Chained] = []
        while isinstance(node, s.Chained):
            links.append(node)
            node = node.left
        total = self.temporary() if len(links) > _LONG_CHAIN else None
        in_use = self.frame.temporaries
        code = self.expression(node)
        for link in reversed(links):
            code = self.link(link, code)
            if total is not None:
                code = self.keep(code, total)
                self.frame.temporaries = in_use
            self.operation()
        return code

    def link(self, node: s.Chained, left: Code) -> Code:
        if isinstance(node, s.Binary):
            if node.operator in ("&&", "||", "??"):
                return self.short_circuit(node, left)
            left, right = self.operands([node.right], left)
            self.locate(node.at)
            return self.binary(node.operator, left, right)
        if isinstance(node, s.Index):
            left, key = self.operands([node.key], self.named(left))
            self.locate(node.at)
            return self.index(left, key)
        assert isinstance(node, (s.Call, s.MethodCall))
        left, *arguments = self.operands(node.arguments, self.named(left))
        self.locate(node.at)
        self.fills(len(arguments))
        if isinstance(node, s.MethodCall):
            self.heavy(_LOOKUP)
        self.calling()
        values = [argument.node for argument in arguments]
        if isinstance(node, s.MethodCall):
            return self.method(left, node.name, values)
        if isinstance(node.left, s.Name) and node.left.name in _SHORTCUTS and len(values) == 1:
            return Code(self.make(_SHORTCUTS[node.left.name], F=left.node, X=values[0]))
        return Code(self.make("F(A)", F=left.node, A=values))

    def named(self, code: Code) -> Code:
        """`code`, but never a constant: CPython warns about `1[0]`, `1()` and `1 is None`."""
        return self.keep(code) if isinstance(code.node, ast.Constant) else code

    def short_circuit(self, node: s.Binary, left: Code) -> Code:
        result = self.temporary()
        with self.aside() as later:
            right = self.expression(node.right)
        self.locate(node.at)
        holes = {"T": result, "A": left.node, "B": right.node, "L": later}
        if node.operator == "??":
            holes |= {"A": self.value(left).node, "B": self.value(right).node}
            self.emit("T = A\nif T is None: L; T = B", **holes)
            return self.held(result)
        if not later:
            return Code(
                self.make("A and B" if node.operator == "&&" else "A or B", **holes), "test"
            )
        if node.operator == "&&":
            self.emit("T = False\nif A: L; T = B", **holes)
        else:
            self.emit("T = True\nif not A: L; T = B", **holes)
        return Code(self.load(result), "test")

    def binary(self, operator: str, a: Code, b: Code) -> Code:
        if operator in _COMPARISONS:
            return Code(self.comparison(operator, a, b), "test")
        pattern, is_number = _arithmetic(operator, a, b)
        kinds = {a.kind, b.kind}
        kind = "number" if is_number else ""
        if "float" in kinds:
            kind = "float"
        elif kinds == {"int"} and operator != "**":
            kind = "int"
        elif "str" in kinds and operator == "+":
            kind = "str"
        return Code(self.make(pattern, A=a.node, B=b.node, N=self.constant(SHORT_BITS)), kind)

    def comparison(self, operator: str, a: Code, b: Code) -> ast.expr:
        holes = {"A": a.node, "B": b.node}
        plain = self.make(_COMPARISONS[operator], **holes)
        # Against a number or a literal, Python's answer is right and takes no time.
        is_bounded = any(x.kind in _NUMERIC or isinstance(x.node, ast.Constant) for x in (a, b))
        if operator not in ("==", "!="):
            guarded = "(type(A) is int or type(A) is float or comparable(rt, A, B, O)) and X"
            name = self.constant(operator)
            return plain if is_bounded else self.make(guarded, X=plain, O=name, **holes)
        if b.kind == "atom" and not isinstance(a.node, ast.Constant):
            return self.make("A is B" if operator == "==" else "A is not B", **holes)
        if is_bounded or a.kind == "atom":
            return plain
        full = self.make("equal(rt, A, B)" if operator == "==" else "not equal(rt, A, B)", **holes)
        return self.make("X if meter is None or type(A) is int else Y", X=plain, Y=full, **holes)

    def index(self, subject: Code, key: Code) -> Code:
        result = self.temporary()
        if not isinstance(key.node, ast.Constant):
            self.heavy(_LOOKUP)
        if key.kind == "str":
            attempt: LiteralString = "X[K]"
        elif isinstance(key.node, ast.Constant) and key.kind == "int" and key.node.value >= 0:  # type: ignore[operator]
            attempt = "X[K]"
        else:
            attempt = "X.get(K) if type(X) is dict else X[K] if K >= 0 else index(rt, X, K)"
        holes = {"T": result, "X": subject.node, "K": key.node}
        self.emit(
            """
            try:
                T = Y
            except MISSES:
                T = index(rt, X, K)
            """,
            Y=self.make(attempt, **holes),
            **holes,
        )
        return self.held(result)

    def store(self, subject: Code, key: Code, value: Code) -> None:
        holes = {"X": subject.node, "K": key.node, "V": value.node}
        self.heavy(0 if isinstance(key.node, ast.Constant) else _LOOKUP)
        before = self.before_write(subject.node)
        if key.kind == "str" and isinstance(key.node, ast.Constant):
            self.emit(
                """
                if type(X) in MAPS:
                    if meter is not None: B
                    X[K] = V
                else:
                    store(rt, X, K, V)
                """,
                B=before,
                **holes,
            )
            return
        self.emit(
            """
            try:
                if type(X) is list and K >= 0:
                    if meter is not None: B
                    X[K] = V
                elif type(X) is dict:
                    if meter is not None:
                        B
                        meter.owed += 32
                    X[K] = V
                else:
                    store(rt, X, K, V)
            except MISSES:
                store(rt, X, K, V)
            """,
            B=before,
            **holes,
        )

    def method(self, subject: Code, name: str, arguments: list[ast.expr]) -> Code:
        holes = {"X": subject.node, "N": self.constant(name), "A": arguments}
        call = self.make(
            "X.kind.actions[N](X, A) if type(X) is Instance and N in X.kind.actions"
            " else member(rt, X, N)(A)",
            **holes,
        )
        if name in METHODS:
            pattern: LiteralString = "M[type(X)](rt, X, A) if type(X) in M else Y"
            call = self.make(pattern, M=f".{name}", Y=call, **holes)
        if (name, len(arguments)) in _MAP_SHORTCUTS:
            quick = self.make(_MAP_SHORTCUTS[name, len(arguments)], **holes)
            call = self.make("Q if type(X) is dict and N not in X else Y", Q=quick, Y=call, **holes)
        elif (name, len(arguments)) in _STRING_SHORTCUTS:
            own = {"X": subject.node, "A": arguments[0] if arguments else subject.node}
            quick = self.make(_STRING_SHORTCUTS[name, len(arguments)], **own)
            pattern = "Q if type(X) is str is type(A) and len(X) < 256 and X.isascii() else Y"
            call = self.make(pattern, Q=quick, Y=call, **own)
        if (name, len(arguments)) != ("push", 1):
            return Code(call)
        result = self.temporary()
        before = self.before_write(subject.node)
        self.emit(
            """
            if type(X) is list:
                if meter is not None:
                    B
                    meter.owed += 8
                X.append(A)
                T = X
            else:
                T = Y
            """,
            B=before,
            T=result,
            Y=call,
            **holes,
        )
        return self.held(result)


def _is_short_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) is str and len(node.value) < 256


def _is_constant(code: Code) -> bool:
    return code.kind == "int" and isinstance(code.node, ast.Constant)


def _arithmetic(operator: str, a: Code, b: Code) -> tuple[LiteralString, bool]:
    """The pattern for `a operator b`, and whether its value can only be a number.

    A `Long` looks after itself. So a pattern need only see that no `int` grows past N bits.
    """
    has_float = "float" in (a.kind, b.kind)
    cannot_grow = has_float or _is_constant(a) or _is_constant(b)
    if operator == "-":
        if cannot_grow:
            return "A - B", True
        return "A - B if type(A) is not int or A.bit_length() < N else sized(A - B)", True
    if operator == "+":
        if cannot_grow:
            return "A + B", True
        if "str" in (a.kind, b.kind):
            return "A + B if meter is None else add(rt, A, B)", False
        return (
            "A + B if (A.bit_length() < N if type(A) is int else meter is None or type(A) is float)"
            " else add(rt, A, B)"
        ), a.kind in _NUMERIC or b.kind in _NUMERIC
    if operator == "*":
        return _product(a, b), has_float or (a.kind in _NUMERIC and b.kind in _NUMERIC)
    if operator == "/":
        if has_float:
            return "A / B", True
        return (
            "A / B if type(A) is float else A // B if type(A) is int is type(B) else"
            " A / B if type(B) is float else divide(A, B)"
        ), True
    if operator == "%":
        return "A % B if type(A) is not str else refuse_remainder(B)", True
    return "power(rt, A, B)", True


def _product(a: Code, b: Code) -> LiteralString:
    if "float" in (a.kind, b.kind):
        return "A * B"
    checked: LiteralString = "(product if (product := A * B).bit_length() < N else sized(product))"
    if _is_constant(b):
        return checked + " if type(A) is int else A * B if type(A) is float else multiply(rt, A, B)"
    if _is_constant(a):
        return checked + " if type(B) is int else A * B if type(B) is float else multiply(rt, A, B)"
    return (
        "A * B if type(A) is float else " + checked + " if type(A) is int is type(B)"
        " else A * B if type(B) is float else multiply(rt, A, B)"
    )
